"""The one way that values are joined before they are hashed or authenticated."""

import struct

from turnlog.format.versions import DOMAIN

_PREFIX = DOMAIN.encode()


def frame(domain: bytes, *parts: bytes) -> bytes:
    """Joins values for hashing.

    No two different inputs give the same bytes: domains hold no NUL, and parts have lengths.
    """
    framed = _PREFIX + domain + b"\0"
    for part in parts:
        framed += len(part).to_bytes(4) + part
    return framed


integer = struct.Struct(">q").pack
