"""Items to bytes and back, with the limits that keep whatever was accepted readable."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from turnlog.errors import InvalidItemError

MAX_ITEM_BYTES = 64 * 2**20
MAX_CALL_BYTES = 256 * 2**20
MAX_CALL_ITEMS = 1_000_000  # An event holds 64 bytes for each item, and has to fit in one row.
MAX_DEPTH = 200

SHORT_ITEMS, _SHORT_BYTES = 2000, 2**20
_OPENING_BRACE = ord("{")
_DECODED_AT_ONCE = 500  # Between such runs, the event loop's thread gets its turn.


def encode_items(items: Iterable[object]) -> list[bytes]:
    return list(encode_each(items))


def encode_each(items: Iterable[object]) -> Iterator[bytes]:
    if not isinstance(items, list) and (
        isinstance(items, Mapping | str | bytes)
        or hasattr(items, "model_dump")
        or not isinstance(items, Iterable)
    ):
        raise InvalidItemError(
            f"items must be a list of JSON objects, not a {type(items).__name__}. "
            'Pass a list such as [{"role": "user", "content": "..."}].'
        )
    total = 0
    for index, item in enumerate(items):
        data = encode(item, index)
        total += len(data)
        if total > MAX_CALL_BYTES or index >= MAX_CALL_ITEMS:
            raise InvalidItemError(
                f"One call takes at most {MAX_CALL_BYTES >> 20} MiB and {MAX_CALL_ITEMS:,} items. "
                "Nothing was stored; split the items over several calls."
            )
        yield data


def encode(item: object, label: str | int) -> bytes:
    """Encodes a value as JSON.

    `label` names the value in an error, in place of its content. A number is its index.
    """
    try:  # msgspec is faster, but alters NaN, bytes and more in silence, so its work is checked.
        data = _encode_fast(item)
        faithful = _decode_json(data) == item
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        faithful = False
    if not faithful:
        data = _encode_with_json(item, label)
    if data[0] != _OPENING_BRACE:
        raise _refused(label, f"is a {type(item).__name__}, not a JSON object", "pass a dict")
    return within_limits(data, label)


def within_limits(data: bytes, label: str | int) -> bytes:
    if len(data) > MAX_ITEM_BYTES:
        problem = f"takes {len(data):,} bytes, past the limit of {MAX_ITEM_BYTES >> 20} MiB"
        raise _refused(label, problem, "keep large files elsewhere and store a reference")
    if len(data) > 2 * MAX_DEPTH:
        # `replace` searches many bytes at a time, and `count` does not.
        brackets = len(data) - len(data.replace(b"{", b"").replace(b"[", b""))
        if brackets > MAX_DEPTH and _depth(data) > MAX_DEPTH:
            raise _too_deep(label)
    return data


def _encode_with_json(item: object, label: str | int) -> bytes:
    try:
        # The error handler writes a lone surrogate as its JSON escape.
        return _encode_json(item).encode("utf-8", "backslashreplace")
    except RecursionError:
        raise _too_deep(label) from None
    except (TypeError, ValueError) as error:
        # Only the json module's own messages are known to be free of content.
        cause = error if type(error) in (TypeError, ValueError) else type(error).__name__
        raise _refused(label, f"is not JSON ({cause})", "convert that value first") from None


def decode(data: bytes) -> Any:
    try:
        return _decode_json(data)
    except msgspec.DecodeError:  # NaN, the infinities and lone surrogates
        return json.loads(data)


def decode_items(encoded: Sequence[bytes]) -> list[Any]:
    decoded: list[Any] = []
    for start in range(0, len(encoded), _DECODED_AT_ONCE):
        run = encoded[start : start + _DECODED_AT_ONCE]
        decoded += decode_short(run) if is_short(run) else map(decode, run)
    return decoded


def is_short(encoded: Sequence[bytes]) -> bool:
    """True if these decode in a millisecond or so."""
    return len(encoded) <= SHORT_ITEMS and sum(map(len, encoded)) <= _SHORT_BYTES


def decode_short(encoded: Sequence[bytes]) -> list[Any]:
    """Decodes a few items in one call, which is faster at the price of a copy."""
    try:
        return _decode_lines(b"\n".join(encoded))
    except msgspec.DecodeError:
        return list(map(decode, encoded))


def same_item(first: bytes, second: bytes) -> bool:
    """True if two items are equal as JSON.

    The order of keys does not count, but 1, 1.0 and true differ.
    """
    return first == second or _sorted(first) == _sorted(second)


def _sorted(data: bytes) -> str:
    return json.dumps(decode(data), sort_keys=True)


def _depth(data: bytes) -> int:
    try:
        level = [decode(data)]
    except RecursionError:
        return MAX_DEPTH + 1
    depth = 0
    while level:
        depth += 1
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return depth


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    options = {"mode": "json", "by_alias": True, "warnings": False}
    return _without_unset_nulls(
        value.model_dump(**options), value.model_dump(exclude_unset=True, **options)
    )


def _without_unset_nulls(full: Any, given: Any) -> Any:
    """Model APIs refuse a null that nobody set, while a default such as a role is real data."""
    if isinstance(full, dict) and isinstance(given, dict):
        return {
            key: _without_unset_nulls(value, given.get(key))
            for key, value in full.items()
            if key in given or value is not None
        }
    if isinstance(full, list) and isinstance(given, list) and len(full) == len(given):
        return list(map(_without_unset_nulls, full, given))
    return full


def _too_deep(label: str | int) -> InvalidItemError:
    return _refused(label, f"is nested past the limit of {MAX_DEPTH} levels", "flatten it")


def _refused(label: str | int, problem: str, remedy: str) -> InvalidItemError:
    name = f"items[{label}]" if isinstance(label, int) else label
    return InvalidItemError(f"{name} {problem}. Nothing was stored; {remedy}.")


_encode_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=_dump_model
).encode
_encode_fast = msgspec.json.Encoder().encode
_decode_json = msgspec.json.Decoder().decode
_decode_lines = msgspec.json.Decoder().decode_lines
