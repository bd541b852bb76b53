"""The handle on a conversation that a framework keeps in a session: its list, and its values.

An adapter gives a job, which sees each session as a `Conversation`. A job runs on one of the
store's threads and may run more than once. All that it writes is one transaction.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

from msgspec.structs import replace

from turnlog.errors import ConflictError, ErasedError
from turnlog.format import items, paging, times
from turnlog.format.kinds import SHARED, VALUES
from turnlog.items.masks import Mask
from turnlog.log.append import OperationUsedError, Terms
from turnlog.log.details import edited
from turnlog.log.log import Log
from turnlog.log.open import WrongSubjectError, open_by_id
from turnlog.log.past import head_at
from turnlog.log.policy import Masking
from turnlog.sessions import changes, describe
from turnlog.sessions.fork import fork
from turnlog.sessions.handle import Owner, SessionHandle, StoreHandle, run_blocking
from turnlog.sessions.states.values import StoredValues, Values
from turnlog.sessions.writer_memory import WriterMemory

__all__ = [
    "Conversation",
    "ConversationHandle",
    "Given",
    "Traced",
    "Values",
    "WrongSubjectError",
    "conversations_in",
]

T = TypeVar("T")

_NEWEST_AT_FIRST = 8  # items
# A client may choose a conversation's id, and must not take one that an adapter works out.
_RESERVED = {"adk/": "ADK", "chatkit-attachment/": "ChatKit attachment"}


class Traced(str, Generic[T]):
    """A string that a framework hands back to its store, with what the store knew of it.

    It is a plain string again once it has been serialized.
    """

    source: T

    def __new__(cls, text: str, source: T) -> Self:
        made = super().__new__(cls, text)
        made.source = source
        return made

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Given(NamedTuple):
    """What a write may store in one session. The job gets it encoded and masked."""

    items: Sequence[Any] = ()
    values: Values = Values()


class Conversation:
    """One session as a job sees it. Only a job of `ConversationHandle.change` may change it."""

    given = Given()
    _terms: Terms

    def __init__(self, log: Log, framework: str, is_shared: bool = False) -> None:
        self._log, self._framework = log, framework
        self._stored = StoredValues(log, SHARED if is_shared else VALUES)

    @cached_property
    def exists(self) -> bool:
        """True if the framework has saved this conversation. Its session may hold runs alone."""
        return self._stored.framework == self._framework

    @cached_property
    def session_id(self) -> str:
        return str(self._log.description()["session_id"])

    @property
    def uid(self) -> str:
        return self._log.uid.hex()

    @property
    def subject(self) -> str | None:
        return self._log.description().get("subject") if self._log.row else None

    @property
    def changed_version(self) -> int:
        """The version of the last change to the list, or of the last redaction."""
        return self._log.head.changed_version

    @property
    def idle_seconds(self) -> float:
        return (times.now() - self._log.head.last_change) / 1e6

    @cached_property
    def values(self) -> Values:
        return self._stored.read() if self.exists else Values()

    def __len__(self) -> int:
        return self._log.head.count

    def ids(self, start: int = 0, stop: int | None = None) -> list[int]:
        """Returns the ids of the items at these positions of the list."""
        stop = len(self) if stop is None else min(stop, len(self))
        return self._log.ids(max(start, 0), stop) if start < stop else []

    def contents(self, ids: Sequence[int]) -> list[bytes]:
        return self._log.contents(ids)

    def at(self, position: int) -> bytes:
        """Returns the item at a position of the list, encoded."""
        [found] = self.contents(self.ids(position, position + 1))
        return found

    def position_of(self, key: str, name: str) -> int | None:
        """Returns the last position in the list of an item whose `key` is `name`."""
        stop, size = len(self), _NEWEST_AT_FIRST
        while stop > 0:
            start = max(stop - size, 0)
            for index in self._having(self.ids(start, stop), key, name):
                return start + index
            stop, size = start, min(4 * size, paging.ROWS)
        return None

    def line_to(self, key: str, name: str) -> list[int] | None:
        """Returns the ids of the list up to such an item, as it was if the item has left it."""
        if (position := self.position_of(key, name)) is not None:
            return self.ids(0, position + 1)
        stored = sorted({*range(self._log.head.next_id)} - self._log.replacement_ids())
        for index in self._having(stored, key, name):
            line = self._log.all_ids(head_at(self._log, self._version_of(stored[index])))
            return line[: line.index(stored[index]) + 1]
        return None

    def _having(self, ids: Sequence[int], key: str, name: str) -> Iterator[int]:
        """Yields indexes in `ids`, last first. It decodes only items whose bytes have the name."""
        sought = name.encode() if name.isascii() and name.isprintable() else b""
        sought = b"" if b'"' in sought or b"\\" in sought else sought
        for index, data in reversed(list(enumerate(self.contents(ids)))):
            if sought in data and items.decode(data).get(key) == name:
                yield index

    def _version_of(self, item_id: int) -> int:
        return self._log.origins([item_id])[0].version

    def _version_with(self, line: Sequence[int]) -> int:
        """Returns a version whose list begins with the line."""
        is_listed = self.ids(0, len(line)) == line
        return self._log.head.version if is_listed else self._version_of(line[-1])

    # Changes

    def begin(self) -> None:
        """Takes the session for the framework, unless it has it. The job then has to `save`."""
        head, name = self._log.head, str(self._log.ref.session_id)
        for start, owner in _RESERVED.items():
            if name.startswith(start) and not self._framework.startswith(owner):
                raise ValueError(f"An id that begins with {start!r} is kept for another use.")
        if not self.exists and (
            head.has_values
            or head.follows_a_saved_state
            or head.next_id > len(self._log.replacement_ids())
        ):
            raise ConflictError(
                f"A session with this id exists, and {self._framework} did not make it. Nothing "
                "was recorded; give each conversation an id that no other session has."
            )
        self.exists = True

    def save(self, values: Values, *, always: bool = False) -> None:
        """Saves the values that differ. With `always`, the session counts as used if none does."""
        if any(values) or always or not self.exists:
            self.begin()
            self._stored.save(self._terms, self._framework, values, always=always)
            vars(self).pop("values", None)

    def set_title(self, title: str | None) -> None:
        """Puts the title in the session's metadata, by which the viewer lists it."""
        wanted = describe.Changes({}, {"title": title}, frozenset(() if title else ["title"]))
        describe.describe(self._log, self._terms, wanted, lambda: None)

    def add(self, new: Sequence[bytes]) -> None:
        changes.add(self._log, self._terms, new)

    def add_once(self, new: Sequence[bytes], name: str) -> bool | None:
        """Appends items under a name, and returns True, unless the name has been used.

        It then returns False if that was for the same items, and None if it was for others.
        """
        before = len(self)
        try:
            changes.add(self._log, replace(self._terms, operation_id=ascii(name)), new)
        except OperationUsedError:
            return None
        return len(self) > before

    def put(self, position: int | None, new: Sequence[bytes]) -> None:
        """Replaces the item at a position, as an edit. With no position, it appends."""
        if position is None:
            self.add(new)
        else:
            changes.replace(self._log, self._terms, "edit", new, position, position + 1)

    def go_to(self, line: Sequence[int]) -> None:
        """Makes the list one from `line_to`, or empty."""
        log = self._log
        if (version := self._version_with(line)) != log.head.version:
            changes.revert(log, self._terms, version)
        changes.cut_back(log, self._terms, len(line))

    def begin_as_a_fork(self, source: Conversation, line: Sequence[int]) -> None:
        """Creates the session with a copy of a line of `source`. The job then has to `save`."""
        start = source._version_with(line)
        origin, memory = source._log, self._log.memory
        self._log = fork(origin, self._terms, self._log.ref, start, False, count=len(line))
        self._log.memory, self._stored = memory, StoredValues(self._log, VALUES)
        self.exists = True

    def recall(self, held: Callable[[], Sequence[Any]], key: Callable[[Any], Hashable]) -> None:
        """Tells the handle's memory of the list, and of the forms that its caller still holds.

        `key` gives what a redaction leaves of an item, and tells it from the others.
        """
        log = self._log
        self.contents(self.ids())
        if log.memory and log.head.redactions:
            forms = {key(each): each for each in held()}
            redacted = [each for each in log.replacements() if each >= 0]
            stored = zip(redacted, items.decode_items(self.contents(redacted)), strict=True)
            older = {n: forms[key(item)] for n, item in stored if key(item) in forms}
            assert isinstance(log.memory, WriterMemory)
            log.memory.recall(log, {n: items.encode(e, "A message") for n, e in older.items()})


