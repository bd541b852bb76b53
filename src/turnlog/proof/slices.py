"""Verifies a store a slice at a time, with the checks of `verify` and no long snapshot.

Each function takes a cursor, which is empty at the start, and says where the next slice begins.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from turnlog.errors import TamperError, what_is_wrong
from turnlog.format import paging
from turnlog.format.events import ADMIN_UID, Header
from turnlog.indexes import registry
from turnlog.log.backend import Backend
from turnlog.log.log import authentic_event
from turnlog.proof.replay import Scope
from turnlog.proof.session_rows import HeldRows, PinnedRows, SessionRows, read_ahead
from turnlog.proof.tree import Tree
from turnlog.proof.tree_check import check_positions
from turnlog.proof.verify import StoreCheck, all_uids, check_state, malformed_uids
from turnlog.proof.witnesses.check import check_attestations_between
from turnlog.proof.witnesses.trust import Trust
from turnlog.results import Problem, Progress, store_problem
from turnlog.storage import queries, upkeep_queries
from turnlog.storage.database import Database
from turnlog.storage.query import Query, Row
from turnlog.storage.transaction import Reader, Transaction

SESSIONS_IN_A_SLICE = 50
_LAST = 2**62


class Slice(NamedTuple):
    problems: list[Problem]
    cursor: str | None  # None at the end of the part


class _ShortReads:
    """Runs each statement in a read of its own."""

    writing = False

    def __init__(self, database: Database) -> None:
        self._read = database.read

    def rows(self, query: Query, **values: Any) -> list[Row]:
        return self._read(lambda transaction: transaction.rows(query, **values))

    def has_table(self, name: str) -> bool:
        return self._read(lambda transaction: transaction.has_table(name))

    def is_standby(self) -> bool:
        return self._read(lambda transaction: transaction.is_standby())


class _Read(NamedTuple):
    """Some logs, with the keys and the admin log's acts on them as they were at the same moment."""

    scope: Scope
    acts: list[Header]
    logs: Sequence[SessionRows]


class _Acts:
    """The sound acts of one kind in the admin log, by the session that each concerns."""

    def __init__(self, kind: str) -> None:
        self.on: dict[bytes, Header] = {}
        self._kind = kind
        self._newest: Row | None = None

    def catch_up(self, backend: Backend, transaction: Reader) -> None:
        """Reads the acts since the newest that it has, or all if the log no longer has that one."""
        of_kind = {"uid": ADMIN_UID, "kind": self._kind, "version": _LAST}
        limit, rows = 1 if self._newest else _LAST, []
        with suppress(TamperError):  # The check of the admin log reports these.
            rows = transaction.rows(queries.EVENTS_OF_KIND, **of_kind, limit=limit)
            while len(rows) == limit and self._newest not in rows:
                limit *= 16
                rows = transaction.rows(queries.EVENTS_OF_KIND, **of_kind, limit=limit)
        if self._newest and self._newest in rows:
            new = rows[: rows.index(self._newest)]
        else:
            new, self.on = rows, {}
        for row in reversed(new):
            with suppress(TamperError):
                act = authentic_event(backend.keyrings.latest, ADMIN_UID, row).header
                if act.kind == self._kind:
                    self.on[act.target] = act
        self._newest = rows[0] if rows else None


# Each store's reopenings and quarantines, kept from one slice of a pass to the next.
_known_acts: WeakKeyDictionary[Database, tuple[_Acts, _Acts]] = WeakKeyDictionary()


@contextmanager
def _acts(backend: Backend, transaction: Reader) -> Iterator[tuple[_Acts, _Acts]]:
    """Yields the reopenings and the quarantines. No other read can change them meanwhile."""
    known = _known_acts.pop(backend.database, None) or (_Acts("reopen"), _Acts("quarantine"))
    for acts in known:
        acts.catch_up(backend, transaction)
    yield known
    _known_acts[backend.database] = known


