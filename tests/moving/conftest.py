from itertools import product

import pytest

from turnlog.format import paging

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
    monkeypatch.setattr(paging, "ROWS", 7)
    monkeypatch.setattr(paging, "BYTES", 2000)
    monkeypatch.setattr(paging, "SESSIONS", 2)
