"""The index of runs. It has a row for each run, with its time and its encrypted facts."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from turnlog.errors import TamperError, damaged
from turnlog.format import items, paging
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.format.framing import frame, integer
from turnlog.format.head import Head
from turnlog.format.runs import (
    RunFacts,
    RunRecord,
    decode_facts,
    encode_facts,
    facts_of,
    with_their_runs,
)
from turnlog.indexes.index import CheckedSession, Index, IndexCheck, Leaves, Loss
from turnlog.keys.ciphers import DataKey
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid
from turnlog.log.runs import runs_changed
from turnlog.log.scan import session_rows
from turnlog.storage import audit_queries, index_queries
from turnlog.storage.query import Row, Values
from turnlog.storage.transaction import Transaction

# A row for no run says that its session was damaged when it was reached, if it has this time.
# Otherwise it only marks how far the index has come.
NO_RUN, UNREAD = 0, -1

_PREFIX = frame(b"run")
_NAMED_IN_A_SESSION = 10


def stored_facts(key: DataKey, head: Head, time: int, run: int, summary: Any) -> RunFacts | None:
    """Returns the facts in a row, or None unless it is authentic and newer than any redaction."""
    data = key.open_note(summary, _bound_to(head, time, run))
    return decode_facts(data) if data else None


def unindexed_runs(log: Log, after: int, until: int | None = None) -> dict[int, RunFacts]:
    """Returns the runs whose rows the events after a version change. A redaction changes all."""

    def as_indexed(ids: Collection[int]) -> dict[int, RunFacts]:
        rows = log.rows(index_queries.RUNS_AMONG, numbers=ids) if ids else ()
        found = (
            stored_facts(log.key, log.head, time, run, summary)
            for time, _, run, summary in rows
            if isinstance(time, int)
        )
        return {run.id: run for run in found if run and run.version <= after}

    is_redacted = log.head.redactions and any(log.events(after, until, kinds=["redact"]))
    return runs_changed(log, 0 if is_redacted else after, until, as_indexed)


def _bound_to(head: Head, time: int, run: int) -> bytes:
    return _PREFIX + integer(head.redactions) + integer(time) + integer(run)


class RunIndex(Index):
    name = "the index of runs"
    table = index_queries.RUNS
    moves_rows = True

    def rows(self, backend: Backend, transaction: Transaction, leaves: Leaves) -> list[Values]:
        found, ahead = list[Values](), session_rows(transaction, [*leaves])
        for uid, positions in leaves.items():
            try:
                log = open_by_uid(backend, transaction, uid, row=ahead.get(uid))
                runs = unindexed_runs(log, min(positions) - 1, max(positions))
                found += [_row_of_run(log, facts, positions) for facts in runs.values()]
            except TamperError:
                found += [] if uid == ADMIN_UID else [_row(max(positions.values()), uid, UNREAD)]
        last = max(at for positions in leaves.values() for at in positions.values())
        if last > max([self.position(transaction), *(row["position"] for row in found)]):
            found.append(_row(last, ADMIN_UID, None))
        return found

    def forget(self, transaction: Transaction, loss: Loss) -> None:
        """Empties the facts. Unless the runs are still there, their times go too."""
        query = self.table.empty_session if loss.kind == "redact" else index_queries.WITHDRAW_RUNS
        transaction.write(query, [{"uid": loss.uid}])

    def check(self, session: CheckedSession) -> IndexCheck:
        return _RunCheck(session)


def _row(
    position: int, uid: bytes, time: int | None, run: int = NO_RUN, summary: bytes | None = None
) -> Values:
    return {"position": position, "uid": uid, "run": run, "time": time, "summary": summary}


def _row_of_run(log: Log, facts: RunFacts, positions: Mapping[int, int]) -> Values:
    at = positions.get(facts.version)
    if at is None:  # A redaction has emptied it, and it stays where it was.
        [(at,)] = log.rows(audit_queries.POSITION, version=facts.version) or [(0,)]
    summary = log.key.encrypt_note(
        encode_facts(facts), _bound_to(log.head, facts.started, facts.id)
    )
    return _row(at, log.uid, facts.started, facts.id, summary)


class _RunCheck(IndexCheck):
    def __init__(self, session: CheckedSession) -> None:
        self._session = session
        self._reached = 0
        self._rows: list[Row] = []  # each with a version in the place of its position

    def see(self, event: StoredEvent, details: bytes | None, row: Row | None) -> None:
        self._reached = event.version
        if row and row[1:] != (ADMIN_UID, NO_RUN, None, None):
            self._rows.append((event.version, *row[1:]))

    def end(self) -> list[tuple[int | None, str]]:
        what = "its row in the index of runs is missing, or differs from the log"
        return [(version, what) for version in sorted(self._wrong())[:_NAMED_IN_A_SESSION]]

    def _wrong(self) -> set[int]:
        session, rows = self._session, self._rows
        if session.head.erased:
            return {row[0] for row in rows if row[1] != session.uid or row[3:] != (None, None)}
        last = {run: event.version for run, event in self._records()}
        expected = {(version, session.uid, run) for run, version in last.items()}
        wrong = {each[0] for each in expected ^ {row[:3] for row in rows}}
        stored_at = {row[0]: row[3:] for row in rows}
        if (key := session.key) and not wrong:
            for facts in facts_of(self._with_details()).values():
                time, summary = stored_at[facts.version]
                stored = stored_facts(key, session.head, facts.started, facts.id, summary)
                is_emptied = summary is None and session.head.redactions
                is_equal = stored and encode_facts(stored) == encode_facts(facts)
                if time != facts.started or not (is_equal or is_emptied):
                    wrong.add(facts.version)
        return wrong

    def _records(self) -> Iterator[tuple[int, StoredEvent]]:
        has_runs = "run" in self._session.head.counts
        return with_their_runs(self._session.events(self._reached) if has_runs else ())

    def _with_details(self) -> Iterator[tuple[int, RunRecord]]:
        for batch in paging.batched(self._records(), paging.ROWS):
            ids = [details_id(event.version) for _, event in batch if event.header.details]
            found = dict(self._session.contents(ids))
            if len(found) < len(ids):  # as when it is redacted during a check in slices
                raise damaged("a record of a run has gone while it was read", self._session.uid)
            for run, event in batch:
                yield run, (event, items.decode(found.get(details_id(event.version), b"{}")))
