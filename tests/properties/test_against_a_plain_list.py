import io
import json
import re
from datetime import timedelta
from functools import partial

import pytest
from agents import Agent, RunConfig
from agents.testing import ScriptedModel, assistant_message
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule, run_state_machine_as_test

from properties.machine import (
    ACTORS,
    NAMES,
    OPTIONS,
    TICK,
    Machine,
    batches,
    handles,
    names,
    same,
    who,
)
from properties.reference import page
from turnlog import (
    ConflictError,
    ErasedError,
    HoldError,
    Runner,
    generate_key,
    verify_bundle,
    verify_log,
)
from turnlog.items import Redactor, blank
from turnlog.items.matcher import matcher_for

HOUR = timedelta(hours=1)
steps = st.sampled_from([TICK, timedelta(0), HOUR, -timedelta(seconds=5)])
limits = st.none() | st.integers(-2, 30) | st.just(2**31 - 1)
offsets = st.integers(0, 3) | st.integers(0, 30)
marks = st.sampled_from(["<1", "<2"]) | st.integers(0, 9).map("<{}".format)
subjects = st.sampled_from(["customer-7", "customer-8"])
titles = st.text(st.characters(codec="utf-8", exclude_characters="<"))
descriptions = st.fixed_dictionaries(
    {}, optional={"subject": subjects, "metadata": st.dictionaries(st.just("title"), titles)}
)
anywhere = {"name": names, "handle": handles, "data": st.data()}


