"""Puts a restore on record, and repeats the acts that the anchor has and the database lacks."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.compliance.guards import RefusedError
from turnlog.compliance.repeating import repeat
from turnlog.errors import ConflictError, HoldError, TamperError, UnavailableError
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID
from turnlog.format.ledger import LedgerAct
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend, NoAnchor
from turnlog.log.log import Log
from turnlog.log.missing import NOTHING
from turnlog.log.open import read_by_uid
from turnlog.log.scan import Selection, selected_uids
from turnlog.proof.anchor.acts import DESTROYING
from turnlog.proof.anchor.anchor import Reading, Sight, StoreAnchor, anchor_of
from turnlog.proof.anchor.findings import NAME_ONE
from turnlog.proof.anchor.setting import folder_beside, store_setting
from turnlog.proof.anchor.shelves import NONE, AnchorAwayError
from turnlog.proof.seal import seal
from turnlog.proof.tree import trusted_tree
from turnlog.results import Repeated, Restored
from turnlog.storage import fence, locks, queries
from turnlog.storage.transaction import Transaction

_REASON = "Repeated after a restore."


class RestoreOptions(NamedTuple):
    keep: Collection[bytes]
    detach: bool
    force: bool
    dry_run: bool


def record_restore(backend: Backend, terms: Terms, options: RestoreOptions) -> Restored:
    """Makes this database the live store, or an independent one.

    The anchor hears of it last. So if this is cut off, the store is still behind, and a second call
    finishes the work.
    """
    anchor = anchor_of(backend)
    sight = anchor.look(backend)
    _check_anchor(backend, sight, options)
    # Only this call may open what is withheld, and it sends nothing until it is done.
    whole = copy(backend)
    whole.missing, whole.anchor = NOTHING, NoAnchor()
    for uid in options.keep:
        if not backend.database.read(partial(_has_session, uid)):
            raise ValueError(f"No session has the uid {uid.hex()}, so it cannot be kept.")
    acts = _with_each_session(whole, sight.reading.standing.missing)
    spared = [act for act in acts if act.kind in DESTROYING and act.uid in options.keep]
    acts = [act for act in acts if not (act.kind in DESTROYING and act.uid in options.keep)]
    told = [[_described(whole, act) for act in each] for each in (acts, spared)]
    if options.dry_run:
        return Restored("", *told, dry_run=True, detached=options.detach)
    _check_is_no_original(backend, anchor, sight, acts, options)
    target = _next_anchor(backend, anchor, sight, options)

    checkpoint = _record(whole, terms, spared, options, sight)
    for act in acts:
        try:
            repeat(whole, replace(terms, reason=terms.reason or _REASON), act)
        except RefusedError as error:
            raise HoldError(
                f"A legal hold that the anchor does not know of covers session {error.uid.hex()}, "
                "so its erasure or redaction was not repeated. Release the hold or keep the "
                "session, and call record_restore() again."
            ) from None
    checkpoint = seal(whole) if acts else checkpoint
    _take_anchor(backend, anchor, sight, target, options)
    return Restored(str(checkpoint), *told, dry_run=False, detached=options.detach)


def _check_anchor(backend: Backend, sight: Sight, options: RestoreOptions) -> None:
    """Raises unless the anchor can say what is missing."""
    setting, standing, away = sight.reading
    if sight.fence and sight.fence.state not in (fence.BACKUP, fence.MOVED):
        raise sight.fence.refusal()
    if setting.location is None and not backend.database.in_memory:
        raise ValueError(
            "The store has no anchor, so nothing says which erasures and holds a restore has "
            f"undone. {NAME_ONE}"
        )
    if options.force:
        return
    unknown = (
        "So nothing says which erasures and holds this database lacks, and nothing was changed. To "
        "go on without them, pass force=True."
    )
    if away:
        raise UnavailableError(f"{away} {unknown}")
    if standing.altered:
        raise TamperError(f"{standing.altered} {unknown}")
    if standing.was_replaced:
        raise ConflictError(
            f"The store went on with another anchor, which was not named. {unknown}"
        )


def _check_is_no_original(
    backend: Backend,
    anchor: StoreAnchor,
    sight: Sight,
    acts: Sequence[LedgerAct],
    options: RestoreOptions,
) -> None:
    """Raises if a copy has taken the anchor over, as its acts must not destroy anything here."""
    setting, standing, _ = sight.reading
    if options.force or sight.fence or not (standing.lacked and setting.is_home(anchor.here)):
        return
    first = standing.lacked[0]
    is_taken = first.place != anchor.place_lookup(backend, setting)
    if is_taken and any(act.kind == "restore" for act in first.acts):
        destroying = sum(act.kind in DESTROYING for act in acts)
        lifting = any(act.kind.startswith("release") or act.settings for act in acts)
        if destroying or lifting:
            raise ConflictError(
                "This database has lost nothing: another one took its anchor over, and has since "
                f"made {destroying:,} erasure(s) or redaction(s) of sessions that are here"
                f"{', and changed holds or the policy' * lifting}. Nothing was changed. If that "
                "one was the live store, pass force=True to repeat its acts. If it was only a "
                "copy, detach it, and pass force=True and keep the sessions that a dry run lists."
            )


def _with_each_session(backend: Backend, missing: Sequence[LedgerAct]) -> list[LedgerAct]:
    """Returns the acts to repeat. The destruction of the whole store is an erasure of each."""
    acts = [act for act in missing if act.kind not in ("restore", "destroy")]
    for act in [act for act in missing if act.kind == "destroy"][:1]:
        uids = selected_uids(backend, Selection(state="with_key"))
        acts += [replace(act, kind="erase", target=uid.hex()) for uid in uids]
    return acts


def _described(backend: Backend, act: LedgerAct) -> Repeated:
    session_id = None
    with suppress(TamperError):
        if act.uid != ADMIN_UID:
            session_id = read_by_uid(backend, act.uid, Log.description).get("session_id")
    return Repeated(
        kind=act.kind,
        uid=None if act.uid == ADMIN_UID else act.uid.hex(),
        session_id=session_id,
        items=sorted(each for origin in act.contents for each in origin.ids),
    )


def _next_anchor(
    backend: Backend, anchor: StoreAnchor, sight: Sight, options: RestoreOptions
) -> Reading:
    """Returns the anchor that the store is to go on with, as it stands now."""
    old, beside = sight.reading.setting, folder_beside(anchor.here)
    setting, name = (
        old.owned_by(anchor.here),
        f"{backend.database.store_id.hex()}-{os.urandom(4).hex()}",
    )
    has_moved = sight.fence and sight.fence.state == fence.MOVED and sight.reading.standing.lacked
    if options.detach:
        original = (sight.old or sight.reading).setting.location
        named = sight.wanted or (old.location if sight.old else None)
        setting = setting.at(named or beside or NONE, anchor.here)
        left = None if original == setting.location else original
        return Reading(replace(setting, ledger=name, left=left))
    if sight.wanted is not None:
        setting = setting.at(sight.wanted, anchor.here)
    elif old.is_default and beside and old.location != beside:
        setting = setting.at(beside, anchor.here)
    elif has_moved or (old.is_default and not old.is_home(anchor.here)):
        setting = replace(setting, ledger=name, number=0)  # The other store may be live.
    elif sight.reading.away:
        setting = setting.at(old.location, anchor.here)
    else:
        return sight.reading._replace(setting=setting)
    found = anchor.reading(backend, setting, backend.database.read_in_doubt)
    if found.away:
        raise AnchorAwayError(f"{found.away} Nothing was changed. {NAME_ONE}")
    return found


def _record(
    backend: Backend,
    terms: Terms,
    spared: Sequence[LedgerAct],
    options: RestoreOptions,
    sight: Sight,
) -> Checkpoint:
    """Records the restore and lifts the fence. Returns the first checkpoint of the new origin."""

    def job(transaction: Transaction) -> None:
        if transaction.fence and transaction.fence.state not in (fence.BACKUP, fence.MOVED):
            raise transaction.fence.refusal()
        transaction.write(fence.DELETE, [{}] * bool(transaction.fence))
        more = {
            "kept": sorted({act.uid.hex() for act in spared}),
            # The destruction of a whole store is one act, which cannot be spared in part.
            "spared": sorted({act.hash for act in spared if act.log != ADMIN_UID.hex()}),
            "detached": options.detach,
            "forced": options.force,
        }
        details = {"sealed": before.size} | {key: each for key, each in more.items() if each}
        record_act(backend, transaction, terms, "restore", details)

    backend.checkpoints.forget()
    before = backend.database.read(partial(trusted_tree, backend))
    backend.database.write([backend.admin.lookup, locks.FENCE], job)
    checkpoint = seal(backend)
    if before.checkpoint and checkpoint.origin == before.checkpoint.origin:
        raise TamperError("The admin log is damaged. Restore a backup that verifies.")
    return checkpoint


def _take_anchor(
    backend: Backend, anchor: StoreAnchor, sight: Sight, target: Reading, options: RestoreOptions
) -> None:
    """Adds the new history to the anchor, and makes this database the one that adds to it."""
    sent, old = anchor.send(backend, target), sight.old or sight.reading
    setting = replace(sent.setting, number=sent.standing.number)
    store = partial(store_setting, backend.keyrings.latest, setting=setting)
    backend.database.write([backend.admin.lookup], store)
    is_left = old.standing.number and old.setting.location != setting.location
    is_its_own = old.setting.is_home(anchor.here) and not (options.detach or sight.fence)
    if is_left and is_its_own:
        with suppress(AnchorAwayError, ConflictError):
            anchor.send(backend, old, is_last=True)
    anchor.look(backend)


def _has_session(uid: bytes, transaction: Transaction) -> bool:
    return uid != ADMIN_UID and bool(transaction.rows(queries.SESSION_BY_UID, uid=uid))
