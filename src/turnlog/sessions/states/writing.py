"""Saves and prunes records."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from turnlog.errors import ConflictError
from turnlog.format import spans
from turnlog.format.spans import Span
from turnlog.items.masks import Mask
from turnlog.items.text import shared_start
from turnlog.log.append import Draft, Terms, record
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.sessions.changes import becoming
from turnlog.sessions.states.reading import (
    MAIN_GROUP,
    ItemPool,
    SavedStates,
    StateContent,
    StateKey,
    operation_of,
    prefix,
    pruned,
    state_events,
)

_PLAIN_SPANS = 4  # Ids in more spans than this are given as the start of an earlier list.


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

    def save_result(
        self, key: StateKey, form: object, content: StateContent, pool: ItemPool | None = None
    ) -> None:
        """Adds to the state with this key. `content` comes from the handle's `save_state`."""
        self._save("result", key, {"form": form}, content, pool, None)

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
        log = self._log
        if (log.head.count or log.head.has_values) and not log.head.follows_a_saved_state:
            raise ConflictError(
                "A session with this id holds items that no saved state accounts for, so they "
                "would be taken off its list. Nothing was recorded; use an id of its own for each "
                "thread. A fork has no saved states, so copy a thread with the checkpointer's "
                "copy_thread."
            )
        pool = pool or (self.pool(content) if content.lists else None)
        lists, new = (list(map(pool.place, content.lists)), pool.new) if pool else ([], [])
        before, version = log.all_ids(log.head), log.head.version + 1
        after = before if listed is None else listed
        draft = becoming(log, kind, before, after, new) or Draft(kind, None, new)
        references = [self._reference(ids, after, pool.like if pool else {}) for ids in lists]
        given = {"key": list(key), **structure, **content.details(), "lists": references}
        given["original_times"] = content.said_at and [content.said_at] * len(new)
        draft.details = {name: value for name, value in given.items() if value}
        draft.header["operation"] = operation_of(log, key, version)
        record(log, self._terms, draft)

    def _reference(
        self, ids: Sequence[int], listed: Sequence[int], like: Mapping[tuple[int, int], list[int]]
    ) -> list[Any]:
        """Gives ids as the start of the session's list or of a record's, and their own spans."""
        base: Any = 0
        shared = 0
        if len(spans.from_ids(ids)) > _PLAIN_SPANS:
            bases: list[tuple[Any, Sequence[int]]] = [(self.version + 1, listed), *like.items()]
            starts = ((place, shared_start(each, ids)) for place, each in bases)
            base, shared = max(starts, key=itemgetter(1))
        own = spans.from_ids(ids[shared:])
        # Each list on a reader's way has twice the spans of the next, so that way stays short.
        while not isinstance(base, int):
            its_base, its_shared, *its_own = self.at(base[0]).details["lists"][base[1]]
            if isinstance(its_base, int) or len(its_own) > 2 * len(own):
                return [list(base), shared, *map(list, own)]
            base, shared = its_base, min(shared, its_shared)
            own = spans.from_ids(ids[shared:])
        return [base if shared else 0, shared, *map(list, own)]


def masked_content(content: StateContent, mask: Mask, stored: Iterable[bytes]) -> StateContent:
    """Masks a record's content. Items that are `stored` have been masked, and stay as they are."""
    known = set(stored)
    lists = [[e if e in known else mask.encoded(e) for e in each] for each in content.lists]
    texts = edited("state", content.details(), mask.item, mask.data)
    for index in content.never_masked:
        texts["values"][index] = content.values[index]
    return StateContent(lists, **texts, said_at=content.said_at)


def _record_pruning(log: Log, terms: Terms, hidden: Sequence[Span], listed: Sequence[int]) -> None:
    draft = becoming(log, "prune", log.all_ids(log.head), listed) or Draft("prune")
    draft.details = {"number": log.head.counts.get("prune", 0) + 1, "versions": hidden}
    record(log, terms, draft)
