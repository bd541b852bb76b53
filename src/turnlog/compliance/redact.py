"""Destroys a text or an item in a session, and then its copies in the session's forks.

A redaction empties ciphertexts, and stores replacements that stand for them in every version.
The steps are in this file in the order in which they run:

1. `redact` or `redact_item` chooses a search from `searches.py`.
2. `redact_session` runs that search with no lock held.
3. `_replace` checks holds and retention under the lock, and writes the result in one transaction.
4. `redact_forks` does the same in each fork, for the contents that `_copies` names.
"""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from turnlog.compliance.guards import (
    Act,
    DestructionGuard,
    RefusedError,
    cause_of_damage,
    note_refusal,
)
from turnlog.compliance.searches import (
    ContentSearch,
    DetailsSearch,
    ItemSearch,
    SearchScope,
    TextSearch,
)
from turnlog.errors import (
    ErasedError,
    InvalidItemError,
    QuarantinedError,
    SubjectError,
    TamperError,
    damaged,
)
from turnlog.indexes import registry
from turnlog.indexes.index import Loss
from turnlog.items import REPLACEMENT, Redactor
from turnlog.items.matcher import Matcher
from turnlog.log import contents
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend, Owner, SessionRef
from turnlog.log.forks import children
from turnlog.log.log import Details, Log
from turnlog.log.open import open_by_id, open_by_uid, read_by_uid
from turnlog.log.past import head_at
from turnlog.log.pinned import ChangedError
from turnlog.proof.seal import covering, seal_destruction
from turnlog.results import Kept, Redacted, Redaction
from turnlog.sessions.states.copying import copied_ids
from turnlog.storage import locks
from turnlog.storage.transaction import Transaction

# After so many passes, a few items that were added since the last are searched under the lock.
# A busy session could otherwise keep a redaction from ever ending.
_FREE_PASSES, _FEW = 3, 200


def redact(
    backend: Backend,
    ref: SessionRef,
    terms: Terms,
    matcher: Matcher,
    replacement: str,
    dry_run: bool,
) -> Redaction:
    """Replaces a text wherever it is in a session, and in what its forks copied."""
    act = act_without_the_text(terms, Redactor(matcher, replacement), dry_run)
    return _redact_with_forks(backend, ref, act, TextSearch(matcher, replacement))


def redact_item(
    backend: Backend, ref: SessionRef, terms: Terms, item_id: int, replacement: str, dry_run: bool
) -> Redaction:
    """Blanks one item and its copies. A negative id stands for an event's details."""
    search = (ItemSearch if item_id >= 0 else DetailsSearch)(replacement, SearchScope([item_id]))
    return _redact_with_forks(backend, ref, Act("redact_item", terms, dry_run), search)


def act_without_the_text(terms: Terms, redactor: Redactor, dry_run: bool) -> Act:
    """Redacts the call's own reason, which may quote the text. It never becomes empty."""
    if terms.reason and terms.reason.strip():
        reason = redactor.data(terms.reason)
        terms = replace(terms, reason=reason if reason.strip() else REPLACEMENT)
    return Act("redact", terms, dry_run)


def _redact_with_forks(
    backend: Backend, ref: SessionRef, act: Act, search: ContentSearch
) -> Redaction:
    """Raises if the session itself cannot be redacted. A fork that cannot is listed as kept."""

    def subject(transaction: Transaction) -> str | None:
        log = open_by_id(backend, transaction, ref)
        return log.description().get("subject") if log.row else None

    sweep, owner = Sweep(backend, act), backend.database.read(subject)
    result = redact_session(backend, ref, act, search)
    sweep.add(search.uid, ref.session_id, result)
    forks = redact_forks(sweep, [ForkSource(search.uid, search)] if search.uid else [], owner)
    return replace(
        result,
        forks=sorted(forks.values()),
        redacted=[each for uid, each in sweep.redacted.items() if uid != search.uid],
        kept=list(sweep.kept.values()),
        checkpoint=covering(sweep.checkpoints),
    )


