"""Keyed records, held to a plain list of what was saved."""

import json
from contextlib import ExitStack
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from turnlog.api.adapting import store_handle
from turnlog.format.items import decode_items, encode_items
from turnlog.log.append import Terms
from turnlog.runtime.calls import run_blocking
from turnlog.sessions.states.reading import StateContent, StateKey
from turnlog.sessions.states.writing import StateWriter

GROUPS, NAMES = ["", "inner", "inner|deep"], ["a", "b", "c"]
keys = st.builds(StateKey, st.sampled_from(GROUPS), st.sampled_from(NAMES))
lists = st.lists(
    st.integers(0, 12).map(lambda n: {"role": "user", "content": f"<{n}>"}), max_size=9
)
handles = st.integers(0, 1)


class Records(RuleBasedStateMachine):
    def __init__(self, make_place):
        super().__init__()
        self.stack, self.numbers = ExitStack(), count()
        place = make_place(self.stack)
        self.stores = [place.open(), place.open(cache_bytes=0)]
        self.name, self.saved = "first", []

    def teardown(self):
        with self.stack:
            assert self.stores[0].verify().problems == []

    def open(self, handle, name=None):
        return store_handle(self.stores[handle]).blocking.open(name or self.name, None)

    def write(self, handle, job):
        run_blocking(self.open(handle).write_states(job, Terms()))

    def visible(self, group=None):
        states = (each for each in self.saved if each["kind"] == "state" and not each["pruned"])
        return [each for each in states if group in (None, each["key"].group)]

    @rule(handle=handles, kind=st.sampled_from(["state", "result"]), key=keys, items=lists)
    def save(self, handle, kind, key, items):
        number, given = next(self.numbers), encode_items(items)

        def job(states):
            content = StateContent([given])
            if kind == "result":
                return states.save_result(key, [number], content)
            pool = states.pool(content)
            listed = None if key.group else pool.place_list(given)
            return states.save_state(key, [number], content, listed=listed, pool=pool)

        self.write(handle, job)
        self.saved.append({"kind": kind, "key": key, "n": number, "items": items, "pruned": False})

    @rule(handle=handles, every=st.integers(1, 3))
    def prune_some(self, handle, every):
        def job(states):
            states.prune([each.version for each in states.unpruned()][::every])

        self.write(handle, job)
        for each in self.visible()[::-every]:
            each["pruned"] = True

    @rule(handle=handles)
    def keep_the_newest(self, handle):
        self.write(handle, StateWriter.keep_newest)
        for each in [each for group in GROUPS for each in self.visible(group)[:-1]]:
            each["pruned"] = True

    @rule(handle=handles)
    def go_on_in_a_copy(self, handle):
        if any(each["kind"] == "state" for each in self.saved):
            target = self.open(handle, f"copy {next(self.numbers)}")
            run_blocking(self.open(handle).copy_states(target, Terms()))
            self.name = target.session_id

    @rule(handle=handles, number=st.integers(0, 12))
    def redact(self, handle, number):
        self.stores[handle].session(self.name).sync.redact(f"<{number}>", replacement="gone")
        for each in self.saved:
            each["items"] = json.loads(json.dumps(each["items"]).replace(f"<{number}>", "gone"))

    @invariant()
    def all_reads_agree(self):
        def ours(records):
            return [(each.form[0], decode_items(each.contents(0))) for each in records]

        def theirs(saved):
            return [(each["n"], each["items"]) for each in saved]

        def check(states):
            for group in (None, *GROUPS):
                found = states.newest_first(group)
                assert ours(found) == theirs(self.visible(group)[::-1])
            for key in {each["key"] for each in self.saved}:
                state, results = states.filed_under(key)
                filed = [each for each in self.saved if each["key"] == key]
                assert ours(results) == theirs(e for e in filed if e["kind"] == "result")
                expected = theirs(each for each in filed if each["kind"] == "state")[-1:]
                assert ours(filter(None, [state])) == expected

        handle = len(self.saved) % 2
        run_blocking(self.open(handle).read_states(check))
        entries = self.stores[handle].session(self.name).sync.entries()
        newest = self.visible("")[-1:]
        assert [each.item for each in entries] == (newest[0]["items"] if newest else [])
        assert len({each.id for each in entries}) == len(entries)


def test_records_are_found_as_they_were_saved(kind, new_place, small_structures):
    brief = settings.get_current_profile_name() == "quick"
    run_state_machine_as_test(
        lambda: Records(lambda stack: new_place(kind, stack)),
        settings=settings(max_examples=5, stateful_step_count=30) if brief else None,
    )
