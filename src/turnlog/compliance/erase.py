"""Erases sessions: destroys their keys and ciphertexts, and leaves their events and proof."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from turnlog.compliance.guards import (
    Act,
    DestructionGuard,
    RefusedError,
    cause_of_damage,
    note_refusal,
)
from turnlog.compliance.keeping import Keeper, Runs, UnjudgedActorError
from turnlog.compliance.redact_store import forget_subject
from turnlog.errors import ConflictError, TamperError
from turnlog.format import paging, times
from turnlog.format.events import ADMIN_UID
from turnlog.format.head import Head
from turnlog.format.kept_actors import KeptActors
from turnlog.indexes import registry
from turnlog.indexes.index import Loss
from turnlog.log import contents
from turnlog.log.admin import lasting_actor, record_act
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.forks import descendants, forks_of, live_forks, parent
from turnlog.log.log import Log
from turnlog.log.open import (
    WrongSubjectError,
    erased_subject_lookup,
    open_by_id,
    open_by_uid,
    read_by_uid,
)
from turnlog.log.scan import Selection, scan
from turnlog.proof.seal import covering, seal_destruction
from turnlog.results import Erased, Erasure, Kept, Progress
from turnlog.storage import audit_queries, locks, queries
from turnlog.storage.database import Job
from turnlog.storage.transaction import Transaction

T = TypeVar("T")

_SCANS = 10


class _Candidate(NamedTuple):
    """A session that a database index has named. It is checked again under its lock."""

    uid: bytes
    lookup: bytes | None


def erase(backend: Backend, ref: SessionRef, act: Act, keeper: Keeper, *, forks: bool) -> Erasure:
    """Erases one session, and with `forks` all that descend from it.

    If `ref` has a subject, only that subject's sessions are erased.
    """

    def find(transaction: Transaction) -> Log:
        return open_by_id(backend, transaction, ref, erased_too=True)

    def job(transaction: Transaction) -> list[Erased]:
        log = find(transaction)
        if log.head.erased or not log.row:
            return []
        allowed = DestructionGuard(backend, transaction, act).check(log)
        return [_erase(log, act, allowed, keeper.runs(log))]

    def verdict(log: Log) -> bool | str:
        if bytes.fromhex(parent(log) or "") not in family:
            raise TamperError("It is filed as a fork of a session that it does not come from.")
        return ref.subject in (None, log.description().get("subject")) or "subject"

    try:
        uid = backend.database.read(lambda transaction: find(transaction).uid)
        erased = _run_locked(backend, act, keeper, [_Candidate(uid, ref.lookup)], job)
    except RefusedError as error:
        note_refusal(backend, act, error.uid, error.cause)
        raise
    except WrongSubjectError as error:
        note_refusal(backend, act, error.uid, "subject", ref.subject)
        raise
    uid = bytes.fromhex(erased[0].uid) if erased else uid
    done = [erasure_of(backend, erased, [], act, _sealed(backend, erased, act))]
    family = {uid}
    while forks and uid:  # A fork can be forked again until it is erased itself.
        found = backend.database.read(lambda tx: descendants(backend, tx, [uid]))
        if not (new := [_Candidate(*each) for each in found.items() if each[0] not in family]):
            break
        family.update(found)
        done.append(_erase_all(backend, act, keeper, new, verdict, None))
    return together(backend, done, act) if done[1:] else done[0]


def erase_subject(
    backend: Backend, act: Act, keeper: Keeper, subject: str, progress: Progress | None
) -> Erasure:
    """Erases a subject's sessions. If none is kept, it takes their name out of the admin log."""

    def is_theirs(log: Log) -> bool:
        return log.description().get("subject") == subject

    def find(transaction: Transaction) -> list[_Candidate]:
        lookup = backend.keyrings.stored(transaction).subject_lookup(subject)
        return [_Candidate(*row) for row in transaction.rows(queries.OF_SUBJECT, subject=lookup)]

    seen = backend.database.read(find)
    result = _erase_all(backend, act, keeper, seen, is_theirs, progress)
    # A run that was under way may have made a session meanwhile, such as for their state.
    if new := list(set(backend.database.read(find)).difference(seen)):
        later = _erase_all(backend, act, keeper, new, is_theirs, None)
        result = together(backend, [result, later], act)
    if not act.dry_run and not result.kept:
        # Its actor and reason would tie the erased sessions to those acts.
        terms = Terms(reason="An erasure took a subject's name out of these events.")
        if kept := forget_subject(backend, act._replace(terms=terms), subject):
            result = replace(result, kept=kept)
    return with_forks_kept(backend, result, [bytes.fromhex(each.uid) for each in result.erased])


