"""The pieces of upkeep, which run in the background or all at once."""

import logging
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from turnlog.compliance import policy
from turnlog.errors import ReadOnlyError, TamperError, TurnlogError, what_is_wrong
from turnlog.format import paging, times
from turnlog.indexes.registry import fill, filling
from turnlog.log.backend import Backend
from turnlog.proof.seal import seal
from turnlog.results import Problem, Upkept, store_problem
from turnlog.storage import fence, upkeep_queries
from turnlog.storage.transaction import Transaction
from turnlog.upkeep import notes, verifying
from turnlog.upkeep.notes import LEASE_SECONDS, Notes, is_within

logger = logging.getLogger("turnlog")

# The intervals and budgets, in seconds.
EXPIRE_EVERY = 3600
FILLING = 1  # at a time, in the background
TURN = 0.05  # of verifying in the background
SHORTEST_PAUSE = 1  # between two turns
PAUSE_RATIO = 50  # A pause is this many times as long as the turn, so verifying takes 2% of a core.
EXTRA_VERIFYING = 2  # by `Store.upkeep`, of the parts that are not due


def is_closed_to_writes(backend: Backend) -> str | None:
    """Returns why nothing may be written to the database, if that is so."""

    def job(transaction: Transaction) -> str | None:
        for row in transaction.rows(fence.STATE):
            if found := fence.as_fence(row):
                return str(found.refusal())
        return "The database is a standby." if transaction.is_standby() else None

    if backend.database.read_only:
        return "The store was opened as read-only."
    if backend.database.awaits_upgrade:
        return "The store is in an older format."
    return backend.database.read(job)


def suspension(backend: Backend) -> str | None:
    """Returns why upkeep must leave the store as it is, if it must."""
    # The read comes first, as after a lost connection it finds out about a failover.
    if not (cause := is_closed_to_writes(backend)) and backend.anchor.is_behind:
        return "The store is behind its anchor. `turnlog status` says what to do."
    return cause


def has_unsealed(backend: Backend) -> bool:
    database = backend.database
    return not database.awaits_upgrade and bool(
        database.read(lambda transaction: transaction.rows(upkeep_queries.ANY_UNSEALED))
    )


def has_work_left(backend: Backend) -> bool:
    """True if another process left something unfinished, or if that cannot be told."""
    try:
        is_unfinished = backend.anchor.is_late or backend.database.untruncated_since()
        return bool(is_unfinished or has_unsealed(backend))
    except TurnlogError:
        return True


def may_expire(backend: Backend) -> bool:
    """True if the policy has sessions expire, or if that cannot be told."""
    if backend.database.awaits_upgrade:
        return False
    try:
        return policy.stored_policy(backend).expire_after is not None
    except TurnlogError:
        return True


def are_metrics_collected() -> bool:
    return "opentelemetry.sdk.metrics" in sys.modules


def tidy(backend: Backend, seal_every: float | None) -> bool:
    """Truncates the WAL and fills the indexes for a moment. Returns True if nothing is left."""
    is_truncated, deadline = backend.database.truncate_wal(), time.monotonic() + FILLING
    if seal_every and seal_every > LEASE_SECONDS and has_unsealed(backend):
        _note_interval(backend, seal_every)
    return all(time.monotonic() < deadline for _ in filling(backend)) and is_truncated


def _note_interval(backend: Backend, seconds: float) -> None:
    """Tells `status` in other processes that unsealed events may grow this old."""

    def change(known: Notes) -> None:
        known.seal_every, known.seal_every_noted = seconds, times.now()

    known = notes.read(backend)
    if known.seal_every < seconds or not is_within(known.seal_every_noted, known.seal_every):
        notes.update(backend, change)


