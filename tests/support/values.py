"""Generates the values that masks are for, and others that look like them."""

import ipaddress
import string
import uuid
from datetime import UTC, datetime, timedelta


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
