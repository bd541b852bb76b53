"""Keyed records, held to a plain list of what was saved."""

import json
from contextlib import ExitStack
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from turnlog.format.items import decode_items, encode_items
from turnlog.log.append import Terms
from turnlog.runtime.waiting import run_blocking
from turnlog.sessions.handle import BlockingCore, SessionCore
from turnlog.sessions.states import reading, writing
from turnlog.sessions.states.pool import Pool

GROUPS, NAMES = ["", "inner", "inner|deep"], ["a", "b", "c"]
keys = st.builds(reading.Key, st.sampled_from(GROUPS), st.sampled_from(NAMES))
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

    def core(self, handle, name=None):
        return BlockingCore(
            SessionCore(self.stores[handle]._backend, name or self.name, None, None)
        )

    def visible(self, group=None):
        states = (each for each in self.saved if each["kind"] == "state" and not each["pruned"])
        return [each for each in states if group in (None, each["key"].group)]

    @rule(handle=handles, kind=st.sampled_from(["state", "result"]), key=keys, items=lists)
    def save(self, handle, kind, key, items):
        number, given = next(self.numbers), encode_items(items)

        def job(log):
            pool = Pool(log, [], len(given))
            listed = pool.place_list(given) if (kind, key.group) == ("state", "") else None
            ids = [pool.place(given)]
            writing.save(log, Terms(), kind, key, {"form": [number]}, ids, pool.new, listed)

        run_blocking(self.core(handle).write(job))
        self.saved.append({"kind": kind, "key": key, "n": number, "items": items, "pruned": False})

    @rule(handle=handles, every=st.integers(1, 3))
    def prune_some(self, handle, every):
        def job(log):
            writing.prune(log, Terms(), [e.version for e in reading.states(log, None)][::every])

        run_blocking(self.core(handle).write(job))
        for each in self.visible()[::-every]:
            each["pruned"] = True

    @rule(handle=handles)
    def keep_the_newest(self, handle):
        run_blocking(self.core(handle).write(lambda log: writing.keep_newest(log, Terms())))
        for each in [each for group in GROUPS for each in self.visible(group)[:-1]]:
            each["pruned"] = True

    @rule(handle=handles)
    def go_on_in_a_copy(self, handle):
        if any(each["kind"] == "state" for each in self.saved):
            ref = self.core(handle, f"copy {next(self.numbers)}").ref
            write = self.core(handle).write(lambda log: writing.copy(log, Terms(), ref), ref.lookup)
            run_blocking(write)
            self.name = ref.session_id

    @rule(handle=handles, number=st.integers(0, 12))
    def redact(self, handle, number):
        self.stores[handle].session(self.name).sync.redact(f"<{number}>", replacement="gone")
        for each in self.saved:
            each["items"] = json.loads(json.dumps(each["items"]).replace(f"<{number}>", "gone"))

    @invariant()
    def all_reads_agree(self):
        def ours(records):
            return [(each.details["form"][0], decode_items(each.contents(0))) for each in records]

        def theirs(saved):
            return [(each["n"], each["items"]) for each in saved]

        def check(log):
            for group in (None, *GROUPS):
                found = [reading.Record(log, e.version) for e in reading.states(log, group)]
                assert ours(found) == theirs(self.visible(group)[::-1])
            for key in {each["key"] for each in self.saved}:
                state, results = reading.filed_under(log, key)
                filed = [each for each in self.saved if each["key"] == key]
                assert ours(results) == theirs(e for e in filed if e["kind"] == "result")
                expected = theirs(each for each in filed if each["kind"] == "state")[-1:]
                assert ours(filter(None, [state])) == expected

        handle = len(self.saved) % 2
        run_blocking(self.core(handle).read(check))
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
