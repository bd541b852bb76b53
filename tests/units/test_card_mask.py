import pytest

from turnlog import mask_cards


@pytest.mark.parametrize(
    "card",
    [
        "4111111111111111",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "4111.1111.1111.1111",
        "4111 - 1111 - 1111 - 1111",
        "4111\n1111\n1111\n1111",
        "4111\xa01111\u202f1111\u20111111",
        " ".join("4111111111111111"),
        "3782 822463 10005",
        "5555555555554444",
        "2223003122003222",
        "6011111111111117",
        "4222222222222",
        "6205500000000000004",
        "\uff14" + "\uff11" * 15,
    ],
)
def test_a_card_is_masked_however_it_is_spaced(card):
    assert mask_cards(f"Use {card}, please. ref{card}x") == "Use [card], please. ref[card]x"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("4111 1111 1111 1111 12 27", "[card] 12 27"),
        ("order 77 4111111111111111", "order 77 [card]"),
        ("4111111111111111 5555555555554444", "[card] [card]"),
    ],
)
def test_numbers_beside_a_card_do_not_hide_it(text, masked):
    assert mask_cards(text) == masked


@pytest.mark.parametrize(
    "text",
    ["4111111111111112", "2026-03-01 14:30:00", "+1 415 555 0132", "0" * 16, "1" * 100_000, ""],
    ids=lambda text: text[:20],
)
def test_other_numbers_stay(text):
    assert mask_cards(text) == text
