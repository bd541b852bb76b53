"""Goes through a store's sessions, and reports each one that it has to leave out."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from turnlog.errors import (
    IncompleteError,
    QuarantinedError,
    TamperError,
    WithheldError,
    what_is_wrong,
)
from turnlog.format import paging
from turnlog.format.events import ADMIN_UID
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid
from turnlog.results import Problem, Progress
from turnlog.storage import queries
from turnlog.storage.query import Query, Row, rows_among
from turnlog.storage.transaction import Transaction

T = TypeVar("T")
OnDamage = Callable[[bytes, TamperError], object]  # is given the uid
OnProblem = Callable[[Problem], object]

_NAMED_IN_A_MESSAGE = 5
_SECONDS_FOR_A_BATCH = 0.1  # A snapshot keeps a scrub waiting, and in memory the writers too.
_BY_STATE = {
    "any": queries.UIDS_AFTER,
    "with_key": queries.UIDS_WITH_KEYS,
    "without_key": queries.KEYLESS_UIDS,
    "ever_held": queries.UIDS_EVER_HELD,
    "ever_paused": queries.UIDS_EVER_PAUSED,
    "annotated": queries.UIDS_ANNOTATED,
}


class Selection(NamedTuple):
    """Which sessions to go through, by one of these fields.

    The database's indexes make the choice, so whoever acts on it checks each session's own log.
    """

    subject: str | None = None
    state: Literal["any", "with_key", "without_key", "ever_held", "ever_paused", "annotated"] = (
        "any"
    )
    uids: Iterable[bytes] | None = None


def scan(
    backend: Backend,
    selection: Selection,
    job: Callable[[Log], T | None],
    on_damage: OnDamage,
    progress: Progress | None = None,
    *,
    transaction: Transaction | None = None,
) -> Iterator[T]:
    """Yields what `job` gives for each session, unless that is None.

    A session that cannot be read goes to `on_damage`, with a QuarantinedError if its damage is on
    record. Sessions are read in batches, each on a snapshot of its own unless the caller is in a
    `transaction`. A job should be short: it can return a uid, to be pinned for longer work.
    """

    def read_batch(uids: Sequence[bytes], within: Transaction) -> list[T | TamperError | None]:
        """Reads the first of `uids`, and as many more as there is time for."""
        deadline = time.monotonic() + _SECONDS_FOR_A_BATCH
        rows = session_rows(within, uids) if len(uids) > 1 else {}
        outcomes: list[T | TamperError | None] = []
        for uid in uids:
            try:
                outcomes.append(job(open_by_uid(backend, within, uid, row=rows.get(uid))))
            except TamperError as error:
                outcomes.append(error)
            if time.monotonic() > deadline:
                break
        return outcomes

    done = 0
    for uids in paging.batched(selected_uids(backend, selection, transaction), paging.SESSIONS):
        while uids:
            work = partial(read_batch, uids)
            # On a snapshot, or a write between two statements would pass for damage.
            outcomes = work(transaction) if transaction else backend.database.read_isolated(work)
            for uid, outcome in zip(uids, outcomes, strict=False):
                if isinstance(outcome, TamperError):
                    on_damage(uid, outcome)
                elif outcome is not None:
                    yield outcome
                if progress:
                    progress(done := done + 1, None)
            uids = uids[len(outcomes) :]


def session_rows(
    transaction: Transaction, uids: Sequence[bytes], query: Query = queries.SESSIONS_AMONG
) -> dict[bytes, Row]:
    """Fetches ahead the rows that these sessions are opened from, by uid. It may leave some out."""
    with suppress(TamperError):  # A row that fails the statement is then met alone.
        return {row[0]: row for row in rows_among(transaction.rows, query, uids)}
    return {}


def selected_uids(
    backend: Backend, selection: Selection, transaction: Transaction | None = None
) -> Iterator[bytes]:
    """Yields the uids in order, for work that cannot rely on a session's head."""
    if selection.uids is not None:
        return iter(selection.uids)
    query = _BY_STATE[selection.state] if selection.subject is None else queries.UIDS_OF_SUBJECT
    subject = backend.keyrings.latest.subject_lookup(selection.subject)

    def page(after: bytes, limit: int) -> list[Row]:
        def job(within: Transaction) -> list[Row]:
            return within.rows(query, subject=subject, after=after, limit=limit)

        return job(transaction) if transaction else backend.database.read(job)

    return (uid for rows in paging.keyset(page, ADMIN_UID, paging.ROWS) for (uid,) in rows)


def has_sessions(backend: Backend, subject: str) -> bool:
    """True if any session is filed under this subject."""
    return any(selected_uids(backend, Selection(subject)))


def stop_at_damage(uid: bytes, error: TamperError) -> None:
    """Raises the error, unless the session's damage is on record already."""
    if not isinstance(error, QuarantinedError):
        raise error


class Problems:
    """Collects the sessions that one call has left out, so that it does not report success."""

    def __init__(self, on_problem: OnProblem | None) -> None:
        self._on_problem = on_problem
        self._found: dict[str | None, Problem] = {}
        self.quarantined: list[str] = []  # They are no problem, as their damage is on record.
        self.withheld: list[str] = []  # Nor are these, which await `record_restore`.

    def add(self, uid: bytes, error: TamperError) -> None:
        """Names a session once. Call it outside any job, as `on_problem` is the user's code."""
        if isinstance(error, QuarantinedError):
            is_withheld = isinstance(error, WithheldError)
            (self.withheld if is_withheld else self.quarantined).append(uid.hex())
        else:
            self.take(
                Problem(uid=uid.hex(), version=None, session_id=None, what=what_is_wrong(error))
            )

    def take(self, problem: Problem) -> None:
        """Does the same for a problem that another call has named."""
        if problem.uid not in self._found:
            self._found[problem.uid] = problem
            if self._on_problem:
                self._on_problem(problem)

    def raise_unless_told(self, results: Sequence[object] = ()) -> None:
        """Raises IncompleteError with the rest of the answer, unless `on_problem` took them."""
        if (found := list(self._found.values())) and not self._on_problem:
            named = "; ".join(map(str, found[:_NAMED_IN_A_MESSAGE]))
            more = len(found) - _NAMED_IN_A_MESSAGE
            error = IncompleteError(
                f"The answer leaves out what is damaged: {named}"
                f"{f'; and {more:,} more' if more > 0 else ''}. All other sessions were read. "
                'Run `turnlog verify`. "After damage" in the manual says what to do next.'
            )
            error.problems, error.results = found, list(results)
            raise error
