"""Redacts a text in every session, and then in the admin log.

Each session is a redaction of its own, so a second call goes on where the first was cut off.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial

from turnlog.compliance.guards import Act, DestructionGuard, RefusedError
from turnlog.compliance.redact import (
    ForkSource,
    Sweep,
    act_without_the_text,
    redact_forks,
    redact_session,
)
from turnlog.compliance.searches import ContentSearch, SearchScope, TextSearch, encode_redacted
from turnlog.errors import QuarantinedError, TamperError
from turnlog.format import paging
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.format.kinds import where, written
from turnlog.items import REPLACEMENT, Redactor
from turnlog.items.matcher import Matcher
from turnlog.log.admin import closed, opened_past_damage, private_parts
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.log.open import open_by_uid
from turnlog.log.pinned import PinnedLog
from turnlog.log.scan import Selection, scan
from turnlog.proof.seal import covering
from turnlog.queries.erasures import erased_sessions
from turnlog.queries.sieve import Sieve
from turnlog.results import Kept, Progress, Redaction, StoreRedaction

_Rewrite = Callable[[StoredEvent, Details], Details]
_Change = tuple[StoredEvent, str | None, bytes]  # with the subject that it names

_NAMING_KINDS = where(lambda kind: kind.names_subject)


def redact_store(
    backend: Backend,
    terms: Terms,
    matcher: Matcher,
    replacement: str,
    subject: str | None,
    dry_run: bool,
    progress: Progress | None,
) -> StoreRedaction:
    """Goes on past each session that it may not or cannot change, and lists that as kept."""
    redactor, search = Redactor(matcher, replacement), TextSearch(matcher, replacement)
    act = act_without_the_text(terms, redactor, dry_run)
    sweep, theirs = Sweep(backend, act), set[bytes]()
    owner = ... if subject is None else subject

    def look_at(log: Log) -> tuple[bytes, str | None]:
        if log.head.erased:  # No event can follow an erasure, so its own reason is out of reach.
            reason = log.details([log.event(log.head.version)])[0].get("reason", "")
            if redactor.data(reason) != reason:
                sweep.keep(log.uid, None, "erased")
        return log.uid, log.description().get("session_id")

    def left_out(uid: bytes, error: TamperError) -> None:
        sweep.keep_unread(uid, error)
        theirs.update([uid] if subject is not None else ())

    selection, progress = Sieve(backend, matcher).narrowed(Selection(subject), progress)
    for uid, session_id in scan(backend, selection, look_at, left_out, progress):
        if session_id is not None:
            is_done = sweep.redact(uid, backend.ref(session_id, owner), search.again(SearchScope()))
            if not is_done and uid not in sweep.kept:  # It was erased since its batch was read.
                list(scan(backend, Selection(uids=[uid]), look_at, left_out))
        theirs.update([uid] if subject is not None else ())
    # A fork may be another subject's, or have been made meanwhile, before its origin lost the text.
    sources = [ForkSource(uid, search) for uid in {*sweep.redacted, *sweep.kept, *theirs}]
    if subject is not None:  # Their erased sessions may live on in forks.
        erased = erased_sessions(backend, subject, None, sweep.keep_unread)
        sources += [ForkSource(bytes.fromhex(each.uid), search, is_traced=False) for each in erased]
    redact_forks(sweep, sources, owner)
    try:
        result, kept = _redact_reasons(backend, act, redactor, subject, theirs)
        sweep.add(ADMIN_UID, None, result)
    except TamperError:
        kept = []
        sweep.keep(ADMIN_UID, None, "damaged")
    redacted, left = list(sweep.redacted.values()), sweep.kept
    return StoreRedaction(
        items=sum(each.items for each in redacted),
        events=sum(each.events for each in redacted),
        redacted=redacted,
        kept=[*left.values(), *(each for each in kept if bytes.fromhex(each.uid) not in left)],
        forks=sorted(str(each.session_id) for each in left.values() if each.cause == "subject"),
        dry_run=dry_run,
        checkpoint=covering(sweep.checkpoints),
    )


def _redact_reasons(
    backend: Backend, act: Act, redactor: Redactor, subject: str | None, uids: Container[bytes]
) -> tuple[Redaction, list[Kept]]:
    """Redacts the admin log: with a `subject`, only the acts that name them or one of `uids`."""

    def rewrite(event: StoredEvent, old: Details) -> Details:
        applies = subject in (None, old.get("subject")) or event.header.target in uids
        return edited(event.header.kind, old, redactor.item, redactor.data) if applies else old

    kept: dict[bytes, str] = {}
    result = redact_session(backend, backend.admin, act, _AdminSearch(rewrite, (), kept))
    return result, _listed(kept)


def forget_subject(backend: Backend, act: Act, subject: str) -> list[Kept]:
    """Takes a subject's name off lifted holds and refused calls. Returns where it had to stay."""

    def rewrite(event: StoredEvent, old: Details) -> Details:
        if old.get("subject") != subject:
            return old
        return {key: value for key, value in old.items() if key not in ("subject", "reason")}

    kept: dict[bytes, str] = {}
    redact_session(backend, backend.admin, act, _AdminSearch(rewrite, _NAMING_KINDS, kept))
    return _listed(kept)


