"""A handle on one conversation, for the Agents SDK and for the application."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from turnlog import arguments
from turnlog.adapters.openai.compactors import Compactor, Summarize
from turnlog.adapters.openai.hooks import SessionHooks, with_the_sdks_hooks
from turnlog.api.model_call import ModelCall, replayable
from turnlog.api.recording import Recording
from turnlog.api.telemetry import all_observed
from turnlog.items import REPLACEMENT
from turnlog.items.matcher import Pattern, matcher_for
from turnlog.log.backend import Backend
from turnlog.log.past import At, head_at
from turnlog.results import (
    Annotation,
    Branch,
    Diff,
    Entry,
    Event,
    PendingCall,
    Redaction,
    Run,
    SessionInfo,
)
from turnlog.runtime.calls import run_blocking
from turnlog.sessions import annotations as annotating
from turnlog.sessions import entries, read
from turnlog.sessions.budget import Budget
from turnlog.sessions.describe import checked_changes
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.open_run import write_notes_on
from turnlog.sessions.recorder import Claim, Recorder, RunTerms
from turnlog.sessions.runs import calls, pauses, reading

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem

T = TypeVar("T")
P = ParamSpec("P")


@with_the_sdks_hooks(lambda session: session._sdk)
@all_observed
class Session:
    """A Session reads and changes one conversation. Get one from `Store.session`.

    It is async, and works from any thread and any event loop. A call that changes nothing records
    nothing, and reading creates nothing. A cancelled write first commits or fails, and then raises
    `CancelledError`.

    These arguments are the terms of a change:

    - `actor` is who makes the change. The default is the `actor` that you gave `Store.session`.
    - `reason` says why.
    - `expected_version` raises `ConflictError` if the list changed after that version, or if the
      version does not exist.
    - `operation_id` makes a retry safe. It is checked first, and is kept for good within its
      session. A repeat changes nothing and gives the first result. The same id with other content
      is a `ConflictError`. A call that records nothing does not use up its id.

    Several methods share these too:

    - `at`, `old`, `new` and `to` take a version or an aware `datetime`. A naive one, or a version
      not yet reached, is a `ValueError`. A time before the first event is version 0.
    - `start` and `stop` are positions. They are not negative and lie within the list, and
      `stop=None` is the end.
    - `wrapper` is the run context, which the Agents SDK's Runner passes.

    An item is a JSON object of any shape. It comes back as `json.loads(json.dumps(item))` gives it.
    A Pydantic model is dumped first, without the fields that are `None` and were never set. These
    are the limits:

    - An item has at most 64 MiB as UTF-8 JSON, and is nested at most 200 deep.
    - A call has at most 256 MiB, and 1,000,000 items.
    - A session id, subject, actor, operation id or annotation's name has at most 1,024 characters.
    - A reason, a purpose, or an annotation's value or comment has at most 65,536 characters.
    - A session's metadata has at most 1 MiB as JSON.
    """

    def __init__(
        self,
        handle: SessionHandle,
        session_settings: SessionSettings | dict[str, Any] | None,
        compactor: Compactor | Summarize | None,
        budget: Budget,
    ) -> None:
        self._core = handle
        self._sdk = SessionHooks(handle, session_settings, compactor, budget)

    @property
    def session_id(self) -> str:
        """Gives the session's id, as the Agents SDK defines it."""
        return self._core.session_id

    @session_id.setter
    def session_id(self, value: str) -> None:
        self._core.point_at(value)

    @property
    def session_settings(self) -> SessionSettings | None:
        """Gives the session object's settings, as the Agents SDK defines them."""
        return self._sdk.settings

    @session_settings.setter
    def session_settings(self, value: SessionSettings | None) -> None:
        self._sdk.settings = value

    @property
    def _backend(self) -> Backend:
        return self._core.backend

    def __copy__(self) -> Session:
        return self._like_this(self.session_id, self._core.seen_uid)

    def _like_this(self, session_id: str | int, seen_uid: bytes = b"") -> Session:
        handle = self._core.like_this(session_id, seen_uid)
        return Session(handle, self._sdk.settings, self._sdk.compactor, self._sdk.budget)

    @property
    def sync(self) -> SyncSession:
        """Gives a `SyncSession`, which has the same methods, blocking."""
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
        """Skips the `offset` newest items and gives the `limit` before them, oldest first.

        A limit of 0 or less gives `[]`. Without `at`, `session_settings.limit` and `max_tokens`
        stand in for a missing `limit`.
        """
        limit, budgeted = self._sdk.before_read(self, limit, at)
        limit, offset, at = arguments.page(limit, offset, at)
        of_run = None if wrapper is None else self._sdk.handle_of_run(self._core, wrapper)
        handle = of_run or self._core
        if budgeted and limit != 0:
            if not of_run:
                await handle.note_read()
            return await self._sdk.budget.window(handle, limit, offset)
        items = await handle.items(limit, offset, at, shown=not of_run)
        return (
            await self._sdk.as_the_sdk_expects(handle, items)
            if of_run or handle.has_a_mask  # Another process may have stored them under a mask.
            else items
        )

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
        if wrapper is None and self._sdk.compactor is None:
            await self._core.add(items, terms)
        else:
            await self._sdk.add(self, self._core, items, terms, wrapper)

    async def pop_item(
        self,
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> TResponseInputItem | None:
        """Takes the newest item off the list, and returns it or `None`. It stays in the log."""
        terms = await self._core.terms(actor, reason, expected_version, operation_id, wrapper)
        item: TResponseInputItem | None = await self._core.pop(terms)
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
        await self._core.clear(terms)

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
        """Replaces positions `start:stop` with the summary `items`, and returns the version.

        A summary has one item or more.
        """
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        span = arguments.natural(start, "start"), arguments.optional_natural(stop, "stop")
        return await self._core.compact(items, *span, terms)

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
        """Replaces positions `start:stop` with `items`, and returns the version.

        It can replace, insert or remove anywhere in the list.
        """
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        span = arguments.natural(start, "start"), arguments.optional_natural(stop, "stop")
        return await self._core.edit(items, *span, terms)

    async def set_items(
        self,
        items: Iterable[object],
        *,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Makes the list equal `items`, stores only the difference, and returns the version.

        It refuses a session object that has `session_settings.limit` or `max_tokens`, as it would
        drop the items that those hide.

        Items that stay in order keep their ids. An item that another writer removes during the call
        is stored again under a new id, unless you pass `expected_version`. It raises
        `ConflictError` if the session was redacted after this session object last read or set the
        list. Read the list again then.
        """
        if self._sdk.budget.max_tokens or getattr(self._sdk.settings, "limit", None) is not None:
            raise ValueError(
                "set_items would drop the items that this handle's limit hides. "
                "Use a handle without session_settings.limit or max_tokens."
            )
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        return await self._core.set_items(items, terms)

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
        """Replaces the newest items with `items`, and returns the version.

        It raises `ConflictError` unless the newest items are `expected`.
        """
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        return await self._core.replace_suffix(expected, items, terms)

    async def revert(
        self,
        to: At,
        *,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Brings back the list of an earlier version or time, and returns the new version.

        That is a new event, so nothing is lost.
        """
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        return await self._core.revert(arguments.moment(to, "to"), terms)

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
        """Cuts back to before the entry `id` of the transcript, and returns the version.

        With `keep`, it cuts back to just after that entry. Any summary that covers the entry is
        undone. The messages that stay keep their ids, times and actors.
        """
        terms = await self._core.terms(actor, reason, expected_version, operation_id)
        id, keep = arguments.natural(id, "id"), arguments.flag(keep, "keep")
        return await self._core.rewind(id, keep, terms)

    async def branches(self) -> list[Branch]:
        """Lists the continuations at each point of the transcript where it was rewound.

        The branch that is shown now is among them. `clear_session` starts afresh, with no branches.
        The time that it takes grows with the number of rewinds.
        """
        return await self._core.branches()

    async def fork(
        self,
        new_session_id: str | int,
        *,
        at: At | None = None,
        metadata: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Session:
        """Copies the list into a new session, and returns a session object like this one for it.

        The fork has its own key and the same subject. With `metadata`, the metadata is copied too.
        An id that is in use is a `ConflictError`. The result is an async `Session`, even from
        `session.sync`.

        A summary stays a summary, and the messages that it covered are not copied. Nor are runs and
        annotations.
        """
        forked = self._like_this(new_session_id)
        terms = await self._core.terms(actor, reason)
        at, metadata = arguments.optional_moment(at, "at"), arguments.flag(metadata, "metadata")
        await self._core.fork(forked._core, at, metadata, terms)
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
        """Sets the subject, or changes all or some of the metadata, and returns the version.

        The metadata is a JSON object, and `metadata` replaces all of it. `update` sets some keys
        and `remove` takes some out, and these two leave other writers' keys alone.
        """
        described = checked_changes(subject, metadata, update, remove)
        return await self._core.describe(described, await self._core.terms(actor, reason))

    async def annotate(
        self,
        id: int,
        name: str,
        value: str | int | float | bool,
        comment: str | None = None,
        *,
        actor: str | None = None,
        reason: str | None = None,
        operation_id: str | None = None,
    ) -> int:
        """Attaches feedback, a score or a note to the item `id`, and returns the version.

        The item need no longer be in the list. An annotation changes neither the list nor the
        session's place among the others, and does not put off expiry. Masks reach its name, value
        and comment.
        """
        id, said = arguments.natural(id, "id"), annotating.checked_texts(name, value, comment)
        terms = await self._core.terms(actor, reason, operation_id=operation_id)
        return await self._core.annotate(id, said, terms)

    async def annotations(
        self, *, name: str | None = None, value: str | int | float | bool | None = None
    ) -> list[Annotation]:
        """Returns the session's annotations, oldest first."""
        wanted = annotating.Wanted.checked(name, value)
        return await self._core.show(lambda log: annotating.annotations(log, wanted))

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
        """Destroys a literal string, or a compiled regex's matches, in every version.

        The pattern matches as in `Store.search`. The call also reaches the copies in the session's
        forks, and in their forks. The result's `kept` names the forks in which the text may be
        left, and the session that this one was forked from if that may have the text.

        Turnlog knows the structure of OpenAI's Responses items, Chat Completions messages and
        Anthropic's content blocks. It keeps the keys that those APIs define, labels with a known
        value such as the status `completed`, the ids and names that tie a call to its output, and
        the APIs' own numbers below ten million, such as coordinates. Everything else is content,
        including unknown fields and unknown types of item.

        Arguments stay JSON. A link to an image or file that matches becomes a text part, and so
        does a signed thinking block. Log probabilities that spell a match are removed.
        """
        from turnlog.compliance.redact import redact

        handle, matcher = self._core, matcher_for(pattern, ignore_case)
        terms = await handle.terms(actor, reason)
        ref, text = handle.ref, await handle.replacement(replacement)
        await write_notes_on(handle)
        return await handle.run(lambda: redact(handle.backend, ref, terms, matcher, text, dry_run))

    async def redact_item(
        self,
        id: int,
        *,
        replacement: str = REPLACEMENT,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Redaction:
        """Destroys an item's content in every version, and that of its summaries and copies.

        It drops unknown fields, sets the APIs' own numbers to zero, and turns an item of an unknown
        type into an assistant message. If the item is a summary's copy of a message, it also
        empties the original.

        In runs, it destroys the answer that the item came from, its shortened forms, the calls of a
        nested agent that it started, and its quotations in prompts, summaries at a handoff, steps
        and errors. It knows a copy by the id of its tool call, by its text or by its first 40
        characters. It spares the copies of other items, apart from a long opening that they share
        with this one.

        It empties the item's annotations and cuts its quotations out of others, but leaves a value
        that is a number, a flag or one word in small letters.

        With the negative id of a `Match` in an event's details, it empties those details. For a
        model call, those are the messages that its request was the first to have, which may include
        the system prompt. Their equals in other calls go too. In a LangGraph state that has
        serialized values, it destroys only those values.
        """
        from turnlog.compliance.redact import redact_item

        handle, id = self._core, arguments.integer(id, "id")
        terms = await handle.terms(actor, reason)
        ref, text = handle.ref, await handle.replacement(replacement)
        await write_notes_on(handle)
        return await handle.run(lambda: redact_item(handle.backend, ref, terms, id, text, dry_run))

    async def run_compaction(
        self,
        args: Mapping[str, Any] | None = None,
        *,
        wrapper: RunContextWrapper[Any] | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Compacts with the session's compactor, if it has one and compaction is due.

        `args` takes the SDK's `response_id`, `compaction_mode`, `store` and `force`. In the mode
        `previous_response_id`, the id is checked against this session object's last run. If there
        was none, yours is trusted unless the session has been redacted. Do not pass
        `"force": False` with a `response_id` and no mode, as that is taken for a call by the
        Runner.

        A call by hand knows only what a filter hid in this object's last run, so on a new object it
        covers everything. It raises `ConflictError` if the summarised items changed, and
        `ValueError` for an empty summary or for items that `EncryptedSession` encrypted.

        These limits apply to the SDK's `OpenAIResponsesCompactionSession` with a proxy around the
        session. The SDK's wrapper notices some of these cases itself, and then returns and changes
        nothing.

        - Behind a proxy with only the four methods of the SDK's `Session`, a call by hand raises
          `ConflictError` if `max_tokens` hides items.
        - In a redacted session, the mode `input` works if the proxy forwards attributes with
          `__getattr__` or awaits the session's methods directly, unless the wrapper cached items
          before the redaction.
        - If the proxy runs its own methods in another task or thread, every compaction of a
          redacted session raises `ConflictError`.
        - With `EncryptedSession`, the wrapper does not compact by hand while the list has an item
          that `redact_item` replaced.
        """
        if self._sdk.compactor is not None:
            terms = await self._core.terms(actor, reason, context=wrapper)
            await self._sdk.run_compaction(self, self._core, args or {}, terms, wrapper)

    async def version(self) -> int:
        """Returns how many events the session has. Version 0 is the empty session."""
        return await self._core.read(lambda log: log.head.version)

    async def count(self, *, at: At | None = None) -> int:
        """Returns how many items the list holds."""
        at = arguments.optional_moment(at, "at")
        return await self._core.read(lambda log: head_at(log, at).count, at)

    async def info(self) -> SessionInfo | None:
        """Returns the session in brief, or `None` if it does not exist."""
        return await self._core.info()

    async def entries(
        self, limit: int | None = None, offset: int = 0, *, at: At | None = None
    ) -> list[Entry]:
        """Returns the same items as `get_items`, each with its id, position, time and actor."""
        return await self._core.entries(*arguments.page(limit, offset, at))

    async def transcript(
        self, limit: int | None = None, offset: int = 0, *, at: At | None = None
    ) -> list[Entry]:
        """Returns the entries, with each summary replaced by the items that it covered.

        Their positions count in the transcript.
        """
        limit, offset, at = arguments.page(limit, offset, at)
        return await self._core.show(lambda log: entries.transcript(log, limit, offset, at), at)

    async def events(self, after: int = 0, limit: int | None = None) -> list[Event]:
        """Returns the events after version `after`, oldest first."""
        after, limit = arguments.natural(after, "after"), arguments.limit(limit)
        return await self._core.show(lambda log: read.events(log, after, limit), erased_too=True)

    async def diff(self, old: At, new: At | None = None) -> Diff:
        """Returns what the list gained and lost between two versions or times.

        `new` defaults to the latest version.
        """
        old, new = arguments.moment(old, "old"), arguments.optional_moment(new, "new")
        return await self._core.show(lambda log: entries.diff(log, old, new), old, new)

    def record(
        self,
        agent: str = "assistant",
        *,
        labels: Mapping[str, str | int | float] | None = None,
        actor: str | None = None,
        claim: bool = False,
        wait: float = 0,
    ) -> Recording:
        """Returns a run for `with` or `async with`, which records the model calls in its block.

        With `claim`, the run keeps other runs out. `labels`, `actor` and `wait` are as for
        `Runner`.

        If you add the model's answer to the session within the block, `model_calls(item=...)` finds
        its call. A graph or a `turnlog.Runner` within the block is a run of its own, which takes
        over the block's labels and actor.

        In a generator, the block applies only while the generator runs, and a block in a web
        framework's blocking dependency does not reach the handler. A request that could belong to a
        generator's block or to another session's run raises `NoSessionError`.
        """
        terms = RunTerms(
            arguments.actor(actor),
            arguments.labels(labels),
            Claim() if arguments.flag(claim, "claim") else None,
            arguments.wait(wait),
            goes_on_late=True,
        )
        return Recording(Recorder(self._core, arguments.name(agent, "agent"), terms))

    async def runs(self, after: int = 0, limit: int | None = None) -> list[Run]:
        """Returns the recorded runs whose ids come after `after`, oldest first."""
        after, limit = arguments.natural(after, "after"), arguments.limit(limit)
        await write_notes_on(self._core)
        return await self._core.show(lambda log: reading.runs(log, after, limit))

    async def model_calls(
        self,
        after: int = 0,
        limit: int | None = None,
        *,
        item: int | None = None,
        run: int | None = None,
    ) -> list[ModelCall]:
        """Returns the recorded calls whose ids come after `after`, oldest first.

        With `run`, it gives only the calls of that run. With `item`, it gives the call that made
        the item with this id. No call made a user's message or a tool's output.
        """
        page = arguments.natural(after, "after"), arguments.limit(limit)
        of = arguments.optional_natural(item, "item"), arguments.optional_natural(run, "run")
        await write_notes_on(self._core)
        uid, found = await self._core.show(
            lambda log: (log.uid, calls.model_calls(log, *of, *page))
        )
        handle = self._core.like_this(self.session_id, uid)  # `replay` is async in any case.
        return [replayable(call, handle, uid) for call in found]

    async def pending(self) -> list[PendingCall]:
        """Returns the tool calls or the interrupts that a paused run waits to have answered."""
        await write_notes_on(self._core)
        return await self._core.show(pauses.pending)


def _blocking(
    method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncSession, P], T]:
    @wraps(method)
    def call(self: SyncSession, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._session, *args, **kwargs))

    return call


def _plain(
    method: Callable[Concatenate[Session, P], T],
) -> Callable[Concatenate[SyncSession, P], T]:
    @wraps(method)
    def call(self: SyncSession, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._session, *args, **kwargs)

    return call


class SyncSession:
    """A SyncSession has the methods of a `Session`, blocking. Get one from `session.sync`."""

    def __init__(self, session: Session) -> None:
        self._session = object.__new__(Session)
        self._session._core, self._session._sdk = session._core.blocking, session._sdk

    @property
    def session_id(self) -> str:
        return self._session.session_id

    def close(self) -> None:
        """Does nothing, as `Session.close` does."""

    record = _plain(Session.record)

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
    annotate = _blocking(Session.annotate)
    annotations = _blocking(Session.annotations)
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
