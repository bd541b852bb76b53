import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from properties.reference import longest_common
from turnlog.sessions.matching import matches

SIZE = 2000
DISTINCT = list(range(SIZE))
COIN = random.Random(0).choices("ab", k=SIZE)
MOSTLY_OK = [number if number % 4 == 0 else "ok" for number in DISTINCT]


def checked(old, new):
    pairs = list(matches(old, new))
    assert all(old[i] == new[j] for i, j in pairs)
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise([(-1, -1), *pairs]))
    return pairs


@settings(max_examples=100)
@given(*[st.lists(st.integers(0, 4), max_size=80)] * 2)
def test_lists_that_share_an_item_get_pairs_in_order(old, new):
    assert bool(checked(old, new)) == bool(set(old) & set(new))


@settings(max_examples=100)
@given(*[st.lists(st.integers(0, 20), unique=True)] * 2)
def test_without_repeats_as_many_are_paired_as_can_be(old, new):
    assert len(checked(old, new)) == longest_common(old, new)


@pytest.mark.parametrize("old", [DISTINCT, COIN, MOSTLY_OK, ["ok"] * SIZE])
@pytest.mark.parametrize("step", [1, 7, 500])
def test_a_sliding_window_keeps_all_that_stays(old, step):
    assert len(checked(old, [*old[step:], *["new"] * step])) == SIZE - step


@pytest.mark.parametrize("old", [DISTINCT, MOSTLY_OK, ["ok"] * SIZE, ["a", "b"] * 1000])
@pytest.mark.parametrize("every", [2, 10, 100])
def test_scattered_changes_keep_the_rest(old, every):
    new = [value if index % every else f"new {index}" for index, value in enumerate(old)]
    assert len(checked(old, new)) == SIZE - SIZE // every
