"""What became of a subject's sessions. Nothing in the database links them, so all are tried."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import times
from turnlog.log.admin import admin_log, inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.open import erased_subject_lookup
from turnlog.queries.audit import Question, whole_answer
from turnlog.queries.listing import all_uids
from turnlog.results import ErasureRecord, Erasures, Progress
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction

_SESSIONS_AT_ONCE = 200
_BY_TIME = attrgetter("time")

_OnDamage = Callable[[bytes], object]


def erased_sessions(
    backend: Backend, subject: str, progress: Progress | None, on_damage: _OnDamage | None
) -> list[ErasureRecord]:
    """A subject's erased sessions. It raises at a damaged one, unless `on_damage` is given."""

    def among(uids: Sequence[bytes]) -> list[ErasureRecord]:
        try:
            return backend.database.read(partial(_erased_among, backend, subject, uids))
        except TamperError:
            if on_damage is None:
                raise
            if len(uids) == 1:
                on_damage(uids[0])
                return []
        return [record for uid in uids for record in among([uid])]

    erased, done = [], 0
    uids = all_uids(backend, query=queries.KEYLESS_UIDS)
    while some := list(islice(uids, _SESSIONS_AT_ONCE)):
        erased += among(some)
        if progress:
            progress(done := done + len(some), None)
    return sorted(erased, key=_BY_TIME)


def erasures(
    backend: Backend, subject: str, progress: Progress | None, on_damage: _OnDamage | None = None
) -> Erasures:
    """A subject's erased sessions, and those whose erasure was refused."""
    erased = erased_sessions(backend, subject, progress, on_damage)
    kept: dict[str | None, ErasureRecord] = {}
    refusals = Question(subject=subject, kind="refusal")
    for event in whole_answer(backend, refusals) if backend.database.format > 1 else ():
        cause = event.details["cause"]
        if event.details["call"].startswith("erase") and cause != "subject":
            said: dict[str, Any] = {
                "time": event.time,
                "actor": event.actor,
                "reason": event.reason,
            }
            record = ErasureRecord(
                uid=str(event.uid), session_id=event.session_id, cause=cause, **said
            )
            kept.setdefault(event.uid, record)
    return Erasures(erased=erased, kept=sorted(kept.values(), key=_BY_TIME))


def _erased_among(
    backend: Backend, subject: str, uids: Sequence[bytes], transaction: Transaction
) -> list[ErasureRecord]:
    found = []
    for uid in uids:
        if log := inspect_unless_quarantined(backend, transaction, uid):
            events = list(log.events(log.head.version, log.head.version))
        else:
            log = admin_log(backend, transaction)
            events = [e for e in log.events_of_kind("quarantine") if e.header.target == uid]
        found += [
            ErasureRecord(
                uid=uid.hex(),
                session_id=None,
                time=times.to_datetime(event.header.time),
                actor=details.get("actor"),
                reason=details.get("reason"),
                cause=None,
            )
            for event, details in zip(events, log.details(events), strict=True)
            if details.get("subject_mark") == erased_subject_lookup(log.keyring, uid, subject)
        ][:1]
    return found
