"""The pieces of upkeep, which run in the background or all at once."""

import logging
import math
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from turnlog.compliance import policy
from turnlog.errors import ReadOnlyError, TamperError, TurnlogError, what_is_wrong
from turnlog.format import paging, times
from turnlog.indexes.registry import fill, filling
from turnlog.log.backend import Backend
from turnlog.proof.seal import seal
from turnlog.proof.slices import PARTS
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
_SAVE_EVERY = 1

_ONCE = "once"  # the holder of the lease during `Store.upkeep`, in any process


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
    """True once the application has set a meter provider."""
    if "opentelemetry.sdk.metrics" not in sys.modules:
        return False
    from opentelemetry import metrics

    # The API's own providers record nothing.
    return not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")


def tidy(backend: Backend, seal_every: float | None) -> bool:
    """Truncates the WAL and fills the indexes for a moment. Returns True if nothing is left."""
    is_truncated, deadline = backend.database.truncate_wal(), time.monotonic() + FILLING
    if seal_every and seal_every > LEASE_SECONDS and has_unsealed(backend):
        _note_interval(backend, seal_every)
    return (
        all(time.monotonic() < deadline for _ in filling(backend, gives_way=True)) and is_truncated
    )


def _note_interval(backend: Backend, seconds: float) -> None:
    """Tells `status` in other processes that unsealed events may grow this old."""

    def change(known: Notes) -> None:
        known.seal_every, known.seal_every_noted = seconds, times.now()

    known = notes.read(backend)
    if known.seal_every < seconds or not is_within(known.seal_every_noted, known.seal_every):
        notes.update(backend, change)


class _Budget(NamedTuple):
    """How much one turn may do."""

    sessions: int | None  # to expire
    seconds: float  # of verifying
    extra: float  # Within these first seconds it also verifies the parts that are not due.
    rests: bool  # between the batches of a long log


def take_a_turn(backend: Backend) -> float | None:
    """Expires and verifies a little, unless another process is at it.

    It returns the seconds until the next turn, or None if nothing will be due without a write.
    """
    began, holder = time.monotonic(), _this_process(os.getpid())
    turn = _Turn(backend, holder, _Budget(paging.SESSIONS, TURN, extra=0, rests=True))
    known = notes.read(backend)
    if not turn.is_anything_due(known):
        return EXPIRE_EVERY / 4 if turn.expires else None
    if known.is_leased_to_another(holder):
        return LEASE_SECONDS
    if known.holder != holder or not is_within(known.leased, LEASE_SECONDS / 2):
        known = notes.update(backend, turn.take_lease)
        if known.holder != holder:
            return LEASE_SECONDS
    steps = _Steps()
    known = turn.run(known, steps)
    for problem in steps.problems:
        logger.error("Nothing can expire: %s", problem.what)
    steps.raise_first_failure()
    if turn.is_expiry_due(known):
        return SHORTEST_PAUSE
    return min(max(PAUSE_RATIO * (time.monotonic() - began), SHORTEST_PAUSE), LEASE_SECONDS / 3)


def do_all_that_is_due(backend: Backend) -> Upkept:
    """Does each piece of upkeep once. One that fails does not stop the others."""
    backend.database.read(lambda _: None)  # It raises if the store awaits an upgrade.
    if not is_closed_to_writes(backend):
        backend.anchor.keep_up(backend)  # It notices a rollback, before anything is written.
    if cause := suspension(backend):
        return Upkept(suspended=cause)
    steps, sealed = _Steps(), [0]

    def catch_up() -> None:
        with steps.going_on():
            fill(backend)
        with steps.going_on():
            backend.anchor.keep_up(backend, closing=True)

    def make_due(known: Notes) -> None:
        known.expired = known.rechecked = 0
        turn.take_lease(known)

    with steps.going_on():
        seal(backend, lambda done, _: sealed.append(done), steps.problems.append)
    catch_up()
    turn = _Turn(backend, _ONCE, _Budget(None, math.inf, EXTRA_VERIFYING, rests=False))
    with steps.going_on():
        turn.run(notes.update(backend, make_due), steps)
    if turn.expired:
        catch_up()
    backend.database.truncate_wal()
    steps.raise_first_failure()
    found = [*steps.problems, *map(verifying.as_problem, notes.read(backend).damage)]
    problems = list({(each.uid or each.what): each for each in found}.values())
    return Upkept(
        sealed=sealed[-1], expired=turn.expired, verified=turn.verified, problems=problems
    )


