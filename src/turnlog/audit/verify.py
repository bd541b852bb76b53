"""Verifies a store on one snapshot, so that writers and sealers raise no false alarm."""

import heapq
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from operator import add

from turnlog.audit.replay import Scope
from turnlog.audit.session_check import check_session, fingerprint
from turnlog.audit.tree_check import check_tree
from turnlog.errors import FormatError
from turnlog.history.backend import Backend, store_row
from turnlog.model.checkpoints import Checkpoint, Verifier, key_name
from turnlog.model.events import ADMIN_UID
from turnlog.results import Problem, Progress, Report
from turnlog.storage import audit_queries, queries
from turnlog.storage.connect import Location, connect
from turnlog.storage.query import Query
from turnlog.storage.read_ahead import ReadAhead, Reader
from turnlog.storage.transaction import Transaction

_ROWS_AT_ONCE = 5000
_SESSIONS_AT_ONCE = 100


def verify(
    backend: Backend,
    session_id: str | None,
    checkpoint: Checkpoint | None,
    progress: Progress | None,
    transaction: Transaction,
) -> Report:
    keyring = backend.stored_keyring(transaction)
    check = _Check(Scope(transaction, keyring.store_id, keyring), progress)
    if session_id is None:
        return check.run(keyring.signer.verifier, checkpoint)
    found = transaction.rows(queries.SESSION_BY_NAME, name=backend.name_of(session_id))
    if found and isinstance(found[0][0], bytes):
        check.unchecked.append("Other sessions, and any earlier one with this id, were left out.")
        return check.run(keyring.signer.verifier, checkpoint, found[0][0])
    check.unchecked.append("No session has this id. In case it was hidden, all were checked.")
    return check.run(keyring.signer.verifier, checkpoint)


def verify_log(
    database: Location, *, checkpoint: str, verifier_key: str, progress: Progress | None = None
) -> Report:
    """Checks a store's chains, digests and sealed tree, with no master key."""
    job = partial(_verify_log, Checkpoint.parse(checkpoint), Verifier.parse(verifier_key), progress)
    opened = connect(database, create=False, timeout=30)
    try:
        return opened.read_isolated(job)
    finally:
        opened.close()


def _verify_log(
    checkpoint: Checkpoint, verifier: Verifier, progress: Progress | None, transaction: Transaction
) -> Report:
    row = store_row(transaction)
    if row is None:
        raise FormatError("The database holds no Turnlog store. Check its path or URL.")
    check = _Check(Scope(transaction, row[0], None), progress)
    check.unchecked.append("Without the master key, MACs and keys were not checked.")
    if key_name(row[0]) != verifier.name:
        check.store_problem("the verifier key is that of another store")
    return check.run(verifier, checkpoint)


class _Check:
    def __init__(self, scope: Scope, progress: Progress | None) -> None:
        self._scope = scope
        self._progress = progress
        self._totals = scope.transaction.rows(audit_queries.TOTALS)[0]
        self._counted = [0] * len(audit_queries.SESSION_TABLES)
        self._total: int | None = None
        self._events = self._sessions = 0
        self._problems: list[Problem] = []
        self._quarantines: dict[bytes, bytes] = {}
        self._quarantined: list[str] = []
        self._reopened: set[bytes] = set()
        self._unsealed_destruction = 0
        self.unchecked: list[str] = []

    def store_problem(self, what: str) -> None:
        self._problems.append(Problem(uid=None, version=None, session_id=None, what=what))

    def run(
        self, verifier: Verifier, checkpoint: Checkpoint | None, only: bytes | None = None
    ) -> Report:
        transaction = self._scope.transaction
        sealed, problems = check_tree(transaction, verifier, checkpoint, self._totals)
        for what in problems:
            self.store_problem(what)
        if only is None:
            self._total = self._totals[1]
        # The admin log comes first, as it accounts for the state of other sessions.
        self._session(self._scope, ADMIN_UID)
        if only is not None:
            self._session(self._scope, only)
        uids = (uid for uid in _all_uids(transaction, self._quarantines) if uid != ADMIN_UID)
        while only is None and (group := list(islice(uids, _SESSIONS_AT_ONCE))):
            ahead = self._scope._replace(transaction=ReadAhead(transaction, group))
            for uid in group:
                self._session(ahead, uid)
        if only is None:
            tables = zip(audit_queries.SESSION_TABLES, self._counted, self._totals, strict=False)
            for table, counted, total in tables:
                if counted != total:
                    self.store_problem(f"{table.name} has rows with a malformed uid")
        self._note_limits(checkpoint, sealed)
        return Report(
            ok=not self._problems,
            problems=self._problems,
            unchecked=self.unchecked,
            quarantined=self._quarantined,
            sessions=self._sessions,
            events=self._events,
        )

    def _session(self, scope: Scope, uid: bytes) -> None:
        [counts] = scope.transaction.rows(audit_queries.COUNTS, uid=uid)
        if not any(counts) and uid not in self._quarantines:
            return
        self._counted = list(map(add, self._counted, counts))
        self._sessions += uid != ADMIN_UID
        if uid in self._quarantines:
            self._quarantined.append(uid.hex())
            compared = slice(None if self._scope.keyring else -1)
            if fingerprint(self._scope, uid)[compared] != self._quarantines[uid][compared]:
                what = "it was changed after it was quarantined"
                self._problems.append(
                    Problem(uid=uid.hex(), version=None, session_id=None, what=what)
                )
            self._tick(counts[1])
            return
        replay = check_session(scope, uid, counts, self._reopened, self._tick)
        self._unsealed_destruction += replay.last_destruction > replay.sealed
        for event in replay.acts if uid == ADMIN_UID else ():
            if event.header.kind == "reopen":
                self._reopened.add(event.header.target)
            elif event.header.kind == "quarantine":
                self._quarantines[event.header.target] = event.header.fingerprint
                self._unsealed_destruction += event.version > replay.sealed
        if replay.problems:
            name = replay.description().get("session_id")
            self._problems += [
                Problem(uid=uid.hex(), version=at, session_id=name, what=what)
                for at, what in replay.problems
            ]

    def _tick(self, events: int) -> None:
        self._events += events
        if self._progress:
            self._progress(self._events, self._total)

    def _note_limits(self, checkpoint: Checkpoint | None, sealed: int) -> None:
        notes, later = self.unchecked, self._totals[1] - (checkpoint.size if checkpoint else 0)
        if checkpoint is None:
            notes.append(
                "Without a checkpoint from outside the database, a rollback to an earlier true "
                "state cannot be seen."
            )
        elif later > 0:
            notes.append(
                f"{later:,} events are newer than the checkpoint, and could be cut unseen."
            )
        if self._scope.keyring is None and self._totals[1] > sealed:
            notes.append(
                f"{self._totals[1] - sealed:,} events are not sealed, so only their chain was "
                f"checked. {self._unsealed_destruction:,} of them account for missing content."
            )
        if self._quarantined:
            notes.append(
                "Quarantined sessions were checked only for change since their quarantine."
            )


def _all_uids(transaction: Reader, also: Iterable[bytes]) -> Iterable[bytes]:
    """From every table, so that a session is found by whatever is left of it."""
    merged = heapq.merge(
        sorted(also), *(_uids(transaction, query) for query in audit_queries.UIDS_IN)
    )
    return (uid for uid, _ in groupby(merged))


def _uids(transaction: Reader, query: Query) -> Iterator[bytes]:
    after = b""
    while rows := transaction.rows(query, after=after, limit=_ROWS_AT_ONCE):
        yield from (uid for (uid,) in rows)
        after = rows[-1][0]
