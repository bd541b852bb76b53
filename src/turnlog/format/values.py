"""Compares the values of labels and annotations, which a shell can only give as text."""

import json
from contextlib import suppress


def as_typed(value: object) -> str:
    """Returns a value as a person would type it. So 7, 7.0 and "7" are alike, and 1 is not true."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str.__str__(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_meant(text: str) -> object:
    """Returns the number or the flag that a text spells, or else the text."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text.lower(), parse_constant=str), int | float):
            return value
    return text


def is_same(stored: object, wanted: object) -> bool:
    """True if a value is the wanted one. A text stands for any number or flag that it spells."""
    if isinstance(wanted, str) and not isinstance(stored, str):
        wanted = as_meant(wanted)
    return as_typed(stored) == as_typed(wanted)
