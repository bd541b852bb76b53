"""Saves, prunes and copies records."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count, groupby
from operator import itemgetter
from typing import Any

from turnlog.errors import ConflictError
from turnlog.format import spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.framing import integer
from turnlog.format.kinds import KEYED_KINDS
from turnlog.format.spans import Span
from turnlog.items.masks import Mask
from turnlog.items.text import shared_start
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import SessionRef
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.sessions.changes import becoming
from turnlog.sessions.fork import fork
from turnlog.sessions.states.reading import (
    MAIN_GROUP,
    ItemPool,
    SavedRecord,
    SavedStates,
    StateContent,
    StateKey,
    prefix,
    pruned,
    state_events,
    with_details,
)

_PLAIN_SPANS = 4  # Ids in more spans than this are given as a start of the list, where they are.


class StateWriter(SavedStates):
    """One session's records, as a job that holds the session's lock sees and changes them."""

    def __init__(self, log: Log, terms: Terms) -> None:
        super().__init__(log)
        self._terms = terms

    def save_state(
        self,
        key: StateKey,
        form: object,
        content: StateContent,
        *,
        listed: Sequence[int] | None = None,
        pool: ItemPool | None = None,
        uses: Sequence[int] = (),
    ) -> int:
        """Saves a state, and returns its version. `content` comes from the handle's `save_state`.

        `listed` becomes the session's list, and new items get their ids for it from `pool`. `uses`
        are the versions of earlier states that `form` refers to by index.
        """
        self._save("state", key, {"form": form, "uses": list(uses)}, content, pool, listed)
        return self.version

    def save_result(self, key: StateKey, form: object, content: StateContent) -> None:
        """Adds to the state with this key. `content` comes from the handle's `save_state`."""
        self._save("result", key, {"form": form}, content, None, None)

    def prune(self, doomed: Collection[int]) -> None:
        """Hides the states at these versions. It destroys nothing."""
        if not doomed:
            return
        versions = [each.version for each in self.newest_first(None)]
        marked = [(span, True) for span in pruned(self._log)]
        marked += [((each, each + 1), each in doomed) for each in versions]
        rows = ([*row] for is_hidden, row in groupby(sorted(marked), itemgetter(1)) if is_hidden)
        hidden = [(row[0][0][0], row[-1][0][1]) for row in rows]
        left = (each.version for each in self.newest_first(MAIN_GROUP))
        newest = next((each for each in left if each not in doomed), 0)
        _record_pruning(self._log, self._terms, hidden, self.list_at(newest))

    def keep_newest(self) -> None:
        """Prunes all but the newest state of each group."""
        size = len(prefix(self._log, MAIN_GROUP))
        groups = {e.version: e.header.operation[:size] for e in state_events(self._log, None)}
        newest = {group: version for version, group in sorted(groups.items())}
        self.prune(groups.keys() - newest.values())

    def _save(
        self,
        kind: str,
        key: StateKey,
        structure: Details,
        content: StateContent,
        pool: ItemPool | None,
        listed: Sequence[int] | None,
    ) -> None:
        pool = pool or (self.pool(content) if content.lists else None)
        lists, new = (list(map(pool.place, content.lists)), pool.new) if pool else ([], [])
        details = structure | content.details()
        _append_record(self._log, self._terms, kind, key, details, lists, new, listed)


def masked_content(content: StateContent, mask: Mask, stored: Iterable[bytes]) -> StateContent:
    """Masks a record's content. Items that are `stored` have been masked, and stay as they are."""
    known = set(stored)
    lists = [[e if e in known else mask.encoded(e) for e in each] for each in content.lists]
    texts = edited("state", content.details(), mask.item, mask.data)
    for index in content.never_masked:
        texts["values"][index] = content.values[index]
    return StateContent(lists, **texts)


