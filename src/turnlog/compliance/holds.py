"""Places, lifts and lists legal holds."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnlog.errors import ConflictError, TamperError
from turnlog.format import times
from turnlog.format.events import ADMIN_UID
from turnlog.log.admin import lasting_actor, record_about, record_act
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.holds import (
    NAME,
    SUBJECT,
    Holds,
    Placed,
    going_by,
    lookup_of,
    name_of,
    on_the_session,
    own_holds_named,
    stand_in,
)
from turnlog.log.log import Log
from turnlog.log.open import open_admin_log, open_by_id, quarantined_uids, read_by_uid
from turnlog.log.scan import OnProblem, Problems, Selection, scan
from turnlog.proof.seal import seal_act
from turnlog.proof.tree import check_not_cut
from turnlog.results import Hold, Progress
from turnlog.storage.transaction import Transaction


def set_hold(
    backend: Backend, ref: SessionRef, terms: Terms, name: str, *, held: bool, forks: bool = False
) -> str:
    """Places or lifts a hold on a session, and returns a checkpoint that covers the change."""

    def job(transaction: Transaction) -> bytes:
        log = open_by_id(backend, transaction, ref)
        if not log.row:
            raise ValueError("No session has this id, so nothing is held.")
        _check_against_anchor(backend, log.uid, name, held, bool(own_holds_named(log, name)))
        lift_or_place(log, terms, name, held=held, forks=forks or not held)
        return log.uid

    return seal_act(backend, backend.database.write([ref.lookup, backend.admin.lookup], job))


def lift_or_place(
    log: Log, terms: Terms, name: str, *, held: bool, forks: bool, own: bool = True
) -> None:
    """Changes the hold on a session's forks, its `own` hold, or both, unless that is done."""
    check_not_cut(log, log.uid)
    if forks:
        lasting = replace(terms, actor=lasting_actor(log, terms.actor))
        lift_or_place_on_forks(log.backend, lasting, log.uid, name, held, log.transaction)
    for each in _to_change(name, own_holds_named(log, name), held) if own else ():
        record(log, terms, Draft("hold" if held else "release", details={"name": each}))


def lift_or_place_on_forks(
    backend: Backend, terms: Terms, uid: bytes, name: str, held: bool, transaction: Transaction
) -> None:
    """Changes a hold on forks. It goes into the admin log, where a fork's guard can find it."""
    names = Holds(backend, transaction).on_forks_of(uid)
    for each in _to_change(name, going_by(backend.keyrings.latest, name, names), held):
        kind = "hold_forks" if held else "release_forks"
        said = {"name": each, "actor": terms.actor, "reason": terms.reason}
        record_about(open_admin_log(backend, transaction), uid, kind, said)


def set_subject_hold(backend: Backend, terms: Terms, subject: str, name: str, *, held: bool) -> str:
    """Places or lifts a hold on all of a subject's sessions, and returns a checkpoint."""

    def job(transaction: Transaction) -> None:
        on = lookup_of(backend.keyrings.latest, SUBJECT, subject)
        is_here = bool(_named_on_subject(backend, transaction, subject, name))
        _check_against_anchor(backend, on, name, held, is_here)
        lift_or_place_on_subject(backend, terms, subject, name, held, transaction)

    backend.database.write([backend.admin.lookup], job)
    return seal_act(backend, ADMIN_UID)


def lift_or_place_on_subject(
    backend: Backend, terms: Terms, subject: str, name: str, held: bool, transaction: Transaction
) -> None:
    check_not_cut(open_admin_log(backend, transaction), ADMIN_UID)
    found = _named_on_subject(backend, transaction, subject, name)
    if held and not found:
        record_act(backend, transaction, terms, "hold_subject", {"subject": subject, "name": name})
    for each in () if held else found:
        lifted = {"subject": each["subject"], "name": each["name"]}
        record_act(backend, transaction, terms, "release_subject", lifted)


def _named_on_subject(
    backend: Backend, transaction: Transaction, subject: str, name: str
) -> list[dict[str, Any]]:
    """Returns the details of the database's holds on a subject that go by a name."""
    placed = Holds(backend, transaction).on_subject(subject)
    return [each for _, each in placed if going_by(backend.keyrings.latest, name, [each["name"]])]


def _to_change(name: str, in_force: list[str], held: bool) -> list[str]:
    return [name] * (not in_force) if held else in_force


def _check_against_anchor(
    backend: Backend, on: bytes, name: str, held: bool, is_here: bool
) -> None:
    """Refuses a change that `record_restore` would undo, or that could have no effect."""
    missing, lookup = backend.missing, lookup_of(backend.keyrings.latest, NAME, name)
    is_there = lookup in {*missing.holds.get(on, ()), *missing.holds_on_subjects.get(on, ())}
    if held and (on, lookup) in missing.releases and not is_there:
        raise ConflictError(
            "The database is behind its anchor, which says that a hold with this name was lifted. "
            "Nothing was held. Give the hold another name, or first call record_restore()."
        )
    if is_there and not (held or is_here):
        raise ConflictError(
            "Only the anchor has this hold, as the database is behind it. Nothing was released. "
            "First call record_restore()."
        )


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
    yield from _only_in_the_anchor(backend)
    problems.raise_unless_told()


def _only_in_the_anchor(backend: Backend) -> Iterator[Hold]:
    """Yields the holds that a store honours while it is behind. Their time is that of the call."""
    keyring, missing = backend.keyrings.latest, backend.missing
    hold = partial(Hold, time=times.to_datetime(times.now()), actor=None, reason=None)
    for subject, names in missing.holds_on_subjects.items():
        on: dict[str, Any] = {
            "session_id": None,
            "uid": None,
            "subject": stand_in(keyring, subject),
        }
        yield from (hold(name=name_of(keyring, each), forks=False, **on) for each in names)
    for uid, names in missing.holds.items():
        on = {"session_id": None, "uid": uid.hex(), "subject": None}
        with suppress(TamperError):
            on["session_id"] = read_by_uid(backend, uid, Log.description).get("session_id")
        forks = missing.holds_on_forks.get(uid, ())
        yield from (hold(name=name_of(keyring, each), forks=each in forks, **on) for each in names)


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