class ConversationHandle:
    """Reads and writes one conversation. It never stores again what was redacted after it read it.

    A session that `is_shared` holds state for many conversations, and no list.
    """

    def __init__(self, session: SessionHandle, framework: str, is_shared: bool = False) -> None:
        self.session = session.remembering(WriterMemory())
        self._framework, self._is_shared = framework, is_shared

    def knowing(self, token: object) -> Self:
        """Takes over what another handle on this conversation has seen, if `token` carries one."""
        other = token.source if isinstance(token, Traced) else None
        if isinstance(other, ConversationHandle) and other.session.is_on(self.session):
            own, known = self.session, other.session
            own.ref = known.ref if known.owner == own.owner else own.ref
            own.ref.seen_uid, own.memory = known.seen_uid, known.memory
        return self

    async def view(self, job: Callable[..., T], *others: ConversationHandle) -> T:
        """Gives `job` this conversation, and then the `others`."""
        return await self.session.read(
            lambda log: job(self._on(log), *(each._beside(log) for each in others))
        )

    async def find(self, job: Callable[..., T], *others: ConversationHandle) -> T | None:
        """Reads, or returns None if the conversation is not there, is erased or is another's."""
        is_open = False

        def if_it_exists(log: Log) -> T | None:
            nonlocal is_open
            is_open, found = True, self._on(log)
            return job(found, *(each._beside(log) for each in others)) if found.exists else None

        try:
            return await self.session.read(if_it_exists)
        except (ErasedError, WrongSubjectError):
            if is_open:  # The error is that of one of the others.
                raise
            return None

    async def change(
        self,
        job: Callable[..., T],
        given: Given,
        *others: tuple[ConversationHandle, Given],
    ) -> T:
        """Gives `job` this conversation and the `others`, each locked and with what it is given."""
        handles = [self, *(handle for handle, _ in others)]
        offered = [given, *(each for _, each in others)]
        encoded = [Given(await self.session.encode(e.items), _copied(e.values)) for e in offered]
        terms = [each.session.own_terms() for each in handles]

        async def attempt(masking: Masking) -> T:
            masked = encoded
            if mask := masking.mask:
                masked = [await h._masked(mask, e) for h, e in zip(handles, encoded, strict=True)]

            def on_the_logs(log: Log) -> T:
                views = [self._on(log), *(each._beside(log) for each in handles[1:])]
                for view, its_terms, content in zip(views, terms, masked, strict=True):
                    if log.memory:  # Text that went from this conversation goes into no other.
                        left = log.memory.details(log, VALUES, content.values.details())
                        content = content._replace(values=Values.in_details(left))
                    view._terms, view.given = its_terms.under(masking), content
                return job(*views)

            return await self.session.write(on_the_logs, *(e.session.lookup for e in handles[1:]))

        return await self.session.under_masks(attempt)

    async def erase(self, store: StoreHandle) -> None:
        """Erases the conversation and frees its id, unless it is not there or is another's."""
        with suppress(ErasedError, WrongSubjectError):
            if await self.view(lambda found: found.exists):
                await store.erase(self.session, self.session.own_terms())

    async def _masked(self, mask: Mask, given: Given) -> Given:
        def stored() -> list[Any]:
            blocking = ConversationHandle(self.session.blocking, self._framework, self._is_shared)
            return [run_blocking(blocking.find(lambda found: found.values.details()))]

        once = mask.sparing(stored)
        work = partial(edited, VALUES, given.values.details(), once.item, once.data)
        values = Values.in_details(await self.session.call(work))
        return Given(await self.session.mask_items(list(given.items), anywhere=True), values)

    def _on(self, log: Log) -> Conversation:
        return Conversation(log, self._framework, self._is_shared)

    def _beside(self, first: Log) -> Conversation:
        log = open_by_id(first.backend, first.transaction, self.session.ref)
        log.memory = self.session.memory
        return self._on(log)


async def conversations_in(
    store: StoreHandle, framework: str, owner: Owner, job: Callable[[Conversation], T | None]
) -> list[T]:
    """Returns what `job` gives for each of a framework's conversations, unless that is None.

    It goes through the sessions of `owner`, or with `...` through the whole store.
    """

    def if_its_own(log: Log) -> T | None:
        found = Conversation(log, framework)
        return job(found) if found.exists else None

    return await store.scan(owner, if_its_own)


def _copied(values: Values) -> Values:
    """Returns a copy that holds only JSON, as the caller may change its own while a write waits."""
    return Values.in_details(items.decode(items.encode(values.details(), "The framework's values")))