def take_a_turn(backend: Backend) -> float | None:
    """Expires and verifies a little, unless another process is at it.

    It returns the seconds until the next turn, or None if nothing will be due without a write.
    """
    known, expires = notes.read(backend), may_expire(backend)
    if not _is_anything_due(known, expires):
        return EXPIRE_EVERY / 4 if expires else None
    holder, began = _this_process(os.getpid()), time.monotonic()
    if known.is_leased_to_another(holder):
        return LEASE_SECONDS

    def take_lease(known: Notes) -> None:
        if not known.is_leased_to_another(holder):
            known.lease_to(holder)

    if known.holder != holder or not is_within(known.leased, LEASE_SECONDS / 2):
        known = notes.update(backend, take_lease)
        if known.holder != holder:
            return LEASE_SECONDS
    now = times.now()
    has_expired_all = _is_expiry_due(known, expires) and _expire_some(backend)
    pace = _Pace(backend, holder)
    if _is_recheck_due(known):
        known = verifying.recheck(backend, pace=pace)
    checker, parts = verifying.Checker(backend, known, pace), verifying.due_parts(known)
    deadline = time.monotonic() + TURN
    while parts and not checker.is_full:
        parts = parts[1:] if checker.check_next(parts[0]) else parts
        if time.monotonic() > deadline:
            break

    def save(known: Notes) -> None:
        if not known.is_leased_to_another(holder):
            checker.add_to(known)
            known.expired = now if has_expired_all else known.expired
            known.lease_to(holder if _is_anything_due(known, expires) else "")

    known = notes.update(backend, save)
    if _is_expiry_due(known, expires):
        return SHORTEST_PAUSE
    return min(max(PAUSE_RATIO * (time.monotonic() - began), SHORTEST_PAUSE), LEASE_SECONDS / 3)


class _Pace:
    """Pauses the check of a long log between its batches, and keeps the lease meanwhile."""

    def __init__(self, backend: Backend, holder: str) -> None:
        self._backend, self._holder = backend, holder
        self._resumed = self._renewed = time.monotonic()

    def __call__(self, done: int, total: int | None) -> None:
        if time.monotonic() - self._resumed > TURN:
            time.sleep(4 * TURN)  # Not as long as between turns, as an exit would lose this check.
            self._resumed = time.monotonic()
        if time.monotonic() - self._renewed > LEASE_SECONDS / 3:
            notes.update(self._backend, self._renew)
            self._renewed = time.monotonic()

    def _renew(self, known: Notes) -> None:
        if known.holder == self._holder:
            known.lease_to(self._holder)


def do_all_that_is_due(backend: Backend) -> Upkept:
    """Does each piece of upkeep once. One that fails does not stop the others."""
    database = backend.database
    database.read(lambda _: None)  # It raises if the store awaits an upgrade.
    if not is_closed_to_writes(backend):
        backend.anchor.keep_up(backend)  # It notices a rollback, before anything is written.
    if cause := suspension(backend):
        return Upkept(suspended=cause)
    problems: list[Problem] = []
    failures: list[TurnlogError] = []

    @contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except TamperError as error:
            problems.append(store_problem(what_is_wrong(error)))
        except ReadOnlyError:
            raise
        except TurnlogError as error:
            failures.append(error)

    def save(checker: verifying.Checker) -> None:
        def change(known: Notes) -> None:
            checker.add_to(known)
            known.expired = expired_at or known.expired
            # It waits for no lease, but takes it, so that the background leaves the work to it.
            known.lease_to("once" if known.under_way else "")

        notes.update(backend, change)

    sealed, expired, expired_at, verified = [0], 0, 0, list[str]()
    with going_on():
        seal(backend, lambda done, _: sealed.append(done), problems.append)
    with going_on():
        fill(backend)
    with going_on():
        expired_at, erasure = times.now(), policy.expire_due(backend)
        expired = len(erasure.erased) if erasure else 0
        fill(backend)
    with going_on():
        backend.anchor.keep_up(backend, closing=True)
    with going_on():
        verified = verifying.verify_due(backend, EXTRA_VERIFYING, save)
    database.truncate_wal()
    if failures:
        raise failures[0]
    found = map(verifying.as_problem, notes.read(backend).damage)
    problems = list({(each.uid or each.what): each for each in [*problems, *found]}.values())
    return Upkept(sealed=sealed[-1], expired=expired, verified=verified, problems=problems)


def _expire_some(backend: Backend) -> bool:
    """Erases a batch of the sessions that are due. Returns True if there is no more to do now."""
    try:
        return policy.expire_due(backend, paging.SESSIONS) is None
    except TamperError as error:  # Verifying has to go on, and to find that.
        logger.error("Nothing can expire: %s", error)
        return True


def _is_anything_due(known: Notes, expires: bool) -> bool:
    return bool(
        _is_expiry_due(known, expires) or _is_recheck_due(known) or verifying.due_parts(known)
    )


def _is_expiry_due(known: Notes, expires: bool) -> bool:
    return expires and not is_within(known.expired, EXPIRE_EVERY)


def _is_recheck_due(known: Notes) -> bool:
    return bool(known.damage) and not is_within(known.rechecked, verifying.RECHECK_EVERY)


@cache
def _this_process(process: int) -> str:
    """Returns a name for the holder of a lease. A forked child gets another."""
    return secrets.token_hex(8)