class Changes(Machine):
    def __init__(self, make_place):
        super().__init__(make_place)
        self.repeatable = []

    def change(self, name, handle, data, method, *args, **kwargs):
        self.move_clock(data.draw(steps))
        terms = self.draw_terms(data, name)
        self.send(name, handle, terms, method, *args, **kwargs)
        if terms["operation_id"] in self.reference[name].operations:
            self.repeatable.append((name, terms, method, args, kwargs))

    def send(self, name, handle, terms, method, *args, **kwargs):
        if method != "set_items":
            return self.both(name, handle, method, *args, terms=terms, **kwargs)
        session, reference = self.session(name, handle).sync, self.reference[name]
        positions = {entry.id: entry.position for entry in session.entries()}

        def theirs():
            changed = session.version() > reference.version()
            kept = [positions.get(entry.id) for entry in session.entries()] if changed else None
            return reference.set_items(*args, kept, **self.signed(handle, terms))

        return self.agree(lambda: self.ours(name, handle, method, *args, **terms), theirs)

    @initialize(data=st.data())
    def start_with_a_conversation(self, data):
        for _ in range(3):
            self.change(NAMES[0], 0, data, "add_items", data.draw(batches) + self.distinct(1))

    @rule(**anywhere, items=batches)
    def add(self, name, handle, data, items):
        self.change(name, handle, data, "add_items", items)

    @rule(name=names, handle=handles, times=st.integers(1, 8), added=st.integers(2, 4), step=steps)
    def regenerate(self, name, handle, times, added, step):
        for _ in range(times):
            self.move_clock(step)
            self.both(name, handle, "add_items", self.distinct(added), terms={})
            self.both(name, handle, "pop_item", terms={})

    @rule(**anywhere, times=st.integers(1, 3))
    def pop(self, name, handle, data, times):
        for _ in range(times):
            self.change(name, handle, data, "pop_item")

    @rule(name=names, handle=handles, step=steps)
    def recorded_run(self, name, handle, step):
        self.move_clock(step)
        reference, actor = self.reference[name], ACTORS[handle]
        question = {"content": f"question {next(self.numbers)}", "role": "user"}
        agent = Agent("Bot", model=ScriptedModel([[assistant_message(f"{question['content']}!")]]))
        config = RunConfig(session_input_callback=lambda history, new: new)
        session = self.session(name, handle)
        result = self.loop.run(Runner.run(agent, [question], session=session, run_config=config))
        reference.record("run", actor)
        reference.add_items([question], actor=actor)
        for _ in range(3 * all(event.kind != "setup" for event in reference.events)):
            reference.record("setup")
        for kind in ("call", "reply"):
            reference.record(kind)
        reference.add_items(result.to_input_list()[1:], actor=actor)
        reference.record("end")
        recorded = self.ours(name, handle, "runs")[-1]
        [call] = self.ours(name, handle, "model_calls", run=recorded.id)
        assert (recorded.outcome, call.input) == ("completed", [question])

    @rule(**anywhere)
    def clear(self, name, handle, data):
        self.change(name, handle, data, "clear_session")

    @rule(**anywhere, size=st.integers(1, 3))
    def compact(self, name, handle, data, size):
        span = self.draw_range(data, name)
        self.change(name, handle, data, "compact", self.distinct(size), **span)

    @rule(**anywhere, items=st.none() | batches)
    def edit(self, name, handle, data, items):
        span = self.draw_range(data, name)
        if items is None:
            items = self.reference[name].get_items()[span["start"] : span["stop"]]
        self.change(name, handle, data, "edit", items, **span)

    @rule(**anywhere, size=st.integers(0, 3), items=batches)
    def replace_suffix(self, name, handle, data, size, items):
        last = self.reference[name].get_items(size)
        reordered = [dict(reversed(item.items())) for item in last]
        wrong = [last[::-1], last[:-1] + self.distinct(1), self.distinct(1) + last]
        expected = data.draw(st.sampled_from([last, reordered, *wrong]))
        self.change(name, handle, data, "replace_suffix", expected, items)

    @rule(**anywhere, edits=st.lists(st.sampled_from(["move", "copy", "drop", "new"]), max_size=4))
    def set_items(self, name, handle, data, edits):
        items = self.reference[name].get_items()
        for edit in edits:
            source, target = (data.draw(st.integers(0, len(items))) for _ in range(2))
            taken = self.distinct(1) if edit == "new" else items[source : source + 2]
            if edit in ("move", "drop"):
                del items[source : source + 2]
            if edit != "drop":
                items[target:target] = taken
        self.change(name, handle, data, "set_items", items)

    @rule(**anywhere)
    def revert(self, name, handle, data):
        self.change(name, handle, data, "revert", self.draw_moment(data, name))

    @rule(**anywhere, keep=st.booleans())
    def rewind(self, name, handle, data, keep):
        reference = self.reference[name]
        if entries := self.session(name, handle).sync.transcript():
            entry, terms = data.draw(st.sampled_from(entries)), self.draw_terms(data, name)
            stored = reference.transcript(None)[entry.position]
            self.agree(
                lambda: self.ours(name, handle, "rewind", entry.id, keep=keep, **terms),
                lambda: reference.rewind(stored, keep, **self.signed(handle, terms)),
            )
            found = self.ours(name, handle, "branches")
            others = sorted((each.position, each.version) for each in found if not each.current)
            assert others == reference.branches()

    @rule(handle=handles, data=st.data())
    def repeat_and_misuse_operation_ids(self, handle, data):
        for name, terms, method, args, kwargs in self.repeatable[-4:]:
            if terms["operation_id"] in self.reference[name].operations:  # unless it was erased
                self.send(name, handle, terms, method, *args, **kwargs)
                if kwargs:
                    self.send(name, handle, terms, method, *args, **kwargs | {"stop": 1000})
                if method == "revert":
                    self.send(name, handle, terms, method, self.draw_version(data, name))
                elif args:
                    other = args[-1][:-1] + self.distinct(1)
                    self.send(name, handle, terms, method, *args[:-1], other, **kwargs)
                else:
                    other = "pop_item" if method == "clear_session" else "clear_session"
                    self.send(name, handle, terms, other)

    @rule(**anywhere, new=names, who=who)
    def fork(self, name, handle, data, new, who):
        at, session = self.draw_moment(data, name), self.session(name, handle).sync
        if self.reference[new].version():
            with pytest.raises(ConflictError):
                session.fork(new, at=at)
        else:
            session.fork(new, at=at, **who)
            self.reference[new] = self.reference[name].fork(at, **self.signed(handle, who))

    @rule(name=names, handle=handles, described=descriptions, who=who, step=steps)
    def describe(self, name, handle, described, who, step):
        self.move_clock(step)
        self.both(name, handle, "describe", **described, terms=who)


