"""A handle on one conversation, for the Agents SDK and for the application."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from copy import copy
from functools import partial, wraps
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from turnlog import arguments, calls
from turnlog.compliance.redact import redact, redact_item
from turnlog.handle import Actor
from turnlog.history import changes, describe, entries, read
from turnlog.history.backend import Backend
from turnlog.history.fork import fork
from turnlog.history.past import At, head_at
from turnlog.model.items import decode, encode
from turnlog.model.text import Pattern, compile_pattern
from turnlog.results import Diff, Entry, Event, Redaction, SessionInfo
from turnlog.sdk import private
from turnlog.sdk.compaction import Compaction
from turnlog.sdk.compactors import Compactor, Summarize
from turnlog.telemetry import all_observed, observed

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem

T = TypeVar("T")
P = ParamSpec("P")


@all_observed
class Session(private.WrapperHooks):
    """Made by `Store.session`. It works from any thread and any event loop."""

    def __init__(
        self,
        backend: Backend,
        session_id: str,
        subject: str | None,
        actor: Actor | None,
        session_settings: SessionSettings | dict[str, Any] | None,
        compactor: Compactor | Summarize | None,
    ) -> None:
        super().__init__(backend, session_id, subject, actor, session_settings)
        self._compaction = None if compactor is None else Compaction(compactor)

    @property
    def sync(self) -> SyncSession:
        """The same methods, blocking."""
        return SyncSession(self)

    async def get_items(
        self,
        limit: int | None = None,
        offset: int = 0,
        *,
        at: At | None = None,
        wrapper: RunContextWrapper[Any] | None = None,
    ) -> list[TResponseInputItem]:
        """Skips the `offset` newest items and gives the `limit` before them, oldest first."""
        if limit is None and at is None and self._settings:
            limit = self._settings.limit
            private.report_window(self.get_items, limit)
        _, items = await self._read_at(partial(read.page, *arguments.page(limit, offset, at)), at)
        return items()

    async def add_items(
        self,
        items: Iterable[object],
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> None:
        """Appends all of `items`, or none."""
        terms = self._terms(actor, reason, expected_version, operation_id, wrapper)
        await self._write(partial(changes.add, terms, await self._encoded(items)))

    async def pop_item(
        self,
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> TResponseInputItem | None:
        """Takes the newest item off the list and returns it. It stays in the log."""
        terms = self._terms(actor, reason, expected_version, operation_id, wrapper)
        item: TResponseInputItem | None = await self._write(partial(changes.pop, terms))
        return item

    async def clear_session(
        self,
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> None:
        """Empties the list. The items stay in the log."""
        terms = self._terms(actor, reason, expected_version, operation_id, wrapper)
        await self._write(partial(changes.clear, terms))

    async def compact(
        self,
        items: Iterable[object],
        *,
        start: int = 0,
        stop: int | None = None,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Replaces positions `start:stop` with the summary `items`, and returns the version."""
        terms = self._terms(actor, reason, expected_version, operation_id)
        span = arguments.natural(start, "start"), arguments.optional_natural(stop, "stop")
        summary = await self._encoded_summary(items)
        return await self._write(partial(changes.replace, "compact", terms, summary, *span))

    async def edit(
        self,
        items: Iterable[object],
        *,
        start: int,
        stop: int | None = None,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Replaces positions `start:stop` with `items`, and returns the version."""
        terms = self._terms(actor, reason, expected_version, operation_id)
        span = arguments.natural(start, "start"), arguments.optional_natural(stop, "stop")
        return await self._write(
            partial(changes.replace, "edit", terms, await self._encoded(items), *span)
        )

    async def set_items(
        self,
        items: Iterable[object],
        *,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Makes the list equal `items`, stores only the difference, and returns the version."""
        if self._settings and self._settings.limit is not None:
            raise ValueError(
                "set_items would drop the items that this handle's limit hides. "
                "Use a handle without session_settings.limit."
            )
        terms = self._terms(actor, reason, expected_version, operation_id)
        return await self._write(partial(changes.set_items, terms, await self._encoded(items)))

    async def replace_suffix(
        self,
        expected: Iterable[object],
        items: Iterable[object],
        *,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Replaces the newest items with `items` if they are `expected`. Returns the version."""
        terms = self._terms(actor, reason, expected_version, operation_id)
        old, new = await self._encoded(expected), await self._encoded(items)
        return await self._write(partial(changes.replace_suffix, terms, old, new))

    async def revert(
        self,
        to: At,
        *,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Brings back the list of an earlier version or time, and returns the new version."""
        terms = self._terms(actor, reason, expected_version, operation_id)
        return await self._write(partial(changes.revert, terms, arguments.moment(to, "to")))

    async def fork(
        self,
        new_session_id: str,
        *,
        at: At | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Session:
        """Copies the list into a new session, and returns a handle like this one on it."""
        forked = copy(self)
        forked.session_id = new_session_id
        forked._compaction = copy(self._compaction)
        terms = replace(self._terms(actor, reason), target=forked._target)
        job = partial(fork, terms, arguments.optional_moment(at, "at"))
        await self._write(job, forked._target.name)
        return forked

    async def describe(
        self,
        *,
        subject: str | EllipsisType = ...,
        metadata: Mapping[str, Any] | EllipsisType = ...,
        actor: str | None = None,
        reason: str | None = None,
    ) -> int:
        """Sets the subject, or replaces the metadata, and returns the version."""
        described: dict[str, Any] = {}
        if subject is not ...:
            described["subject"] = arguments.left_out_or_name(subject, "subject")
        if metadata is not ...:
            plain = dict(metadata) if isinstance(metadata, Mapping) else metadata
            described["metadata"] = decode(encode(plain, "metadata"))
        return await self._write(partial(describe.describe, self._terms(actor, reason), described))

    async def redact(
        self,
        pattern: Pattern,
        *,
        replacement: str = "[redacted]",
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Redaction:
        """Destroys a literal string, or a compiled regex's matches, in every version."""
        job = partial(redact, self._terms(actor, reason), compile_pattern(pattern))
        replacement = arguments.text(replacement, "replacement")
        return await self._write(partial(job, replacement, dry_run), self._backend.admin.name)

    async def redact_item(
        self,
        id: int,
        *,
        replacement: str = "[redacted]",
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Redaction:
        """Destroys an item's content in every version, and that of summaries that covered it."""
        job = partial(redact_item, self._terms(actor, reason), arguments.natural(id, "id"))
        replacement = arguments.text(replacement, "replacement")
        return await self._write(partial(job, replacement, dry_run), self._backend.admin.name)

    @private.hidden_without_a_compactor
    @observed
    async def run_compaction(
        self,
        args: Mapping[str, Any] | None = None,
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Compacts with the session's compactor, if it has one and compaction is due."""
        if self._compaction:
            terms = self._terms(actor, reason, wrapper=wrapper)
            await self._compaction.run(self, args or {}, terms, wrapper)

    async def version(self) -> int:
        """How many events the session has."""
        return await self._read(lambda log: log.head.version)

    async def count(self, *, at: At | None = None) -> int:
        """How many items the list holds."""
        at = arguments.optional_moment(at, "at")
        return await self._read_at(lambda log: head_at(log, at).count, at)

    async def info(self) -> SessionInfo | None:
        """The session in brief, or None if it does not exist."""
        return await self._read(partial(describe.info, self.session_id), erased_too=True)

    async def entries(
        self, limit: int | None = None, offset: int = 0, *, at: At | None = None
    ) -> list[Entry]:
        """As `get_items`, with each item's position, and who stored it when."""
        return await self._read_at(partial(entries.entries, *arguments.page(limit, offset, at)), at)

    async def transcript(
        self, limit: int | None = None, offset: int = 0, *, at: At | None = None
    ) -> list[Entry]:
        """As `entries`, with each summary replaced by the items that it covered."""
        return await self._read_at(
            partial(entries.transcript, *arguments.page(limit, offset, at)), at
        )

    async def events(self, after: int = 0, limit: int | None = None) -> list[Event]:
        """The events after version `after`, oldest first."""
        after = arguments.natural(after, "after")
        return await self._read(
            partial(read.events, after, arguments.limit(limit)), erased_too=True
        )

    async def diff(self, old: At, new: At | None = None) -> Diff:
        """What the list gained and lost between two versions or times."""
        ends = arguments.moment(old, "old"), arguments.optional_moment(new, "new")
        return await self._read_at(partial(entries.diff, *ends), *ends)


def _blocking(
    method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncSession, P], T]:
    @wraps(method)
    def call(self: SyncSession, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return calls.run_blocking(method(self._session, *args, **kwargs))

    return call


class SyncSession:
    """`Session.sync`: the session's methods, run on the calling thread."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def session_id(self) -> str:
        return self._session.session_id

    get_items = _blocking(Session.get_items)
    add_items = _blocking(Session.add_items)
    pop_item = _blocking(Session.pop_item)
    clear_session = _blocking(Session.clear_session)
    compact = _blocking(Session.compact)
    version = _blocking(Session.version)
    count = _blocking(Session.count)
    events = _blocking(Session.events)
    edit = _blocking(Session.edit)
    set_items = _blocking(Session.set_items)
    replace_suffix = _blocking(Session.replace_suffix)
    revert = _blocking(Session.revert)
    fork = _blocking(Session.fork)
    describe = _blocking(Session.describe)
    run_compaction = _blocking(Session.run_compaction)
    info = _blocking(Session.info)
    entries = _blocking(Session.entries)
    transcript = _blocking(Session.transcript)
    diff = _blocking(Session.diff)
    redact = _blocking(Session.redact)
    redact_item = _blocking(Session.redact_item)