def with_forks_kept(backend: Backend, result: Erasure, erased: Sequence[bytes]) -> Erasure:
    """Adds to `kept` each fork of a subject's `erased` sessions that the erasure has left."""
    known = {each.uid for each in result.erased} | {each.uid for each in result.kept}
    forks = backend.database.read(lambda transaction: live_forks(backend, transaction, erased))
    kept = [
        Kept(uid=uid.hex(), session_id=name, cause="damaged" if name is None else "subject")
        for uid, name in forks.items()
        if uid.hex() not in known
    ]
    return replace(result, kept=result.kept + kept)


def expire(
    backend: Backend, act: Act, keeper: Keeper, idle_for: timedelta, progress: Progress | None
) -> Erasure:
    """Erases the sessions that have not changed for `idle_for`, and frees their ids."""
    latest = times.now() - idle_for // timedelta(microseconds=1)

    def is_due(head: Head) -> bool:
        """True if it is old enough, or is dated in the future and has to be listed as kept."""
        return head.last_change <= latest or times.is_future(head.last_change)

    def if_due(log: Log) -> _Candidate | None:
        if not is_due(log.head) or never_expires(log):
            return None
        [(filed_under, *_)] = log.rows(audit_queries.SESSION_BYTES)
        return _Candidate(log.uid, filed_under)

    def candidates() -> Iterator[_Candidate]:
        """Yields the sessions that are due, and then those that cannot be read."""
        unread: list[_Candidate] = []

        def note(uid: bytes, _: TamperError) -> None:
            unread.append(_Candidate(uid, None))

        yield from scan(backend, Selection(state="with_key"), if_due, note)
        yield from unread

    def verdict(log: Log) -> bool | str:
        return is_due(log.head) and (log.head.last_change <= latest or "future")

    return _erase_all(backend, act, keeper, candidates(), verdict, progress)


def expire_chosen(
    backend: Backend,
    act: Act,
    sessions: Iterable[tuple[bytes, bytes | None]],
    is_due: Callable[[Log], bool],
) -> Erasure:
    """Erases those of the sessions, each a uid and a lookup, that are due under their locks."""

    def verdict(log: Log) -> bool:
        return not never_expires(log) and is_due(log)

    return _erase_all(backend, act, Keeper(None), map(_Candidate._make, sessions), verdict, None)


def never_expires(log: Log) -> bool:
    """True for an application's own state, which is no conversation and is nobody's."""
    return log.head.is_shared and not log.head.count and "subject" not in log.description()


def reopen(backend: Backend, ref: SessionRef, terms: Terms) -> None:
    """Frees the id of an erased session, so that a new one can have it."""

    def job(transaction: Transaction) -> bool:
        log = open_by_id(backend, transaction, ref, erased_too=True)
        if log.row:
            if not log.head.erased:
                raise ValueError("The session is not erased, so there is nothing to reopen.")
            free_the_id(log, terms)
        return bool(log.row)

    if backend.database.write([ref.lookup, backend.admin.lookup], job):
        seal_destruction(backend, [ADMIN_UID])


def free_the_id(log: Log, terms: Terms) -> None:
    """Frees an erased session's id, unless it is free. It needs that lock and the admin log's."""
    if log.rows(audit_queries.SESSION_BYTES)[0][0] is not None:
        log.transaction.write(queries.FREE_NAME, [{"of": log.uid}])
        record_act(log.backend, log.transaction, _lasting(terms, log), "reopen", target=log.uid)


def erase_by_uid(backend: Backend, act: Act, uid: bytes, keep_actors: Sequence[str]) -> None:
    """Erases one session, or raises. The caller seals that."""

    def job(transaction: Transaction) -> None:
        if not (log := open_by_uid(backend, transaction, uid)).head.erased:
            _erase(
                log, act, DestructionGuard(backend, transaction, act).check(log), keeper.runs(log)
            )

    keeper = Keeper(keep_actors or None)
    lookup = read_by_uid(backend, uid, lambda log: log.head.lookup)
    _run_locked(backend, act, keeper, [_Candidate(uid, lookup)], job)


