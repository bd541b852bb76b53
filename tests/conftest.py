import compileall
import gc
import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import groupby
from operator import attrgetter

import pytest
from hypothesis import HealthCheck, Phase, settings

import throwaway_postgres
import turnlog
from support import STRESS, mock_providers, require
from support.places import Place
from turnlog.format import head, paging, spans

with suppress(ModuleNotFoundError):  # `make test-lowest` has no Agents SDK.
    from agents import set_tracing_disabled

    set_tracing_disabled(True)

os.environ["LANGSMITH_TRACING"] = os.environ["LANGSMITH_TRACING_V2"] = "false"

_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
# Shrinking a run of the state machine takes many minutes, so only the long profile does it.
_UNSHRUNK = {"derandomize": True, "phases": [Phase.explicit, Phase.generate], **_COMMON}
settings.register_profile("quick", max_examples=25, **_UNSHRUNK)
settings.register_profile(
    "long", derandomize=False, max_examples=1000, stateful_step_count=120, **_COMMON
)
settings.register_profile("slice", max_examples=30, stateful_step_count=120, **_UNSHRUNK)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


_CLOSE_TO_THE_DATABASE = {"contract", "faults", "formats", "indexes", "opening", "properties"}


def pytest_configure():
    # Hundreds of child processes import the package, and may be told not to write bytecode.
    compileall.compile_dir(turnlog.__path__[0], quiet=2)
    # No test cuts the power, so waiting for a disk shows nothing. `make stress` uses one.
    has_room = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2 * 2**30
    if has_room and not STRESS:
        tempfile.tempdir = os.environ.get("TMPDIR", "/dev/shm")


def pytest_collection_modifyitems(config, items):
    """Thins out the cases that run on PostgreSQL as well as SQLite, unless in the long form.

    A test keeps one such case. Outside `_CLOSE_TO_THE_DATABASE`, only every third test does.
    """

    def case(item, kind):
        params = getattr(item, "callspec", None)
        is_of_kind = params and params.params.get("kind") == kind
        return is_of_kind and (item.function, params.id.replace(kind, "", 1))

    on_sqlite, cases = {case(item, "sqlite") for item in items}, defaultdict(list)
    for item in () if STRESS else items:
        if (found := case(item, "postgres")) and found in on_sqlite:
            cases[item.function].append(item)
    left_out = {item for each in cases.values() for item in each[:-1]}
    others = [each[-1] for each in cases.values()]
    others = [item for item in others if item.path.parent.name not in _CLOSE_TO_THE_DATABASE]
    for _, in_a_file in groupby(others, attrgetter("path")):
        left_out.update(item for number, item in enumerate(in_a_file) if number % 3)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection goes through all of the SDK's classes.


@pytest.fixture(autouse=True)
def no_settings_from_the_environment(monkeypatch):
    names = "TURNLOG_KEY", "TURNLOG_KEY_FILE", "TURNLOG_DB", "TURNLOG_ANCHOR", "OPENAI_API_KEY"
    for name in names:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgres_server():
    require(throwaway_postgres.available(), throwaway_postgres.MISSING)
    with throwaway_postgres.server(durable=False) as url:
        yield url


@pytest.fixture
def cluster():
    """A server that the test may crash or reconfigure."""
    require(throwaway_postgres.programs(), "needs PostgreSQL's server programs")
    with throwaway_postgres.cluster(durable=False) as made:
        yield made


@pytest.fixture
def new_place(request, tmp_path):
    """Makes empty databases of a given kind, which last until `stack` or the test ends."""
    with ExitStack() as until_the_end:

        def make(kind, stack=until_the_end):
            if kind == "sqlite":
                return stack.enter_context(Place.sqlite(tmp_path))
            return stack.enter_context(Place.postgres(request.getfixturevalue("postgres_server")))

        yield make


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres_server")
    return request.param


@pytest.fixture
def place(kind, new_place):
    return new_place(kind)


@pytest.fixture
def sqlite_place(new_place):
    return new_place("sqlite")


@pytest.fixture
def postgres_place(new_place):
    return new_place("postgres")


@pytest.fixture
def provider(monkeypatch):
    with mock_providers.serve() as mock:
        for name, value in mock_providers.environment(mock.url).items():
            monkeypatch.setenv(name, value)
        yield mock


@pytest.fixture
async def async_http():
    async with turnlog.async_http_client(verify=False) as made:
        yield made


@pytest.fixture
def small_structures(monkeypatch):
    """So that a short run meets snapshots, deep trees of pages and several batches."""
    monkeypatch.setattr(spans, "MAX_PARTS", 4)
    monkeypatch.setattr(spans, "PAGE_PARTS", 2)
    monkeypatch.setattr(spans, "UNFOLDED_TAIL", 1)
    monkeypatch.setattr(head, "SNAPSHOT_EVERY", 5)
    monkeypatch.setattr(paging, "ROWS", 7)


@pytest.fixture
def store(place):
    return place.open()


@pytest.fixture
def session(store):
    return store.session("chat")
