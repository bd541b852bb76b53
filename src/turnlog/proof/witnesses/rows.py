"""A cosignature or a timestamp as it is stored, with the checkpoint that it is about."""

from hmac import compare_digest
from typing import NamedTuple

from turnlog.errors import FormatError
from turnlog.format.checkpoints import Checkpoint, Note
from turnlog.keys.keyring import Keyring
from turnlog.storage.query import Row, Values


class Stored(NamedTuple):
    attester: bytes
    checkpoint: Checkpoint  # with the witness's line, if it is a witness's
    tokens: list[bytes]


def as_row(keyring: Keyring, attester: bytes, size: int, note: Note, token: bytes | None) -> Values:
    text = str(note).encode()
    mac = _mac(keyring, attester, text, token)
    return {"size": size, "attester": attester, "note": text, "token": token, "mac": mac}


def from_row(keyring: Keyring | None, row: Row) -> Stored | None:
    """None if the row is damaged. Without a keyring only its shape is checked."""
    size, attester, text, token, mac = row
    parts = attester, text, mac, b"-" if token is None else token
    if not all(isinstance(part, bytes) and part for part in parts):
        return None
    if keyring and not compare_digest(mac, _mac(keyring, attester, text, token)):
        return None
    try:
        checkpoint = Checkpoint.parse_exact(text.decode())
    except (FormatError, UnicodeDecodeError):
        return None
    return Stored(attester, checkpoint, [token] * bool(token)) if checkpoint.size == size else None


def _mac(keyring: Keyring, attester: bytes, text: bytes, token: bytes | None) -> bytes:
    return keyring.mac(b"attestation", attester, text, token or b"")