def redact_session(
    backend: Backend, ref: SessionRef, act: Act, search: ContentSearch, uid: bytes | None = None
) -> Redaction:
    """Searches one session, writes the result and seals it. It leaves forks to the caller.

    A caller that found the session by its `uid` passes that, as the id may since have been freed.
    """
    database, passes = backend.database, 0
    result: Redaction | None = None

    def open_log(transaction: Transaction) -> Log:
        log = open_by_id(backend, transaction, ref)
        if uid and log.uid != uid:
            open_by_uid(backend, transaction, uid)  # It raises if a quarantine freed the id.
            raise damaged("it is not filed under its id", uid)
        return log

    def read(job: Callable[[Log], Any]) -> Any:
        return database.read(lambda transaction: job(open_log(transaction)))

    def write(transaction: Transaction) -> Redaction | None:
        """Returns None if the session has gone on, and another pass has to search the rest."""
        log = search.check(open_log(transaction))
        if log.head.hash == search.head.hash:
            return _replace(act, search, log)
        if passes < _FREE_PASSES or log.head.next_id - search.head.next_id > _FEW:
            return None
        whole = search.copy()  # This job may be cut short and run again.
        whole.advance(lambda job: job(log))
        written = _replace(act, whole, log)
        search.changed = whole.changed
        return written

    while result is None:
        try:
            search.advance(read)
            passes += 1
            if act.dry_run or not search.changes:
                result = read(partial(_replace, act, search))
            else:
                result = database.write([ref.lookup, backend.admin.lookup, locks.INDEX], write)
        except RefusedError as error:
            note_refusal(backend, act, error.uid, error.cause)
            raise
        except ChangedError:
            search.restart()
    if act.dry_run or not (result.items or result.events):
        return result
    return replace(result, checkpoint=seal_destruction(backend, [search.uid]))


def _replace(act: Act, search: ContentSearch, log: Log) -> Redaction:
    """Destroys what the search found and appends the `redact` event. A dry run only checks."""
    backend, transaction = log.backend, log.transaction
    changes = search.with_summaries(search.check(log))
    unsearched = search.unsearched(log, changes)
    search.changed = set(changes)
    cause = "unsearched" if unsearched else "id" if search.is_in_an_id else None
    if changes:
        guard = DestructionGuard(backend, transaction, act)
        changes, allowed = search.permitted(guard, log, changes)
    if changes and not act.dry_run:
        replaced = log.replacements(list(changes))
        contents.destroy(transaction, log.uid, (replaced.get(each, each) for each in changes))
        registry.forget(transaction, Loss("redact", log.uid))
        draft = Draft("redact", items=list(changes.values()), header={"replaced": list(changes)})
        draft.details = {"ids": sorted(each for each in changes if each >= 0), **allowed}
        record(log, act.terms, draft)
        transaction.after_commit.append(partial(backend.cache.forget, log.head.lookup))
        log.fresh, log.ancestors = {}, ()
    return Redaction(
        items=sum(each >= 0 for each in changes),
        events=sum(each < 0 for each in changes),
        version=log.head.version,
        forks=[],
        kept=[Kept(uid=log.uid.hex(), session_id=log.ref.session_id, cause=cause)] if cause else [],
        unsearched=unsearched,
        dry_run=act.dry_run,
    )


class Sweep:
    """Redacts session after session for one call, and notes where it had to leave the text."""

    def __init__(self, backend: Backend, act: Act) -> None:
        self.backend, self.act = backend, act
        self.redacted: dict[bytes, Redacted] = {}
        self.kept: dict[bytes, Kept] = {}
        self.checkpoints: list[str | None] = []

    def redact(
        self, uid: bytes, ref: SessionRef, search: ContentSearch, *, may: bool = True
    ) -> bool:
        """Redacts one session, or only looks if it `may` not. True if the search has ended."""
        ref.seen_uid = uid  # So an erasure is noticed, even if the id has gone to a new session.
        act = self.act if may else self.act._replace(dry_run=True)
        try:
            result = redact_session(self.backend, ref, act, search, uid)
        except ErasedError:
            return False
        except RefusedError as error:
            self.keep(uid, ref.session_id, error.cause if may else "subject")
            return True
        except QuarantinedError as error:
            self.keep_unread(uid, error)
            return False
        except (SubjectError, TamperError, InvalidItemError) as error:
            causes = {SubjectError: "subject", TamperError: "damaged", InvalidItemError: "size"}
            self.keep(uid, ref.session_id, next(causes[e] for e in causes if isinstance(error, e)))
            return False
        if may:
            self.add(uid, ref.session_id, result)
        elif result.items or result.events or result.kept:
            self.keep(uid, ref.session_id, "subject")
        return True

    def add(self, uid: bytes, session_id: str | None, result: Redaction) -> None:
        if result.items or result.events:
            self.checkpoints.append(result.checkpoint)
        for each in result.kept:
            self.keep(uid, session_id, each.cause)
        if result.items or result.events or result.unsearched:
            self.redacted[uid] = Redacted(
                uid=uid.hex(),
                session_id=session_id,
                items=result.items,
                events=result.events,
                unsearched=result.unsearched,
            )

    def keep(self, uid: bytes, session_id: str | None, cause: str) -> None:
        self.kept[uid] = Kept(uid=uid.hex(), session_id=session_id, cause=cause)

    def keep_unread(self, uid: bytes, error: TamperError) -> None:
        """Notes a session that cannot be read, unless it was erased in quarantine."""
        if not isinstance(error, QuarantinedError) or error.has_key:
            self.keep(uid, None, cause_of_damage(error))


