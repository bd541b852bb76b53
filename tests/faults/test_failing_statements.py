"""The Nth SQL statement of an operation fails, for every N."""

import io
import sqlite3
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count, product

import pytest

from support import rounds, said
from support.workloads import graph_turn, recorded_run
from turnlog import UnavailableError, generate_key
from turnlog.storage.postgres.transaction import PostgresTransaction

NEW_KEY = generate_key()
ATOMIC = {
    "add": lambda store, chat: chat.add_items(said("a", "b"), operation_id="op", reason="r"),
    "first add": lambda store, chat: store.session("new", subject="s").sync.add_items(said("a")),
    "pop": lambda store, chat: chat.pop_item(),
    "redact": lambda store, chat: chat.redact("secret"),
    "erase": lambda store, chat: store.erase("chat"),
    "seal": lambda store, chat: store.seal(),
    "clear": lambda store, chat: chat.clear_session(),
    "compact": lambda store, chat: chat.compact(said("summary"), stop=2),
    "edit": lambda store, chat: chat.edit(said("edited"), start=1, stop=2),
    "set_items": lambda store, chat: chat.set_items(said("only")),
    "revert": lambda store, chat: chat.revert(1),
    "rewind": lambda store, chat: chat.rewind(2),
    "fork": lambda store, chat: chat.fork("copy"),
    "describe": lambda store, chat: chat.describe(subject="other"),
    "redact_item": lambda store, chat: chat.redact_item(0),
    "erase_subject": lambda store, chat: store.erase_subject("customer-7"),
    "expire": lambda store, chat: store.expire(timedelta(0)),
    "reopen": lambda store, chat: store.reopen("gone"),
    "view": lambda store, chat: store.session("chat", purpose="p").sync.get_items(),
    "import": lambda store, chat: store.import_from(io.BytesIO(b'{"items": [{}]}')),
}
IN_STEPS = {
    "rotate": lambda store, chat: store.rotate_key(),
    "hold": lambda store, chat: store.hold("chat"),
    "set_retention": lambda store, chat: store.set_retention(timedelta(1)),
    "rebuild": lambda store, chat: store.rebuild(),
    "record_restore": lambda store, chat: store.record_restore(),
    "export_evidence": lambda store, chat: store.export_evidence("chat", io.BytesIO()),
    "audit": lambda store, chat: store.audit(),
    "hold forks": lambda store, chat: store.hold("chat", forks=True),
    "hold_subject": lambda store, chat: store.hold_subject("customer-7"),
    "redact all": lambda store, chat: store.redact("secret"),
    "export_subject": lambda store, chat: store.export_subject("customer-7", io.BytesIO()),
    "recorded run": lambda store, chat: recorded_run(store, "run"),
    "graph turn": lambda store, chat: graph_turn(store, "thread"),
    "search on record": lambda store, chat: list(store.search("secret", purpose="p")),
    "evidence of a subject": lambda store, chat: store.export_evidence(
        subject="customer-7", file=io.BytesIO(), html=True
    ),
    "feed": lambda store, chat: store.feed(),
    "verify": lambda store, chat: store.verify(),
}
OPERATIONS = ATOMIC | IN_STEPS
# After their commit these go on to the session's forks, so an error can follow the change.
ON_TO_FORKS = {"erase", "erase_subject", "expire", "redact", "redact_item"}


class Fuse:
    def __init__(self):
        self.left = None

    def blows(self):
        self.left = None if self.left is None else self.left - 1
        return self.left == 0


@pytest.fixture
def fuse(monkeypatch):
    fuse = Fuse()

    def on_sqlite(method):
        def call(self, *arguments):
            if fuse.blows():
                raise sqlite3.OperationalError("disk I/O error")
            return method(self, *arguments)

        return call

    def on_postgres(method, command=PostgresTransaction.command):
        def call(self, *arguments):
            if fuse.blows():
                command(self, "SELECT 1 / 0")  # The server itself aborts the transaction.
            return method(self, *arguments)

        return call

    failing = {
        name: on_sqlite(getattr(sqlite3.Connection, name)) for name in ("execute", "executemany")
    }
    factory = type("Failing", (sqlite3.Connection,), failing)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", partial(sqlite3.connect, factory=factory))
    for name in ("_execute", "_write_many", "command"):
        monkeypatch.setattr(
            PostgresTransaction, name, on_postgres(getattr(PostgresTransaction, name))
        )
    return fuse


QUICK = {"sqlite": [*list(ATOMIC)[:6], "rotate"], "postgres": ["add", "first add", "erase"]}


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind, names in QUICK.items() for name in rounds(names, OPERATIONS)],
    indirect=["kind"],
)
def test_an_operation_is_whole_or_absent_and_the_store_goes_on(fuse, place, name, small_structures):
    place.without_an_anchor()
    store = place.open()
    for number in range(4):
        store.session("chat", subject="customer-7").sync.add_items(said("secret", number))
    store.session("gone").sync.add_items(said("a"))
    store.erase("gone")
    store.close()
    before, go_back = place.dump(), place.starting_point()
    # Most statements of a destruction come after its commit, as it is sealed and anchored.
    for nth in count(1, rounds(2, 1) if name in ON_TO_FORKS else 1):
        go_back()
        with place.open(key=[NEW_KEY, place.key]) as store:
            operation = partial(OPERATIONS[name], store, store.session("chat").sync)
            fuse.left, failed = nth, False
            try:
                operation()
            except UnavailableError:
                failed = True
            reached, fuse.left = fuse.left <= 0, None
            assert store.verify().problems == []
            if failed:
                is_absent, repeat = place.dump() == before, operation()
                if name in ON_TO_FORKS and not is_absent:  # Then it is whole, with nothing left.
                    assert not (repeat.items if "redact" in name else repeat.erased)
                else:
                    assert name in IN_STEPS or is_absent
            assert name == "verify" or place.dump() != before or name == "rebuild"
            assert store.verify().problems == []
        if not reached:
            break
    assert nth > 3
    print(f"{nth - 1} statements")


DESTRUCTIONS = {
    "redact": lambda store: store.session("chat").sync.redact("secret"),
    "redact_item": lambda store: store.session("chat").sync.redact_item(0),
    "redact a subject": lambda store: store.redact("secret", subject="ann"),
    "erase": lambda store: store.erase("chat", forks=True),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    rounds(
        [*(("sqlite", name) for name in DESTRUCTIONS), ("postgres", "erase")],
        list(product(QUICK, DESTRUCTIONS)),
    ),
    indirect=["kind"],
)
def test_a_destruction_that_failed_among_forks_is_finished_by_a_repeat(fuse, place, name):
    with place.open() as store:
        chat = store.session("chat", subject="ann").sync
        chat.add_items(said("secret", "fine"))
        chat.fork("child").sync.fork("grandchild")
    go_back, destroy, left_by_failures = place.starting_point(), DESTRUCTIONS[name], set()

    def holders(store):
        return {match.session_id for match in store.search("secret", everywhere=True)}

    for nth in count(1, rounds(7, 1)):
        go_back()
        with place.open() as store:
            fuse.left, result = nth, None
            with suppress(UnavailableError):
                result = destroy(store)
            reached, fuse.left = fuse.left <= 0, None
            if result is None:
                left_by_failures.add(len(holders(store)))
                assert store.verify().problems == []
                result = destroy(store)
            assert (holders(store), result.kept, store.verify().problems) == (set(), [], [])
        if not reached:
            break
    assert {3, 2} <= left_by_failures  # Some failed before the first commit, and some after it.
