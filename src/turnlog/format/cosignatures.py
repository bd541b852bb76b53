"""C2SP `tlog-cosignature` with Ed25519, and the messages of `tlog-witness`."""

import base64
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Self

from turnlog.errors import FormatError
from turnlog.format.checkpoints import Checkpoint, Note, Verifier

_LAST_SECOND = 253_402_300_799  # of the year 9999


class WitnessKey(Verifier):
    _TYPE = b"\x04"
    _LABEL = "witness's key"
    _ADVICE = (
        "A witness's key has the form name+id+key, and is for Ed25519 cosignatures (type 4). "
        "Its operator publishes it."
    )

    @classmethod
    def parse(cls, text: object) -> Self:
        # In base64, the type 6 and then a key of 1,312 bytes.
        if isinstance(text, str) and re.search(r"\+[0-9a-fA-F]{8}\+B[g-v][\w+/]{1749}=", text):
            raise FormatError(
                "The witness's key is an ML-DSA key (type 6), and Turnlog checks only Ed25519 "
                "cosignatures. Ask its operator for its Ed25519 key (type 4)."
            )
        return super().parse(text)

    def time_of(self, signature: bytes, note: Note) -> datetime | None:
        """When this witness cosigned the note, or None if the signature is not its own."""
        seconds = int.from_bytes(signature[:8])
        message = f"cosignature/v1\ntime {seconds}\n{note.body}"
        if 0 < seconds <= _LAST_SECOND and self._verifies(signature[8:], message):
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
        return None


def request(old_size: int, proof: Sequence[bytes], checkpoint: Checkpoint) -> bytes:
    hashes = "".join(f"{base64.b64encode(each).decode()}\n" for each in proof)
    return f"old {old_size}\n{hashes}\n{checkpoint}".encode()


def is_other_root(status: int, reply: bytes, old_size: int, size: int) -> bool:
    """True if a witness's refusal says that its first `old_size` events are not the store's.

    A conflict carries the witness's size. Some witnesses send none if only the roots differ.
    """
    if status == 409 and not reply.strip().isdigit():
        return old_size == size > 0
    return status == 422 or reply.strip() == b"%d" % old_size


def size_in(reply: bytes) -> int:
    """Returns the size that a witness last cosigned, from the body of its status 409."""
    if not re.fullmatch(rb"(0|[1-9][0-9]{0,18})\n", reply):
        raise FormatError("its reply is not the size of a tree")
    return int(reply)


def cosigned(checkpoint: Checkpoint, reply: bytes, key: WitnessKey) -> Note:
    """Returns the checkpoint with one more line: the key's cosignature, from the body of a status
    200.
    """
    note = checkpoint.note
    try:
        lines = Note.parse(f"{note.body}\n{reply.decode()}")
    except (FormatError, UnicodeDecodeError):
        raise FormatError("its reply is not lines of signatures") from None
    signatures = key.signatures_in(lines)
    if not signatures or not all(key.time_of(each, note) for each in signatures):
        raise FormatError("its reply is not a cosignature under the key that was given for it")
    return Note(note.body, [*note.signatures, (key.name, key.key_id + signatures[0])])
