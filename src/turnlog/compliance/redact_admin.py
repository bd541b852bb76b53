"""Redacts the admin log. Each of its events is guarded as the session that it concerns is."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

from turnlog.compliance.guards import Act, Guard, RefusedError
from turnlog.compliance.redact import run_redaction
from turnlog.compliance.searches import Search, encode_redacted
from turnlog.errors import TamperError
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.items import Redactor
from turnlog.log.admin import inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.details import Details, edited
from turnlog.log.log import EVENTS_AT_ONCE, Log
from turnlog.log.notes import closed, opened_past_damage, private_parts
from turnlog.results import Kept, Redaction
from turnlog.storage import queries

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

    def _search(self, read: Any, ids: Sequence[int], versions: range) -> None:
        wanted: Sequence[int] = versions
        if self._kinds:
            of_kinds = read(lambda log: list(map(log.versions_of_kind, self._kinds)))
            wanted = sorted(each for some in of_kinds for each in some if each in versions)
        for start in range(0, len(wanted), EVENTS_AT_ONCE):
            found = read(partial(self._changes_among, wanted[start : start + EVENTS_AT_ONCE]))
            self._found.update(found)
            self.changes.update({content_id: each[2] for content_id, each in found.items()})

    def _changes_among(self, versions: Sequence[int], log: Log) -> dict[int, _Change]:
        events, found, damaged = log.events_at(versions), {}, dict[bytes, TamperError]()
        whole = opened_past_damage(log, events, damaged.__setitem__)
        for event, public, old in zip(events, log.details(events), whole, strict=True):
            # A session whose key is damaged is reported as kept when its own turn comes.
            if event.header.target not in damaged and (new := self._change(event, old)) != old:
                [private] = private_parts(log, [event], [public])
                encoded = encode_redacted(closed(log, event.header.target, new, private))
                found[details_id(event.version)] = event, old.get("subject"), encoded
        return found


def _check_target(guard: Guard, admin: Log, uid: bytes) -> None:
    if target := inspect_unless_quarantined(admin.backend, admin.transaction, uid):
        guard.check_holds(target)
    elif any(row[1] is not None for row in admin.transaction.rows(queries.SESSION_BY_UID, uid=uid)):
        raise RefusedError("Until it is erased, it may be under a hold.", uid, "quarantined")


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
