"""How the rows of a quarantined session become bytes, for each layout of the quarantine's event."""

from collections.abc import Callable
from typing import Any

import msgspec

_ESCAPES = {
    **{code: f"\\x{code:02x}" for code in (*range(32), *range(127, 256))},
    **{ord(character): f"\\{name}" for character, name in zip("\t\n\r\\", "tnr\\", strict=True)},
}


def _as_literal(value: Any) -> str:
    """Returns the value as Python 3.11's `repr` writes it, which is what layout 1 hashes."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_as_literal, value))})"
    if not isinstance(value, bytes):
        return repr(value)  # a number, None, a bool, or the name of a kind
    text = value.decode("latin-1").translate(_ESCAPES)
    if "'" in text and '"' not in text:
        return f'b"{text}"'
    return "b'" + text.replace("'", "\\'") + "'"


FINGERPRINT_ENCODINGS: dict[int, Callable[[Any], bytes]] = {
    1: lambda value: _as_literal(value).encode(),
    2: msgspec.msgpack.encode,
    3: msgspec.msgpack.encode,
}
