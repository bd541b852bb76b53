import ipaddress
import random
import string
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from support import rounds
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
]


def digits(chance, count):
    return "".join(chance.choices(string.digits, k=count))


def passes_luhn(number):
    weighted = (int(digit) * (1 + n % 2) for n, digit in enumerate(reversed(number)))
    return sum(each // 10 + each % 10 for each in weighted) % 10 == 0


def card(chance, start, groups, separator):
    body = start + digits(chance, sum(groups) - len(start) - 1)
    number = iter(next(body + last for last in string.digits if passes_luhn(body + last)))
    return separator.join("".join(next(number) for _ in range(size)) for size in groups)


def iban(chance, country, bank, length):
    account = bank + digits(chance, length - 4 - len(bank))
    check = 98 - int("".join(str(int(c, 36)) for c in f"{account}{country}00")) % 97
    plain = f"{country}{check:02}{account}"
    grouped = " ".join(plain[n : n + 4] for n in range(0, length, 4))
    return chance.choice([plain, grouped, grouped, grouped.lower()])


def moment(chance):
    time = datetime(1990, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.random() * 2e9)
    forms = "%Y-%m-%d", "%d.%m.%Y", "%Y-%m-%d %H:%M:%S.%f", "%Y%m%d%H%M%S", "%Y %m %d %H %M %S"
    return time.strftime(chance.choice([*forms, "%Y%m%d-%H%M%S", "%Y"]))


def several(make, count):
    return lambda chance: chance.choice(["\n", " ", ", ", "\t", " - "]).join(
        make(chance) for _ in range(count)
    )


OTHER_NUMBERS = {
    "prices": several(lambda c: f"{c.uniform(1, 10 ** c.randint(1, 4)):.2f}", 8),
    "whole prices": lambda c: "\n".join(str(c.randint(1000, 9999)) for _ in range(8)),
    "one bank's IBANs": lambda c: iban(c, "DE", "50010517", 22),
    "other IBANs": lambda c: iban(
        c, *c.choice([("GB", "NWBK", 22), ("FR", "", 27), ("ES", "", 24), ("AT", "", 20)])
    ),
    "dates": several(moment, 3),
    "IPv4 addresses": several(lambda c: str(ipaddress.IPv4Address(c.getrandbits(32))), 3),
    "IPv6 addresses": lambda c: ipaddress.IPv6Address(c.getrandbits(128)).exploded,
    "UUIDs": lambda c: format(uuid.UUID(int=c.getrandbits(128), version=4)),
    "UUIDs of digits": lambda c: str(uuid.UUID(digits(c, 32))),
    "hashes": lambda c: f"{c.getrandbits(256):064x}",
    "fractions": lambda c: repr(c.random() * 10 ** c.randint(0, 3)),
}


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