class Reads(Machine):
    def same_entries(self, name, entries, expected):
        events = self.reference[name].events
        same(
            [(e.position, e.item, e.version, e.time, e.actor) for e in entries],
            [
                (position, each.item, each.version, event.time, event.actor)
                for position, each in expected
                for event in [events[each.version - 1]]
            ],
        )

    @invariant()
    def every_session_matches(self):
        handle = next(self.numbers) % 3
        for name in NAMES:
            self.both(name, handle, "get_items")
            events = self.ours(name, handle, "events")
            assert [(e.kind, e.time, e.actor, e.reason) for e in events] == (
                self.reference[name].events
            )

    @rule(**anywhere, limit=limits, offset=offsets)
    def page(self, name, handle, data, limit, offset):
        session, reference = self.session(name, handle).sync, self.reference[name]
        self.both(name, handle, "version")
        for at in (None, self.draw_moment(data, name), self.draw_moment(data, name)):
            self.both(name, handle, "get_items", limit, offset, at=at)
            self.both(name, handle, "count", at=at)
            for ours, whole in (
                (session.entries(limit, offset, at=at), reference.at(at)),
                (session.transcript(limit, offset, at=at), reference.transcript(at)),
            ):
                self.same_entries(name, ours, page(list(enumerate(whole)), limit, offset))

    @rule(**anywhere)
    def diff(self, name, handle, data):
        moments = self.draw_moment(data, name), self.draw_moment(data, name)
        diff = self.ours(name, handle, "diff", *moments)
        old, new = map(self.reference[name].at, moments)
        self.same_entries(name, diff.added, [p for p in enumerate(new) if p[1] not in old])
        self.same_entries(name, diff.removed, [p for p in enumerate(old) if p[1] not in new])

    @rule(handle=handles, subject=st.just(...) | subjects)
    def list_sessions(self, handle, subject):
        assert {
            i.session_id: (i.subject, i.metadata, i.version, i.count, i.created, i.updated)
            for i in self.stores[handle].sessions(subject=subject)
        } == {
            name: (
                *(each.subject, each.metadata, each.version(), each.count()),
                *(each.events[0].time, each.time_of_last_change("describe")),
            )
            for name, each in self.reference.items()
            if each.version() and subject in (..., each.subject)
        }

    @rule(name=names, handle=handles, mark=marks)
    def search(self, name, handle, mark):
        reference, found = self.reference[name], self.stores[handle].search(mark, session_id=name)
        assert sorted((json.dumps(m.item), m.version, m.removed) for m in found) == sorted(
            (json.dumps(each.item), each.version, each not in reference.now)
            for each in reference.ever()
            if mark in json.dumps(each.item)
        )

    @rule(name=names, handle=handles, after=offsets, limit=st.none() | offsets)
    def events(self, name, handle, after, limit):
        expected = range(1, self.reference[name].version() + 1)[after:][:limit]
        assert [e.version for e in self.ours(name, handle, "events", after, limit)] == [*expected]


