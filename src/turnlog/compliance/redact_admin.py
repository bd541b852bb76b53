"""Redacts the admin log. Each of its events is guarded as the session that it concerns is."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial

from turnlog.compliance.guards import Act, Guard, RefusedError
from turnlog.compliance.redact import run_redaction
from turnlog.compliance.searches import Search, encode_redacted
from turnlog.errors import QuarantinedError, TamperError
from turnlog.format import paging
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.items import Redactor
from turnlog.log.backend import Backend
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.log.notes import closed, opened_past_damage, private_parts
from turnlog.log.open import open_by_uid
from turnlog.log.pinned import PinnedLog
from turnlog.results import Kept, Redaction

Rewrite = Callable[[StoredEvent, Details], Details]
_Change = tuple[StoredEvent, str | None, bytes]  # with the subject that it names

_NAMING_KINDS = "refusal", "hold_subject", "release_subject"


class _AdminSearch(Search):
    def __init__(self, rewrite: Rewrite, kinds: Sequence[str], kept: dict[bytes, str]) -> None:
        super().__init__("")
        self._change, self._kinds, self._kept = rewrite, kinds, kept
        self._found: dict[int, _Change] = {}

    def permitted(
        self, guard: Guard, log: Log, changes: dict[int, bytes]
    ) -> tuple[dict[int, bytes], Details]:
        allowed: dict[int, bytes] = {}
        details: Details = {}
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
            # A session whose key is damaged is reported as kept when its own turn comes.
            if event.header.target not in damaged and (new := self._change(event, old)) != old:
                [private] = private_parts(log, [event], [public])
                encoded = encode_redacted(closed(log, event.header.target, new, private))
                found[details_id(event.version)] = event, old.get("subject"), encoded
        return found


def _check_target(guard: Guard, admin: Log, uid: bytes) -> None:
    try:
        guard.check_holds(open_by_uid(admin.backend, admin.transaction, uid))
    except QuarantinedError as error:
        if error.has_key:
            raise RefusedError("Until it is erased, it may be held.", uid, "quarantined") from None


def redact_reasons(
    backend: Backend, act: Act, redactor: Redactor, subject: str | None, uids: Container[bytes]
) -> tuple[Redaction, list[Kept]]:
    """With a `subject`, only in the acts that name them or concern one of `uids`."""

    def rewrite(event: StoredEvent, old: Details) -> Details:
        applies = subject in (None, old.get("subject")) or event.header.target in uids
        return edited(event.header.kind, old, redactor.item, redactor.data) if applies else old

    kept: dict[bytes, str] = {}
    result = run_redaction(backend, backend.admin, act, _AdminSearch(rewrite, (), kept))
    return result, _listed(kept)


def forget_subject(backend: Backend, act: Act, subject: str) -> list[Kept]:
    """Takes their name off lifted holds and refused calls. Returns where it had to stay."""

    def rewrite(event: StoredEvent, old: Details) -> Details:
        if old.get("subject") != subject:
            return old
        return {key: value for key, value in old.items() if key not in ("subject", "reason")}

    kept: dict[bytes, str] = {}
    run_redaction(backend, backend.admin, act, _AdminSearch(rewrite, _NAMING_KINDS, kept))
    return _listed(kept)


def _listed(kept: dict[bytes, str]) -> list[Kept]:
    return [Kept(uid=uid.hex(), session_id=None, cause=cause) for uid, cause in kept.items()]
