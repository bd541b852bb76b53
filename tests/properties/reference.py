"""What a Session should do, with plain lists. It shares no code with Turnlog."""

import json
from datetime import datetime
from typing import NamedTuple


class ConflictError(Exception):
    pass


class Stored:
    """An item, with the version that stored it and, for a summary, what it covered."""

    def __init__(self, item, version, covers=()):
        self.item = json.loads(json.dumps(item))
        self.version = version
        self.covers = covers
        self.redacted = False

    def may_be(self, item):
        return self.redacted or _sorted(self.item) == _sorted(item)


class Event(NamedTuple):
    kind: str
    time: datetime
    actor: str | None
    reason: str | None


def page(values, limit=None, offset=0):
    newest_first = values[::-1][offset:]
    if limit is not None:
        newest_first = newest_first[: max(limit, 0)]
    return newest_first[::-1]


def plain(stored):
    return [each.item for each in stored]


def longest_common(old, new):
    """The length of the longest common subsequence."""
    row = [0] * (len(new) + 1)
    for each in old:
        above, row = row, [0]
        for index, other in enumerate(new):
            row.append(above[index] + 1 if each == other else max(row[-1], above[index + 1]))
    return row[-1]


class ReferenceSession:
    """A new change to the list calls `_change`, and any other new event calls `record`."""

    def __init__(self, clock):
        self.clock = clock
        self.lists = [[]]  # by version
        self.events = []
        self.operations = {}  # by id: the call, its version, and the items that it named
        self.subject = None
        self.metadata = {}
        self.holds = set()

    # Reads

    @property
    def now(self):
        return self.lists[-1]

    def version_at(self, at):
        if isinstance(at, datetime):
            return sum(event.time <= at for event in self.events)
        return self.version() if at is None else at

    def at(self, at):
        return self.lists[self.version_at(at)]

    def get_items(self, limit=None, offset=0, at=None):
        return plain(page(self.at(at), limit, offset))

    def version(self):
        return len(self.events)

    def count(self, at=None):
        return len(self.at(at))

    def transcript(self, at):
        return _expanded(self.at(at))

    def ever(self):
        return {each for stored in self.lists for each in stored}

    def with_summaries_of(self, stored):
        """With every item of each summary that covered it, however deeply."""
        doomed = {stored}
        for each in sorted(self.ever(), key=lambda each: each.version):
            if doomed.intersection(each.covers):
                doomed.add(each)
        return doomed

    def last_change(self, *or_kinds):
        """The version of the last event that changed the list, or is of one of these kinds."""
        for version in range(self.version(), 0, -1):
            kind = self.events[version - 1].kind
            if self.lists[version] != self.lists[version - 1] or kind in ("fork", *or_kinds):
                return version
        return 0

    def time_of_last_change(self, *or_kinds):
        return self.events[max(self.last_change(*or_kinds), 1) - 1].time

    # Changes to the list

    def add_items(self, items, **terms):
        new = self._new(items)
        self._change("add", self.now + new, ["add"], items, new, **terms)

    def pop_item(self, **terms):
        last, is_repeat = self.now[-1:], terms.get("operation_id") in self.operations
        version = self._change("pop", self.now[:-1], ["pop"], **terms)
        popped = self.lists[version - 1][-1:] if is_repeat else last
        return popped[0].item if popped else None

    def clear_session(self, **terms):
        self._change("clear", [], ["clear"], **terms)

    def compact(self, items, start, stop, **terms):
        after = list(self.now)
        after[start:stop] = new = self._new(items, covers=self.now[start:stop])
        return self._change("compact", after, ["compact", start, stop], items, new, **terms)

    def edit(self, items, start, stop, **terms):
        after, new = list(self.now), self._new(items)
        if _texts(plain(after[start:stop])) != _texts(items):
            after[start:stop] = new
        return self._change("edit", after, ["edit", start, stop], items, new, **terms)

    def replace_suffix(self, expected, items, **terms):
        start, new = max(self.count() - len(expected), 0), self._new(items)
        removed, call = self.now[start:], ["replace_suffix", len(expected)]
        if terms.get("operation_id") not in self.operations:  # noqa: SIM102
            if _sorted(plain(removed)) != _sorted(expected):
                raise ConflictError
        kind, after = "edit" if expected else "add", self.now[:start] + new
        return self._change(kind, after, call, expected + items, removed + new, **terms)

    def set_items(self, items, kept, **terms):
        """`kept` has each item's old position, or None. The store chooses, within limits."""
        old, new = _texts(self.get_items()), _texts(items)
        if kept is None:  # It recorded nothing, which only its terms or an equal list can justify.
            kept = range(len(old)) if old == new else [None] * len(new)
        else:
            positions = [each for each in kept if each is not None]
            assert positions == sorted(set(positions))
            assert all(each is None or old[each] == new[at] for at, each in enumerate(kept))
            assert old != new
            assert new[: len(old)] != old or kept[: len(old)] == list(range(len(old)))
            if len({*old}) == len(old) and len({*new}) == len(new):
                assert len(positions) == longest_common(old, new)
        pairs = zip(kept, self._new(items), strict=True)
        after = [fresh if each is None else self.now[each] for each, fresh in pairs]
        kind = "add" if after[: len(old)] == self.now else "edit"
        return self._change(kind, after, ["set_items"], items, after, **terms)

    def revert(self, to, **terms):
        return self._change("revert", self.at(to), ["revert", to], **terms)

    def rewind(self, entry, keep, **terms):
        """Opens the summaries that cover the entry, outermost first, and then cuts."""
        after = self.now
        while terms.get("operation_id") not in self.operations and entry not in after:
            at = next(at for at in range(len(after)) if entry in _expanded(after[: at + 1]))
            after = after[:at] + list(after[at].covers)
        cut = after.index(entry) + keep if entry in after else 0
        return self._change("rewind", after[:cut], ["rewind", entry, keep], **terms)

    def branches(self):
        """For each place and first entry, the newest version that was left by such a line."""
        found, present, rewound = {}, self.transcript(None), False
        for version, event in enumerate(self.events):
            if event.kind == "clear":
                found, rewound = {}, False
            rewound |= event.kind == "rewind"
            if rewound and event.kind in ("rewind", "revert"):
                line = self.transcript(version)
                for position in range(len(line)):
                    if line[: position + 1] != present[: position + 1]:
                        found[position, line[position]] = version
                        break
        return sorted((position, version) for (position, _), version in found.items())

    # Other events

    def describe(self, actor=None, reason=None, **described):
        if any(getattr(self, name) != value for name, value in described.items()):
            vars(self).update(described)
            self.record("describe", actor, reason)
        return self.version()

    def fork(self, at, **who):
        forked = ReferenceSession(self.clock)
        forked.subject = self.subject
        forked.record("fork", **who, stored=forked._new(self.get_items(at=at)))
        return forked

    def redact(self, new_items, new_reasons, **who):
        """These map stored items, and versions, to what their item and their reason become."""
        for each, item in new_items.items():
            each.item, each.redacted = item, True
        for version, reason in new_reasons.items():
            self.events[version - 1] = self.events[version - 1]._replace(reason=reason)
        if new_items or new_reasons:
            self.record("redact", **who)

    def record(self, kind, actor=None, reason=None, stored=None):
        time = max([self.clock(), *(event.time for event in self.events[-1:])])
        self.events.append(Event(kind, time, actor, reason))
        self.lists.append(self.now if stored is None else stored)

    def _new(self, items, covers=()):
        return [Stored(item, self.version() + 1, covers) for item in items]

    def _change(
        self, kind, after, call, given=(), named=(), expected_version=None, operation_id=None, **who
    ):
        """`call` and the items `given` tell a repeat. `named` stand for those once stored."""
        if operation_id in self.operations:
            first_call, version, named = self.operations[operation_id]
            same_items = len(named) == len(given) and all(map(Stored.may_be, named, given))
            if call != first_call or not same_items:
                raise ConflictError
            return version
        if expected_version not in (None, *range(self.last_change("redact"), self.version() + 1)):
            raise ConflictError
        if after != self.now:
            self.record(kind, **who, stored=after)
            if operation_id is not None:
                self.operations[operation_id] = call, self.version(), named
        return self.version()


def _expanded(listed):
    opened = []

    def expand(stored):
        for each in stored:
            if not each.covers:
                yield each
            elif each.version not in opened:
                opened.append(each.version)
                yield from expand(each.covers)

    return list(expand(listed))


def _texts(items):
    return list(map(json.dumps, items))


def _sorted(value):
    return json.dumps(json.loads(json.dumps(value)), sort_keys=True)
