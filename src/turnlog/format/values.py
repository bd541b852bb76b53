"""Compares the values of labels and annotations, which a shell can only give as text."""

import json


def as_typed(value: object) -> str:
    """Returns a value as a person would type it. So 7, 7.0 and "7" are alike, and 1 is not true."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str.__str__(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
