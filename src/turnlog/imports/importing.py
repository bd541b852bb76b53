"""Imports conversations, each in one transaction, and each row only once."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from sqlalchemy import URL

from turnlog import arguments
from turnlog.errors import (
    ConflictError,
    ErasedError,
    FormatError,
    InvalidItemError,
    QuarantinedError,
    SubjectError,
    TamperError,
    what_is_wrong,
)
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.imports import archives, converting, sdk_source
from turnlog.imports.conversation import Conversation, Notices, SourceRow
from turnlog.imports.subjects import Subjects
from turnlog.log.append import Terms, holds_given, record
from turnlog.log.backend import Backend
from turnlog.log.log import Log, authentic_event
from turnlog.log.open import open_admin_log, open_by_id, open_by_uid
from turnlog.log.policy import Masking
from turnlog.log.stored_policy import MasksChangedError, check_masks
from turnlog.results import BadRow, Imported, Progress
from turnlog.runtime.files import File, open_for_reading
from turnlog.sessions.changes import replacing
from turnlog.sessions.describe import Changes, check_metadata, describe
from turnlog.storage import foreign, queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction
from turnlog.storage.urls import sqlite_path, to_url

_ITEMS_IN_AN_EVENT = 200  # Reading one entry reads its event's details, which list them all.
_BYTES_IN_AN_EVENT = 2**20
_WAS_ERASED = (
    "it was erased here, or has expired. To bring it back, import with --include-erased "
    "(include_erased=True), after `reopen` if its id is not yet free"
)
_NO_SUBJECT = (
    "it has no subject, and the store's policy requires one. Import it with --subject (subject=) "
    "or --subject-from (subject_from=)"
)


class Options(NamedTuple):
    session_id: str | None
    table: str | None
    decryption: sdk_source.Decryption
    include_expired: bool
    include_erased: bool
    convert: bool
    subjects: Subjects


class _FreedIds:
    """Tells whether an id was once that of a session which was erased, or has expired.

    No index has a freed id, but the first event of its session keeps the id's lookup. If a restore
    lost that session, the anchor has the lookup, and then the record of the restore.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._count = 0  # of the sessions that had no id when they were last read
        self._uids: set[bytes] = set()
        self._lookups = set(backend.missing.erased_ids)
        self._damage: str | None = None

    def read_restores(self, transaction: Transaction) -> None:
        keyring = self._backend.keyrings.latest
        try:
            admin = open_admin_log(self._backend, transaction)
            for details in admin.details(list(admin.events(kinds=["restore"]))):
                for generation, lookup in details.get("erased_ids", ()):
                    self._lookups.add(keyring.renewed_since(generation, bytes.fromhex(lookup)))
        except TamperError as error:
            self._damage = (
                "an erased session that the admin log names, and that log is damaged: "
                f"{what_is_wrong(error)}. Run `turnlog rebuild`"
            )

    def catch_up(self, transaction: Transaction) -> None:
        """Reads the sessions whose ids were freed since the last call, if there are any."""
        [(count,)] = transaction.rows(queries.NAMELESS_COUNT)
        if count != self._count:
            for uid, *first_event in transaction.rows(queries.FIRST_EVENTS_OF_FREED):
                if uid not in self._uids:
                    self._read(transaction, uid, tuple(first_event))
                    self._uids.add(uid)
            self._count = count

    def has(self, transaction: Transaction, lookup: bytes) -> bool:
        """True if this lookup's id was freed. Raises TamperError if damage hides the answer."""
        self.catch_up(transaction)
        if self._damage and lookup not in self._lookups:
            raise TamperError(
                f"it may be {self._damage}, or pass --include-erased (include_erased=True)"
            )
        return lookup in self._lookups

    def _read(self, transaction: Transaction, uid: bytes, first_event: Row) -> None:
        keyring = self._backend.keyrings.latest
        try:
            self._lookups.add(authentic_event(keyring, uid, first_event).header.lookup)
        except TamperError:
            try:
                self._lookups.add(open_by_uid(self._backend, transaction, uid).head.lookup)
            except QuarantinedError:
                pass  # Its damage is on record.
            except TamperError as error:
                self._damage = (
                    f"the erased session {uid.hex()}, which is damaged: {what_is_wrong(error)}. "
                    "Quarantine that session"
                )


