"""A handle on one conversation, for the Agents SDK and for the application."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial, wraps
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from turnlog import arguments
from turnlog.adapters.openai.compactors import Compactor, Summarize
from turnlog.adapters.openai.hooks import Hooks
from turnlog.adapters.openai.protocol import with_the_sdks_hooks
from turnlog.api.model_call import ModelCall, replayable
from turnlog.api.telemetry import all_observed
from turnlog.compliance.redact_forks import redact, redact_item
from turnlog.items import REPLACEMENT
from turnlog.items.matcher import Pattern, matcher_for
from turnlog.log.backend import Backend
from turnlog.log.past import At, head_at
from turnlog.results import Branch, Diff, Entry, Event, PendingCall, Redaction, Run, SessionInfo
from turnlog.runtime.waiting import run_blocking
from turnlog.sessions import branches, changes, entries, read
from turnlog.sessions.budget import Budget
from turnlog.sessions.describe import checked_changes, describe, masked_changes
from turnlog.sessions.fork import fork
from turnlog.sessions.handle import BlockingCore, SessionCore
from turnlog.sessions.info import info
from turnlog.sessions.runs import reading
from turnlog.sessions.set_items import set_items

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem

T = TypeVar("T")
P = ParamSpec("P")


@with_the_sdks_hooks(lambda session: session._sdk)
@all_observed
class Session:
    """Made by `Store.session`. It works from any thread and any event loop."""

    def __init__(
        self,
        core: SessionCore,
        session_settings: SessionSettings | dict[str, Any] | None,
        compactor: Compactor | Summarize | None,
        budget: Budget,
    ) -> None:
        self._core = core
        self._sdk = Hooks(core, session_settings, compactor, budget)

    @property
    def session_id(self) -> str:
        return str(self._core.ref.session_id)

    @session_id.setter
    def session_id(self, value: str) -> None:
        self._core.point_at(value)

    @property
    def session_settings(self) -> SessionSettings | None:
        return self._sdk.settings

    @session_settings.setter
    def session_settings(self, value: SessionSettings | None) -> None:
        self._sdk.settings = value

    @property
    def _backend(self) -> Backend:
        return self._core.backend

    def __copy__(self) -> Session:
        return self._like_this(self.session_id, self._core.ref.seen_uid)

    def _like_this(self, session_id: str | int, seen_uid: bytes = b"") -> Session:
        core = SessionCore(
            self._backend, session_id, self._core.owner, self._core.actor, self._core.purpose
        )
        core.ref.seen_uid = seen_uid
        return Session(core, self._sdk.settings, self._sdk.compactor, self._sdk.budget)

    @property
    def sync(self) -> SyncSession:
        """The same methods, blocking."""
        return SyncSession(self)

    def close(self) -> None:
        """Does nothing, and is here because `SQLiteSession` has it. The store owns the database."""

    async def get_items(
        self,
        limit: int | None = None,
        offset: int = 0,
        *,
        at: At | None = None,
        wrapper: RunContextWrapper[Any] | None = None,
    ) -> list[TResponseInputItem]:
        """Skips the `offset` newest items and gives the `limit` before them, oldest first."""
        budgeted = self._sdk.is_within_the_budget(limit, at)
        limit, offset, at = arguments.page(self._sdk.before_read(self, limit, at), offset, at)
        core = self._sdk.core_for(self._core, wrapper)
        is_recorded = core.purpose is not None and not self._sdk.is_read_by_runner(wrapper)
        if budgeted and limit != 0:
            if is_recorded:
                await core.show(lambda log: None)
            return await self._sdk.budget.window(core, limit, offset)
        reading = core.show if is_recorded else core.read
        _, items = await reading(lambda log: read.page(log, limit, offset, at), at)
        return await self._sdk.as_the_sdk_expects(core, items()) if core.backend.mask else items()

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id, wrapper)
        encoded = await self._core.encode(items)
        await self._sdk.add(self._core, terms, encoded, wrapper)
        if self._sdk.compactor is not None:
            await self._sdk.after_add(self, self._core, encoded, wrapper)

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id, wrapper)
        await self._core.note_read()
        item: TResponseInputItem | None = await self._core.write(
            lambda log: changes.pop(log, terms)
        )
        return item and (await self._sdk.as_the_sdk_expects(self._core, [item]))[0]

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id, wrapper)
        await self._sdk.wrapper.check_clear(self._core)
        await self._core.write(lambda log: changes.clear(log, terms))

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        span = arguments.natural(start, "start"), arguments.optional_natural(stop, "stop")
        summary = await self._core.encode_summary(items)
        return await self._core.write(
            lambda log: changes.replace(log, terms, "compact", summary, *span)
        )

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        span = arguments.natural(start, "start"), arguments.optional_natural(stop, "stop")
        new = await self._core.encode(items, anywhere=True)
        return await self._core.write(lambda log: changes.replace(log, terms, "edit", new, *span))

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
        if self._sdk.budget.max_tokens or getattr(self._sdk.settings, "limit", None) is not None:
            raise ValueError(
                "set_items would drop the items that this handle's limit hides. "
                "Use a handle without session_settings.limit or max_tokens."
            )
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        ref, given = self._core.ref, await self._core.encode(items, masked=False)
        wanted = await self._core.mask_items(given, anywhere=True, are_history=True)
        return await self._core.run(lambda: set_items(self._backend, ref, terms, wanted))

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        given = await self._core.encode(expected, masked=False)
        lists = given, await self._core.mask_items(given), await self._core.encode(items)
        return await self._core.write(lambda log: changes.replace_suffix(log, terms, *lists))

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
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        to = arguments.moment(to, "to")
        return await self._core.write(lambda log: changes.revert(log, terms, to))

    async def rewind(
        self,
        id: int,
        *,
        keep: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Cuts back to before an entry of the transcript, or with `keep` to just after it."""
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        id, keep = arguments.natural(id, "id"), arguments.flag(keep, "keep")
        return await self._core.write(lambda log: branches.rewind(log, terms, id, keep))

    async def branches(self) -> list[Branch]:
        """Where the lines that rewinding has left part from the present one, and their versions."""
        return await self._core.read(branches.branches)

    async def fork(
        self,
        new_session_id: str | int,
        *,
        at: At | None = None,
        metadata: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Session:
        """Copies the list into a new session, and returns a handle like this one on it."""
        forked = self._like_this(new_session_id)
        terms = await self._core.terms(actor, reason)
        at, ref = arguments.optional_moment(at, "at"), forked._core.ref
        metadata = arguments.flag(metadata, "metadata")
        await self._core.note_read()
        await self._core.write(lambda log: fork(log, terms, ref, at, metadata), ref.lookup)
        return forked

    async def describe(
        self,
        *,
        subject: str | EllipsisType = ...,
        metadata: Mapping[str, Any] | EllipsisType = ...,
        update: Mapping[str, Any] | None = None,
        remove: Iterable[str] = (),
        actor: str | None = None,
        reason: str | None = None,
    ) -> int:
        """Sets the subject, or changes all or some of the metadata, and returns the version."""
        described = checked_changes(subject, metadata, update, remove)
        if self._backend.mask:
            described = await self._core.waiter.call(partial(masked_changes, self._core, described))
        terms = await self._core.terms(actor, reason)
        # A new subject could take the session out of a hold, which is in the admin log.
        held = [] if subject is ... else [self._backend.admin.lookup]
        return await self._core.write(lambda log: describe(log, terms, described), *held)

    async def redact(
        self,
        pattern: Pattern,
        *,
        ignore_case: bool = False,
        replacement: str = REPLACEMENT,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Redaction:
        """Destroys a literal string, or a compiled regex's matches, in every version and copy."""
        core, matcher = self._core, matcher_for(pattern, ignore_case)
        terms = await core.terms(actor, reason)
        ref, text = core.ref, await core.masked(arguments.text(replacement, "replacement"))
        return await core.run(lambda: redact(core.backend, ref, terms, matcher, text, dry_run))

    async def redact_item(
        self,
        id: int,
        *,
        replacement: str = REPLACEMENT,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Redaction:
        """Destroys an item's content in every version, and that of its summaries and copies."""
        core, id = self._core, arguments.integer(id, "id")
        terms = await core.terms(actor, reason)
        ref, text = core.ref, await core.masked(arguments.text(replacement, "replacement"))
        return await core.run(lambda: redact_item(core.backend, ref, terms, id, text, dry_run))

    async def run_compaction(
        self,
        args: Mapping[str, Any] | None = None,
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Compacts with the session's compactor, if it has one and compaction is due."""
        if self._sdk.compactor is not None:
            terms = await self._core.terms(actor, reason, context=wrapper)
            await self._sdk.run_compaction(self, self._core, args or {}, terms, wrapper)

    async def version(self) -> int:
        """How many events the session has."""
        return await self._core.read(lambda log: log.head.version)

    async def count(self, *, at: At | None = None) -> int:
        """How many items the list holds."""
        at = arguments.optional_moment(at, "at")
        return await self._core.read(lambda log: head_at(log, at).count, at)

    async def info(self) -> SessionInfo | None:
        """The session in brief, or None if it does not exist."""
        name = self.session_id
        return await self._core.read(
            lambda log: info(log, name) if log.row else None, erased_too=True
        )

    async def entries(
        self, limit: int | None = None, offset: int = 0, *, at: At | None = None
    ) -> list[Entry]:
        """As `get_items`, with each item's position, and who stored it when."""
        limit, offset, at = arguments.page(limit, offset, at)
        return await self._core.show(lambda log: entries.entries(log, limit, offset, at), at)

    async def transcript(
        self, limit: int | None = None, offset: int = 0, *, at: At | None = None
    ) -> list[Entry]:
        """As `entries`, with each summary replaced by the items that it covered."""
        limit, offset, at = arguments.page(limit, offset, at)
        return await self._core.show(lambda log: entries.transcript(log, limit, offset, at), at)

    async def events(self, after: int = 0, limit: int | None = None) -> list[Event]:
        """The events after version `after`, oldest first."""
        after, limit = arguments.natural(after, "after"), arguments.limit(limit)
        return await self._core.show(lambda log: read.events(log, after, limit), erased_too=True)

    async def diff(self, old: At, new: At | None = None) -> Diff:
        """What the list gained and lost between two versions or times."""
        old, new = arguments.moment(old, "old"), arguments.optional_moment(new, "new")
        return await self._core.show(lambda log: entries.diff(log, old, new), old, new)

    async def runs(self, after: int = 0, limit: int | None = None) -> list[Run]:
        """The runs of `turnlog.Runner` whose ids come after `after`, oldest first."""
        after, limit = arguments.natural(after, "after"), arguments.limit(limit)
        return await self._core.show(lambda log: reading.runs(log, after, limit))

    async def model_calls(
        self,
        after: int = 0,
        limit: int | None = None,
        *,
        item: int | None = None,
        run: int | None = None,
    ) -> list[ModelCall]:
        """As `runs`, for their calls: all, those of one run, or the one that made an item."""
        page = arguments.natural(after, "after"), arguments.limit(limit)
        of = arguments.optional_natural(item, "item"), arguments.optional_natural(run, "run")
        uid, calls = await self._core.show(
            lambda log: (log.uid, reading.model_calls(log, *of, *page))
        )
        core = self._like_this(self.session_id, uid)._core  # `replay` is async in any case.
        return [replayable(call, core, uid) for call in calls]

    async def pending(self) -> list[PendingCall]:
        """The tool calls that the paused run waits to have approved, if there is such a run."""
        return await self._core.show(reading.pending)


def _blocking(
    method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncSession, P], T]:
    @wraps(method)
    def call(self: SyncSession, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._session, *args, **kwargs))

    return call


class SyncSession:
    """`Session.sync`: the session's methods, blocking."""

    def __init__(self, session: Session) -> None:
        self._session = object.__new__(Session)
        self._session._core, self._session._sdk = BlockingCore(session._core), session._sdk

    @property
    def session_id(self) -> str:
        return self._session.session_id

    def close(self) -> None:
        """Does nothing, as `Session.close` does."""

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
    rewind = _blocking(Session.rewind)
    branches = _blocking(Session.branches)
    fork = _blocking(Session.fork)
    describe = _blocking(Session.describe)
    run_compaction = _blocking(Session.run_compaction)
    info = _blocking(Session.info)
    entries = _blocking(Session.entries)
    transcript = _blocking(Session.transcript)
    diff = _blocking(Session.diff)
    redact = _blocking(Session.redact)
    redact_item = _blocking(Session.redact_item)
    runs = _blocking(Session.runs)
    model_calls = _blocking(Session.model_calls)
    pending = _blocking(Session.pending)
