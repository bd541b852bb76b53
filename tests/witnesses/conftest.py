from contextlib import closing

import pytest

from support.attesters import Authority, Witness, serving


@pytest.fixture(scope="session")
def one(tmp_path_factory):
    with closing(Witness(tmp_path_factory.mktemp("one"), "one.example")) as witness:
        yield witness


@pytest.fixture(scope="session")
def two(tmp_path_factory):
    with closing(Witness(tmp_path_factory.mktemp("two"), "two.example")) as witness:
        yield witness


@pytest.fixture(scope="session")
def tsa(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("tsa"), "Clock")
    with serving(authority.answer) as authority.url:
        yield authority


@pytest.fixture
def witnessed():
    """Opens a store that these witnesses know and that is set to ask them."""

    def open_store(place, *witnesses, **options):
        store = place.open(witnesses={each.key: each.url for each in witnesses}, **options)
        for witness in witnesses:
            witness.learn(store.verifier_key)
        return store

    return open_store
