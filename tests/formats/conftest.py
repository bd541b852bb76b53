import shutil
from contextlib import ExitStack

import pytest

from support import release_1
from support.places import Place


@pytest.fixture(scope="session")
def release_1_source(tmp_path_factory):
    return release_1.check_out(tmp_path_factory.mktemp("release-1"))


@pytest.fixture
def old(release_1_source, place):
    """A process of release 1, which has made a store and still has it open as `store`."""
    with release_1.running(release_1_source, place) as evaluate:
        evaluate("store = opened(timeout=0.3); chat = store.session('chat', subject='s').sync; 0")
        evaluate("chat.add_items([{'role': 'user', 'content': 'card 4111'}] * 60)")
        yield evaluate


@pytest.fixture
def thaw(kind, new_place, tmp_path):
    """Gives a copy of a frozen SQLite file, or its rows in PostgreSQL."""
    with ExitStack() as stack:

        def copy(file, key):
            place = frozen = Place(f"sqlite:///{shutil.copy(file, tmp_path)}", stack)
            if kind == "postgres":
                place = new_place(kind)
                place.open().close()
                place.restore(frozen.dump())
            place.key = key
            return place

        yield copy
