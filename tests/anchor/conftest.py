import pytest

from support.sites import Site


@pytest.fixture
def site(place, tmp_path):
    made = Site(place, tmp_path / "anchor")
    made.open()
    return made


@pytest.fixture
def sqlite_site(sqlite_place, tmp_path):
    made = Site(sqlite_place, tmp_path / "anchor")
    made.open()
    return made