def check_sessions(backend: Backend, cursor: str, pace: Progress) -> Slice:
    """Checks the next few sessions, and their rows in the indexes."""

    def read(transaction: Transaction) -> tuple[_Read, list[bytes], list[Problem]]:
        with _acts(backend, transaction) as (reopened, frozen):
            after = bytes.fromhex(cursor)
            later = all_uids(transaction, frozen.on, after, page=4 * SESSIONS_IN_A_SLICE)
            uids = list(islice((uid for uid in later if uid != ADMIN_UID), SESSIONS_IN_A_SLICE))
            group = next(read_ahead(transaction, uids, registry.registered())) if uids else []
            held = [e for e in group if isinstance(e, HeldRows) and e.uid not in frozen.on]
            acts = [reopened.on[rows.uid] for rows in held if rows.uid in reopened.on]
        strays = [] if cursor else malformed_uids(transaction)
        return _Read(_scope(backend, transaction), acts, held), [e.uid for e in group], strays

    found, uids, problems = backend.database.read_isolated(read)
    problems += _check(backend, found, None)
    for uid in sorted({*uids} - {rows.uid for rows in found.logs}):
        problems += check_log(backend, uid, pace)
    if not uids:
        _known_acts.pop(backend.database, None)
    return Slice(problems, uids[-1].hex() if uids else None)


def check_log(backend: Backend, uid: bytes, pace: Progress | None) -> list[Problem]:
    """Checks one log of any length in short reads. `pace` is called after each batch of events."""

    def pin(transaction: Transaction) -> _Read:
        rows = PinnedRows(transaction, _ShortReads(backend.database), uid, registry.registered())
        with _acts(backend, transaction) as known:
            acts = [each.on[uid] for each in known if uid in each.on]
        return _Read(_scope(backend, transaction), acts, [rows])

    def check() -> list[Problem]:
        return _check(backend, backend.database.read_isolated(pin), pace)

    # A redaction or an erasure between two reads looks like damage, but not twice in the same way.
    first = check()
    return [problem for problem in check() if problem in first] if first else []


def check_admin_log(backend: Backend, cursor: str, pace: Progress) -> Slice:
    """Checks the admin log, the fence, and the rows that are no events."""
    keyring = backend.keyrings.latest
    problems = backend.database.read_isolated(lambda transaction: check_state(keyring, transaction))
    return Slice(problems + check_log(backend, ADMIN_UID, pace), None)


def check_tree(backend: Backend, cursor: str, pace: Progress) -> Slice:
    """Checks the next leaves and nodes, and the cosignatures and timestamps of those sizes."""

    def check(transaction: Transaction) -> Slice:
        keyring = backend.keyrings.latest
        tree = Tree(transaction, keyring.signer.verifier)
        positions, following = _positions(cursor, tree.size)
        try:
            problems = check_positions(transaction, tree, positions)
            problems += check_attestations_between(transaction, keyring, tree, positions)
        except TamperError as error:
            problems = [what_is_wrong(error)]
        return Slice(list(map(store_problem, problems)), following)

    return backend.database.read_isolated(check)


def check_indexes(backend: Backend, cursor: str, pace: Progress) -> Slice:
    """Checks that the indexes have no gap and no stray row at the next positions."""

    def check(transaction: Transaction) -> Slice:
        [(size,)] = transaction.rows(upkeep_queries.TREE_SIZE)
        positions, following = _positions(cursor, size)
        found = (each.check_table(transaction, size, positions) for each in registry.registered())
        return Slice([store_problem(what) for some in found for what in some], following)

    return backend.database.read_isolated(check)


# The admin log comes first, as it accounts for the state of sessions.
PARTS: dict[str, Callable[[Backend, str, Progress], Slice]] = {
    "admin log": check_admin_log,
    "tree": check_tree,
    "indexes": check_indexes,
    "sessions": check_sessions,
}


def check_slice(backend: Backend, part: str, cursor: str, pace: Progress) -> Slice:
    """Checks one slice. Damage that hides where the next one begins ends the part."""
    try:
        return PARTS[part](backend, cursor, pace)
    except TamperError as error:
        if backend.is_gone:
            raise
        return Slice([store_problem(what_is_wrong(error))], None)


def _positions(cursor: str, size: int) -> tuple[range, str | None]:
    after = min(int(cursor or 0), size)
    last = min(after + 2 * paging.ROWS, size)
    return range(after + 1, last + 1), str(last) if last < size else None


def _scope(backend: Backend, transaction: Reader) -> Scope:
    keyring = backend.keyrings.stored(transaction)
    return Scope(keyring.store_id, keyring, is_in_the_background=True)


def _check(backend: Backend, read: _Read, pace: Progress | None) -> list[Problem]:
    check = StoreCheck(_ShortReads(backend.database), read.scope, pace, 1, Trust())
    if problems := check.run_on(read.logs, read.acts):
        _known_acts.pop(backend.database, None)  # A damaged act may be the cause, and be mended.
    return problems
