import json
import random
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest

from support import rounds
from support.sites import Site, anchor_problem
from support.workloads import (
    ACTS,
    TURNS,
    add_and_pop,
    graph_of,
    processes,
    repeat_until_killed,
    take_turns_until_killed,
    triple,
    work_until_killed,
)
from turnlog import ErasedError, generate_key
from turnlog.queries.viewer.parts import speaker_and_parts


def state_after(kind, name):
    items = triple(name)
    return {
        "add": items * 2,
        "compact": [{"summary": name}, items[2]],
        "redact": json.loads(json.dumps(items).replace("secret", "[redacted]")),
        "erase": "erased",
        "rewind": items[:2],
        "redact all": [item | {"text": "gone"} for item in items],
    }.get(kind, items)


def state_of(store, name):
    try:
        return store.session(name).sync.get_items()
    except ErasedError:
        return "erased"


def reports_until_killed(rng, work, *arguments):
    ours, theirs = processes.Pipe(duplex=False)
    child = processes.Process(target=work, args=(*arguments, theirs))
    child.start()
    theirs.close()
    with ours, suppress(EOFError):
        reports = [ours.recv()]
        time.sleep(rng.uniform(0, 0.03))
        child.kill()
        while True:
            reports.append(ours.recv())
    child.join()
    assert child.exitcode == -signal.SIGKILL
    return reports


@pytest.mark.parametrize("turn", TURNS)
def test_kill_9_during_a_turn_leaves_a_beginning_of_it(place, turn):
    rng, store, kills = random.Random(turn), place.open(), rounds(1, 40)
    whole = ["user", "assistant", "tool", "assistant"]
    for number in range(kills):
        done = reports_until_killed(
            rng, take_turns_until_killed, place.url, place.key, number, turn
        )
        for name in (*done, cut := f"{number}-{len(done)}"):
            chat = store.session(name).sync
            speakers = [speaker_and_parts(item)[0] for item in chat.get_items()]
            assert speakers == (whole[: len(speakers)] if name == cut else whole)
            if turn == "run" and name != cut:
                assert [run.outcome for run in chat.runs()] == ["completed"]
                assert [len(call.input) for call in chat.model_calls()] == [1, 3]
        if turn == "graph" and chat.info():
            state = graph_of(store).invoke(None, {"configurable": {"thread_id": cut}})
            assert len(state["messages"]) == chat.count() == 4
        assert store.verify().problems == []
    print(f"{kills} kills")


@pytest.mark.parametrize("act", ACTS)
def test_kill_9_loses_nothing_acknowledged_and_leaves_nothing_partial(place, act):
    rng, keys = random.Random(act), [generate_key(), place.key]
    checkpoint, acknowledged, kills = place.open().seal(), 0, rounds(3, 84)
    for number in range(kills):
        reports = reports_until_killed(rng, work_until_killed, place.url, keys, number, act)
        with place.open(key=keys, checkpoint=checkpoint) as store:
            steps = dict(reports)
            for name, step in steps.items():
                allowed = [state_after(act, name)] + [triple(name)] * (step == "made")
                assert state_of(store, name) in allowed
            in_flight = f"{number}-{len(steps)}"
            assert state_of(store, in_flight) in ([], triple(in_flight))
            assert store.verify().problems == []
            checkpoint = store.seal()
        acknowledged += len(reports)
    print(f"{kills} kills, {acknowledged} acknowledged steps")


def test_kill_9_around_the_anchor_raises_no_alarm_and_undoes_no_erasure(place, tmp_path):
    rng, site, kills = random.Random(0), Site(place, tmp_path / "anchor"), rounds(2, 40)
    site.open()
    for number in range(kills):
        names = [f"{number}-{step}" for step in range(20)]
        for name in names:
            site.store.session(name).sync.add_items(triple(name))
        backup = site.back_up()
        site.close()
        reports = reports_until_killed(
            rng, work_until_killed, place.url, place.key, number, "erase"
        )
        site.open().upkeep()
        assert (site.store.verify().problems, anchor_problem(site.store)) == ([], "")
        site.store.erase(names[-1])
        erased = [name for name in names if state_of(site.store, name) == "erased"]
        assert {name for name, step in reports if step == "done"} & {*names} <= {*erased}

        site.restore(backup).close()
        reports_until_killed(rng, repeat_until_killed, place.url, place.key)
        assert not {each.session_id for each in site.open().sessions()} & {*erased}
        site.store.record_restore()
        assert [name for name in names if state_of(site.store, name) == "erased"] == erased
        assert (site.store.verify().problems, anchor_problem(site.store)) == ([], "")
    print(f"{2 * kills} kills")


def test_eight_processes_share_a_new_database_and_one_session(place):
    times = rounds(25, 1000)
    with processes.Manager() as manager, ProcessPoolExecutor(8, processes) as pool:
        start = manager.Barrier(8)
        work = [pool.submit(add_and_pop, place.url, place.key, times, start) for _ in range(8)]
        added, popped = (
            [item["id"] for each in work for item in each.result()[side]] for side in (0, 1)
        )
    store = place.open()
    left = [item["id"] for item in store.session("shared").sync.get_items()]
    assert len(popped) == 8 * times
    assert sorted(popped + left) == sorted(added)
    assert store.verify()
    print(f"{len(added)} items added, {len(popped)} popped")
