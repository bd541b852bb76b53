"""Of two runs of one copy, one finishes it, and the other is told so."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count

import pytest

from support import rounds, said
from turnlog import ConflictError, ReadOnlyError, generate_key

each_way = pytest.mark.parametrize(
    "options",
    [{}, {"backup": True}, {"new_keys": True}, {"new_keys": True, "backup": True}],
    ids=lambda options: " ".join(options) or "move",
)


def ends(new_place, kind, options):
    source, destination = new_place(kind), new_place(kind)
    destination.key = generate_key() if options.get("new_keys") else source.key
    store = source.open()
    for number in range(7):
        store.session(number).sync.add_items(said("card 4111"))
    return source, destination


def copy(store, destination, **options):
    return store.copy_to(destination.url, key=destination.key, **options)


def check_is_whole(destination, text="card 4111"):
    store = destination.open()
    assert store.verify().problems == []
    assert [store.session(number).sync.get_items() for number in range(7)] == [said(text)] * 7


@each_way
@pytest.mark.parametrize("has_tables", [False, True])
def test_two_that_start_together(new_place, kind, options, has_tables):
    def run(store, destination, start):
        start.wait()
        return copy(store, destination, **options)

    for _ in range(rounds(1, 30)):
        with ExitStack() as stack:  # or the rounds would use up the server's connections
            source, destination = ends(partial(new_place, stack=stack), kind, options)
            if has_tables:
                destination.open().close()
            start = threading.Barrier(2)
            with ThreadPoolExecutor(2) as threads:
                runs = [threads.submit(run, source.open(), destination, start) for _ in range(2)]
            errors = [each.exception() for each in runs if each.exception()]
            assert len(errors) < 2
            assert all(isinstance(error, ConflictError | ReadOnlyError) for error in errors), errors
            check_is_whole(destination)


@each_way
def test_a_run_that_was_overtaken_writes_no_more(new_place, options):
    """The later run is cut off, so that the earlier one finds the destination half changed."""

    class CutOff(Exception):
        pass

    def after_ticks(ticks, act):
        """A function for `progress`, which counts from when its run has set the fence."""
        seen, before = count(), fence()
        return lambda done, total: fence() != before and next(seen) == ticks and act()

    def fence():
        return destination.dump().get("turnlog_fence")

    def cut_off():
        raise CutOff

    def overtake():
        if not options.get("new_keys"):
            source.open().redact("4111")
        with pytest.raises(CutOff):
            copy(source.open(), destination, progress=after_ticks(ticks, cut_off), **options)
        left.append(destination.dump())

    for ticks in range(2):
        source, destination = ends(new_place, "sqlite", options)
        left = []
        with pytest.raises(ConflictError, match="Someone else"):
            copy(source.open(), destination, progress=after_ticks(ticks, overtake), **options)
        assert left == [destination.dump()]
        copy(source.open(), destination, **options)
        check_is_whole(destination, "card 4111" if options.get("new_keys") else "card [redacted]")


def test_a_backup_that_failed_is_not_on_record(new_place):
    source, destination = ends(new_place, "sqlite", {})
    store = source.open()
    copy(store, destination, backup=True)
    with pytest.raises(ConflictError):
        copy(store, destination, backup=True)
    assert len(store.audit(kind="export")) == len(destination.open().audit(kind="export")) == 1
