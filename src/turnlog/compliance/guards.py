"""Checks holds and retention for every destructive call, and sets the minimum retention."""

from datetime import timedelta
from typing import Any, NamedTuple

from turnlog.errors import ConflictError, HoldError, QuarantinedError, TamperError, WithheldError
from turnlog.format import times
from turnlog.format.events import ADMIN_UID
from turnlog.log.access import record_refusal_now
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.holds import Holds
from turnlog.log.log import Log
from turnlog.log.open import open_admin_log
from turnlog.log.policy import Retention
from turnlog.proof.seal import seal_act
from turnlog.proof.tree import check_not_cut, trusted_tree
from turnlog.storage.transaction import Transaction

DESTRUCTIVE_CALLS = [
    "destroy",
    "erase",
    "erase_quarantined",
    "erase_subject",
    "expire",
    "redact",
    "redact_item",
]
REPEATING = "record_restore"  # the call that repeats what a restore has lost


class RefusedError(HoldError):
    """Says which session may not be destroyed and why, for the record of the refusal."""

    def __init__(self, message: str, uid: bytes = b"", cause: str = "hold") -> None:
        super().__init__(message)
        self.uid, self.cause = uid, cause


class Act(NamedTuple):
    """Names a destructive call, and says who makes it and how."""

    call: str
    terms: Terms
    dry_run: bool
    frees: bool = False  # An erasure leaves the id free for a new session, as expiry does.


class DestructionGuard:
    """Refuses to destroy what a hold or the minimum retention protects.

    It is made in the transaction that destroys, under the admin log's lock and the session's. Its
    checks return details for the event that they allow.
    """

    def __init__(self, backend: Backend, transaction: Transaction, act: Act) -> None:
        trusted_tree(backend, transaction)
        if backend.missing.is_incomplete:
            raise ConflictError(
                "The store later went on with another anchor, so nothing here says what is under "
                "a legal hold. Nothing was destroyed; first call record_restore()."
            )
        self.holds, self._missing = Holds(backend, transaction), backend.missing
        self._retention, self._act = retention(backend, transaction), act
        if act.call == REPEATING:  # The act passed the retention when it was first made.
            self._retention = Retention(None, [])
        elif lost := backend.missing.retention:
            minimum = timedelta(seconds=lost["seconds"])
            if minimum >= (self._retention.minimum or minimum):
                self._retention = Retention(minimum, lost.get("allow", []))

    def check(self, log: Log) -> dict[str, Any]:
        self.check_holds(log)
        return self.check_age(log.uid, log.head.last_change)

    def check_holds(self, log: Log) -> None:
        check_not_cut(log, log.uid)
        if names := self.holds.names(log):
            raise RefusedError(
                f"The session is under {len(names)} legal hold(s), which info() names. "
                "Nothing was destroyed; release them first.",
                log.uid,
            )

    def check_none_is_missing(self) -> None:
        """Refuses a call that cannot tell what it destroys, if only the anchor has some hold."""
        if self._missing.holds or self._missing.holds_on_forks or self._missing.holds_on_subjects:
            raise RefusedError(
                "The anchor has a legal hold that this database lacks. Nothing was destroyed; "
                "first call record_restore()."
            )

    def check_age(self, uid: bytes, changed_time: int) -> dict[str, Any]:
        (minimum, allow), (call, terms, dry_run, _) = self._retention, self._act
        if not minimum or times.since(changed_time) >= minimum:
            return {}
        if call in allow and (dry_run or (terms.reason or "").strip()):
            return {"passed_retention": True}
        raise RefusedError(
            f"The session changed within the minimum retention of {minimum}. Nothing was destroyed."
            + (" This call may pass it if you give a reason." if call in allow else ""),
            uid,
            "retention",
        )


def cause_of_damage(error: TamperError) -> str:
    """Names why a destructive call had to keep a session that it could not read."""
    if isinstance(error, WithheldError):
        return "withheld"
    return "quarantined" if isinstance(error, QuarantinedError) else "damaged"


def note_refusal(
    backend: Backend, act: Act, uid: bytes, cause: str, subject: str | None = None
) -> None:
    """Puts a refusal on record in the admin log."""
    if not act.dry_run or backend.access.records_previews:
        record_refusal_now(backend, act.terms, uid, act.call, cause, subject)


def retention(backend: Backend, transaction: Transaction) -> Retention:
    """Reads the minimum retention, from an admin log that has lost none of its sealed events."""
    admin = open_admin_log(backend, transaction)
    check_not_cut(admin, ADMIN_UID)
    return backend.policy.retention(admin)


def set_retention(
    backend: Backend, terms: Terms, minimum: timedelta, allow: list[str], *, force: bool
) -> str:
    """Records a minimum retention, and returns a checkpoint. A weaker one needs `force`."""
    if unknown := set(allow).difference(DESTRUCTIVE_CALLS):
        raise ValueError(
            f"allow has {min(unknown)!r}, which is not one of {', '.join(DESTRUCTIVE_CALLS)}."
        )
    allow = sorted(set(allow))

    def job(transaction: Transaction) -> None:
        if backend.missing.retention:
            raise ConflictError(
                "The store's anchor has a newer retention than its database, as after a restore. "
                "Nothing was changed; call record_restore() first."
            )
        old_minimum, old_allow = retention(backend, transaction)
        if old_minimum and not force:
            if minimum < old_minimum:
                raise HoldError(
                    f"The minimum retention is {old_minimum}. To lower it, pass force=True."
                )
            if new := sorted(set(allow).difference(old_allow)):
                raise HoldError(
                    f"To let {' and '.join(new)} pass the minimum retention, pass force=True."
                )
        if (minimum, allow) != (old_minimum, old_allow):
            allowed = {"allow": allow} if allow else {}
            details = {"seconds": minimum.total_seconds(), **allowed}
            record_act(backend, transaction, terms, "retention", details)

    backend.database.write([backend.admin.lookup], job)
    return seal_act(backend, ADMIN_UID)