class _Steps:
    """Gathers what goes wrong in each step, so that the later steps still run."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._failures: list[TurnlogError] = []

    @contextmanager
    def going_on(self) -> Iterator[None]:
        try:
            yield
        except TamperError as error:
            self.problems.append(store_problem(what_is_wrong(error)))
        except ReadOnlyError:
            raise
        except TurnlogError as error:
            self._failures.append(error)

    def raise_first_failure(self) -> None:
        if self._failures:
            raise self._failures[0]


class _Turn:
    """Expires, looks again at known damage and verifies, as far as each is due."""

    def __init__(self, backend: Backend, holder: str, budget: _Budget) -> None:
        self._backend, self._holder, self._budget = backend, holder, budget
        self.expires = may_expire(backend)
        self._lifted = policy.lifted_holds(backend) if self.expires else 0
        self._expiry_ended: int | None = None
        self._resumed = self._renewed = time.monotonic()
        self.expired, self.verified = 0, list[str]()

    def is_anything_due(self, known: Notes) -> bool:
        return bool(
            self.is_expiry_due(known) or _is_recheck_due(known) or verifying.due_parts(known)
        )

    def is_expiry_due(self, known: Notes) -> bool:
        is_done = is_within(known.expired, EXPIRE_EVERY) and known.lifted == self._lifted
        return self.expires and not is_done

    def take_lease(self, known: Notes) -> None:
        if self._may_have_lease(known):
            known.lease_to(self._holder)

    def run(self, known: Notes, steps: _Steps) -> Notes:
        """Does the work, for a holder of the lease. It returns the notes as it left them."""
        if self.is_expiry_due(known):
            with steps.going_on():
                self._expire()
        self._resumed = time.monotonic()
        if _is_recheck_due(known):
            known = verifying.forget_mended(self._backend, self._pace)
        return self._verify(verifying.Checker(self._backend, known, self._pace))

    def _may_have_lease(self, known: Notes) -> bool:
        """`Store.upkeep` waits for no lease, and takes it so that the background stands back."""
        return self._holder == _ONCE or not known.is_leased_to_another(self._holder)

    def _expire(self) -> None:
        now, limit = times.now(), self._budget.sessions
        try:
            erasure = policy.expire_due(self._backend, limit)
        except TamperError:
            self._expiry_ended = now  # Trying again at once would meet the same damage.
            raise
        self.expired = len(erasure.erased) if erasure else 0
        if erasure is None or limit is None:
            self._expiry_ended = now

    def _verify(self, checker: verifying.Checker) -> Notes:
        began = saved = time.monotonic()
        parts: list[str] = []  # They take turns, so that a long one starves none.
        while not checker.is_full:
            left = checker.parts_left(only_due=time.monotonic() - began >= self._budget.extra)
            if not (parts := [part for part in parts if part in left] or left):
                break
            checker.check_next(parts.pop(0))
            if time.monotonic() - began > self._budget.seconds:
                break
            if time.monotonic() - saved > _SAVE_EVERY:
                self._save(checker)
                saved = time.monotonic()
        self.verified = [part for part in PARTS if part in checker.finished]
        return self._save(checker)

    def _save(self, checker: verifying.Checker) -> Notes:
        def change(known: Notes) -> None:
            checker.add_damage_to(known)
            if self._may_have_lease(known):
                checker.add_progress_to(known)
                if self._expiry_ended is not None:
                    known.expired, known.lifted = self._expiry_ended, self._lifted
                known.lease_to(self._holder if self.is_anything_due(known) else "")

        return notes.update(self._backend, change)

    def _pace(self, done: int, total: int | None) -> None:
        """Pauses the check of a long log between its batches, and keeps the lease meanwhile."""
        if self._budget.rests and time.monotonic() - self._resumed > TURN:
            time.sleep(4 * TURN)  # Not as long as between turns, as an exit would lose this check.
            self._resumed = time.monotonic()
        if time.monotonic() - self._renewed > LEASE_SECONDS / 3:
            notes.update(self._backend, self.take_lease)
            self._renewed = time.monotonic()


def _is_recheck_due(known: Notes) -> bool:
    return bool(known.damage) and not is_within(known.rechecked, verifying.RECHECK_EVERY)


@cache
def _this_process(process: int) -> str:
    """Returns a name for the holder of a lease. A forked child gets another."""
    return secrets.token_hex(8)