def import_from(
    backend: Backend,
    terms: Terms,
    source: File | URL,
    options: Options,
    progress: Progress | None,
    on_problem: Callable[[BadRow], object] | None,
) -> Imported:
    counts: Counter[str] = Counter()
    first_problem = None
    seen: set[str] = set()
    erased: list[str] = []
    notices = Notices()
    freed = None if options.include_erased else _FreedIds(backend)
    if freed:
        backend.database.read(freed.read_restores)
        backend.database.read(freed.catch_up)  # so that little is left to read under a lock
    with ExitStack() as stack:
        stack.callback(notices.log)
        for done, conversation in enumerate(_open(source, options, notices, stack), 1):
            counts["expired"] += conversation.expired
            name = conversation.session_id if isinstance(conversation.session_id, str) else None
            if name in seen:
                conversation.faults.append((conversation.place, "the source has this id twice"))
            seen.update(() if name is None else [name])
            try:
                added = _import(backend, terms, conversation, options, freed)
            except ErasedError:
                added = 0
                conversation.faults.append((conversation.place, _WAS_ERASED))
                erased.append(conversation.session_id)
            if not conversation.faults:
                notices.include(conversation.notices, name)
            for place, what in conversation.faults:
                problem = BadRow(session_id=name, place=place, what=what)
                first_problem = first_problem or problem
                if on_problem:
                    on_problem(problem)
            counts["failed" if conversation.faults else "sessions" if added else "unchanged"] += 1
            counts["items"] += added
            if progress:
                progress(done, None)
    if first_problem and not on_problem:
        raise FormatError(
            f"{counts['failed']} conversations were not imported; the others were. The first "
            f"fault: {first_problem}. Mend that and import again. on_problem= lists them all."
        )
    totals = {
        name: counts[name] for name in ("sessions", "items", "unchanged", "failed", "expired")
    }
    return Imported(**totals, warnings=notices.all(), erased=tuple(erased))


def check_source(source: str, table: str | None) -> None:
    """Refuses a missing file, or a database with nothing to import, with no store at hand."""
    url = to_url(source)
    if _may_be_a_database(_existing_path(url)):
        with suppress(foreign.NotSQLiteError):
            foreign.check_tables(url, table)


def _existing_path(url: URL) -> Path | None:
    path = sqlite_path(url) if url.drivername.startswith("sqlite") else None
    if path and path.is_dir():
        raise FormatError(f"{str(path)!r} is a folder. Import each of its files on its own.")
    if path and not path.exists():
        raise FormatError(f"There is no file {str(path)!r} to import. Check the path.")
    return path


def _may_be_a_database(path: Path | None) -> bool:
    """SQLite itself then tells, as closing a database file here would drop this process's locks."""
    return not path or (path.is_file() and path.stat().st_size >= 512)


def _open(
    source: File | URL, options: Options, notices: Notices, stack: ExitStack
) -> Iterator[Conversation]:
    name = "import"
    if isinstance(source, str | os.PathLike | URL):
        url = to_url(source)
        if _may_be_a_database(path := _existing_path(url)):
            with suppress(foreign.NotSQLiteError):
                messages = stack.enter_context(foreign.messages(url, options.table))
                if options.session_id is not None:
                    raise FormatError("A database names its own sessions, so it takes no id.")
                return sdk_source.conversations(messages, options.decryption)
        assert path
        source, name = path, path.name
    file = stack.enter_context(open_for_reading(source))
    found = archives.conversations(file, name, options.session_id, notices)
    return stack.enter_context(closing(found))


def _import(
    backend: Backend, terms: Terms, given: Conversation, options: Options, freed: _FreedIds | None
) -> int:
    """Returns how many items it added, or raises ErasedError. Other causes go in the faults."""
    if given.faults:
        return 0
    try:
        ref = backend.ref(arguments.name(given.session_id, "its session_id"))
        arguments.optional_name(given.subject, "its subject")
        if subject := options.subjects.of(given):
            given.subject = subject
        if options.convert or given.needs_converting:
            conversation = converting.converted(given)
        else:
            converting.review(conversation := given)
        if given.faults:
            return 0

        def attempt(masking: Masking) -> int:
            mask, masked = masking.mask, terms.under(masking)
            new = conversation.masked(mask) if mask else conversation
            old = new if conversation is given else given.masked(mask) if mask else given
            # A first event gets its metadata without `describe`, and the same limits apply.
            check_metadata(new.metadata)

            def write(transaction: Transaction) -> int:
                log = open_by_id(backend, transaction, ref)
                check_masks(log, masking)
                if freed and not log.head.next_id:
                    _refuse_if_erased(log, given, freed)
                if subject and log.row and log.description().get("subject") not in (None, subject):
                    raise ConflictError("it has another subject here than the one that you gave")
                if options.convert:
                    _clear_if_unconverted(log, masked, old, new, options.include_expired)
                return _write(log, masked, new, options.include_expired, is_held.set)

            is_held, locks = Event(), [ref.lookup]
            if new.subject is not None:  # It may bring a session that is here under a hold.
                locks.append(backend.admin.lookup)
            added = backend.database.write(locks, write)
            if is_held.is_set():
                backend.anchor.send_act(backend, ADMIN_UID)
            return added

        while True:
            with suppress(MasksChangedError):
                return attempt(backend.policy.last.masking)
    except SubjectError:
        given.faults.append((given.place, _NO_SUBJECT))
        return 0
    except (TypeError, ValueError, ConflictError, InvalidItemError, TamperError) as error:
        given.faults.append((given.place, str(error).rstrip(".")))
        return 0


