"""Destroys a whole store, as a tenant's is when it leaves."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from turnlog.compliance.guards import Act, DestructionGuard, RefusedError, note_refusal
from turnlog.errors import QuarantinedError, ReadOnlyError, TamperError, UnavailableError
from turnlog.format import statements, times
from turnlog.format.checkpoints import Verifier
from turnlog.format.events import ADMIN_UID
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.missing import NOTHING
from turnlog.log.scan import Selection, scan
from turnlog.proof.anchor.anchor import anchor_of
from turnlog.proof.seal import seal, seal_within
from turnlog.proof.tree import unchecked_checkpoint
from turnlog.results import Destroyed
from turnlog.storage import audit_queries, fence, locks
from turnlog.storage.fence import COPYING, DESTROYING, Fence
from turnlog.storage.store_state import stored_fence
from turnlog.storage.transaction import Transaction

_HELD = "The tenant has a legal hold, which `turnlog holds` lists. Nothing was destroyed."


def destroy(backend: Backend, tenant: str, act: Act) -> Destroyed:
    """Drops a tenant's tables unless a guard refuses, and returns a signed statement of that."""
    database, anchor = backend.database, anchor_of(backend)
    sight = anchor.look(backend)
    is_anchored = anchor.may_add(backend, sight._replace(fence=None)) and not act.dry_run
    if is_anchored and sight.reading.away and not sight.fence:
        raise UnavailableError(
            f"{sight.reading.away} A restore would bring the tenant back, so nothing was destroyed."
        )
    holds = backend.missing._replace(withheld=frozenset(), withholds_all=False)
    whole = backend.missing_only(NOTHING if sight.fence else holds)
    job = partial(_check_and_fence, whole, act)
    try:
        if act.dry_run:
            found = database.read_isolated(job)
        else:
            with suppress(ReadOnlyError):
                if not database.passes:  # An unfinished copy must not sign.
                    seal(backend)
            found = database.write([locks.FENCE, backend.admin.lookup, locks.SEAL], job)
    except RefusedError as error:
        note_refusal(backend, act, error.uid, error.cause)
        raise
    signer, actor, reason = backend.keyrings.latest.signer, act.terms.actor, act.terms.reason
    time = times.to_datetime(times.now()).isoformat()
    facts = {"tenant": tenant, "time": time, "actor": actor, "reason": reason, **found}
    if is_anchored and (not sight.fence or sight.fence.state == DESTROYING):
        anchor.send_behind_the_fence(backend)
    if not act.dry_run:
        database.passes = None
        database.drop()
        backend.cache.clear()
    return _result(facts, signer.verifier, None if act.dry_run else statements.sign(signer, facts))


def verify_statement(statement: str, verifier_key: str) -> Destroyed:
    """Checks a statement that `Tenants.destroy` signed, and returns what it says.

    It needs no master key. It raises `TamperError` unless the signature is by `verifier_key`.
    """
    if not isinstance(statement, str):
        raise TypeError("statement must be the text of a statement.")
    verifier = Verifier.parse(verifier_key)
    return _result(statements.read(statement, verifier), verifier, statement)


def _check_and_fence(backend: Backend, act: Act, transaction: Transaction) -> dict[str, Any]:
    """Checks every session, and fences the store so that no hold can follow the check."""
    its_fence = stored_fence(transaction)
    if not its_fence or its_fence.state not in (COPYING, DESTROYING):
        guard = DestructionGuard(backend, transaction, act)
        guard.check_none_is_missing()
        if guard.holds.on_subjects or guard.holds.on_forks:
            raise RefusedError(_HELD)
        selection, check = Selection(state="with_key"), partial(_check_session, guard)
        for _ in scan(backend, selection, check, _refuse_unread, transaction=transaction):
            pass
    sessions, events, *_ = transaction.rows(audit_queries.TOTALS)[0]
    checkpoint = unchecked_checkpoint(transaction)
    found = {
        "sessions": sessions - len(transaction.rows(audit_queries.SESSION_ROW, uid=ADMIN_UID)),
        "events": events,
        "checkpoint": checkpoint and str(checkpoint),
    }
    if not act.dry_run:
        if not its_fence:  # The end of a backup, or of a store that has moved, is no act.
            record_act(backend, transaction, Terms(), "destroy")
            seal_within(backend, transaction, [ADMIN_UID])
        transaction.write(fence.DELETE, [{}])
        transaction.write(fence.INSERT, [Fence(DESTROYING, b"")._asdict()])
    return found


def _check_session(guard: DestructionGuard, log: Log) -> None:
    if guard.holds.names(log):
        raise RefusedError(_HELD, log.uid)
    guard.check(log)


def _refuse_unread(uid: bytes, error: TamperError) -> None:
    """Stops the destruction at a session that cannot show that it is free of holds."""
    if not isinstance(error, QuarantinedError):
        raise error
    raise RefusedError(
        f"The quarantined session {uid.hex()} may be under a hold. Nothing was destroyed; erase "
        "that session first.",
        uid,
        "quarantined",
    )


def _result(facts: dict[str, Any], verifier: Verifier, statement: str | None) -> Destroyed:
    known = {name: facts[name] for name in Destroyed.__struct_fields__ if name in facts}
    known["time"] = datetime.fromisoformat(known["time"])
    return Destroyed(**known, verifier_key=str(verifier), statement=statement)
