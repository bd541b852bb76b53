import random

import pytest

from support import rounds
from support.values import OTHER_NUMBERS, card
from turnlog import mask_cards
from turnlog.items import cards

# The first digits and the groups of each network's cards.
NETWORKS = {
    "Visa": ("4", [4, 4, 4, 4]),
    "long Visa": ("4", [4, 4, 4, 4, 3]),
    "Mastercard": ("55", [4, 4, 4, 4]),
    "new Mastercard": ("2223", [4, 4, 4, 4]),
    "American Express": ("37", [4, 6, 5]),
    "Diners Club": ("36", [4, 6, 4]),
    "Discover": ("6011", [4, 4, 4, 4]),
    "JCB": ("3530", [4, 4, 4, 4]),
    "UnionPay": ("62", [6, 13]),
    "Maestro": ("6759", [4, 4, 4, 4, 3]),
}
SEPARATORS = ["", " ", "  ", "-", ".", " - ", "\xa0", "\u202f", "\u2011", "\u2013"]
SURROUNDINGS = [
    "{}",
    "Use {}, please.",
    "Card:{}.",
    "({})",
    '{{"card":"{}"}}',
    "card={}&cvv=123",
    "{} 12/27",
    "{} 12/2027 123",
    "{} 1227",
    "{} 12 27",
    "{}\n12/27",
    "{},12/27,123",
    "{}|12|27|123",
    "12/27 {}",
    "exp 2027-12 {}",
    "order 77 {}",
    "{} 1500 EUR",
    "{} 2027",
    "Visa-{}",
    "卡号{}到期",
    "my card is {} thank you",
    "at 12 {}",
    "card no {}",
    "BE68 5390 0754 7034 {}",
    "LIKE '%{}%'",
]


@pytest.mark.parametrize("kind", OTHER_NUMBERS)
def test_at_most_one_in_ten_thousand_other_numbers_changes(kind):
    chance, count = random.Random(kind), rounds(10_000, 100_000)
    texts = (f"See {OTHER_NUMBERS[kind](chance)} for it." for _ in range(count))
    changed = [text for text in texts if mask_cards(text) != text]
    print(f"{kind}: {len(changed)} of {count:,} changed")
    assert len(changed) <= count // 10_000, changed[:5]


@pytest.mark.parametrize("network", NETWORKS)
def test_a_card_in_any_usual_form_is_masked_and_nothing_around_it(network):
    chance = random.Random(network)
    for separator in SEPARATORS:
        for around in SURROUNDINGS * 3:
            text = around.format(card(chance, *NETWORKS[network], separator))
            assert mask_cards(text) == around.format("[card]"), text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("4111111111111111 5555555555554444", "[card] [card]"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "[card] [card]"),
        ("4111 1111 1111 1111\n5555 5555 5555 4444", "[card]\n[card]"),
        ("4111 1111\n1111 1111", "[card]"),
        ("4222222222222", "[card]"),
        ("?q=pay+4111+1111+1111+1111&a=1", "?q=pay+[card]&a=1"),
        ("?q=pay%204111%201111%201111%201111", "?q=pay%20[card]"),
        ("LIKE '%4012888888881881'", "LIKE '%[card]'"),
        ("4111&nbsp;1111&nbsp;1111&nbsp;1111", "[card]"),
        ("\uff14" + "\uff11" * 15, "[card]"),
    ],
)
def test_cards_side_by_side_wrapped_or_in_wide_digits_are_masked(text, masked):
    assert mask_cards(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112",
        "4111 1111-1111 1111",
        "41 1111 111111 1111",
        "4111\n1111\n1111\n1111",
        "555555555555442",  # It passes the Luhn check, but Mastercard has 16 digits.
        "ref4111111111111111x",
        "INV-4111111111111111",
        "+1 415 555 0132",
        "+4222222222222",
        "0" * 16,
        "",
    ],
)
def test_a_number_that_is_not_written_as_a_card_stays(text):
    assert mask_cards(text) == text


@pytest.mark.parametrize("unit", ["1", "1 ", "4111 ", "4111-", "DE44 ", "4111111111111111 "])
def test_the_work_grows_in_step_with_the_text(unit, monkeypatch):
    looks, card_at = [], cards._card_at
    monkeypatch.setattr(cards, "_card_at", lambda *given: looks.append(1) or card_at(*given))
    mask_cards(unit * 5000)
    assert len(looks) <= 2 * 5000