class ForkSource(NamedTuple):
    """A session whose forks are yet to be redacted, with the search that ran in it."""

    uid: bytes
    search: ContentSearch
    is_traced: bool = True  # If not, it cannot be read, and `search` is that of an ancestor.


def redact_forks(sweep: Sweep, sources: Iterable[ForkSource], owner: Owner) -> dict[bytes, str]:
    """Redacts the copies in the forks of `sources` and in theirs, unless another subject has them.

    Returns the id of each fork that has content, or its uid if it cannot be read. The forks of a
    session are listed only once it is redacted, so none can take a copy and escape.
    """
    backend, pending = sweep.backend, deque(sources)
    seen, forks = {each.uid for each in pending}, dict[bytes, str]()

    def look_at(source: ForkSource, log: Log) -> tuple[SearchScope, Details] | None:
        return None if log.head.erased else (_copies(source, log), log.description())

    def visit(source: ForkSource, uid: bytes) -> ForkSource:
        try:
            found = read_by_uid(backend, uid, partial(look_at, source))
        except TamperError as error:
            found = None
            sweep.keep_unread(uid, error)
        if found:
            scope, named = found
            forks[uid], search = named["session_id"], source.search.again(scope)
            may = owner is ... or named.get("subject") in (None, owner)
            if sweep.redact(uid, backend.ref(forks[uid], named.get("subject")), search, may=may):
                return ForkSource(uid, search)
        elif uid in sweep.kept:
            forks[uid] = uid.hex()
        return ForkSource(uid, source.search, is_traced=False)

    while pending:
        source = pending.popleft()
        for uid in backend.database.read(partial(children, backend, source.uid)):
            if uid not in seen:
                seen.add(uid)
                pending.append(visit(source, uid))
    return forks


def _copies(source: ForkSource, fork: Log) -> SearchScope:
    """Returns the contents of a fork that are copies of those that were sought in its source.

    If the source cannot be read, that is all that the fork copied.
    """
    first, search, parent = fork.event(1), source.search, None
    if first.header.origin != fork.keyring.origin_lookup(source.uid):
        raise damaged("it is filed as a fork of a session that it does not come from", fork.uid)
    is_a_thread = fork.head.follows_a_saved_state and not first.item_ids
    with suppress(TamperError):
        if source.is_traced:
            parent = open_by_uid(fork.backend, fork.transaction, source.uid)
        if parent and not parent.head.erased:
            version = fork.details([first])[0]["origin"]["version"]
            if is_a_thread:
                new_ids = copied_ids(parent, version)
            else:
                listed = parent.all_ids(head_at(parent, version))
                new_ids = dict(zip(listed, first.item_ids, strict=False))
            changed = {*search.changed, *parent.replacements()}
            return SearchScope(
                {new for old, new in new_ids.items() if search.is_for(old)},
                redacted={new for old, new in new_ids.items() if old in changed},
                is_in_a_fork=True,
            )
    every = range(-fork.head.version, fork.head.next_id) if is_a_thread else first.item_ids
    return SearchScope(every, is_in_a_fork=True, is_traced=False)