class Upkeep(Reads):
    """None of these may change what a session shows."""

    def __init__(self, make_place):
        super().__init__(make_place)
        self.fed = []

    @rule(handle=handles)
    def reopen(self, handle):
        self.stores[handle].close()
        self.stores[handle] = self.place.open(checkpoint=self.checkpoints[-1], **OPTIONS[handle])

    @rule(name=st.none() | names, handle=handles)
    def rebuild(self, name, handle):
        self.stores[handle].audit(limit=0)  # A rebuild would fill the index to its end.
        before = self.place.dump_to_compare()
        self.stores[handle].rebuild(name)
        assert self.place.dump_to_compare() == before

    @rule(handle=handles, limit=st.integers(1, 50))
    def follow_the_feed(self, handle, limit):
        while changes := self.stores[handle].feed(len(self.fed), limit):
            self.fed += changes
        assert [change.position for change in self.fed] == list(range(1, len(self.fed) + 1))
        for name, reference in self.reference.items():
            uid = reference.version() and self.session(name, handle).sync.info().uid
            fed = [each.event for each in self.fed if each.uid == uid]
            assert [(e.version, e.kind, e.time, e.actor) for e in fed] == [
                (version, e.kind, e.time, e.actor) for version, e in enumerate(reference.events, 1)
            ]

    @rule(name=names, handle=handles, actor=st.sampled_from([..., "alice"]))
    def audit(self, name, handle, actor):
        found = self.stores[handle].audit(session_id=name, actor=actor, limit=10_000)
        assert sorted((e.version, e.kind, e.actor, e.reason) for e in found if not e.admin) == [
            (version, e.kind, e.actor, e.reason)
            for version, e in enumerate(self.reference[name].events, 1)
            if actor in (..., e.actor)
        ]

    @rule(name=names, handle=handles)
    def read_with_a_purpose(self, name, handle):
        store = self.stores[handle]
        store.session(name, actor="auditor", purpose="checking").sync.get_items()
        views = store.audit(session_id=name, kind="view", actor="auditor")
        assert bool(views) == bool(self.reference[name].version())

    @rule(handle=handles, data=st.data())
    def verify_and_seal(self, handle, data):
        store, checkpoint = self.stores[handle], data.draw(st.sampled_from(self.checkpoints))
        assert store.verify(checkpoint=checkpoint).problems == []
        key = store.verifier_key
        assert verify_log(self.place.url, checkpoint=checkpoint, verifier_key=key).problems == []
        self.checkpoints.append(store.seal())

    @rule(name=names, handle=handles)
    def export_evidence(self, name, handle):
        if version := self.reference[name].version():
            file = io.BytesIO()
            self.stores[handle].export_evidence(name, file)
            report = verify_bundle(io.BytesIO(file.getvalue()), self.stores[handle].verifier_key)
            assert (report.problems, report.version) == ([], version)

    @rule(handle=handles)
    def rotate_key(self, handle):
        keys = [generate_key(), self.place.key]
        self.open_all(key=keys)
        self.stores[handle].rotate_key()
        self.every_session_matches()  # through keyrings that are now stale
        self.place.key = keys[0]
        self.open_all()

    @rule(handle=handles)
    def upkeep(self, handle):
        assert self.stores[handle].upkeep().problems == []
        assert self.stores[handle].status().unsealed == 0

    @rule(handle=handles)
    def scrub(self, handle):
        assert self.stores[handle].scrub().unreached


