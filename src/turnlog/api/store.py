"""The store: one database, one keyring, any number of sessions.

A method imports its own code if neither a session nor upkeep needs that, so processes start sooner.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial, wraps
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar, Unpack

from msgspec.structs import replace
from sqlalchemy import URL

from turnlog import arguments
from turnlog.adapters.openai.compactors import Compactor, Summarize
from turnlog.api.preloading import preload
from turnlog.api.session import Session
from turnlog.api.telemetry import all_observed, measured
from turnlog.arguments import KeepActors, Prices, RunFilters
from turnlog.compliance import guards, policy
from turnlog.compliance.guards import Act
from turnlog.errors import NoStoreError, TamperError, UnavailableError, damaged, no_tenant
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.kinds import ANNOTATE
from turnlog.indexes.registry import filling
from turnlog.items import REPLACEMENT
from turnlog.items.masks import Mask
from turnlog.items.matcher import Pattern, matcher_for
from turnlog.keys.master import Key, master_keys
from turnlog.keys.providers import KeyProvider
from turnlog.log.access import Reading, record_read_now
from turnlog.log.admin import record_alone
from turnlog.log.append import Terms
from turnlog.log.backend import RECHECK_SECONDS, Backend, SessionRef
from turnlog.log.cache import Memory
from turnlog.log.checkpoints import Checkpoints
from turnlog.log.open import NoSessionError, open_admin_log, read_by_uid
from turnlog.log.scan import OnProblem
from turnlog.log.stored_policy import masked_now
from turnlog.log.upgrade import migrate_destination, migrate_on_opening, upgrade
from turnlog.proof.anchor.anchor import StoreAnchor
from turnlog.proof.anchor.shelves import Shelves, checked_location
from turnlog.proof.seal import seal
from turnlog.proof.tree import standby_lags, trusted_tree
from turnlog.proof.verify import verify
from turnlog.proof.witnesses.attesters import attesters
from turnlog.proof.witnesses.trust import Trust
from turnlog.proof.witnesses.witnessing import WAIT_SECONDS, Line, Witnessing, witnessed
from turnlog.results import (
    Annotation,
    AuditEvent,
    BadRow,
    Change,
    Copied,
    Erasure,
    Erasures,
    Event,
    Evidence,
    Exported,
    Hold,
    Imported,
    Match,
    PendingApproval,
    PolicyChange,
    Problem,
    Progress,
    Rebuilt,
    Report,
    Restored,
    Rotation,
    RunInfo,
    Scrubbed,
    SessionInfo,
    Status,
    StoredPolicy,
    StoreRedaction,
    Total,
    Upgrade,
    Upkept,
    Witnessed,
)
from turnlog.runtime.calls import run_store_job
from turnlog.runtime.files import File
from turnlog.sessions import read
from turnlog.sessions.annotations import Wanted
from turnlog.sessions.budget import Budget, CountTokens
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import write_last_notes
from turnlog.storage.connect import Location
from turnlog.storage.database import Database
from turnlog.storage.store_state import MALFORMED, stored_fence
from turnlog.storage.tenancy import open_database
from turnlog.upkeep.background import Upkeep
from turnlog.upkeep.jobs import do_all_that_is_due
from turnlog.upkeep.verifying import recheck

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings

T = TypeVar("T")
P = ParamSpec("P")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=preload)

logger = logging.getLogger("turnlog")

_END: Any = object()


class TenantsBase(ABC):
    """What a copy needs of its destination."""

    @abstractmethod
    def _masters(self, name: str) -> list[KeyProvider]: ...

    @abstractmethod
    def _connect(self, name: str, *, create: bool) -> Database: ...


@all_observed
class Store:
    """A Store keeps any number of sessions in one database, under one keyring.

    It is blocking, thread-safe and a context manager. Open one for each process.

    - `database` is a path, `":memory:"`, a SQLite `file:` URI, a SQLAlchemy or libpq URL, or a sync
      `Engine`. URLs with `postgres://`, `+asyncpg`, `+psycopg2` or `+aiosqlite` work too. Several
      servers can be named as `postgresql://app@/chats?host=db1,db2&port=5432`. In a URL's query,
      write a plus sign as `%2B`. An unknown PostgreSQL option is a `ValueError`, and
      `client_encoding` and `prepare_threshold` have no effect. Any PostgreSQL encoding works.
    - An `Engine` must use `sqlite3` or psycopg 3 with a `QueuePool` or `NullPool`, and connect in
      UTF-8. It is never disposed. Its SQLite connections get Turnlog's pragmas, and a migration
      closes the idle ones.
    - `key` is a master key, a `KeyProvider`, or a list of them, newest first. The default is
      `TURNLOG_KEY`, which is a comma-separated list, or else the file that `TURNLOG_KEY_FILE`
      names, with one on each line. A key is 32 random bytes, raw or in base64 or hex.
      `generate_key()` makes one, and a Fernet key works too. Turnlog never saves it.
    - `create=False` leaves a database that holds no store alone, and raises `FormatError`. Tables
      from `schema_sql` count as a store.
    - `checkpoint` is the text of a checkpoint. Opening raises `TamperError` unless the store still
      holds all that it covers, or `UnavailableError` on a standby that has not caught up with it.
      It is also the default of `verify`.
    - `timeout` is how many seconds to wait for a lock, a connection or a thread. It bounds each
      wait, and does not cut short a running statement. A write also waits behind the same store's
      earlier writes, for as long as those keep committing.
    - `upkeep=False` stops the store from doing upkeep in the background, except for the seals that
      `seal_every` asks for. On SQLite, an erasure, a redaction, an expiry or a rotation still
      truncates the WAL, unless a reader is in the way. Upkeep in any process then finishes that.
    - `seal_every` is a number of seconds or a `timedelta`. The store then seals in the background
      at this interval, in place of soon after each write, and once more on `close`.
    - `on_checkpoint` is a blocking function that is given each new checkpoint. If it raises, that
      is logged, and it is called again at the next seal.
    - `cache_bytes` bounds the decrypted items, and the filters of the search index, that are kept
      in memory. The default is 64 MiB, and 0 turns the cache off.
    - `mask` is a function that changes each text before it is stored, such as `mask_cards`,
      `mask_ibans`, `mask_emails` or `mask_api_keys`. It runs on the store's threads, so it never
      holds up the event loop. Unlike the policy's masks, it does not apply to the copy that `fork`
      makes. A text that is read from a session and written back is not masked a second time.
    - `read_only=True` makes the store change nothing. A write raises `ReadOnlyError`, and reads are
      not recorded. A SQLite backup can be read and verified even in a folder that you cannot write
      to.
    - `tenant` opens this one tenant of the database or folder, with connections of its own. It
      never creates one. The key service is then asked again every 300 seconds. Without `tenant` no
      name is checked, so a tenant's backup can be read wherever it lies.
    - `witnesses` is a dict from each witness's key to its URL, and `tsa_url` is the URL of a
      timestamp authority. Each new checkpoint is sent to them in the background. One that does not
      answer is logged once as a warning to the `turnlog` logger, and is asked again at each seal,
      even if nothing is new. When it is back, it signs the newest checkpoint, at that later time. A
      request is given up if the whole reply has not come in 10 seconds. Turnlog follows no
      redirect, and uses the proxy that the environment names.
    - `on_alarm` is a blocking function that is given a message when a witness has seen another
      history. Each process raises an alarm once. `verify` then fails on this `Store` until the
      witness cosigns again or a restore is recorded.
    - `anchor` is a folder, an `s3://` prefix, or `False` for none. The default is `TURNLOG_ANCHOR`,
      then the anchor that the store remembers, and then a folder beside a SQLite file, or
      `turnlog.anchor` in a folder of tenants. Turnlog makes the folder, but not the one above it.
      For a bucket, boto3 finds the credentials as usual, and `AWS_ENDPOINT_URL_S3` names a server
      other than Amazon's. See docs/restore.md.

    Many methods share these arguments:

    - `actor` and `reason` say who does it and why. Every method that records an event takes them.
    - A session id is a string. An integer stands for its digits.
    - A filter whose default is `...` selects everything if you leave it out. Passing `None` for it
      raises `ValueError`, so that a missing user id never lists everyone's conversations.
    - `purpose` puts each session that the call shows on record as read, by `actor`.
    - `dry_run=True` shows what the call would do, and changes nothing.
    - `progress` is called with the number done and the total, or with `None` for a total that is
      not known.
    - `on_problem` is given a `Problem` for each damaged session that the call goes past. Without
      it, a call that lists or searches does the rest of its work and then raises `IncompleteError`.

    If you name a new anchor, a store that may write fills it from its own logs and records the
    change. The old anchor has to be reachable, as only it can show that the database is not behind.
    Dry runs and read-only stores only compare themselves with the new one. While the anchor is
    away, only expiry by the policy, `record_restore` and destroying a tenant wait for it.

    An interrupt of a write that has begun is held back for up to a second, so that the write can
    end. Greenlets work under gevent's monkey patching.

    After `os.fork`, each child has its own connections, threads and cache. It starts its own upkeep
    with its first write, or when its parent ends. A `":memory:"` store becomes a private copy. The
    fork waits for running reads and writes (on PostgreSQL until each is a second old), but not for
    `verify`. On SQLite it closes the pool's idle connections, also those of your `Engine`.
    """

    _migrates_on_opening = True

    def __init__(
        self,
        database: Location,
        *,
        key: Key | Sequence[Key] | None = None,
        create: bool = True,
        checkpoint: str | None = None,
        timeout: float = 30,
        upkeep: bool = True,
        seal_every: float | timedelta | None = None,
        on_checkpoint: Callable[[str], object] | None = None,
        cache_bytes: int = 64 * 2**20,
        mask: Callable[[str], str] | None = None,
        read_only: bool = False,
        tenant: str | None = None,
        witnesses: Mapping[str, str] | None = None,
        tsa_url: str | None = None,
        on_alarm: Callable[[str], object] | None = None,
        anchor: str | os.PathLike[str] | Literal[False] | None = None,
    ) -> None:
        masters, location = master_keys(key), checked_location(anchor)
        cache_bytes = arguments.natural(cache_bytes, "cache_bytes")
        timeout, tenant = arguments.timeout(timeout), arguments.optional_name(tenant, "tenant")
        seconds = None if seal_every is None else arguments.interval(seal_every, "seal_every")
        upkeep = arguments.flag(upkeep, "upkeep")
        if on_checkpoint is not None and (
            not callable(on_checkpoint) or inspect.iscoroutinefunction(on_checkpoint)
        ):
            raise TypeError("on_checkpoint must be a blocking function that takes the checkpoint.")
        supplied = None if checkpoint is None else Checkpoint.parse(checkpoint)
        masking = None if mask is None else Mask(mask)
        if arguments.flag(read_only, "read_only") and seconds:
            raise ValueError("A store that is read_only cannot seal, so leave seal_every out.")
        lines = [Line(each) for each in attesters(witnesses, tsa_url)]
        if read_only and lines:
            raise ValueError("A store that is read_only cannot seal, so it cannot be witnessed.")
        if on_alarm is not None:
            arguments.blocking_function(on_alarm, "on_alarm")
        create = create and not (supplied or read_only or tenant is not None)
        opened = None
        with ExitStack() as on_failure:
            try:
                opened = open_database(
                    database, tenant, create=create, timeout=timeout, read_only=read_only
                )
                on_failure.callback(opened.close)
                opened.read_only = read_only
                checkpoints = Checkpoints(supplied, on_checkpoint, opened.timeout)
                self._backend = Backend(
                    opened,
                    lambda: masters,
                    checkpoints,
                    create=create,
                    memory=Memory(cache_bytes),
                    mask=masking,
                )
            except NoStoreError as error:
                if supplied and opened and opened.read(lambda tx: tx.is_standby()):
                    raise UnavailableError(standby_lags(0, supplied)) from None
                if supplied:
                    raise TamperError(
                        f"A checkpoint was given, but its store is gone. {error}"
                    ) from None
                if tenant:
                    raise no_tenant() from None
                raise
            if supplied:
                opened.read_as_stored(partial(trusted_tree, self._backend))
            if self._migrates_on_opening:
                migrate_on_opening(self._backend)
            StoreAnchor(self._backend, location, Shelves())
            if tenant is not None:
                self._backend.recheck_key_every(RECHECK_SECONDS)
            if lines:
                self._backend.witnessing = Witnessing(self._backend, lines, on_alarm)
            on_failure.pop_all()
        self._upkeep = Upkeep(is_on=upkeep, seal_every=seconds, lines=lines, measure=measured)
        self._upkeep.watch(self._backend)

    @classmethod
    def _around(cls, backend: Backend, upkeep: Upkeep) -> Self:
        store = cls.__new__(cls)
        store._backend, store._upkeep = backend, upkeep
        return store

    def session(
        self,
        session_id: str | int,
        *,
        subject: str | EllipsisType | None = ...,
        actor: str | Callable[[RunContextWrapper[Any]], str | None] | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        compactor: Compactor | Summarize | None = None,
        max_tokens: int | None = None,
        count_tokens: CountTokens | None = None,
        purpose: str | None = None,
    ) -> Session:
        """Returns a `Session`, whether or not it exists yet. This does no I/O.

        - `subject` is the person whose data the session holds, and the first write stores it. If
          the session exists and has another subject, or none, every call raises `SubjectError`.
          `subject=None` opens only a session that has no subject, so a missing login never opens
          someone's conversation. Leave the argument out to open a session whoever owns it.
        - `actor` is who makes the changes, unless a call names another. It is a string, or a
          function of the SDK's `RunContextWrapper`, which is called only when there is a run
          context.
        - `session_settings` is as the Agents SDK defines it.
        - `compactor` is a `Compactor`, or a function from items to their summary.
        - `max_tokens` is a token budget for `get_items`. If there is also a
          `session_settings.limit`, the turns have to fit both. The turns from a tool call to its
          late output count as one. Once the list is cut, an output is left out if its call is not
          among the 1,000 items before it.
        - `count_tokens` is a function from one item to its tokens. An async call runs it on another
          thread, with no lock or connection held.
        - `purpose` puts what is read through this session object on record as read, by `actor`.
        """
        core = SessionHandle(self._open(), session_id, subject, actor, purpose)
        return Session(core, session_settings, compactor, Budget(max_tokens, count_tokens))

    @property
    def aio(self) -> AsyncStore:
        """Gives an `AsyncStore`, which has the same methods as coroutines."""
        return AsyncStore(self)

    def sessions(
        self,
        *,
        subject: str | EllipsisType = ...,
        match: str | None = None,
        limit: int = 100,
        after: str | None = None,
        on_problem: OnProblem | None = None,
    ) -> list[SessionInfo]:
        """Returns a page of sessions, last updated first.

        Only a change to the list or the description counts as an update. `after` is the `cursor` of
        the previous page's last session.

        `match` finds a part of the id, the subject or `metadata["title"]`, in any letter case. It
        decrypts each session's description until the page is full, so give a `subject` where you
        can.

        A damaged session is left out, and others fill the page. One that has lost its place in the
        list is named with the last page.
        """
        from turnlog.queries.listing import recent_sessions

        return recent_sessions(
            self._open(),
            arguments.left_out_or_name(subject, "subject"),
            arguments.optional_text(match, "match"),
            arguments.natural(limit, "limit"),
            arguments.optional_text(after, "after"),
            on_problem,
        )

    @property
    def format(self) -> int:
        """Gives the number of the format that the store is in."""
        stored = self._open().database.read_format()
        if stored is None:
            raise damaged(MALFORMED)
        return stored

    def upgrade(self, *, actor: str | None = None, reason: str | None = None) -> Upgrade:
        """Migrates the store to the current format, in which no older version can write to it.

        Opening migrates a live SQLite file that nothing else has open. Until any other old store is
        upgraded, its other calls raise `FormatError`, except that a read-only or fenced SQLite file
        is read through a private copy. "Upgrading a store" in CHANGELOG.md has the steps.
        """
        return upgrade(self._open(), self._terms(actor, reason))

    def close(self) -> None:
        """Seals, finishes the transactions that are under way or queued, and then closes.

        A second call does nothing. A store from a `Tenants` stays open until that is closed.

        It waits up to 2 seconds for witnesses' answers that are on their way. It gives up on the
        last seal if the database, the anchor or a key service does not answer for 3 seconds, or
        with `seal_every` for `timeout`. An exit waits about 10 seconds at most.

        A store is also sealed if it is dropped or never closed, and when a worker of
        `multiprocessing` ends normally. A kill or `os._exit` leaves the last seconds for the next
        process to seal. Leaving `with multiprocessing.Pool()` kills the workers, so call the pool's
        `close` and `join` inside the block.
        """
        if self._backend.database.is_shared:
            return
        try:
            write_last_notes(lambda backend: backend is self._backend)
            self._upkeep.close()
        finally:
            self._backend.database.close()
            self._backend.cache.memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def status(self) -> Status:
        """Says whether the store's promises hold, and what to do if not. It changes nothing.

        It works on read-only and fenced stores. It asks the key service and the anchor each time,
        and reports what it cannot reach as a problem. On a backup or a store that has moved, late
        sealing, verifying and expiry are only notes. If a hold or the minimum retention kept a
        session, its expiry is late a day after that ended.

        Each call renews the OpenTelemetry gauges. Their exporter reads the last figures, and never
        the database.
        """
        return self._upkeep.status(self._open())

    def upkeep(self) -> Upkept:
        """Seals, fills the indexes, expires and verifies, once and as far as each is due.

        When the daily check is not due, it verifies for up to 2 seconds, which covers a small
        store. It keeps the first problem of each damaged session until that is mended or
        quarantined, and stops verifying at 100 of them. `verify` gives the whole list.

        If a row of `turnlog_state` was altered, that is kept as damage until you run `rebuild`.
        First find out who wrote to the database, and run `verify`.
        """
        return do_all_that_is_due(self._open())

    # Who did what, and where a text is

    def audit(
        self,
        *,
        actor: str | Set[str] | EllipsisType = ...,
        subject: str | EllipsisType = ...,
        session_id: str | int | EllipsisType = ...,
        uid: str | EllipsisType = ...,
        kind: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 100,
        after: str | None = None,
        progress: Progress | None = None,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> list[AuditEvent]:
        """Returns a page of the events of all logs, newest first.

        `actor` is an exact name, or a set of them. `since` is included and `until` is not. The kind
        `view` also gives exports. `after` is the `cursor` of the previous page's last event. The
        call seals first.

        A session's events are left out if one of them cannot be read.

        A session gets at most 20 `refusal` records in ten minutes, and a process records at most 60
        requests by the wrong subject in a minute. The next record counts the rest as `missed`.
        """
        from turnlog.queries.audit import Question, audit

        if actor is None:
            raise ValueError("actor is None. Pass a value, or leave the argument out.")
        actors = actor if isinstance(actor, Set) else [actor]
        question = Question(
            None if actor is ... else [arguments.text(each, "actor") for each in actors],
            arguments.left_out_or_name(subject, "subject"),
            arguments.left_out_or_session_id(session_id),
            None if uid is ... else arguments.uid(uid),
            arguments.optional_text(kind, "kind"),
            arguments.optional_time(since, "since"),
            arguments.optional_time(until, "until"),
        )
        page = arguments.natural(limit, "limit"), arguments.optional_text(after, "after")
        return audit(self._open(), question, *page, progress, on_problem)

    def search(
        self,
        pattern: Pattern,
        *,
        session_id: str | int | EllipsisType = ...,
        subject: str | EllipsisType = ...,
        ignore_case: bool = False,
        everywhere: bool = False,
        purpose: str | None = None,
        actor: str | None = None,
        progress: Progress | None = None,
        unsearched: Callable[[int], object] | None = None,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> Iterator[Match]:
        """Yields a `Match` for each stored thing that holds a literal string or a compiled regex.

        It looks in each item ever stored, each record of a run or of a graph, and each annotation.
        With `everywhere`, it also looks in reasons, metadata and the admin log, and so wherever
        `redact` does. It finds the ids in an item and the names of tools, though a redaction leaves
        those. It does not look in quarantined sessions.

        A string is a literal, and a blank one is refused. These rules apply to a literal, and not
        to a compiled regex:

        - A letter with an accent matches in either Unicode form, and does not match the letter
          without it.
        - Any run of white space matches any other, straight quotes match curly ones, and a
          non-breaking hyphen matches a plain one.
        - Invisible marks, such as a soft hyphen, are ignored.
        - A match may run across the text parts of one message.

        It calls `unsearched(count)` whenever it skips serialized values that cannot be searched. If
        a session is damaged, `IncompleteError` follows the last match, unless you give
        `on_problem`.
        """
        from turnlog.queries.search import Sought, search

        sought = Sought(
            matcher_for(pattern, ignore_case),
            arguments.left_out_or_session_id(session_id),
            arguments.left_out_or_name(subject, "subject"),
            everywhere,
            unsearched,
        )
        return search(self._open(), sought, self._reader(actor, purpose), progress, on_problem)

    def events(
        self,
        uid: str,
        after: int = 0,
        limit: int | None = None,
        *,
        purpose: str | None = None,
        actor: str | None = None,
    ) -> list[Event]:
        """Returns the events after version `after` of the session with this uid, erased or not."""
        page = arguments.natural(after, "after"), arguments.limit(limit)
        backend, wanted, reader = self._open(), arguments.uid(uid), self._reader(actor, purpose)
        try:
            found = read_by_uid(backend, wanted, lambda log: read.events(log, *page))
        except NoSessionError:
            raise ValueError("No session has this uid.") from None
        if reader and any(wanted):
            record_read_now(backend, reader, wanted)
        return found

    def admin_events(self, after: int = 0, limit: int | None = None) -> list[Event]:
        """Returns the events after version `after` of the admin log, which has store-wide acts.

        An act that concerns a session has that session's `uid` in its `details`.
        """
        page = arguments.natural(after, "after"), arguments.limit(limit)
        backend = self._open()
        return backend.database.read(lambda tx: read.events(open_admin_log(backend, tx), *page))

    # Runs, their cost, and what people said of them

    def runs(
        self,
        *,
        order: Literal["newest", "cost", "duration"] = "newest",
        limit: int = 100,
        after: str | None = None,
        prices: Prices | None = None,
        on_problem: OnProblem | None = None,
        **filters: Unpack[RunFilters],
    ) -> list[RunInfo]:
        """Returns a page of all sessions' runs, with their usage and cost and with no content.

        `order` is `"newest"`, `"cost"` or `"duration"`.  A duration includes any wait for approval.
        In the order of cost, a run goes by its known cost, and comes last if that is nothing.

        `after` is the `cursor` of the previous page's last run. `prices` is as for `usage`.

        A run has to pass all the filters that you give:

        - `since` and `until` bound the time at which it began. `since` is included and `until` is
          not.
        - `subject` is its session's subject.
        - `agent` is an agent that took part in it, and `model` a model that it called. With both,
          that agent has to have made the call.
        - `tool` is a tool that it used. A graph's interrupt counts as a tool with the name of its
          node.
        - `failed_tool` is a tool that failed in it, or `True` for any.
        - `outcome` is its outcome, and `labels` is a dict of labels that it has. Labels are
          compared as you would type them, so `7` matches `"7"`.
        - `annotation` and `value` are the name and the value of an annotation on one of its
          answers.
        """
        from turnlog.queries.prices import PriceList
        from turnlog.queries.run_question import RunQuestion
        from turnlog.queries.runs import page_of_runs

        asked = RunQuestion(filters), PriceList(prices)
        page = arguments.natural(limit, "limit"), arguments.optional_text(after, "after")
        return page_of_runs(self._open(), *asked, order, *page, on_problem)

    def usage(
        self,
        by: str | Sequence[str] = (),
        *,
        zone: tzinfo | None = UTC,
        prices: Prices | None = None,
        on_problem: OnProblem | None = None,
        **filters: Unpack[RunFilters],
    ) -> list[Total]:
        """Returns the tokens and the cost of the runs that pass the filters of `runs`.

        It gives a `Total` for each group. `by` names what to group by: `"model"`, `"day"`,
        `"agent"`, `"subject"` or `"label:NAME"`. With no `by`, there is one total. Each call counts
        for its own model and agent, so a run can be in several groups. With the filter `model` or
        `agent`, only their calls count. A run belongs to the day on which it began, in `zone`, or
        with `None` in the machine's own zone.

        `prices` has your own prices for a million tokens, such as
        `{"my-model": {"input": 0.5, "output": 1.5}}`, which come before those of genai-prices. It
        goes by the name of the model that was asked for or that answered. Its `cached` and
        `cache_write` default to `input`.

        The service tier, audio, images and web searches count where the provider's answer lists
        them. `turnlog.Runner` does not see that answer, so it prices every token as text at the
        standard tier. A call to an address that is no known provider's is priced by its model's
        name. An `unrecorded` step counts as an unpriced call. So does a run with no call on record,
        unless a guardrail stopped it.
        """
        from turnlog.queries.prices import PriceList
        from turnlog.queries.run_question import RunQuestion
        from turnlog.queries.usage import usage

        names = [arguments.text(e, "Each of by") for e in ([by] if isinstance(by, str) else by)]
        if not isinstance(zone, tzinfo | None):
            raise TypeError('zone must be a tzinfo, such as ZoneInfo("Europe/Paris").')
        return usage(self._open(), RunQuestion(filters), PriceList(prices), names, zone, on_problem)

    def pending(
        self,
        *,
        subject: str | EllipsisType = ...,
        purpose: str | None = None,
        actor: str | None = None,
        on_problem: OnProblem | None = None,
    ) -> list[PendingApproval]:
        """Returns the approvals that wait in any session, oldest first.

        It reads each session that has ever paused.
        """
        from turnlog.queries.pending import pending

        whose = arguments.left_out_or_name(subject, "subject")
        return pending(self._open(), whose, self._reader(actor, purpose), on_problem)

    def annotations(
        self,
        *,
        name: str | None = None,
        value: str | int | float | bool | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        subject: str | EllipsisType = ...,
        limit: int | None = None,
        after: str | None = None,
        purpose: str | None = None,
        actor: str | None = None,
        on_problem: OnProblem | None = None,
    ) -> list[Annotation]:
        """Returns all sessions' annotations, newest first, or with `limit` a page of them.

        `after` is the `cursor` of the previous page's last annotation. The call seals first, as
        `audit` does.
        """
        from turnlog.queries.annotations import page_of_annotations
        from turnlog.queries.audit import Question

        question = Question(
            subject=arguments.left_out_or_name(subject, "subject"),
            kind=ANNOTATE,
            since=arguments.optional_time(since, "since"),
            until=arguments.optional_time(until, "until"),
        )
        page = arguments.optional_natural(limit, "limit"), arguments.optional_text(after, "after")
        wanted, reader = Wanted.checked(name, value), self._reader(actor, purpose)
        return page_of_annotations(self._open(), question, wanted, *page, reader, on_problem)

    def _reader(self, actor: str | None, purpose: str | None) -> Reading | None:
        actor = arguments.actor(actor)
        purpose = self._backend.policy.masked(arguments.reason(purpose, "purpose"))
        return None if purpose is None else Reading(actor, purpose)

    # Sealing, verifying and evidence, and what to do after damage

    @property
    def verifier_key(self) -> str:
        """Gives the public key with which an auditor checks checkpoints and evidence, as text."""
        return str(self._backend.keyrings.latest.signer.verifier)

    def seal(
        self,
        *,
        progress: Progress | None = None,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> str:
        """Adds new events to the tree, and returns a checkpoint to keep outside the database.

        A damaged session is sealed up to its last good event, is logged, and goes to `on_problem`.
        The others are sealed as usual.

        Any number of processes can seal. A store never signs a tree that contradicts the stored
        checkpoint, the one that it was opened with, or the last one that it saw. The result, like
        what `on_checkpoint` is given, has no cosignatures. `witness` returns those.
        """
        if fence := self._open().database.read(stored_fence):
            raise fence.refusal()
        checkpoint = seal(self._open(), progress, on_problem)
        self._backend.anchor.keep_up(self._backend)
        try:
            for _ in filling(self._backend):
                pass
        except UnavailableError as error:  # The checkpoint matters more, and queries go on.
            logger.warning("The indexes were not brought up to date: %s", error)
        return str(checkpoint)

    def witness(self, *, wait: float | timedelta = WAIT_SECONDS) -> Witnessed:
        """Seals, and waits up to `wait` seconds for the witnesses and the authority to sign."""
        seconds = arguments.interval(wait, "wait")
        return witnessed(self._open(), Checkpoint.parse_exact(self.seal()), seconds)

    def feed(
        self,
        after: int = 0,
        limit: int = 1000,
        *,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> list[Change]:
        """Seals, and then lists all sessions' events after position `after`, in one order.

        An event that cannot be read keeps its position. If damage keeps events from being sealed,
        each call that reaches the feed's end names that session.
        """
        from turnlog.queries.feed import feed

        page = arguments.natural(after, "after"), arguments.natural(limit, "limit")
        return feed(self._open(), *page, on_problem)

    def verify(
        self,
        session_id: str | int | None = None,
        *,
        checkpoint: str | None = None,
        progress: Progress | None = None,
        jobs: int = 1,
        witnesses: Iterable[str] | None = None,
        quorum: int | None = None,
        tsa_certificate: str | bytes | None = None,
    ) -> Report:
        """Checks all that is stored, or one session and the sealed tree. It changes nothing.

        It also checks each entry of the anchor and each statement of completeness, and compares
        heads and snapshots with the replay of the log.

        `checkpoint` is one that you kept. The default is the one that the store was opened with, or
        else the anchor's newest. A database that lacks a checkpoint which this store has seen fails
        in any case. So if a restore is recorded and there is no anchor, open the store again.

        `jobs` is the number of cores to use, including that of your process. The report is the same
        for any number. Helper processes are started with `sys.executable` and end with the call.
        They do not open the database or import your program. If one cannot start or is killed, the
        call raises `UnavailableError`. Reading and the check of the tree are not shared out, nor is
        a session of more than 16 MiB or 50,000 rows. `jobs` has no effect when you verify one
        session.

        Three arguments say whom to trust about time:

        - `witnesses` is a list of the witnesses' keys.
        - `quorum` is how many of them must have cosigned. The default is all.
        - `tsa_certificate` is a timestamp authority's root certificate, as PEM text. It may hold
          several roots, and certificates that the authority leaves out of its replies.

        With a checkpoint, the earliest stored answers for it or for a later one are used. Without
        one, the report covers as many events as the stored answers do, and says if later events are
        not covered. If stored answers are damaged, put the table `turnlog_attestations` back from a
        backup.
        """
        backend = self._open()
        supplied = (
            backend.checkpoints.supplied if checkpoint is None else Checkpoint.parse(checkpoint)
        )
        session_id = arguments.optional_session_id(session_id)
        jobs, trust = arguments.jobs(jobs), Trust(witnesses, quorum, tsa_certificate)
        return verify(
            backend, session_id, supplied, trust, progress, jobs=jobs, may_be_older=bool(supplied)
        )

    def quarantine(self, uid: str, *, actor: str | None = None, reason: str | None = None) -> None:
        """Puts a session's damage on record, freezes the session and frees its id.

        The indexes forget what they took from the session's content and actors.
        """
        from turnlog.proof.quarantine import quarantine

        quarantine(self._open(), self._terms(actor, reason), arguments.uid(uid))
        recheck(self._backend, arguments.uid(uid))

    def record_restore(
        self,
        *,
        keep: Iterable[str] = (),
        detach: bool = False,
        force: bool = False,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Restored:
        """Puts a restore on record, and repeats the acts that only the anchor has.

        A backup, or a store that has moved, then takes writes again. Running processes notice a
        failover when they reconnect, and go on once it is on record. See docs/restore.md.

        - `keep` has the uids of sessions whose erasure or redaction is not to be repeated. A later
          restore honours that too.
        - `detach` makes a copy independent of the original's anchor. The copy gets the anchor that
          you name, or else a folder beside it, or on PostgreSQL none. With the default anchor, and
          after a move that is given up, two databases can both go on, each with a ledger of its
          own.
        - `force` goes on if the anchor is away or altered, has no entry of this store, or was given
          up for none or for new keys. Then repeat the missing acts by hand. `force` also goes on
          where another database has taken the anchor over, and repeats the erasures and redactions
          that it made. If that database was only a copy, detach it instead, and `keep` those
          sessions.

        Releases, reopenings and changes of policy or retention are made again too. If a whole
        tenant was destroyed, each of its sessions is erased. A held subject that has no session in
        the backup gets a `restored-` name, as a hold does. A session that got a held subject after
        the backup does not get the subject back. It gets a hold of its own with the same name,
        which `release` lifts.

        Until this call, a restored store whose anchor has a newer policy obeys the masks and
        `require_subject` of both policies, expires nothing, and refuses `set_policy`. If the newer
        policy sets or shortens the expiry, its day of waiting starts afresh with this call. A
        change that was still waiting goes on waiting, under the longer age.

        It raises `HoldError` if a hold that was placed since the restore covers a session. Release
        the hold, or keep the session. It raises `TamperError` if a session that an act concerns is
        damaged. Mend or quarantine that session. In quarantine, a repeated redaction leaves no
        replacement, and a repeated hold makes `erase_quarantined` need `force`.
        """
        from turnlog.compliance.restore import RestoreOptions, record_restore

        if isinstance(keep, str | bytes):
            raise TypeError("keep must be a list of uids.")
        options = RestoreOptions(
            set(map(arguments.uid, keep)),
            arguments.flag(detach, "detach"),
            arguments.flag(force, "force"),
            arguments.flag(dry_run, "dry_run"),
        )
        return record_restore(self._open(), self._terms(actor, reason), options)

    def rebuild(
        self, session_id: str | int | None = None, *, progress: Progress | None = None
    ) -> Rebuilt:
        """Checks the log of one session, or of all, and makes the projections again from it.

        Those are the heads, the snapshots and the indexes. A session with a damaged log is left as
        it is, and a `TamperError` follows once the others are done.
        """
        from turnlog.proof.rebuild import rebuild

        rebuilt = rebuild(self._open(), arguments.optional_session_id(session_id), progress)
        recheck(self._backend)
        return rebuilt

    # Erasure, redaction and keys

    def erase(
        self,
        session_id: str | int,
        *,
        subject: str | EllipsisType = ...,
        forks: bool = False,
        keep_actors: KeepActors | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Destroys a session's key and ciphertexts. Its id raises `ErasedError` until reopened.

        - `subject` makes someone else's session a `SubjectError`, and keeps someone else's fork.
        - `forks=True` also erases all the sessions that descend from it.
        - `keep_actors` leaves these actors on their events. It is a list of names, such as those of
          your staff, or a function that says whether to keep a name. The subject's own name never
          stays, so a person who erases their own session is on record as `(subject)`.

        The purposes of the session's reads, and the reasons of its exports and refusals, are
        destroyed with its key. The reason of an export that was recorded while the store was in
        format 1 stays, so remove it with `Store.redact`.

        A session object that has seen the erased session keeps raising `ErasedError`, also after
        the id is freed.
        """
        from turnlog.compliance.erase import erase
        from turnlog.compliance.keeping import Keeper

        backend, owner = self._open(), arguments.left_out_or_name(subject, "subject")
        ref = backend.ref(arguments.session_id(session_id), ... if owner is None else owner)
        act = Act("erase", self._terms(actor, reason), dry_run)
        forks = arguments.flag(forks, "forks")
        return erase(backend, ref, act, Keeper(keep_actors), forks=forks)

    def erase_subject(
        self,
        subject: str,
        *,
        keep_actors: KeepActors | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """Erases all of a subject's sessions that may be erased, and says which were kept.

        It erases each session as `erase` does, whole or not at all. If the call raises or is
        interrupted, repeat it, and it finishes the rest.

        If it erased all of the subject's sessions, it also removes their name from the records of
        lifted holds and refused requests. If a hold, a quarantine or the retention protects such a
        record, `kept` has the uid of the session that the record concerns, or the admin log's uid
        of all zeros. A person's name stays as the actor of acts on the whole store, such as a
        search, and of their reads of a session that was not theirs at the time.
        """
        from turnlog.compliance.erase import erase_subject
        from turnlog.compliance.keeping import Keeper

        if subject is None:
            raise ValueError("subject is None. Pass the subject whose sessions are to be erased.")
        act, keeper = Act("erase_subject", self._terms(actor, reason), dry_run), Keeper(keep_actors)
        subject = arguments.name(subject, "subject")
        return erase_subject(self._open(), act, keeper, subject, progress)

    def expire(
        self,
        idle_for: timedelta,
        *,
        keep_actors: KeepActors | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """Erases the sessions whose list has not changed for `idle_for`, and frees their ids.

        A recorded run counts as a change. A new subject or new metadata does not, though it puts
        off the policy's expiry.

        It erases each session as `erase` does, whole or not at all. If the call raises or is
        interrupted, repeat it, and it finishes the rest.
        """
        from turnlog.compliance.erase import expire
        from turnlog.compliance.keeping import Keeper

        act, keeper = Act("expire", self._terms(actor, reason), dry_run), Keeper(keep_actors)
        idle_for = arguments.age(idle_for, "idle_for")
        return expire(self._open(), act, keeper, idle_for, progress)

    def erase_quarantined(
        self,
        uid: str,
        *,
        force: bool = False,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Destroys the key and ciphertexts of a quarantined session.

        Use it for a session whose head, key or description is damaged, as `erase` needs those. It
        needs `force=True` if the session's log shows a hold, or is too damaged to tell. A hold that
        covers a quarantined session's forks is lifted only by such a forced erasure.
        """
        from turnlog.compliance.in_quarantine import erase_quarantined

        act = Act("erase_quarantined", self._terms(actor, reason), dry_run)
        return erase_quarantined(self._open(), act, arguments.uid(uid), force=force)

    def reopen(
        self, session_id: str | int, *, actor: str | None = None, reason: str | None = None
    ) -> None:
        """Frees an erased session's id for a new session, and seals the record of that."""
        from turnlog.compliance.erase import reopen

        reopen(self._open(), self._ref(session_id), self._terms(actor, reason))

    def erasures(self, subject: str, *, progress: Progress | None = None) -> Erasures:
        """Says which of a subject's sessions were erased, and which an erasure had to keep.

        Nothing in the database links a person's erased sessions, so it tries the name against each
        erased session in the store.
        """
        from turnlog.queries.erasures import erasures

        return erasures(self._open(), arguments.name(subject, "subject"), progress)

    def redact(
        self,
        pattern: Pattern,
        *,
        subject: str | EllipsisType = ...,
        ignore_case: bool = False,
        replacement: str = REPLACEMENT,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> StoreRedaction:
        """Destroys a text in every session, or in a subject's, and in the admin log's reasons.

        It works in each session as `Session.redact` does. The admin log's records of a held or
        quarantined session stay as they are.

        Each session is changed whole or not at all. If the call raises or is interrupted, repeat
        it, and it finishes the rest.
        """
        from turnlog.compliance.redact_store import redact_store

        return redact_store(
            self._open(),
            self._terms(actor, reason),
            matcher_for(pattern, ignore_case),
            masked_now(self._backend, arguments.text(replacement, "replacement")),
            arguments.left_out_or_name(subject, "subject"),
            dry_run,
            progress,
        )

    def scrub(self, *, actor: str | None = None, reason: str | None = None) -> Scrubbed:
        """Removes what destruction left in the database's files. Writers wait meanwhile.

        On PostgreSQL, deleted rows are kept for an older open or prepared transaction (even a
        writer in another database of the server), a standby with `hot_standby_feedback`, or a
        replication slot that nobody reads. The call waits up to 3 seconds for older transactions.

        If something held bytes back, the result is false, its `held_back` names the cause, and no
        scrub is put on record. End the transaction or drop the slot, and scrub again.

        A transaction that holds a lock on Turnlog's tables, or any open one on SQLite, makes it
        raise `UnavailableError` after `timeout`.
        """
        terms, backend = self._terms(actor, reason), self._open()
        backend.database.check_writable()
        out_of_reach, held_back = backend.database.scrub()
        if not held_back:
            record_alone(backend, terms, "scrub")
        elsewhere = ["backups, replicas and exports", "free blocks and snapshots of the disk"]
        return Scrubbed(unreached=held_back + out_of_reach + elsewhere, held_back=held_back)

    def rotate_key(
        self,
        *,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Rotation:
        """Moves the store to the first of its keys. If it is cut off, call it again.

        If a session's data key is damaged, the rotation stays unfinished until you restore that row
        or quarantine the session. After a rotation, a process that has only the old key gets
        `WrongKeyError`, and one whose token for the key service has expired gets
        `UnavailableError`.
        """
        from turnlog.compliance.rotate import rotate_key

        return rotate_key(self._open(), self._terms(actor, reason), progress)

    # Holds and the minimum retention

    def hold(
        self,
        session_id: str | int,
        name: str = "default",
        *,
        forks: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Places a legal hold, seals it, and returns the checkpoint.

        With `forks`, it also covers the session's forks and theirs, those made later too.

        Holds and the minimum retention are checked under the lock of the call that would destroy.
        """
        from turnlog.compliance.holds import set_hold

        terms, name = self._terms(actor, reason), arguments.name(name, "name")
        forks = arguments.flag(forks, "forks")
        return set_hold(self._open(), self._ref(session_id), terms, name, held=True, forks=forks)

    def release(
        self,
        session_id: str | int,
        name: str = "default",
        *,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Lifts one hold, seals that, and returns the checkpoint."""
        from turnlog.compliance.holds import set_hold

        terms, name = self._terms(actor, reason), arguments.name(name, "name")
        return set_hold(self._open(), self._ref(session_id), terms, name, held=False)

    def hold_subject(
        self,
        subject: str,
        name: str = "default",
        *,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Places a legal hold on all of a subject's sessions, those begun later too.

        It seals the hold, and returns the checkpoint.
        """
        from turnlog.compliance.holds import set_subject_hold

        names = arguments.name(subject, "subject"), arguments.name(name, "name")
        return set_subject_hold(self._open(), self._terms(actor, reason), *names, held=True)

    def release_subject(
        self,
        subject: str,
        name: str = "default",
        *,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Lifts one hold on a subject, seals that, and returns the checkpoint."""
        from turnlog.compliance.holds import set_subject_hold

        names = arguments.name(subject, "subject"), arguments.name(name, "name")
        return set_subject_hold(self._open(), self._terms(actor, reason), *names, held=False)

    def holds(
        self, *, progress: Progress | None = None, on_problem: OnProblem | None = None
    ) -> Iterator[Hold]:
        """Yields every hold that is in force: first those on subjects, then those on sessions.

        Of a damaged session, it gives only the holds that cover its forks too. `IncompleteError`
        then follows the last hold, unless you give `on_problem`.
        """
        from turnlog.compliance.holds import all_holds

        return all_holds(self._open(), progress, on_problem)

    def set_retention(
        self,
        minimum: timedelta,
        *,
        allow: Iterable[str] = (),
        force: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Sets the age below which nothing is destroyed, seals it, and returns the checkpoint.

        `allow` names the calls that may pass it, if they are given a reason. They are any of
        `redact`, `redact_item`, `erase`, `erase_subject`, `erase_quarantined`, `expire` and
        `destroy`. Each setting replaces that list. Adding to it, or lowering `minimum`, needs
        `force`.
        """
        if isinstance(allow, str):
            raise TypeError(f"allow must be a list of names, such as [{allow!r}].")
        calls = [arguments.text(each, "Each of allow") for each in allow]
        terms, minimum = self._terms(actor, reason), arguments.age(minimum, "minimum")
        return guards.set_retention(self._open(), terms, minimum, calls, force=force)

    def retention(self) -> timedelta | None:
        """Returns the minimum retention, if one was ever set."""
        return self._open().database.read(partial(guards.retention, self._backend)).minimum

    def retention_allows(self) -> list[str]:
        """Returns the calls that may pass the minimum retention."""
        return self._open().database.read(partial(guards.retention, self._backend)).allow

    # The policy

    def set_policy(
        self,
        *,
        masks: Iterable[str] | EllipsisType = ...,
        require_subject: bool | EllipsisType = ...,
        expire_after: timedelta | EllipsisType | None = ...,
        force: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> PolicyChange:
        """Changes the given fields of the policy, and seals that.

        Every process obeys the policy from its next write. Taking a protection away needs `force`.
        So does setting or shortening `expire_after`, which takes effect a day later. `StoredPolicy`
        explains the fields.

        A longer `expire_after` needs no `force`, and takes effect at once. Removing it with `None`
        also takes effect at once, but needs `force`. Sessions that were written while there was no
        `expire_after` go by their own times, which no second clock has checked, so check how many
        would be erased before you pass `force`. If the policy was set under a clock that was far
        ahead, `takes_effect` shows that. Set it again to start the day afresh.

        The policy's expiry never passes the minimum retention, even if that allows `expire` to. It
        looks at kept sessions again once a day, and when a hold is lifted.

        The masks apply to all that is stored from then on: items, metadata, reasons, purposes, a
        redaction's replacement, the records of runs, saved states, imports and forks. An item's
        structure and encrypted fields stay as they are. After a mask is taken away, a repeated
        import or `operation_id` no longer matches what that mask changed, and is refused as a
        conflict.

        With `require_subject`, `Session.describe` refuses an empty subject.
        """
        fields = policy.checked_fields(masks, require_subject, expire_after)
        terms, force = self._terms(actor, reason), arguments.flag(force, "force")
        return policy.set_policy(self._open(), terms, fields, force=force)

    def policy(self) -> StoredPolicy:
        """Returns the policy that is kept in the store."""
        return policy.stored_policy(self._open())

    # Import and export

    def export_items(
        self,
        file: File,
        *,
        session_id: str | int | EllipsisType = ...,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Exported:
        """Writes the current items as JSON Lines that `import_from` reads.

        With `session_id`, a line is an item. Without it, a line is a session. It leaves out earlier
        versions, times, actors, runs, holds and erased sessions.

        Memory does not grow with a session. The call raises `TamperError` at a damaged session, and
        leaves out and names a quarantined one. It raises `ConflictError` if a session is redacted
        or erased while it is being read. If that happens to a session after its turn, an export of
        the whole store reads it again and puts it last, and gives up after ten passes.

        If writing the file fails, the export stays on record, because a part may have been handed
        out.
        """
        from turnlog.exports import choosing
        from turnlog.exports.exporting import ItemLines
        from turnlog.exports.pipeline import export, open_outbox

        backend, terms = self._open(), self._terms(actor, reason)
        wanted = arguments.left_out_or_session_id(session_id)
        choice = choosing.one_or_all(backend, wanted, all_logs=False)
        form = ItemLines(is_one_session=wanted is not None)
        with open_outbox(file) as outbox:
            return export(backend, terms, choice, form, outbox, progress)

    def export_events(
        self,
        file: File,
        *,
        session_id: str | int | EllipsisType = ...,
        csv: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Exported:
        """Writes the audit trail of one session or of the whole store, as JSON Lines or CSV.

        In CSV, a text that a spreadsheet would take for a formula gets a leading `'`, and control
        characters become escapes. JSON Lines is exact. What `export_items` says of memory, damage
        and failures holds here too.
        """
        from turnlog.exports import choosing
        from turnlog.exports.exporting import EventLines
        from turnlog.exports.pipeline import export, open_outbox

        backend, terms = self._open(), self._terms(actor, reason)
        wanted = arguments.left_out_or_session_id(session_id)
        choice = choosing.one_or_all(backend, wanted, all_logs=True)
        with open_outbox(file) as outbox:
            return export(backend, terms, choice, EventLines(as_csv=csv), outbox, progress)

    def export_evals(
        self,
        file: File,
        *,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
        **filters: Unpack[RunFilters],
    ) -> Exported:
        """Writes JSON Lines with the request, the answer and the annotations of each chosen call.

        It takes the filters of `runs`. With `annotation` or `value`, it chooses only the calls
        whose answers have an annotation with that name or that value. A vote that was changed
        counts only as its latest.

        The result's `unmatched` lists the annotated items that no recorded call made, such as a
        user's message, a fork's copy, or an answer that was added after its run had ended. They
        have no run, so the filters do not apply to them.

        The export is on record for each session in it, or for the whole store if it goes through
        more than 1,000 sessions.
        """
        from turnlog.exports import choosing
        from turnlog.exports.evals import EvalLines
        from turnlog.exports.pipeline import export, open_outbox
        from turnlog.queries.run_question import RunQuestion

        backend, terms = self._open(), self._terms(actor, reason)
        form = EvalLines(RunQuestion(filters))
        with open_outbox(file) as outbox:
            choice = choosing.found_by(partial(form.sessions, backend))
            result = export(backend, terms, choice, form, outbox, progress)
        return replace(result, unmatched=form.unmatched)

    def export_subject(
        self,
        subject: str,
        file: File,
        *,
        include_internal: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
        on_problem: OnProblem | None = None,
    ) -> Exported:
        """Writes a zip archive of all that is held about a subject, as JSON and as a page.

        This answers an access request. It needs temporary room for the two files before they are
        compressed.

        A LangGraph thread's state is given by channel, with any instructions that the graph keeps
        there outside a system message. A serialized value is given as it is stored, in base64, with
        a note that says so. Of the other frameworks, the archive has titles, metadata, state and
        attachments.

        These are internal, and are left out unless you set `include_internal`:

        - Instructions, tool definitions, holds, and the names and reasons of other actors.
        - The errors of runs, model calls and a graph's nodes, and the output of a failed tool call.
          A call counts as failed if a recorded run saw it raise, if its item says so, or if its
          output is the Agents SDK's message for an error. Gemini's results may have no id, and then
          all of a tool's results count as failed if one of its calls did.
        - The metadata of LangGraph's checkpoints, as LangGraph copies values of the run's config
          into it.
        - pydantic-ai's instructions and system prompts, ChatKit's hidden context and upload
          addresses, and ADK's `app:` state and credentials, also in recorded calls.

        A damaged session is left out, and goes to `on_problem`. Without that, an `IncompleteError`
        follows once the archive has been written. The archive says how many sessions are missing,
        and only those in it are on record as exported. Mend or quarantine the damaged one, and
        export again. The archive counts a quarantined session, but has none of its items.

        It raises `ConflictError` if, during the export, one of the sessions is erased or gets
        another subject, or text that it has read is redacted. Nothing is then written or on record,
        so export again.
        """
        from turnlog.exports import choosing
        from turnlog.exports.access_request import AccessArchive
        from turnlog.exports.pipeline import export, open_outbox

        backend, terms = self._open(), self._terms(actor, reason)
        subject = arguments.name(subject, "subject")
        internal = arguments.flag(include_internal, "include_internal")
        with open_outbox(file) as outbox:
            choice = choosing.of_subject(backend, subject, on_problem)
            form = AccessArchive(backend, choice, subject, internal)
            result = export(backend, terms, choice, form, outbox, progress)
        choice.problems.raise_unless_told([result])
        return result

    def export_evidence(
        self,
        session_id: str | int | Iterable[str | int] | EllipsisType = ...,
        file: File | EllipsisType = ...,
        *,
        uid: str | Iterable[str] | EllipsisType = ...,
        subject: str | EllipsisType = ...,
        checkpoint: str | None = None,
        html: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Evidence:
        """Writes sessions' whole histories, readable, with the proof that they were sealed.

        - `session_id`, `uid` and `subject` choose the sessions. The first two may be lists. Naming
          a quarantined session raises `ValueError`.
        - `file` is a new path or a binary file, and is required.
        - `checkpoint` is one that the auditor kept. The bundle then proves that it extends that
          one.
        - `html=True` writes a page to read or print, with the bundle embedded.

        A store that can record nothing raises `ReadOnlyError` if one of the sessions has unsealed
        events. A store that is behind its anchor records the export but only signs its statement,
        as it may have lost later events. A witness that has just cosigned a later checkpoint for
        another process is missing from the bundle, so export again if you need it.

        The sessions are first read into an encrypted temporary file, a batch at a time. Damage
        raises `TamperError`, and a redaction or an erasure meanwhile raises `ConflictError`.
        Nothing has then been written or recorded. A session that gained events before the export
        was recorded is read again. If that fails, the record stays, a path gets no file, and what
        went to an open file does not verify.

        See docs/evidence.md.
        """
        from turnlog.exports import choosing
        from turnlog.exports.evidence import EvidenceBundle
        from turnlog.exports.pipeline import export, open_outbox

        if file is ...:
            raise TypeError("export_evidence() needs a file to write to.")
        backend, terms = self._open(), self._terms(actor, reason)
        kept = None if checkpoint is None else Checkpoint.parse(checkpoint)
        html = arguments.flag(html, "html")
        with open_outbox(file) as outbox:
            choice = choosing.to_prove(backend, session_id, uid, subject)
            form = EvidenceBundle(backend, choice, kept, html, progress)
            export(backend, terms, choice, form, outbox)
        return form.evidence

    def import_from(
        self,
        source: File | URL,
        *,
        session_id: str | int | None = None,
        table: str | None = None,
        source_key: str | None = None,
        ttl: int = 600,
        include_expired: bool = False,
        include_erased: bool = False,
        convert: bool = False,
        subject: str | None = None,
        subject_from: str | re.Pattern[str] | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
        on_problem: Callable[[BadRow], object] | None = None,
    ) -> Imported:
        """Imports a database of the Agents SDK's sessions, a chat export, or JSON.

        - `source` is a path, a URL or a binary file. It is never changed.
        - `session_id` names the session for a file of items, or of one conversation.
        - `table` names the table of messages, if the source has several.
        - `source_key` and `ttl` are those of an `EncryptedSession`, and `include_expired` imports
          its rows past the ttl too.
        - `include_erased` brings back every conversation that was erased here or has expired, if
          its id is free. Without it they are left out with their branches, and reported.
        - `convert` makes Responses items of other APIs' messages.
        - `subject` is the subject of all the sessions. `subject_from` is a regular expression that
          finds each session's subject in its id, as its first group or else as the whole match. A
          branch gets its session's subject. If the pattern finds none, a subject that the source
          gives is kept. A conversation is a bad row if that leaves it with none, or if the source
          or the store gives it another subject.
        - `on_problem` is given each `BadRow`. Without it, a `FormatError` follows once the other
          conversations are in.

        docs/moving.md shows how to use it. These are the rarer cases:

        - Text may be UTF-8 or UTF-16, with or without a byte-order mark. An item of an unknown
          shape is stored as it is, with a warning, and one past 64 MiB is a bad row. That limit
          also applies to each message of a chat export, and to a conversation's other fields
          together. A JSON document that is cut short is refused whole, as none of its entries is
          sure to be complete.
        - From a zip file it reads each `conversations.json` and `conversations-NNN.json`, or else
          the only JSON file. An archive cannot come through a pipe, and archives within it are not
          opened. Its size and checksums are checked before anything is imported.
        - Rows of an `AdvancedSQLiteSession` that no branch lists go to `ID/(no branch)`. Other
          tables of messages in that file have no branches. A PostgreSQL source's times are read in
          the connection's time zone (`PGTZ`, or else the server's), and SQLite's in UTC.
        - A session's id is ChatGPT's `conversation_id` or `id`, Claude's `uuid`, or ShareGPT's
          `id`. The current branch ends at ChatGPT's `current_node` or Claude's
          `current_leaf_message_uuid`, so the earlier wording of an edited message is left out. An
          older export of Claude's has no links between messages, and is read in order. A
          conversation with no messages becomes an empty session.
        - A chat export keeps tool calls, and Claude's voice notes and the text of its attachments.
          ChatGPT's memory, custom instructions and marks for citations and widgets are left out.
          Words that a reader saw in the sentence stay, and what a user wrote or a tool gave keeps
          its marks. If no current branch is named, the newest is taken. The metadata has `title`,
          `created_at`, `updated_at` and the conversation's other fields, as of the first import. A
          ShareGPT conversation with no id is named after the file. Its `function_call` and
          `observation` become tool calls and outputs.
        - Memory does not grow with a conversation, except for one of a chat export, or if there is
          no temporary folder. `TMPDIR` needs room for the conversation (three times if it is on one
          line, and once more to convert it), and for the whole file if that is one JSON document.
        - A conversation that has gone from the source, as after `clear_session`, stays here and is
          not reported.

        `convert` follows these rules:

        - It reads LangChain messages from `messages_to_dict`, `dumpd` or `model_dump`, and
          Anthropic's with their `system` prompt. It never changes Responses items. The result works
          under both `OpenAIResponsesModel` and `OpenAIChatCompletionsModel`. Empty messages are
          left out.
        - A repeated call id is replaced, as the Runner sends only one call for each id. So is one
          past 40 characters. A tool name such as `web.run` becomes `web_run`.
        - An output with no call gets one, and a late output has its call repeated. A call with no
          output is stored, and the Runner does not send it.
        - Audio with a transcript becomes that transcript. Other audio, links to files, and images
          that neither a user nor a tool gave become a mark such as `[not imported: input_audio]`.
        - On a second run, it leaves alone a session that was changed or redacted here.
        """
        from turnlog.imports import importing, subjects
        from turnlog.imports.sdk_source import Decryption

        decryption = Decryption(
            arguments.optional_text(source_key, "source_key"), arguments.natural(ttl, "ttl")
        )
        session_id = arguments.optional_session_id(session_id)
        options = importing.Options(
            session_id,
            table,
            decryption,
            include_expired,
            arguments.flag(include_erased, "include_erased"),
            arguments.flag(convert, "convert"),
            subjects.checked(subject, subject_from),
        )
        terms = self._terms(actor, reason)
        return importing.import_from(self._open(), terms, source, options, progress, on_problem)

    # Moving the store

    def copy_to(
        self,
        database: Location | TenantsBase,
        *,
        tenant: str | None = None,
        key: Key | Sequence[Key] | None = None,
        backup: bool = False,
        new_keys: bool = False,
        checkpoint: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Moves the store to an empty database, backs it up, or gives it new keys.

        After a move, this store can only be read. If the call is cut off, call it again. See
        docs/restore.md.

        - `database` is a path, a URL or a `Tenants`, and `tenant` makes the copy this tenant of it.
          It may have the tables of `schema_sql`.
        - `key` is the copy's master key. The default is this store's, and a `Tenants` has its own.
        - `backup=True` leaves this store live, and it is the copy that can only be read.
        - `new_keys=True` makes a successor under new keys. Stop all writers first.
        - `checkpoint` is one that the store must extend.

        The copy is always in the current format, and cannot be opened until it is finished. A
        source that does not verify is not fenced, and one that is behind its anchor cannot move. If
        the same copy is started twice, the later one takes over and the earlier raises
        `ConflictError`. If the key is rotated meanwhile, the call needs both keys. If something was
        erased meanwhile, `scrub` the destination. A run that was under way reads as `lost` in the
        copy, and a paused one can be resumed there.

        After a move, the source withholds what the destination erases, unless that has new keys. If
        you give the move up, `record_restore` on the source takes its fence away, and repeats the
        erasures and holds that the destination made.

        Stored cosignatures and timestamps are copied, except under new keys, and a backup asks no
        witness. With the default anchor, a SQLite destination gets a folder of its own, and a
        PostgreSQL one goes on with the source's. You can also move a SQLite store by renaming its
        file, or by moving it together with its anchor's folder.

        Under new keys, versions, ids, uids, times and operation ids stay, while hashes and the
        feed's positions change. If a writer was not stopped, the call fails and the source stays
        live. With `backup=True` as well, the source may be read-only or stay live, and the copy
        lacks what writers add meanwhile. A redaction, erasure, expiry, quarantine, hold or change
        of retention meanwhile then raises `ConflictError`. Delete that copy, as it still holds what
        was destroyed, and copy again.
        """
        from turnlog.copies.copying import Order, copy_store, unless_taken_over
        from turnlog.copies.successor import make_successor

        source, tenant = self._open(), arguments.optional_name(tenant, "tenant")
        masters = None if key is None else master_keys(key)
        supplied = (
            source.checkpoints.supplied if checkpoint is None else Checkpoint.parse(checkpoint)
        )
        backup, terms = arguments.flag(backup, "backup"), self._terms(actor, reason)
        copy = make_successor if arguments.flag(new_keys, "new_keys") else copy_store
        if isinstance(database, Store):
            raise TypeError(
                "database must be a path or a URL, not a Store. For a tenant, pass the Tenants "
                "and tenant=."
            )
        source.database.read(lambda _: None)  # If it awaits an upgrade, no destination is made.
        if isinstance(database, TenantsBase):
            if tenant is None or masters:
                raise ValueError("A copy to a Tenants needs tenant=, and takes its key from there.")
            masters, target = database._masters(tenant), database._connect(tenant, create=True)
        else:
            target = open_database(database, tenant, create=True, timeout=source.database.timeout)
        with closing(target), unless_taken_over(target):
            migrate_destination(target)
            return copy(source, target, Order(masters, backup, supplied, terms, progress))

    def _open(self) -> Backend:
        self._backend.database.check_open()
        return self._backend

    def _ref(self, session_id: str | int) -> SessionRef:
        return self._backend.ref(arguments.session_id(session_id))

    def _terms(self, actor: str | None, reason: str | None) -> Terms:
        return Terms(arguments.actor(actor), self._backend.policy.masked(arguments.reason(reason)))


def _plain(method: Callable[Concatenate[Store, P], T]) -> Callable[Concatenate[AsyncStore, P], T]:
    @wraps(method)
    def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._store, *args, **kwargs)

    return call


def _awaited(
    method: Callable[Concatenate[Store, P], T], *, writes: bool = True
) -> Callable[Concatenate[AsyncStore, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        _refuse_coroutine_functions(kwargs)
        return await self._run(partial(method, self._store, *args, **kwargs), writes=writes)

    return call


def _iterated(
    method: Callable[Concatenate[Store, P], Iterator[T]],
) -> Callable[Concatenate[AsyncStore, P], AsyncIterator[T]]:
    @wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        _refuse_coroutine_functions(kwargs)
        results = await self._run(partial(method, self._store, *args, **kwargs), writes=False)
        while (result := await self._run(lambda: next(results, _END), writes=False)) is not _END:
            yield result

    return call


def _refuse_coroutine_functions(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if inspect.iscoroutinefunction(value):
            raise TypeError(f"{name} is called on another thread, so it must not be async.")


class AsyncStore:
    """An AsyncStore has the methods of a `Store` as coroutines. Get one from `store.aio`.

    The methods that yield are async iterators, `format` is a coroutine, and `session` stays a plain
    call. The methods run on threads of their own, so a long job holds up no session's call.
    `progress` and other functions that you pass are called on those threads. When a task is
    cancelled, a call that only reads stops, and one that writes runs to its end first.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def _run(self, work: Callable[[], T], *, writes: bool) -> T:
        return await run_store_job(self._store._open().database.store_job_call, work, writes=writes)

    @property
    def verifier_key(self) -> str:
        return self._store.verifier_key

    async def format(self) -> int:
        """Returns the number of the format that the store is in."""
        return await self._run(lambda: self._store.format, writes=False)

    async def close(self) -> None:
        """Finishes the calls that are under way, then closes the store."""
        await asyncio.to_thread(self._store.close)  # It waits for the store's own threads.

    session = _plain(Store.session)

    sessions = _awaited(Store.sessions, writes=False)
    audit = _awaited(Store.audit)
    search = _iterated(Store.search)
    events = _awaited(Store.events, writes=False)
    admin_events = _awaited(Store.admin_events, writes=False)
    runs = _awaited(Store.runs, writes=False)
    usage = _awaited(Store.usage, writes=False)
    pending = _awaited(Store.pending, writes=False)
    annotations = _awaited(Store.annotations)
    upgrade = _awaited(Store.upgrade)
    status = _awaited(Store.status, writes=False)
    upkeep = _awaited(Store.upkeep, writes=False)  # It can stop after any step.

    seal = _awaited(Store.seal)
    witness = _awaited(Store.witness)
    feed = _awaited(Store.feed)
    verify = _awaited(Store.verify, writes=False)
    export_evidence = _awaited(Store.export_evidence)
    quarantine = _awaited(Store.quarantine)
    record_restore = _awaited(Store.record_restore)
    rebuild = _awaited(Store.rebuild)

    erase = _awaited(Store.erase)
    erase_subject = _awaited(Store.erase_subject)
    expire = _awaited(Store.expire)
    erase_quarantined = _awaited(Store.erase_quarantined)
    reopen = _awaited(Store.reopen)
    erasures = _awaited(Store.erasures, writes=False)
    redact = _awaited(Store.redact)

    hold = _awaited(Store.hold)
    release = _awaited(Store.release)
    hold_subject = _awaited(Store.hold_subject)
    release_subject = _awaited(Store.release_subject)
    holds = _iterated(Store.holds)
    set_retention = _awaited(Store.set_retention)
    retention = _awaited(Store.retention, writes=False)
    retention_allows = _awaited(Store.retention_allows, writes=False)
    set_policy = _awaited(Store.set_policy)
    policy = _awaited(Store.policy, writes=False)
    scrub = _awaited(Store.scrub)
    rotate_key = _awaited(Store.rotate_key)

    export_items = _awaited(Store.export_items)
    export_events = _awaited(Store.export_events)
    export_evals = _awaited(Store.export_evals)
    export_subject = _awaited(Store.export_subject)
    copy_to = _awaited(Store.copy_to)
    import_from = _awaited(Store.import_from)
