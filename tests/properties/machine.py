"""Three stores on one database, the reference beside them, and a clock that both follow.

To add an operation, teach it to `ReferenceSession` and give it a rule that calls `both`.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random
from typing import get_args
from unittest.mock import patch

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

from properties import reference
from support.strategies import json_objects
from support.typed_items import MARKER, build
from turnlog import ConflictError
from turnlog.format import times

NAMES = ["a", "A", "é/\0 ' --"]
# Each store has its own cache, as three processes would: a large one, a tiny one and none.
OPTIONS = [{}, {"cache_bytes": 10_000}, {"cache_bytes": 0}]
ACTORS = [None, "a handle's own", None]
TICK = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def typed_item(kind, seed):
    text = json.dumps(build(kind, Random(seed)), ensure_ascii=False)
    for form in (MARKER, json.dumps(json.dumps(MARKER))[3:-3]):  # The second is in nested JSON.
        text = text.replace(form, f"<{seed}")
    return json.loads(text)


# Text of the form "<7" is what gets searched for and redacted.
KINDS = [*get_args(ResponseInputItemParam), *get_args(ChatCompletionMessageParam)]
typed_items = st.builds(typed_item, st.sampled_from(KINDS), st.integers(0, 9))
lookalikes = st.sampled_from(
    [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": True, "b": 2}, {"role": "user", "content": "<1"}]
)
batches = st.lists(typed_items | lookalikes | json_objects, max_size=4)
names = st.sampled_from(NAMES)
handles = st.integers(0, 2)
who = st.fixed_dictionaries(
    {
        "actor": st.sampled_from([None, "alice", "bob <1"]),
        "reason": st.sampled_from([None, "tidying up", "as <1 asked", "about <2"]),
    }
)


def same(ours, expected):
    # As text, so that NaN equals itself, while 1, 1.0, True and the order of keys all differ.
    assert json.dumps(ours, default=str) == json.dumps(expected, default=str)


class Machine(RuleBasedStateMachine):
    def __init__(self, make_place):
        super().__init__()
        self.stack = ExitStack()
        self.time = self.latest = datetime(2030, 1, 1, tzinfo=UTC)
        self.stack.enter_context(patch.object(times, "now", lambda: (self.time - EPOCH) // TICK))
        self.place = make_place(self.stack)
        self.loop = self.stack.enter_context(asyncio.Runner())
        self.reference = defaultdict(lambda: reference.ReferenceSession(lambda: self.time))
        self.numbers = count()
        self.stores = []
        self.open_all()
        self.checkpoints = [self.stores[0].seal()]

    def teardown(self):
        with self.stack:
            assert self.stores[0].verify(checkpoint=self.checkpoints[-1]).problems == []

    def open_all(self, **more):
        for store in self.stores:
            store.close()
        self.stores = [self.place.open(**options, **more) for options in OPTIONS]

    def session(self, name, handle):
        return self.stores[handle].session(name, actor=ACTORS[handle])

    def signed(self, handle, who):
        """What an event should say, if `who` was given to a session of this handle."""
        return {**who, "actor": who.get("actor") or ACTORS[handle]}

    def ours(self, name, handle, method, *args, **kwargs):
        session = self.session(name, handle)
        if next(self.numbers) % 2:
            return getattr(session.sync, method)(*args, **kwargs)
        return self.loop.run(getattr(session, method)(*args, **kwargs))

    def both(self, name, handle, method, *args, terms=None, **kwargs):
        """Both give the same answer, or both refuse. A call that can record an event has terms."""
        signed = {} if terms is None else self.signed(handle, terms)
        theirs, kwargs = getattr(self.reference[name], method), kwargs | (terms or {})
        self.agree(
            lambda: self.ours(name, handle, method, *args, **kwargs),
            lambda: theirs(*args, **kwargs | signed),
        )

    def agree(self, ours, theirs):
        try:
            answer = ours()
        except ConflictError:
            with pytest.raises(reference.ConflictError):
                theirs()
        else:
            same(answer, theirs())

    def move_clock(self, step):
        """A step back is from the latest time, as on a host that lags a little."""
        self.time = self.latest + step
        self.latest = max(self.latest, self.time)

    def distinct(self, how_many):
        return [{"role": "assistant", "content": f"<{next(self.numbers)}"} for _ in range(how_many)]

    def draw_version(self, data, name):
        return data.draw(st.integers(0, self.reference[name].version()))

    def draw_moment(self, data, name):
        """A version, or a time at or just before that of a version."""
        version, early = self.draw_version(data, name), data.draw(st.sampled_from([None, 0, 1]))
        if early is None or not version:
            return version
        return self.reference[name].events[version - 1].time - early * TICK

    def draw_range(self, data, name):
        size = self.reference[name].count()
        start = data.draw(st.integers(0, size))
        return {"start": start, "stop": data.draw(st.none() | st.integers(start, size))}

    def draw_terms(self, data, name):
        """Mostly terms that hold, so that the sessions still grow."""
        session = self.reference[name]
        oldest, newest = session.last_change("redact"), session.version()
        versions = [None] * 5 + [newest, oldest, oldest, max(oldest - 1, 0), newest + 1]
        unused = f"operation {len(session.operations)}"  # Other sessions use it too.
        operations = [None, None, *[unused] * 4, *list(session.operations)[-1:]]
        return {
            **data.draw(who),
            "expected_version": data.draw(st.sampled_from(versions)),
            "operation_id": data.draw(st.sampled_from(operations)),
        }
