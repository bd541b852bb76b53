"""Takes a redaction on to the copies in a session's forks, and in theirs."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.compliance.guards import Act, RefusedError, cause_of_damage
from turnlog.compliance.redact import act_without_the_text, run_redaction
from turnlog.compliance.searches import DetailsSearch, ItemSearch, Scope, Search, TextSearch
from turnlog.errors import (
    ErasedError,
    InvalidItemError,
    QuarantinedError,
    SubjectError,
    TamperError,
    damaged,
)
from turnlog.items import Redactor
from turnlog.items.matcher import Matcher
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.forks import children
from turnlog.log.log import Details, Log
from turnlog.log.open import open_by_id, open_by_uid, read_by_uid
from turnlog.log.past import head_at
from turnlog.log.refs import Owner, SessionRef
from turnlog.proof.seal import covering
from turnlog.results import Kept, Redacted, Redaction
from turnlog.sessions.states.writing import copied_ids
from turnlog.storage.transaction import Transaction


class Origin(NamedTuple):
    """A session whose forks are yet to be looked at."""

    uid: bytes
    search: Search
    is_traced: bool = True  # If not, it cannot be read, and `search` is that of an ancestor.


class Outcome:
    """What one call has done in several sessions, and where it had to leave the text."""

    def __init__(self, backend: Backend, act: Act) -> None:
        self.backend, self.act = backend, act
        self.redacted: dict[bytes, Redacted] = {}
        self.kept: dict[bytes, Kept] = {}
        self.checkpoints: list[str | None] = []

    def redact(self, uid: bytes, ref: SessionRef, search: Search, *, may: bool = True) -> bool:
        """Redacts one session, or only looks if it `may` not. True if the search has ended."""
        ref.seen_uid = uid  # Its id may have gone to a new session since it was found.
        act = self.act if may else self.act._replace(dry_run=True)
        try:
            result = run_redaction(self.backend, ref, act, search)
        except ErasedError:
            return False
        except RefusedError as error:
            self.keep(uid, ref.session_id, error.cause if may else "subject")
            return True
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


def redact(
    backend: Backend,
    ref: SessionRef,
    terms: Terms,
    matcher: Matcher,
    replacement: str,
    dry_run: bool,
) -> Redaction:
    act = act_without_the_text(terms, Redactor(matcher, replacement), dry_run)
    return _with_forks(backend, ref, act, TextSearch(matcher, replacement))


def redact_item(
    backend: Backend, ref: SessionRef, terms: Terms, item_id: int, replacement: str, dry_run: bool
) -> Redaction:
    search = (ItemSearch if item_id >= 0 else DetailsSearch)(replacement, Scope([item_id]))
    return _with_forks(backend, ref, Act("redact_item", terms, dry_run), search)


def _with_forks(backend: Backend, ref: SessionRef, act: Act, search: Search) -> Redaction:
    def subject(transaction: Transaction) -> str | None:
        log = open_by_id(backend, transaction, ref)
        return log.description().get("subject") if log.row else None

    outcome, owner = Outcome(backend, act), backend.database.read(subject)
    result = run_redaction(backend, ref, act, search)
    outcome.add(search.uid, ref.session_id, result)
    forks = reach_forks(outcome, [Origin(search.uid, search)] if search.uid else [], owner)
    return replace(
        result,
        forks=sorted(forks.values()),
        redacted=[each for uid, each in outcome.redacted.items() if uid != search.uid],
        kept=list(outcome.kept.values()),
        checkpoint=covering(outcome.checkpoints),
    )


def reach_forks(outcome: Outcome, origins: Iterable[Origin], owner: Owner) -> dict[bytes, str]:
    """Redacts the copies in the forks of `origins` and in theirs, unless another subject has them.

    Returns the id of each fork that has content, or its uid if it cannot be read. The forks of a
    session are listed only once it is redacted, so none can take a copy and escape.
    """
    backend, pending = outcome.backend, deque(origins)
    seen, forks = {each.uid for each in pending}, dict[bytes, str]()

    def look_at(origin: Origin, log: Log) -> tuple[Scope, Details] | None:
        return None if log.head.erased else (_copies(origin, log), log.description())

    def visit(origin: Origin, uid: bytes) -> Origin:
        try:
            found = read_by_uid(backend, uid, partial(look_at, origin))
        except TamperError as error:
            found = None
            outcome.keep_unread(uid, error)
        if found:
            scope, named = found
            forks[uid], search = named["session_id"], origin.search.again(scope)
            may = owner is ... or named.get("subject") in (None, owner)
            if outcome.redact(uid, backend.ref(forks[uid], named.get("subject")), search, may=may):
                return Origin(uid, search)
        elif uid in outcome.kept:
            forks[uid] = uid.hex()
        return Origin(uid, origin.search, is_traced=False)

    while pending:
        origin = pending.popleft()
        for uid in backend.database.read(partial(children, backend, origin.uid)):
            if uid not in seen:
                seen.add(uid)
                pending.append(visit(origin, uid))
    return forks


def _copies(origin: Origin, fork: Log) -> Scope:
    """The contents of a fork that are copies of those that the search in its origin was for."""
    first, search, source = fork.event(1), origin.search, None
    if first.header.origin != fork.keyring.origin_lookup(origin.uid):
        raise damaged("it is filed as a fork of a session that it does not come from", fork.uid)
    is_a_thread = fork.head.follows_a_saved_state and not first.item_ids
    with suppress(TamperError):
        if origin.is_traced:
            source = open_by_uid(fork.backend, fork.transaction, origin.uid)
        if source and not source.head.erased:
            version = fork.details([first])[0]["origin"]["version"]
            if is_a_thread:
                new_ids = copied_ids(source, version)
            else:
                listed = source.all_ids(head_at(source, version))
                new_ids = dict(zip(listed, first.item_ids, strict=False))
            changed = {*search.changed, *source.replacements()}
            return Scope(
                {new for old, new in new_ids.items() if search.is_for(old)},
                redacted={new for old, new in new_ids.items() if old in changed},
                is_in_a_fork=True,
            )
    every = range(-fork.head.version, fork.head.next_id) if is_a_thread else first.item_ids
    return Scope(every, is_in_a_fork=True, is_traced=False)
