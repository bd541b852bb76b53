"""The entries of an anchor. They hold uids, ids, lookups, hashes and settings, and no text."""

from typing import Any

import msgspec

from turnlog.format.checkpoints import Checkpoint


class Origin(msgspec.Struct, frozen=True, array_like=True):
    """Some contents, with the event that stored them. After a restore an id alone is ambiguous."""

    version: int
    hash: str  # empty if damage hid the event
    ids: list[int]


class LedgerAct(msgspec.Struct, frozen=True, omit_defaults=True):
    """One event that a restore must not undo, with what it takes to repeat it."""

    kind: str
    log: str  # the uid of the log that has the event
    version: int
    hash: str
    target: str = ""  # the session that an act of the admin log concerns
    name: str = ""  # a hold: the lookup of its name
    subject: str = ""  # a hold on a subject: the subject's lookup
    sessions: list[str] = []  # and those that it covers, and that a backup may file elsewhere
    frees: bool = False  # an erasure: it freed the id
    lookup: str = ""  # an erasure: that of the session's id
    kept_actors: list[int] = []  # an erasure: a version by each actor that it kept
    contents: list[Origin] = []  # a redaction: what it changed. A resumption: its pause.
    unnames: bool = False  # a redaction: it took a subject's name out of the admin log
    spared: list[str] = []  # a restore: the hashes of the acts that it did not repeat
    settings: dict[str, Any] = {}  # a policy or a retention

    @property
    def uid(self) -> bytes:
        """The log that the act concerns."""
        return bytes.fromhex(self.target or self.log)

    @property
    def ids(self) -> list[int]:
        """The contents that a redaction changed."""
        return [each for origin in self.contents for each in origin.ids]


class LedgerEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A checkpoint, and the acts that were sealed since the entry before it."""

    number: int
    time: int
    checkpoint: str
    until: int  # the position in the tree up to which acts have been entered
    owner: str  # a lookup that stands for the database that wrote it
    acts: list[LedgerAct] = []
    is_last: bool = False  # The store went on with another anchor.

    @property
    def signed(self) -> Checkpoint:
        return Checkpoint.parse_exact(self.checkpoint)


def entry_name(ledger: str, number: int) -> str:
    return f"{ledger}/{number:012}.jsonl"
