"""Keeps in the store which witnesses have failed, so that `status` knows in any process."""

from contextlib import suppress

import msgspec

from turnlog.errors import TamperError, damaged
from turnlog.format import times
from turnlog.log import state
from turnlog.log.backend import Backend, WitnessFailure
from turnlog.storage import locks
from turnlog.storage.transaction import Reader, Transaction

_ROW = "witnesses"
_NOTED_AGAIN_AFTER = times.HOUR  # if the failure goes on


class Trouble(msgspec.Struct, frozen=True):
    """Why an attester did not vouch for the checkpoints of one origin, and from when until when."""

    what: str
    is_alarm: bool
    origin: str
    first: int
    last: int


def stored(backend: Backend, transaction: Reader) -> dict[str, Trouble]:
    """Returns the trouble with each attester. It raises TamperError if the row was altered."""
    found = state.get(backend.keyrings.latest, transaction, _ROW) or {}
    try:
        return msgspec.convert(found, dict[str, Trouble])
    except msgspec.ValidationError:
        raise damaged("the witnesses' row of turnlog_state is malformed") from None


def note(backend: Backend, attester: bytes, origin: str, failure: WitnessFailure | None) -> None:
    """Notes an attester's answer, if it is news. An alarm stays until that witness cosigns."""
    name = attester.hex()

    def changed(transaction: Transaction) -> dict[str, Trouble] | None:
        troubles, now = {}, times.now()
        with suppress(TamperError):
            troubles = stored(backend, transaction)
        old = troubles.pop(name, None)
        if failure is None:
            return troubles if old else None
        goes_on = old if old and old.origin == origin else None
        is_recent = goes_on and abs(now - goes_on.last) < _NOTED_AGAIN_AFTER
        if goes_on and (goes_on.is_alarm or (is_recent and not failure.is_alarm)):
            return None
        first = min(goes_on.first, now) if goes_on else now
        return troubles | {name: Trouble(failure.what, failure.is_alarm, origin, first, now)}

    def job(transaction: Transaction) -> None:
        if (troubles := changed(transaction)) is not None:
            state.put(backend.keyrings.latest, transaction, _ROW, msgspec.to_builtins(troubles))

    if backend.database.read(changed) is not None:
        backend.database.write([locks.UPKEEP], job)


def replace_if_altered(backend: Backend, transaction: Transaction) -> None:
    """Empties a row that was altered. The next seal asks the witnesses again."""
    try:
        stored(backend, transaction)
    except TamperError:
        state.put(backend.keyrings.latest, transaction, _ROW, {})