def _append_record(
    log: Log,
    terms: Terms,
    kind: str,
    key: StateKey,
    details: Details,
    lists: Sequence[Sequence[int]],
    new: Sequence[bytes],
    listed: Sequence[int] | None = None,
) -> None:
    """Appends a record that refers to the ids in `lists`. The `new` items take the next ids."""
    if log.head.count and not log.head.follows_a_saved_state:
        raise ConflictError(
            "A session with this id holds items that no saved state accounts for, so they would "
            "be taken off its list. Nothing was recorded; use an id of its own for each thread. "
            "A fork has no saved states, so copy a thread with the checkpointer's copy_thread."
        )
    before, version = log.all_ids(log.head), log.head.version + 1
    after = before if listed is None else listed
    draft = becoming(log, kind, before, after, new) or Draft(kind, None, new)
    references = [_reference(ids, after, version) for ids in lists]
    given = {"key": list(key), **details, "lists": references}
    draft.details = {name: value for name, value in given.items() if value}
    draft.header["operation"] = prefix(log, *key) + integer(version)
    record(log, terms, draft)


def _reference(ids: Sequence[int], listed: Sequence[int], version: int) -> list[Any]:
    own = spans.from_ids(ids)
    if len(own) > _PLAIN_SPANS and (shared := shared_start(listed, ids)):
        return [version, shared, *map(list, spans.from_ids(ids[shared:]))]
    return [0, 0, *map(list, own)]


def _record_pruning(log: Log, terms: Terms, hidden: Sequence[Span], listed: Sequence[int]) -> None:
    draft = becoming(log, "prune", log.all_ids(log.head), listed) or Draft("prune")
    draft.details = {"number": log.head.counts.get("prune", 0) + 1, "versions": hidden}
    record(log, terms, draft)


def copy_states(source: Log, terms: Terms, ref: SessionRef) -> None:
    """Makes a fork that has all of the records. The caller holds the locks of both."""
    if not source.head.follows_a_saved_state:
        return
    events, records, stored = _to_copy(source, source.head.version)
    new_ids = _numbered(stored)
    log = fork(source, terms, ref, None, metadata=False, later=list(new_ids))
    versions, first = [event.version for event in events], log.head.version + 1
    listed: list[int] = []

    def moved(version: int) -> int:
        return first + bisect_left(versions, version)

    for event, old, lacking in zip(events, records, stored, strict=True):
        details = old.details
        if splice := event.header.splice:
            stop = splice.start + spans.size(splice.removed)
            listed[splice.start : stop] = [new_ids[each] for each in spans.ids(splice.added)]
        if event.header.kind == "prune":
            hidden = [(moved(start), moved(stop)) for start, stop in details["versions"]]
            _record_pruning(log, terms, hidden, listed)
            continue
        lists = [[new_ids[each] for each in ids] for ids in _referred(old)]
        left_out = "session_id", "subject", "actor", "reason", "made_by"
        own = {name: value for name, value in details.items() if name not in left_out}
        own["uses"] = list(map(moved, details.get("uses", ())))
        new = source.contents(lacking, keep=False)
        _append_record(log, terms, event.header.kind, old.key, own, lists, new, listed)


def copied_ids(source: Log, version: int) -> dict[int, int]:
    """Returns the id that each item and record has in a copy that was made at `version`."""
    events, _, stored = _to_copy(source, version)
    # The copy's first event is its fork.
    records = {details_id(event.version): details_id(n) for n, event in enumerate(events, 2)}
    return _numbered(stored) | records


def _to_copy(
    source: Log, version: int
) -> tuple[list[StoredEvent], list[SavedRecord], list[list[int]]]:
    """Returns the events and records up to `version`, and the items that each stores in a copy."""
    events = list(source.events(until=version, kinds=KEYED_KINDS))
    records = with_details(source, events)
    stored, seen = list[list[int]](), set[int]()
    for event, old in zip(events, records, strict=True):
        added = spans.ids(event.header.splice.added) if event.header.splice else []
        # A record may also use an item that the session stored before it had any records.
        stored.append(sorted({*event.item_ids, *added}.union(*_referred(old)) - seen))
        seen.update(stored[-1])
    return events, records, stored


def _numbered(stored: list[list[int]]) -> dict[int, int]:
    return dict(zip(chain(*stored), count()))


def _referred(saved: SavedRecord) -> list[list[int]]:
    return [saved.ids(n) for n in range(len(saved.details.get("lists", ())))]
