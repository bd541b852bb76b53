"""Puts a restore on record, and repeats the acts that the anchor has and the database lacks."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.compliance.guards import RefusedError
from turnlog.compliance.repeating import lift_unnamed, repeat
from turnlog.errors import ConflictError, HoldError, TamperError, UnavailableError
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID
from turnlog.format.ledger import LedgerAct
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.forks import forks_of
from turnlog.log.log import Log
from turnlog.log.missing import NOTHING
from turnlog.log.open import quarantined_uids, read_by_uid
from turnlog.log.scan import Selection, selected_uids
from turnlog.proof.anchor.acts import DESTROYING, condensed
from turnlog.proof.anchor.anchor import StoreAnchor, anchor_of
from turnlog.proof.anchor.findings import NAME_ONE, WENT_ON_ELSEWHERE
from turnlog.proof.anchor.looking import Reading, Sight
from turnlog.proof.anchor.setting import store_setting
from turnlog.proof.anchor.shelves import AnchorAwayError
from turnlog.proof.seal import seal
from turnlog.proof.tree import trusted_tree
from turnlog.results import Repeated, Restored
from turnlog.storage import fence, locks, queries
from turnlog.storage.transaction import Transaction

_REASON = "Repeated after a restore."
_WHAT_IS_MISSING = (
    "which erasures and holds this database lacks. Nothing was changed. To go on without them, "
    "pass force=True."
)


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

    def is_spared(act: LedgerAct) -> bool:
        return act.kind in DESTROYING and act.uid in options.keep

    anchor = anchor_of(backend)
    sight = anchor.look(backend)
    _check_anchor(backend, sight, options)
    # Only this call may open what is withheld, and it sends nothing until it is done.
    whole, standing = backend.missing_only(NOTHING), sight.reading.standing
    for uid in options.keep:
        if not backend.database.read(partial(_has_session, uid)):
            raise ValueError(f"No session has the uid {uid.hex()}, so it cannot be kept.")
    acts = _with_each_session(whole, standing.missing)
    spared = [act for act in acts if is_spared(act)]
    acts = condensed([act for act in acts if not is_spared(act)])
    # Nothing lifts a hold in the log of a quarantined session. `erase_quarantined` takes `force`.
    frozen = backend.database.read(partial(quarantined_uids, whole))
    stuck = [act for act in acts if act.kind == "release" and act.uid in frozen]
    acts = [act for act in acts if act not in stuck]
    foreign = {act.hash for act in (*standing.foreign, *standing.declined)}
    told = [
        [_described(whole, act, act.hash in foreign) for act in each]
        for each in (acts, condensed(spared) + condensed(standing.declined) + stuck, standing.lost)
    ]
    erased = [act.uid for act in acts if act.kind == "erase"]
    forks = backend.database.read(lambda transaction: forks_of(whole, transaction, erased))
    result = partial(Restored, forks=forks, dry_run=options.dry_run, detached=options.detach)
    if options.dry_run:
        return result("", *told)
    _check_none_is_foreign(acts, foreign, options)
    target = anchor.lookout.after_a_restore(backend, sight, detach=options.detach)
    if target.away:
        raise AnchorAwayError(f"{target.away} Nothing was changed. {NAME_ONE}")

    checkpoint = _record(whole, terms, spared, standing.lost, options)
    terms = replace(terms, reason=terms.reason or _REASON)
    lift_unnamed(whole, terms, acts)
    for act in acts:
        try:
            repeat(whole, terms, act)
        except RefusedError as error:
            raise HoldError(
                f"A legal hold that the anchor does not know of covers session {error.uid.hex()}, "
                "so its erasure or redaction was not repeated. Release the hold or keep the "
                "session, and call record_restore() again."
            ) from None
    checkpoint = seal(whole) if acts else checkpoint
    _take_anchor(backend, anchor, sight, target, options)
    return result(str(checkpoint), *told)


def _check_anchor(backend: Backend, sight: Sight, options: RestoreOptions) -> None:
    """Raises unless the anchor can say what is missing."""
    _, standing, away = sight.reading
    _check_may_be_lifted(sight.fence)
    if sight.lacks_an_anchor(backend):
        raise ValueError(
            "The store has no anchor, so nothing says which erasures and holds a restore has "
            f"undone. {NAME_ONE}"
        )
    if options.force:
        return
    unknown = f"So nothing says {_WHAT_IS_MISSING}"
    if away:
        raise UnavailableError(f"{away} {unknown}")
    if standing.altered:
        raise TamperError(f"{standing.altered} {unknown}")
    if standing.was_replaced:
        raise ConflictError(f"{WENT_ON_ELSEWHERE} Nothing else says {_WHAT_IS_MISSING}")
    if anchor_of(backend).lookout.is_untried(sight) and not options.detach:
        raise ConflictError(
            f"The anchor {sight.reading.setting.location!r} has no entry of this store, so check "
            f"its name. If the store never had an anchor, nothing says {_WHAT_IS_MISSING}"
        )


def _check_may_be_lifted(found: fence.Fence | None) -> None:
    """Raises at any fence but that of a backup or of a store that has moved."""
    if found and found.state not in (fence.BACKUP, fence.MOVED):
        raise found.refusal()


def _check_none_is_foreign(
    acts: Sequence[LedgerAct], foreign: Collection[str], options: RestoreOptions
) -> None:
    """Raises if another database has destroyed something, as that may have been only a copy."""
    uids = {act.uid for act in acts if act.kind in DESTROYING and act.hash in foreign} - {ADMIN_UID}
    if uids and not options.force:
        raise ConflictError(
            f"Another database with this anchor has erased or redacted {len(uids):,} session(s) "
            f"that are here, such as {min(uids).hex()}. Nothing was changed. If that one was the "
            "live store, pass force=True to repeat its acts. If it was only a copy, detach it, "
            "and keep those sessions here."
        )


def _with_each_session(backend: Backend, missing: Sequence[LedgerAct]) -> list[LedgerAct]:
    """Returns the acts to repeat. The destruction of the whole store is an erasure of each."""
    acts = [act for act in missing if act.kind not in ("restore", "destroy")]
    for act in [act for act in missing if act.kind == "destroy"][:1]:
        uids = selected_uids(backend, Selection(state="with_key"))
        acts += [replace(act, kind="erase", target=uid.hex()) for uid in uids]
    return acts


def _described(backend: Backend, act: LedgerAct, is_foreign: bool) -> Repeated:
    session_id = None
    with suppress(TamperError):
        if act.uid != ADMIN_UID:
            session_id = read_by_uid(backend, act.uid, Log.description).get("session_id")
    return Repeated(
        kind=act.kind,
        uid=None if act.uid == ADMIN_UID else act.uid.hex(),
        session_id=session_id,
        items=sorted(act.ids),
        foreign=is_foreign,
    )


def _record(
    backend: Backend,
    terms: Terms,
    spared: Sequence[LedgerAct],
    lost: Sequence[LedgerAct],
    options: RestoreOptions,
) -> Checkpoint:
    """Records the restore and lifts the fence. Returns the first checkpoint of the new origin."""

    def job(transaction: Transaction) -> None:
        _check_may_be_lifted(transaction.fence)
        transaction.write(fence.DELETE, [{}] * bool(transaction.fence))
        more = {
            "kept": sorted({act.uid.hex() for act in spared}),
            # The destruction of a whole store is one act, which cannot be spared in part.
            "spared": sorted({act.hash for act in spared if act.log != ADMIN_UID.hex()}),
            "lost_holds": sorted({act.uid.hex() for act in lost if act.kind == "hold"}),
            # No row here has these ids, so nothing else would keep an import from reviving them.
            "erased_ids": [[generation, act.lookup] for act in lost if act.lookup],
            "detached": options.detach,
            "forced": options.force,
        }
        details = {"sealed": before.size} | {key: each for key, each in more.items() if each}
        record_act(backend, transaction, terms, "restore", details)

    generation = backend.keyrings.latest.generation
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
    # A backup from before an upgrade looks in the default anchor, even if that has no entry yet.
    is_left = (old.standing.number or sight.old) and old.setting.location != setting.location
    if is_left and not options.detach:
        anchor.went_over_to = setting.location
        if not sight.fence:
            anchor.mark_the_end(backend, old)
    anchor.look(backend)


def _has_session(uid: bytes, transaction: Transaction) -> bool:
    return uid != ADMIN_UID and bool(transaction.rows(queries.SESSION_BY_UID, uid=uid))
