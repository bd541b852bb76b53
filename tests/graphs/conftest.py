import pytest

from turnlog.langgraph import TurnlogSaver


@pytest.fixture
def saver(store):
    return TurnlogSaver(store)


@pytest.fixture
def place(sqlite_place):
    """A file that needs both databases overrides this."""
    return sqlite_place
