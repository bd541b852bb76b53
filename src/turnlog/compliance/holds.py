"""Places, lifts and lists legal holds."""

from collections.abc import Iterator

from turnlog.errors import TamperError
from turnlog.format import times
from turnlog.format.events import ADMIN_UID
from turnlog.log.admin import lasting_actor, record_about, record_act
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.holds import Holds, Placed, has_hold, on_the_session
from turnlog.log.log import Log
from turnlog.log.open import open_admin_log, open_by_id, quarantined_uids
from turnlog.log.scan import OnProblem, Problems, Selection, scan
from turnlog.proof.seal import seal_act
from turnlog.proof.tree import check_not_cut
from turnlog.results import Hold, Progress
from turnlog.storage.transaction import Transaction


def set_hold(
    backend: Backend, ref: SessionRef, terms: Terms, name: str, *, held: bool, forks: bool = False
) -> str:
    """Places or lifts a hold on a session, and returns a checkpoint that covers the change.

    A hold on forks goes into the admin log as well, where a fork's guard can find it.
    """

    def job(transaction: Transaction) -> bytes:
        log = open_by_id(backend, transaction, ref)
        if not log.row:
            raise ValueError("No session has this id, so nothing is held.")
        check_not_cut(log, log.uid)
        covers_forks = name in Holds(backend, transaction).on_forks_of(log.uid)
        if (forks and not covers_forks) or (covers_forks and not held):
            kind = "hold_forks" if held else "release_forks"
            said = {"name": name, "actor": lasting_actor(log, terms.actor), "reason": terms.reason}
            record_about(open_admin_log(backend, transaction), log.uid, kind, said)
        if has_hold(log, name) != held:
            record(log, terms, Draft("hold" if held else "release", details={"name": name}))
        return log.uid

    return seal_act(backend, backend.database.write([ref.lookup, backend.admin.lookup], job))


def set_subject_hold(backend: Backend, terms: Terms, subject: str, name: str, *, held: bool) -> str:
    """Places or lifts a hold on all of a subject's sessions, and returns a checkpoint."""

    def job(transaction: Transaction) -> None:
        check_not_cut(open_admin_log(backend, transaction), ADMIN_UID)
        if (name in Holds(backend, transaction).of_subject(subject)) != held:
            kind = "hold_subject" if held else "release_subject"
            record_act(backend, transaction, terms, kind, {"subject": subject, "name": name})

    backend.database.write([backend.admin.lookup], job)
    return seal_act(backend, ADMIN_UID)


def all_holds(
    backend: Backend, progress: Progress | None, on_problem: OnProblem | None
) -> Iterator[Hold]:
    """Yields the holds in force. A damaged session is reported, as it may have more."""

    def read_holds(transaction: Transaction) -> tuple[Holds, set[bytes]]:
        return Holds(backend, transaction).read(), quarantined_uids(backend, transaction)

    def on_its_forks(uid: bytes) -> Iterator[Hold]:
        """Yields the holds that the admin log has for a session that cannot be read."""
        for placed in holds.on_forks_of(uid).values():
            yield _hold(placed, session_id=None, uid=uid.hex(), subject=None, forks=True)

    def of_session(log: Log) -> list[Hold]:
        covering_forks = Holds(backend, log.transaction).on_forks_of(log.uid)
        return [
            _hold(
                placed,
                session_id=log.description()["session_id"],
                uid=log.uid.hex(),
                subject=None,
                forks=placed[1]["name"] in covering_forks,
            )
            for placed in on_the_session(log)
        ]

    def left_out(uid: bytes, error: TamperError) -> None:
        unread.add(uid)
        problems.add(uid, error)

    (holds, unread), problems = backend.database.read(read_holds), Problems(on_problem)
    for placed in holds.on_subjects:
        yield _hold(placed, session_id=None, uid=None, subject=placed[1]["subject"], forks=False)
    for found in scan(backend, Selection(state="ever_held"), of_session, left_out, progress):
        yield from found
    for uid in sorted(unread):
        yield from on_its_forks(uid)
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
