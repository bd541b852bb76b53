"""Acts on a quarantined session. Its log takes no more events, so the admin log records them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from turnlog.compliance.erase import erasure_of
from turnlog.compliance.guards import Act, DestructionGuard, RefusedError, note_refusal
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.kinds import THE_SUBJECT
from turnlog.log import contents
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.holds import SUBJECT, Holds, lookup_of
from turnlog.log.log import Details
from turnlog.log.open import erased_subject_lookup, open_admin_log, open_by_uid
from turnlog.proof.quarantine import record_state, under_quarantine_locks
from turnlog.proof.replay import Replay, Scope
from turnlog.proof.seal import seal_destruction
from turnlog.proof.session_rows import StoredRows
from turnlog.results import Erased, Erasure
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction


class _Passed(NamedTuple):
    """What the guard found out about a session that may lose content."""

    details: dict[str, Any]  # for the event
    subject: str | None
    holds: Holds


def erase_quarantined(backend: Backend, act: Act, uid: bytes, *, force: bool) -> Erasure:
    """Erases a quarantined session. With `force`, a hold in its own log does not stop that."""

    def job(transaction: Transaction) -> None:
        allowed, subject, holds = _pass_the_guard(backend, transaction, act, uid, force=force)
        details = {"erased": True, "force": force, **allowed}
        if subject is not None:
            keyring = backend.keyrings.stored(transaction)
            details["subject_mark"] = erased_subject_lookup(keyring, uid, subject)
        if not act.dry_run:
            contents.destroy_all(transaction, uid)
            terms = act.terms
            if subject is not None and terms.actor == subject:
                terms = replace(terms, actor=THE_SUBJECT)
            for name in holds.on_forks_of(uid):  # Nothing else could lift these.
                record_act(backend, transaction, terms, "release_forks", {"name": name}, target=uid)
            record_state(backend, transaction, terms, uid, details)

    try:
        under_quarantine_locks(backend, uid, job)
    except RefusedError as error:
        note_refusal(backend, act, uid, error.cause)
        raise
    checkpoint = None if act.dry_run else seal_destruction(backend, [ADMIN_UID])
    return erasure_of(backend, [Erased(uid=uid.hex(), session_id=None)], [], act, checkpoint)


def empty_quarantined(backend: Backend, act: Act, uid: bytes, ids: Sequence[int]) -> None:
    """Destroys some contents of a quarantined session, unless they are gone. The caller seals."""

    def job(transaction: Transaction) -> None:
        replaced = open_by_uid(backend, transaction, uid, salvage=True).replacements(ids)
        stored = [*ids, *(replaced[each] for each in ids if each in replaced)]
        facts = transaction.rows(queries.CONTENT_FACTS, uid=uid, numbers=stored)
        if left := [content_id for content_id, _, size in facts if size is not None]:
            _pass_the_guard(backend, transaction, act, uid, force=True)
            contents.destroy(transaction, uid, left)
            record_state(backend, transaction, act.terms, uid, {"redacted": sorted(ids)})

    under_quarantine_locks(backend, uid, job)


def hold_quarantined(backend: Backend, terms: Terms, uid: bytes) -> None:
    """Records that a quarantined session is held, although its log does not show that."""
    under_quarantine_locks(backend, uid, partial(_hold, backend, terms, uid))


def _hold(backend: Backend, terms: Terms, uid: bytes, transaction: Transaction) -> None:
    if not any(details.get("held") for _, details in _acts_on(backend, transaction, uid)):
        record_state(backend, transaction, terms, uid, {"held": True})


def _acts_on(
    backend: Backend, transaction: Transaction, uid: bytes
) -> list[tuple[StoredEvent, Details]]:
    admin = open_admin_log(backend, transaction)
    events = [event for event in admin.events(kinds=["quarantine"]) if event.header.target == uid]
    return list(zip(events, admin.details(events), strict=True))


def _pass_the_guard(
    backend: Backend, transaction: Transaction, act: Act, uid: bytes, *, force: bool
) -> _Passed:
    """Raises RefusedError if a hold or the minimum retention protects the session."""
    if not (acts := _acts_on(backend, transaction, uid)):
        raise ValueError("No quarantined session has this uid.")
    guard = DestructionGuard(backend, transaction, act)
    allowed = guard.check_age(uid, acts[0][0].header.time)
    keyring = backend.keyrings.stored(transaction)
    replay = Replay(Scope(keyring.store_id, keyring), StoredRows(transaction, uid))
    replay.run(lambda step: None)
    _, filed_subject, filed_origin, _ = replay.session_row or (None,) * 4
    subject, origin = replay.description().get("subject"), replay.first and replay.first.origin
    keyed = {lookup_of(keyring, SUBJECT, said["subject"]) for _, said in guard.holds.on_subjects}
    is_covered = keyed & {filed_subject, keyring.subject_lookup(subject)}
    guard.check_none_is_missing()
    if is_covered or guard.holds.inherited(origin or filed_origin or b""):
        raise RefusedError(
            "A legal hold on its subject, or on the session that it was forked from, covers "
            "it. Nothing was destroyed; release that first.",
            uid,
        )
    is_held = replay.head.counts.get("hold", 0) > replay.head.counts.get("release", 0)
    if (is_held or any(said.get("held") for _, said in acts) or not replay.whole) and not force:
        raise RefusedError(
            "Its log shows a legal hold, or is too damaged to show that there is none. "
            "If no hold applies, pass force=True.",
            uid,
        )
    return _Passed(allowed, subject, guard.holds)
