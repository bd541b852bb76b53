import pytest

from support import said


@pytest.fixture
def place(sqlite_place):
    return sqlite_place


@pytest.fixture
def shell(place, tmp_path, monkeypatch, no_settings_from_the_environment):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_DB", place.url)
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    monkeypatch.delenv("NO_COLOR", raising=False)
    session = place.open().session("chat", subject="customer-7", actor="bot").sync
    session.add_items(said("card 4111", "draft"))
    session.pop_item(reason="typo")
