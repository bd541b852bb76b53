from itertools import product

import pytest

from turnlog.copies import mirror, rewriting

KINDS = ["sqlite", "postgres"]


@pytest.fixture(params=list(product(KINDS, KINDS)), ids=" to ".join)
def ends(request, new_place):
    """A source and a destination, of each pair of kinds."""
    source, destination = map(new_place, request.param)
    destination.key = source.key
    return source, destination


@pytest.fixture
def destination(place, new_place):
    other = new_place("sqlite")
    other.key = place.key
    return other


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, small_structures):
    monkeypatch.setattr(mirror, "SESSIONS_AT_ONCE", 3)
    monkeypatch.setattr(mirror, "ROWS_AT_ONCE", 20)
    monkeypatch.setattr(mirror, "BYTES_AT_ONCE", 2000)
    monkeypatch.setattr(rewriting, "SESSIONS_AT_ONCE", 2)