class Compliance(Machine):
    retention = timedelta(0)
    held_subject = "nobody"

    def __init__(self, make_place):
        super().__init__(make_place)
        self.last_named = {}  # by subject, the time of the newest lifted hold that names them

    def age(self, name):
        return self.time - self.reference[name].time_of_last_change("end")

    def is_guarded(self, name):
        return self.holds(name) or (self.retention and self.age(name) < self.retention)

    def holds(self, name):
        reference = self.reference[name]
        return sorted(
            reference.holds | ({"z"} if reference.subject == self.held_subject else set())
        )

    def redacts(self, name, call, new_items, new_reasons, who):
        reference = self.reference[name]
        new_items = {
            each: item
            for each, item in new_items.items()
            if json.dumps(item) != json.dumps(each.item)
        }
        if (new_items or new_reasons) and self.is_guarded(name):
            with pytest.raises(HoldError):
                call()
            return
        if new_items:  # An encrypted summary that came with one of them, or later, may quote it.
            earliest = min(each.version for each in new_items)
            for each in reference.ever():
                if each.item.get("type") == "compaction" and each.version >= earliest:
                    new_items[each] = {"role": "assistant", "content": "#"}
        result = call()
        answers = sum(reference.events[each.version - 2].kind == "reply" for each in new_items)
        assert (result.items, result.events) == (len(new_items), len(new_reasons) + answers)
        reference.redact(new_items, new_reasons, **who)

    @rule(name=names, handle=handles, mark=marks, who=who, step=steps)
    def redact(self, name, handle, mark, who, step):
        def without(value):
            return json.loads(json.dumps(value).replace(mark, "#"))

        def redacted(item):
            # A matching link to an image becomes a text part. tests/units checks such rules.
            changed = Redactor(matcher_for(re.compile(mark)), "#").item(item)
            assert mark not in json.dumps(changed)
            return changed if mark in json.dumps(item) else item

        self.move_clock(step)
        reference = self.reference[name]
        self.redacts(
            name,
            partial(self.ours, name, handle, "redact", mark, replacement="#", **who),
            {each: redacted(each.item) for each in reference.ever()},
            {
                version: without(event.reason)
                for version, event in enumerate(reference.events, 1)
                if mark in (event.reason or "")
            },
            self.signed(handle, who) | {"reason": without(who["reason"])},
        )

    @rule(**anywhere, who=who)
    def redact_item(self, name, handle, data, who):
        reference, session = self.reference[name], self.session(name, handle).sync
        if listed := reference.at(at := self.draw_version(data, name)):
            position = data.draw(st.integers(0, len(listed) - 1))
            if listed[position].covers and listed[position].redacted:
                return  # It would count as a copy of any that it covered and that reads the same.
            item_id = session.entries(at=at)[position].id
            # tests/units checks what `blank` leaves of an item. Here it matters which it reaches.
            doomed = reference.with_summaries_of(listed[position])
            self.redacts(
                name,
                partial(session.redact_item, item_id, replacement="#", **who),
                {each: blank(each.item, "#") for each in doomed},
                {},
                self.signed(handle, who),
            )

    @rule(name=names, handle=handles, hold=st.sampled_from("xy"), held=st.booleans(), who=who)
    def hold_or_release(self, name, handle, hold, held, who):
        reference, store = self.reference[name], self.stores[handle]
        if reference.version():
            self.move_clock(TICK)
            self.checkpoints.append((store.hold if held else store.release)(name, hold, **who))
            if (hold in reference.holds) != held:
                reference.holds ^= {hold}
                reference.record("hold" if held else "release", **who)
            assert store.session(name).sync.info().holds == self.holds(name)

    @rule(name=names, handle=handles, who=who)
    def erase_under_a_hold_on_the_subject(self, name, handle, who):
        if subject := self.reference[name].subject:
            self.stores[handle - 1].hold_subject(subject, "z")
            self.held_subject = subject
            self.erase(name, handle, who)
            self.erase_many(handle, subject, 0, who)
            self.stores[handle].release_subject(subject, "z")
            self.held_subject = "nobody"
            [lifted] = self.stores[handle].audit(kind="release_subject", limit=1)
            self.last_named[subject] = lifted.time

    @rule(handle=handles, hours=st.integers(0, 2))
    def set_retention(self, handle, hours):
        self.retention = hours * HOUR
        self.stores[handle].set_retention(self.retention, force=True)

    @rule(name=names, handle=handles, who=who)
    def erase(self, name, handle, who):
        call = partial(self.stores[handle].erase, name, **who)
        if self.reference[name].version() and self.is_guarded(name):
            with pytest.raises(HoldError):
                call()
        else:
            self.erases(handle, call, lambda each: each == name, who)

    @rule(handle=handles, subject=subjects, hours=st.none() | st.integers(0, 2), who=who)
    def erase_many(self, handle, subject, hours, who):
        store = self.stores[handle]
        if hours is None:
            call = partial(store.erase_subject, subject, **who)
            self.erases(
                handle, call, lambda each: self.reference[each].subject == subject, who, subject
            )
        else:
            call = partial(store.expire, hours * HOUR, **who)
            self.erases(handle, call, lambda each: self.age(each) >= hours * HOUR, who)

    def erases(self, handle, call, applies, who, subject=None):
        store, old = self.stores[handle], {}
        for name in NAMES:
            if self.reference[name].version() and applies(name):
                old[name] = self.session(name, handle - 1).sync
                old[name].get_items()
        guarded = {name for name in old if self.is_guarded(name)}
        if subject in self.last_named and not guarded:
            if self.retention and self.time - self.last_named[subject] < self.retention:
                guarded = {None}  # The retention protects the admin log's record of the hold.
            else:
                del self.last_named[subject]
        result = call()
        assert {each.session_id for each in result.kept} == guarded
        assert {each.session_id for each in result.erased} == old.keys() - guarded
        for each in result.erased:
            reference = self.reference.pop(each.session_id)
            reference.events = [e._replace(actor=None, reason=None) for e in reference.events]
            reference.record("erase", **who)
            events = store.events(each.uid)
            assert [(e.kind, e.time, e.actor, e.reason) for e in events] == reference.events
            store.reopen(each.session_id)
            with pytest.raises(ErasedError):
                old[each.session_id].get_items()


class Sessions(Changes, Upkeep, Compliance):
    pass


def test_sessions_behave_as_plain_lists(kind, new_place, small_structures):
    # Most of what it runs is the same code on both databases, and SQLite is the faster.
    brief = kind == "postgres" and settings.get_current_profile_name() == "quick"
    run_state_machine_as_test(
        lambda: Sessions(lambda stack: new_place(kind, stack)),
        settings=settings(max_examples=4) if brief else None,
    )
