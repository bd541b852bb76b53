"""Which writes run, wait or fail. The test stands in for the threads and the clock."""

from types import SimpleNamespace

import pytest

from turnlog import UnavailableError
from turnlog.runtime import calls, lanes
from turnlog.runtime.calls import BlockedError, Call
from turnlog.runtime.lanes import Lanes, UnknownOutcomeError
from turnlog.runtime.workers import Workers

TIMEOUT = 10


class Stepped(Workers):
    def __init__(self):
        super().__init__(1)
        self.queue = []

    def submit(self, task):
        self.queue.append(task)

    def step(self):
        """Runs the tasks that are queued now, and not those that they add."""
        tasks, self.queue = self.queue, []
        for task in tasks:
            if report := task():
                report()


class Bench:
    def __init__(self):
        self.now = 1000
        self.writers, self.retriers = Stepped(), Stepped()
        self.lanes = Lanes(self.writers, self.retriers, TIMEOUT, largest_group=3)
        self.locked, self.commits = set(), []

    def write(self, name, work=lambda: None, lane=b"chat", timeout=TIMEOUT):
        call = Call(work, None, self.writers, timeout, [lane])
        call.result, call.notify = name, lambda: None
        self.lanes.submit(lane, call, self.commit)
        return call

    def commit(self, group, patience):
        if group[0].locks[0] in self.locked:
            raise BlockedError("locked")
        for write in group:
            write.work()
        self.commits.append("".join(write.result for write in group))

    def after(self, seconds):
        self.now += seconds
        for _ in range(10):
            self.writers.step()
            self.retriers.step()


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    for module in (calls, lanes):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: bench.now))
    return bench


def raising(error):
    def work(*_):
        raise error

    return work


def test_a_write_that_is_reached_after_its_deadline_fails_and_is_not_run(bench):
    late = bench.write("a")
    bench.now += TIMEOUT
    bench.write("b")
    bench.after(0)
    assert bench.commits == ["b"]
    with pytest.raises(UnavailableError, match="held this one up for more than 10 s"):
        late.outcome()


def test_with_no_timeout_a_thread_still_has_time_to_get_to_a_write(bench):
    bench.write("a", timeout=0)
    bench.after(0.1)
    assert bench.commits == ["a"]


@pytest.mark.parametrize("succeeds", [True, False])
def test_only_a_success_ahead_of_it_extends_a_writes_deadline(bench, succeeds):
    def slow():
        bench.now += TIMEOUT
        if not succeeds:
            raise UnavailableError("down")

    bench.write("a", slow, lane=b"other")
    bench.write("b")
    bench.after(0)
    assert bench.commits == (["a", "b"] if succeeds else [])


def test_each_blocked_write_fails_at_its_own_deadline_while_other_lanes_move(bench):
    def after(seconds):
        bench.now += seconds
        bench.write("x", lane=b"other")
        bench.after(0)

    bench.locked.add(b"chat")
    first = bench.write("a")
    after(0)
    after(TIMEOUT - 1)
    second = bench.write("b")
    after(0)
    assert not first.done
    after(1)
    assert (type(first.error), first.done, second.done) == (UnavailableError, True, False)
    bench.locked.clear()
    bench.after(0)
    assert bench.commits == [*"xxxx", "b"]


def test_one_attempt_fails_all_the_overdue_writes_behind_a_lock(bench):
    bench.locked.add(b"chat")
    overdue = [bench.write("a") for _ in range(20)]
    bench.writers.step()
    bench.now += TIMEOUT
    bench.writers.last_success = bench.now  # as other lanes move
    recent = bench.write("b")
    bench.writers.step()
    bench.retriers.step()
    assert [(write.done, type(write.error)) for write in overdue] == [(True, UnavailableError)] * 20
    assert not recent.done
    bench.locked.clear()
    bench.after(0)
    assert bench.commits == ["b"]


def test_time_in_a_moving_queue_does_not_count_as_time_behind_a_lock(bench):
    bench.write("a", lambda: setattr(bench, "now", bench.now + TIMEOUT), lane=b"other")
    bench.locked.add(b"chat")
    write = bench.write("b")
    bench.after(0)
    assert not write.done


def test_a_blocked_lane_leaves_the_writers_free_and_keeps_its_order(bench):
    bench.locked.add(b"chat")
    for name in "abcd":
        bench.write(name)
    bench.writers.step()
    assert (len(bench.writers.queue), len(bench.retriers.queue)) == (0, 1)
    bench.locked.clear()
    bench.retriers.step()
    bench.writers.step()
    assert bench.commits == ["abc", "d"]


def test_a_write_whose_caller_was_interrupted_during_an_attempt_gets_no_other(bench, monkeypatch):
    def interrupted_and_blocked():
        write.work, write.submit = lambda: None, raising(KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            calls.wait_for(write)
        raise BlockedError("locked")

    monkeypatch.setattr(calls, "_TIME_TO_SETTLE", 0)
    write = bench.write("a", interrupted_and_blocked)
    bench.after(0)
    assert (bench.commits, write.done) == ([], True)


def test_a_group_that_fails_goes_one_by_one_and_later_writes_share_again(bench):
    writes = [bench.write("a"), bench.write("b", raising(ValueError())), *map(bench.write, "cde")]
    bench.after(0)
    assert bench.commits == ["a", "c", "de"]
    assert [write.result for write in writes if write.error] == ["b"]


def test_a_group_that_may_have_landed_is_not_run_again(bench):
    writes = bench.write("a"), bench.write("b", raising(UnknownOutcomeError()))
    bench.after(0)
    assert bench.commits == []
    assert [type(write.error) for write in writes] == [UnknownOutcomeError] * 2
    assert writes[0].error is not writes[1].error  # Each caller adds its own traceback.