def _refuse_if_erased(log: Log, conversation: Conversation, freed: _FreedIds) -> None:
    """Raises ErasedError if an earlier session had this id, or the id that it is a branch of."""
    refs = [log.ref]
    if conversation.branch_of is not None:  # A branch repeats the start of that session.
        refs.append(log.backend.ref(conversation.branch_of))
        open_by_id(log.backend, log.transaction, refs[-1])  # It raises if that id is not yet free.
    if any(freed.has(log.transaction, ref.lookup) for ref in refs):
        raise ErasedError(_WAS_ERASED)


def _clear_if_unconverted(
    log: Log, terms: Terms, given: Conversation, converted: Conversation, include_expired: bool
) -> None:
    """The warning says to import again with `convert`, so that has to work."""

    def starts(conversation: Conversation) -> bool:
        rows = (row for row in conversation.rows() if include_expired or not row.expired)
        return _is_the_list(log, islice(rows, log.head.count))

    # After a redaction, this would bring the text back from the source.
    if not log.head.count or log.head.redactions:
        return
    if not starts(converted) and starts(given) and not _is_in_use(log):
        draft = replacing(log, "clear", 0, log.head.count, [])
        assert draft
        draft.details["source_rows"] = []
        record(log, terms, draft)


def _write(
    log: Log,
    terms: Terms,
    conversation: Conversation,
    include_expired: bool,
    on_held: Callable[[], None],
) -> int:
    given = {"subject": conversation.subject, "metadata": conversation.metadata or None}
    given, added = {key: value for key, value in given.items() if value is not None}, 0
    for rows in _in_runs(_not_yet_imported(log, conversation, include_expired)):
        draft = replacing(log, "add", log.head.count, log.head.count, [row.item for row in rows])
        assert draft
        draft.details["source_rows"] = [row.key for row in rows]
        if any(row.time for row in rows):
            draft.details["original_times"] = [row.time and row.time.isoformat() for row in rows]
        if not log.row:
            draft.details |= given
        record(log, terms, draft)
        added += len(rows)
        log.fresh = {}  # Few of these will be read soon, and all of them may not fit in memory.
    described = log.description() if log.row else {}
    if missing := {key: value for key, value in given.items() if key not in described}:
        describe(log, terms, Changes(missing, {}, frozenset()), on_held)
    return added


def _in_runs(rows: Iterable[SourceRow]) -> Iterator[list[SourceRow]]:
    """As many at a time as go in one event."""
    run: list[SourceRow] = []
    size = 0
    for row in rows:
        run.append(row)
        size += len(row.item)
        if len(run) == _ITEMS_IN_AN_EVENT or size >= _BYTES_IN_AN_EVENT:
            yield run
            run, size = [], 0
    if run:
        yield run


def _not_yet_imported(
    log: Log, conversation: Conversation, include_expired: bool
) -> Iterable[SourceRow]:
    """A source may have grown since an earlier import. It may not have changed otherwise."""

    def live(start: int = 0) -> Iterator[SourceRow]:
        rows = islice(conversation.rows(), start, None)
        return (row for row in rows if include_expired or not row.expired)

    if not log.row:
        return live()
    count = conversation.count - (0 if include_expired else conversation.expired)
    if log.head.count == count and _is_the_list(log, live()):
        return ()

    rows = conversation.rows()
    passed = 0  # rows up to the last that was imported
    has_older_rows = in_use = False

    def find(keys: Iterable[Any]) -> Iterator[SourceRow]:
        """Keys were recorded in the source's order, so one pass finds them all."""
        nonlocal passed, has_older_rows
        for key in keys:
            for row in rows:
                passed += 1
                if row.key == key:
                    yield row
                    break
                has_older_rows |= include_expired or not row.expired

    # An import that converted the session cleared it first.
    cleared = (e.version for e, keys in _changes(log, 1) if keys == [])
    for event, keys in _changes(log, max(cleared, default=0) + 1):
        if keys is None:
            in_use = True
        elif not holds_given(log, event.item_ids, [row.item for row in find(keys)]):
            raise ConflictError(
                "other items were imported under this id. If the source has changed, erase and "
                "reopen the session, and pass --include-erased (include_erased=True). If this is "
                "another conversation, give it an id or a file name of its own. If it was "
                "converted before, pass --convert (convert=True) again"
            )
    if in_use and (has_older_rows or next(live(passed), None)):
        raise ConflictError("a session with this id is in use here, and lacks some of these items")
    if has_older_rows:
        raise ConflictError("it was imported without older rows, which cannot be added now")
    return live(passed)


def _changes(log: Log, start: int) -> Iterator[tuple[StoredEvent, list[Any] | None]]:
    """Each change to the list with its rows' keys, up to the first that no import made."""
    for event in log.events(start - 1):
        if event.header.splice:
            yield event, (keys := log.details([event])[0].get("source_rows"))
            if keys is None:
                return


def _is_in_use(log: Log) -> bool:
    return any(keys is None for _, keys in _changes(log, 1))


def _is_the_list(log: Log, rows: Iterable[SourceRow]) -> bool:
    """The caller has checked that there are no more rows than items."""
    start = 0
    for run in _in_runs(rows):
        if not holds_given(log, log.ids(start, start + len(run)), [row.item for row in run]):
            return False
        start += len(run)
    return start == log.head.count
