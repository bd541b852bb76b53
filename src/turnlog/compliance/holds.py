"""Places, lifts and lists legal holds."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from turnlog.audit.seal import seal_act
from turnlog.audit.tree import check_not_cut
from turnlog.format import times
from turnlog.format.events import ADMIN_UID
from turnlog.log.admin import (
    admin_log,
    inspect_unless_quarantined,
    record_about,
    record_act,
    targets_of,
)
from turnlog.log.append import Draft
from turnlog.log.backend import Backend
from turnlog.log.find import find_log
from turnlog.log.holds import Holds, Placed, has_hold, on_the_session
from turnlog.log.listing import all_uids
from turnlog.log.notes import lasting_actor
from turnlog.log.refs import SessionRef
from turnlog.log.write import Terms, record
from turnlog.results import Hold, Progress
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction

_SESSIONS_AT_ONCE = 200


def set_hold(
    backend: Backend, ref: SessionRef, terms: Terms, name: str, *, held: bool, forks: bool = False
) -> str:
    """A hold on forks is in the admin log as well, where a fork's guard can find it."""

    def job(transaction: Transaction) -> bytes:
        log = find_log(backend, transaction, ref)
        if not log.row:
            raise ValueError("No session has this id, so nothing is held.")
        check_not_cut(log, log.uid)
        covers_forks = name in Holds(backend, transaction).on_forks_of(log.uid)
        if (forks and not covers_forks) or (covers_forks and not held):
            kind, admin = "hold_forks" if held else "release_forks", admin_log(backend, transaction)
            said = {"name": name, "actor": lasting_actor(log, terms.actor), "reason": terms.reason}
            record_about(admin, log.uid, kind, said)
        if has_hold(log, name) != held:
            record(log, terms, Draft("hold" if held else "release", details={"name": name}))
        return log.uid

    return seal_act(backend, backend.database.write([ref.lookup, backend.admin.lookup], job))


def set_subject_hold(backend: Backend, terms: Terms, subject: str, name: str, *, held: bool) -> str:
    def job(transaction: Transaction) -> None:
        check_not_cut(admin_log(backend, transaction), ADMIN_UID)
        if (name in Holds(backend, transaction).of_subject(subject)) != held:
            kind = "hold_subject" if held else "release_subject"
            record_act(backend, transaction, terms, kind, {"subject": subject, "name": name})

    backend.database.write([backend.admin.lookup], job)
    return seal_act(backend, ADMIN_UID)


def all_holds(backend: Backend, progress: Progress | None) -> Iterator[Hold]:
    def of_sessions(uids: list[bytes], transaction: Transaction) -> list[Hold]:
        on_forks = {(e.header.target, d["name"]) for e, d in Holds(backend, transaction).on_forks}
        logs = filter(None, (inspect_unless_quarantined(backend, transaction, uid) for uid in uids))
        return [
            _hold(
                placed,
                session_id=log.description()["session_id"],
                uid=log.uid.hex(),
                subject=None,
                forks=(log.uid, placed[1]["name"]) in on_forks,
            )
            for log in logs
            for placed in on_the_session(log)
        ]

    def of_quarantined_sessions(transaction: Transaction) -> list[Hold]:
        quarantined = targets_of(backend, transaction, "quarantine")
        return [
            _hold(
                placed, session_id=None, uid=placed[0].header.target.hex(), subject=None, forks=True
            )
            for placed in Holds(backend, transaction).on_forks
            if placed[0].header.target in quarantined
        ]

    for placed in backend.database.read(lambda tx: Holds(backend, tx).on_subjects):
        yield _hold(placed, session_id=None, uid=None, subject=placed[1]["subject"], forks=False)
    yield from backend.database.read(of_quarantined_sessions)
    uids, done = all_uids(backend, query=queries.UIDS_EVER_HELD), 0
    while some := list(islice(uids, _SESSIONS_AT_ONCE)):
        yield from backend.database.read(partial(of_sessions, some))
        if progress:
            progress(done := done + len(some), None)


def _hold(
    placed: Placed, *, session_id: str | None, uid: str | None, subject: str | None, forks: bool
) -> Hold:
    event, details = placed
    return Hold(
        name=details["name"],
        session_id=session_id,
        uid=uid,
        subject=subject,
        forks=forks,
        time=times.to_datetime(event.header.time),
        actor=details.get("actor"),
        reason=details.get("reason"),
    )
