"""Places, lifts and lists legal holds."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from turnlog.errors import TamperError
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
from turnlog.log.holds import Holds, Placed, has_hold, on_the_session
from turnlog.log.notes import lasting_actor
from turnlog.log.open import find_log
from turnlog.log.problems import OnProblem, Problems
from turnlog.log.refs import SessionRef
from turnlog.log.write import Terms, record
from turnlog.proof.seal import seal_act
from turnlog.proof.tree import check_not_cut
from turnlog.queries.listing import all_uids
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


def all_holds(
    backend: Backend, progress: Progress | None, on_problem: OnProblem | None
) -> Iterator[Hold]:
    """Yields the holds in force. A damaged session is reported, as it may have more."""

    def on_its_forks(holds: Holds, uid: bytes) -> list[Hold]:
        """The admin log still has these of a session that cannot be read."""
        placed = holds.on_forks_of(uid).values()
        return [_hold(p, session_id=None, uid=uid.hex(), subject=None, forks=True) for p in placed]

    def of_sessions(
        uids: list[bytes], transaction: Transaction
    ) -> tuple[list[Hold], dict[bytes, TamperError]]:
        holds, found, damage = Holds(backend, transaction).read(), [], {}
        for uid in uids:
            try:
                if log := inspect_unless_quarantined(backend, transaction, uid):
                    found += [
                        _hold(
                            placed,
                            session_id=log.description()["session_id"],
                            uid=uid.hex(),
                            subject=None,
                            forks=placed[1]["name"] in holds.on_forks_of(uid),
                        )
                        for placed in on_the_session(log)
                    ]
            except TamperError as error:
                found += on_its_forks(holds, uid)
                damage[uid] = error
        return found, damage

    def of_quarantined_sessions(transaction: Transaction) -> list[Hold]:
        holds, uids = Holds(backend, transaction), targets_of(backend, transaction, "quarantine")
        return [hold for uid in sorted(uids) for hold in on_its_forks(holds, uid)]

    for placed in backend.database.read(lambda tx: Holds(backend, tx).on_subjects):
        yield _hold(placed, session_id=None, uid=None, subject=placed[1]["subject"], forks=False)
    yield from backend.database.read(of_quarantined_sessions)
    uids, done, problems = all_uids(backend, query=queries.UIDS_EVER_HELD), 0, Problems(on_problem)
    while some := list(islice(uids, _SESSIONS_AT_ONCE)):
        found, damage = backend.database.read_isolated(partial(of_sessions, some))
        yield from found
        for uid, error in damage.items():
            problems.add(uid, error)
        if progress:
            progress(done := done + len(some), None)
    problems.raise_unless_told()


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
