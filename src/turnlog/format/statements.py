"""What a store signs besides checkpoints: a title, and then one fact in JSON on each line.

No checkpoint can be taken for a statement, as a checkpoint's second line is a number.
"""

import json
from hashlib import sha256
from typing import Any

from turnlog.errors import FormatError, TamperError
from turnlog.format.checkpoints import Checkpoint, Note, Signer, Verifier

_DESTROYED, _COMPLETE, _PAGE = "turnlog-destroyed/1", "turnlog-complete/1", "turnlog-page/1"


def sign(signer: Signer, facts: dict[str, Any]) -> str:
    """Returns the statement that a tenant was destroyed, as a signed note."""
    return str(signer.note(_body(_DESTROYED, facts)))


def read(text: str, verifier: Verifier) -> dict[str, Any]:
    """Checks the statement that a tenant was destroyed, and returns its facts."""
    try:
        note = Note.parse(text.replace("\r\n", "\n").strip() + "\n")
    except FormatError:
        note = None
    if note is None or not note.body.startswith(f"{_DESTROYED}\n"):
        raise FormatError("This is not a statement of destruction. Pass its whole text.")
    if not verifier.has_signed(note):
        raise TamperError("The statement was altered, or was not signed with this verifier key.")
    pairs = (line.partition(": ") for line in note.body.splitlines()[1:])
    return {name: json.loads(value) for name, _, value in pairs}


def of_completeness(checkpoint: Checkpoint, ends: bytes, time: int) -> str:
    """Returns the statement that the leaves `ends` are their sessions' last in the checkpoint."""
    tree = sha256(checkpoint.note.body.encode()).hexdigest()
    return _body(_COMPLETE, {"checkpoint": tree, "ends": sha256(ends).hexdigest(), "time": time})


def of_page(digest: bytes) -> str:
    """Returns the statement that the store wrote the evidence page with this digest."""
    return _body(_PAGE, {"digest": digest.hex()})


def signature(signer: Signer, statement: str) -> bytes:
    """Returns the bare signature, for a statement that a verifier can write out by itself."""
    [bare] = signer.verifier.signatures_in(signer.note(statement))
    return bare


def is_signed(verifier: Verifier, statement: str, bare: bytes) -> bool:
    return verifier.has_signed(Note(statement, [(verifier.name, verifier.key_id + bare)]))


def _body(title: str, facts: dict[str, Any]) -> str:
    lines = [title, *(f"{name}: {json.dumps(value)}" for name, value in facts.items())]
    return "".join(f"{line}\n" for line in lines)