def empty_acts(backend: Backend, act: Act, versions: Container[int]) -> None:
    """Replaces all that users wrote in these events of the admin log."""

    def rewrite(event: StoredEvent, old: Details) -> Details:
        texts = written(event.header.kind, old) if event.version in versions else {}
        return old | dict.fromkeys(texts, REPLACEMENT)

    redact_session(backend, backend.admin, act, _AdminSearch(rewrite, (), {}))


def _listed(kept: dict[bytes, str]) -> list[Kept]:
    return [Kept(uid=uid.hex(), session_id=None, cause=cause) for uid, cause in kept.items()]


class _AdminSearch(ContentSearch):
    """Searches the admin log. Each act is guarded as the session that it concerns is."""

    def __init__(self, rewrite: _Rewrite, kinds: Sequence[str], kept: dict[bytes, str]) -> None:
        super().__init__("")
        self._change, self._kinds, self._kept = rewrite, kinds, kept
        self._found: dict[int, _Change] = {}

    def permitted(
        self, guard: DestructionGuard, log: Log, changes: dict[int, bytes]
    ) -> tuple[dict[int, bytes], Details]:
        allowed: dict[int, bytes] = {}
        details: Details = {"unnames": True} if self._kinds else {}  # for the anchor
        self._kept.clear()
        for content_id, new in changes.items():
            event, subject, _ = self._found[content_id]
            uid = event.header.target or ADMIN_UID
            try:
                if subject is not None and guard.holds.of_subject(subject):
                    raise RefusedError("The subject is under a hold.")
                if uid != ADMIN_UID:
                    _check_target(guard, log, uid)
                details |= guard.check_age(uid, event.header.time)
                allowed[content_id] = new
            except RefusedError as error:
                self._kept[uid] = error.cause
            except TamperError:
                self._kept[uid] = "damaged"
        return allowed, details

    def _search(self, pinned: PinnedLog, ids: Sequence[int], versions: range) -> None:
        pages: Iterable[list[StoredEvent]] = pinned.event_pages(versions.start - 1)
        if self._kinds:
            events = pinned.read(lambda log: [*log.events(until=pinned.head, kinds=self._kinds)])
            pages = paging.batched((e for e in events if e.version in versions), paging.ROWS)
        for page in pages:
            found = pinned.read(partial(self._changes_among, page))
            self._found.update(found)
            self.changes.update({content_id: each[2] for content_id, each in found.items()})

    def _changes_among(self, events: Sequence[StoredEvent], log: Log) -> dict[int, _Change]:
        found, damaged = {}, dict[bytes, TamperError]()
        whole = opened_past_damage(log, events, damaged.__setitem__)
        for event, public, old in zip(events, log.details(events), whole, strict=True):
            # A session whose key is damaged is reported as kept when it is itself redacted.
            if event.header.target not in damaged and (new := self._change(event, old)) != old:
                [private] = private_parts(log, [event], [public])
                encoded = encode_redacted(closed(log, event.header.target, new, private))
                found[details_id(event.version)] = event, old.get("subject"), encoded
        return found


def _check_target(guard: DestructionGuard, admin: Log, uid: bytes) -> None:
    try:
        guard.check_holds(open_by_uid(admin.backend, admin.transaction, uid))
    except QuarantinedError as error:
        if error.has_key:
            raise RefusedError("Until it is erased, it may be held.", uid, "quarantined") from None
