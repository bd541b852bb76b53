import json
import secrets
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from support import releases
from support.places import Place

HERE = Path(__file__).parent
KEYS = {number: json.loads((HERE / f"{number}/keys.json").read_text()) for number in (1, 2)}
# Each frozen store's file, format, keys and checkpoint.
SAMPLES = {
    "1": ("1/store.sqlite", 1, KEYS[1], (HERE / "1/checkpoint.txt").read_text("utf-8")),
    "2": ("2/store.sqlite", 2, KEYS[2], KEYS[2]["checkpoint"]),
    "upgraded": ("2/upgraded.sqlite", 2, KEYS[1], KEYS[2]["upgraded_checkpoint"]),
}


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Gives the one process of the release with this number."""
    with ExitStack() as stack:
        yield cache(
            lambda number: stack.enter_context(
                releases.running(number, tmp_path_factory.mktemp("release"))
            )
        )


@pytest.fixture
def running(release):
    """Gives a release's process, which has made a store at a place and has it open as `store`."""
    with ExitStack() as stack:

        def start(number, place):
            old = stack.enter_context(release(number).at(place))
            old("store = opened(timeout=0.3); chat = store.session('chat', subject='s').sync; 0")
            old("chat.add_items([{'role': 'user', 'content': 'card 4111'}] * 60)")
            return old

        yield start


@pytest.fixture
def frozen(release, new_place, tmp_path):
    """Gives a copy of a sample, or its rows in the tables that its release makes in PostgreSQL."""
    with ExitStack() as stack:

        def copy(name, kind="sqlite"):
            file, number, keys, checkpoint = SAMPLES[name]
            path = shutil.copy(HERE / file, tmp_path / f"{secrets.token_hex(4)}.db")
            place = Place(f"sqlite:///{path}", stack)
            if kind == "postgres":
                rows, place = place.dump(), new_place(kind)
                place.script(release(2 if name == "2" else 1)("turnlog.schema_sql()"))
                place.sql("DELETE FROM turnlog_store")
                if name == "upgraded":
                    rows["turnlog_store"][0]["format"] = 1
                    place.insert({table: rows.pop(table) for table in place.dump()})
                    place.script(release(2)("turnlog.schema_sql(upgrade=True)"))
                place.insert(rows)
            place.key, place.verifier_key = keys["test_key"], keys["verifier_key"]
            place.format, place.checkpoint = number, checkpoint
            return place

        yield copy


@pytest.fixture(params=SAMPLES)
def sample(request):
    return request.param


@pytest.fixture
def thaw(kind, frozen):
    """Gives a copy of a sample that has been migrated, on each database."""

    def migrated(name):
        place = frozen(name, kind)
        place.open().upgrade()
        return place

    return migrated
