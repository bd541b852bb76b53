"""Keeps upkeep's progress in the store, so that all processes share it and the work is done once.

The row is no event. If it is lost or altered, all work is due again, and so nothing is skipped.
An alteration is kept as damage, as replacing the row removes the only sign of it.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from turnlog.compliance.policy import SWEEP_ROW
from turnlog.errors import TamperError, damaged
from turnlog.format import times
from turnlog.log import state
from turnlog.log.backend import Backend
from turnlog.proof.witnesses import troubles
from turnlog.storage import locks
from turnlog.storage.fence import POLICY_ROW
from turnlog.storage.transaction import Reader, Transaction

logger = logging.getLogger("turnlog")

LEASE_SECONDS = 60

_ROW = "upkeep"


class Pass(msgspec.Struct):
    """One way through a part of the store, which is verified a slice at a time."""

    began: int = 0
    sealed: int = 0  # the size of the tree when it began
    cursor: str = ""  # where the next slice begins


class Damage(msgspec.Struct, frozen=True):
    """What a slice found. With no `uid`, the slice at `cursor` finds it again."""

    part: str
    cursor: str
    uid: str | None
    version: int | None
    what: str


# No slice finds this again, so it stays until a person runs `rebuild`.
ALTERED = Damage("state", "", None, None, "a row of turnlog_state was altered outside Turnlog")


class Notes(msgspec.Struct):
    """Times are microseconds by the clock of whichever host wrote them."""

    holder: str = ""  # of the lease on expiring and verifying
    leased: int = 0
    expired: int = 0  # when expiry last found nothing more to do
    lifted: int = 0  # how many holds had been lifted by then
    rechecked: int = 0  # when the damage was last looked at again
    under_way: dict[str, Pass] = {}  # by part
    finished: dict[str, Pass] = {}
    damage: list[Damage] = []
    seal_every: float = 0  # the longest that a process was given
    seal_every_noted: int = 0

    def lease_to(self, holder: str) -> None:
        self.holder, self.leased = holder, times.now()

    def is_leased_to_another(self, holder: str) -> bool:
        return self.holder not in ("", holder) and is_within(self.leased, LEASE_SECONDS)


def is_within(moment: int, seconds: float) -> bool:
    """True if a time is that recent. One far ahead came from a wrong clock, and counts as old."""
    ahead = min(seconds * 1e6, times.TOLERANCE)
    return bool(moment) and -ahead < times.now() - moment < seconds * 1e6


def stored(backend: Backend, transaction: Reader) -> Notes:
    """Returns the notes. It raises TamperError if the row was altered."""
    try:
        return msgspec.convert(state.get(backend.keyrings.latest, transaction, _ROW) or {}, Notes)
    except msgspec.ValidationError:
        raise damaged("upkeep's row of turnlog_state is malformed") from None


def read(backend: Backend) -> Notes:
    """Returns the notes. If the row was altered, they hold only that finding."""
    try:
        return backend.database.read(lambda transaction: stored(backend, transaction))
    except TamperError:
        return Notes(damage=[ALTERED])


def update(backend: Backend, change: Callable[[Notes], object]) -> Notes:
    """Changes the notes under their lock, and returns them. It replaces rows that were altered."""

    def job(transaction: Transaction) -> Notes:
        notes = Notes()
        try:
            notes = stored(backend, transaction)
            state.check_all(backend.keyrings.latest, transaction)  # before upkeep replaces any
        except TamperError:
            if ALTERED not in notes.damage:
                logger.error("Upkeep found that %s.", ALTERED.what)
                notes.damage.append(ALTERED)
        change(notes)
        state.put(backend.keyrings.latest, transaction, _ROW, msgspec.to_builtins(notes))
        troubles.replace_if_altered(backend, transaction)
        return notes

    return backend.database.write([locks.UPKEEP], job)


def forget_alterations(backend: Backend) -> None:
    """Replaces the altered rows that the store can do without, and clears that finding."""
    keyring = backend.keyrings.latest

    def empty_those_of_expiry(transaction: Transaction) -> None:
        for name in (SWEEP_ROW, POLICY_ROW):
            try:
                state.get(keyring, transaction, name)
            except TamperError:
                state.put(keyring, transaction, name, {})

    def forget(known: Notes) -> None:
        known.damage = [each for each in known.damage if each != ALTERED]

    with suppress(TamperError):
        backend.database.read(partial(state.check_all, keyring))
        if ALTERED not in read(backend).damage:
            return
    backend.database.write([backend.admin.lookup], empty_those_of_expiry)
    update(backend, forget)