def _erase_all(
    backend: Backend,
    act: Act,
    keeper: Keeper,
    candidates: Iterable[_Candidate],
    applies: Callable[[Log], bool | str],
    progress: Progress | None,
) -> Erasure:
    """Erases and seals the candidates a batch at a time, and lists those that it has to keep.

    `applies` says whether to erase a session, or gives the cause for which it is kept.
    """

    def job(batch: Sequence[_Candidate], transaction: Transaction) -> list[Erased | Kept]:
        guard = DestructionGuard(backend, transaction, act)
        outcomes: list[Erased | Kept] = []
        for uid, lookup in batch:
            session_id, cause = None, None
            try:
                log = open_by_uid(backend, transaction, uid)
                if log.head.erased or not (verdict := applies(log)):
                    continue
                session_id = log.description()["session_id"]
                if log.head.lookup != lookup:
                    raise TamperError("It is filed under another id, so its lock is not held.")
                if isinstance(verdict, str):
                    cause = verdict
                else:
                    allowed, actors = guard.check(log), keeper.runs(log)
            except RefusedError as error:
                cause = error.cause
            except TamperError as error:
                cause = cause_of_damage(error)
            if cause:
                outcomes.append(Kept(uid=uid.hex(), session_id=session_id, cause=cause))
            else:
                outcomes.append(_erase(log, act, allowed, actors))
        return outcomes

    outcomes: list[Erased | Kept] = []
    checkpoints = []
    for batch in paging.batched(candidates, paging.SESSIONS):
        done = _run_locked(
            backend, act, keeper, batch, partial(job, batch), locks.SEAL, locks.ROTATION
        )
        if gone := [each for each in done if isinstance(each, Erased)]:
            checkpoints.append(_sealed(backend, gone, act))
        for each in done:
            # Nobody asked for a particular session to expire, so that is no refusal.
            if isinstance(each, Kept) and act.call != "expire":
                note_refusal(backend, act, bytes.fromhex(each.uid), each.cause)
        outcomes += done
        if progress:
            progress(len(outcomes), None)
    erased = [each for each in outcomes if isinstance(each, Erased)]
    kept = [each for each in outcomes if isinstance(each, Kept)]
    return erasure_of(backend, erased, kept, act, covering(checkpoints))


def _run_locked(
    backend: Backend,
    act: Act,
    keeper: Keeper,
    sessions: Sequence[_Candidate],
    job: Job[T],
    *also_lock: bytes,
) -> T:
    """Runs an erasing job under its locks, and again if a new actor has written meanwhile."""
    lookups = [lookup for _, lookup in sessions if isinstance(lookup, bytes)]
    held = [*lookups, backend.admin.lookup, locks.INDEX, *also_lock]
    database = backend.database
    for _ in range(_SCANS):
        keeper.scan(backend, (uid for uid, _ in sessions))
        with suppress(UnjudgedActorError):
            return database.read_isolated(job) if act.dry_run else database.write(held, job)
    raise ConflictError("New actors keep writing to the session, so it was not erased. Try again.")


def _sealed(backend: Backend, erased: Sequence[Erased], act: Act) -> str | None:
    uids = [bytes.fromhex(each.uid) for each in erased]
    return seal_destruction(backend, uids) if uids and not act.dry_run else None


def _erase(log: Log, act: Act, allowed: dict[str, Any], kept_actors: Runs) -> Erased:
    """Destroys one session that the guard has passed, and appends its `erase` event."""
    description, transaction = log.description(), log.transaction
    # No application knows the id of shared state, so none could reopen it for a person who returns.
    frees = act.frees or act.call == "expire" or log.head.is_shared
    assert log.uid != ADMIN_UID
    if not act.dry_run:
        draft, terms = Draft("erase", header={"frees": frees}), _lasting(act.terms, log)
        draft.details = allowed | ({"kept_actors": kept_actors} if kept_actors else {})
        if (subject := description.get("subject")) is not None:
            draft.details["subject_mark"] = erased_subject_lookup(log.keyring, log.uid, subject)
        contents.destroy_all(transaction, log.uid)
        registry.forget(transaction, Loss("erase", log.uid, KeptActors(kept_actors)))
        if frees:
            transaction.write(queries.FREE_NAME, [{"of": log.uid}])
        log.key = log.keyring.audit_key(log.uid)
        record(log, terms, draft)
        transaction.after_commit.append(partial(log.backend.cache.forget, log.head.lookup))
    return Erased(uid=log.uid.hex(), session_id=description["session_id"])


def _lasting(terms: Terms, log: Log) -> Terms:
    return replace(terms, actor=lasting_actor(log, terms.actor))


def together(backend: Backend, parts: Sequence[Erasure], act: Act) -> Erasure:
    """Returns one result for an erasure that was done in parts."""
    erased = [each for part in parts for each in part.erased]
    kept = [each for part in parts for each in part.kept]
    checkpoints = [part.checkpoint for part in parts if part.erased]
    return erasure_of(backend, erased, kept, act, covering(checkpoints))


def erasure_of(
    backend: Backend, erased: list[Erased], kept: list[Kept], act: Act, checkpoint: str | None
) -> Erasure:
    """Returns the result of an erasure, with the forks that outlast it."""
    uids = [bytes.fromhex(each.uid) for each in erased]
    forks = backend.database.read(lambda transaction: forks_of(backend, transaction, uids))
    return Erasure(
        erased=erased, kept=kept, forks=forks, dry_run=act.dry_run, checkpoint=checkpoint
    )
