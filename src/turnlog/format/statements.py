"""The statement that a tenant was destroyed: a signed note, with one fact in JSON on each line."""

import json
from typing import Any

from turnlog.errors import FormatError, TamperError
from turnlog.format.checkpoints import Note, Signer, Verifier

# No checkpoint can be taken for this, as a checkpoint's second line is a number.
_TITLE = "turnlog-destroyed/1"


def sign(signer: Signer, facts: dict[str, Any]) -> str:
    lines = [_TITLE, *(f"{name}: {json.dumps(value)}" for name, value in facts.items())]
    return str(signer.note("".join(f"{line}\n" for line in lines)))


def read(text: str, verifier: Verifier) -> dict[str, Any]:
    try:
        note = Note.parse(text.replace("\r\n", "\n").strip() + "\n")
    except FormatError:
        note = None
    if note is None or not note.body.startswith(f"{_TITLE}\n"):
        raise FormatError("This is not a statement of destruction. Pass its whole text.")
    if not verifier.has_signed(note):
        raise TamperError("The statement was altered, or was not signed with this verifier key.")
    pairs = (line.partition(": ") for line in note.body.splitlines()[1:])
    return {name: json.loads(value) for name, _, value in pairs}
