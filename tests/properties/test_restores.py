"""Whatever is written, destroyed, backed up and restored, destruction and holds last."""

import tempfile
from contextlib import ExitStack, suppress
from copy import deepcopy
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support import said
from support.sites import Site, anchor_problem
from turnlog import HoldError
from turnlog.errors import WithheldError

subjects = st.sampled_from(["ann", "bob"])
names = st.sampled_from(["case-1", "case-2"])
picks = st.integers(0, 20)


class Restores(RuleBasedStateMachine):
    """Every id and every word is new, so the model is a few sets that no restore changes."""

    def __init__(self, make_place):
        super().__init__()
        self.stack, self.numbers = ExitStack(), count()
        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        self.site = Site(make_place(self.stack), f"{folder}/anchor")
        self.site.open()
        self.backups, self.is_restored = [], False
        self.present = {}  # what the database has: by session id, its uid, subject and words
        self.erased, self.redacted, self.holds = set(), set(), set()

    def teardown(self):
        self.stack.close()

    @property
    def store(self):
        return self.site.store

    def live(self, pick):
        found = sorted(self.present.keys() - self.erased)
        return found[pick % len(found)] if found else None

    def is_held(self, name):
        return any(on in (name, self.present[name][1]) for on, _ in self.holds)

    @initialize()
    def begin(self):
        for subject in ("ann", "bob"):
            self.new_session(subject)
        self.back_up()

    @rule(subject=subjects)
    def new_session(self, subject):
        name, word = f"chat-{next(self.numbers)}", f"<{next(self.numbers)}>"
        self.present[name] = self.site.add(name, word, subject=subject), subject, [word]

    @rule(pick=picks)
    def add(self, pick):
        if name := self.live(pick):
            with suppress(WithheldError):
                self.store.session(name).sync.add_items(said(word := f"<{next(self.numbers)}>"))
                self.present[name][2].append(word)

    # An act of a store that is behind is not anchored, so the rules below wait for the record.

    @precondition(lambda self: not self.is_restored)
    @rule(pick=picks, word=st.none() | picks)
    def destroy(self, pick, word):
        if not (name := self.live(pick)):
            return
        words = [each for each in self.present[name][2] if each not in self.redacted]
        word = words[word % len(words)] if words and word is not None else None
        with pytest.raises(HoldError) if self.is_held(name) else ExitStack():
            if word:
                self.store.session(name).sync.redact(word)
                self.redacted.add(word)
            else:
                self.store.erase(name)
                self.erased.add(name)

    @precondition(lambda self: not self.is_restored)
    @rule(on=subjects | picks, name=names)
    def hold_or_release(self, on, name):
        suffix = "_subject" if isinstance(on, str) else ""
        if on := on if suffix else self.live(on):
            verb = "release" if (on, name) in self.holds else "hold"
            getattr(self.store, verb + suffix)(on, name)
            self.holds ^= {(on, name)}

    @rule()
    def upkeep(self):
        self.store.upkeep()

    @rule()
    def back_up(self):
        self.backups.append((self.site.back_up(), deepcopy(self.present)))

    @rule(pick=picks)
    def restore(self, pick):
        rows, present = self.backups[pick % len(self.backups)]
        self.site.restore(rows)
        self.present, self.is_restored = deepcopy(present), True

    @precondition(lambda self: self.is_restored)
    @rule()
    def record_restore(self):
        self.store.record_restore()
        self.is_restored = False
        assert (self.store.verify().problems, anchor_problem(self.store)) == ([], "")
        for name in self.present.keys() - self.erased:
            assert bool(self.store.session(name).sync.info().holds) == self.is_held(name)

    @invariant()
    def nothing_destroyed_is_read_and_nothing_else_is_lost(self):
        found = {match.item["content"] for match in self.store.search("<")}
        for name, (_, _, words) in self.present.items():
            gone = set(words) if name in self.erased else self.redacted.intersection(words)
            assert not found & gone
            if not (self.is_restored and gone):
                assert found >= set(words) - gone

    @invariant()
    def no_hold_is_lost(self):
        for name in self.present.keys() - self.erased:
            if self.is_held(name):
                with pytest.raises((HoldError, WithheldError)):
                    self.store.erase(name, dry_run=True)


def test_destruction_and_holds_outlast_any_restores(kind, new_place):
    is_quick = settings.get_current_profile_name() == "quick"
    run_state_machine_as_test(
        lambda: Restores(lambda stack: new_place(kind, stack)),
        settings=settings(max_examples=8 if kind == "sqlite" else 2) if is_quick else None,
    )
