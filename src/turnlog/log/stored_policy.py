"""Reads the policy from the admin log, and notices in a write's transaction that it has changed.

Each change rewrites one row of the store's state, which every write fetches with the fence. The
row is only a signal. What a process obeys always comes from the admin log.
"""

from typing import TypeVar

from turnlog.errors import ConflictError, TamperError, damaged, what_is_wrong
from turnlog.format.events import ADMIN_UID
from turnlog.items.masks import NAMED_MASKS, Mask
from turnlog.log.backend import Backend
from turnlog.log.clock import last_reading
from turnlog.log.details import edited
from turnlog.log.log import Details, Log, authentic_event
from turnlog.log.open import open_by_uid
from turnlog.log.policy import InForce, Masking, Rules
from turnlog.storage import queries
from turnlog.storage.fence import POLICY_ROW
from turnlog.storage.transaction import Transaction

T = TypeVar("T")


class MasksChangedError(ConflictError):
    """The content of a write was masked under an earlier policy. Its writer masks it again."""


def in_force(backend: Backend, transaction: Transaction) -> InForce:
    """Returns what writes obey now. In a write it runs no statement, unless that has changed."""
    policy, mark = backend.policy, transaction.policy_mark
    if not transaction.writing:
        mark = next(iter(transaction.rows(queries.STATE_BY_NAME, name=POLICY_ROW)), [None])[0]
    last, source = policy.last, (mark, backend.missing.policy)
    if last.source != source:
        rules = with_missing(backend, stored_rules(backend, transaction))
        masking, clock = last.masking, None
        if masking.names != rules.masks:
            masking = Masking(policy.own, rules.masks)
        if rules.expire_after is not None:
            clock = last_reading(backend.keyrings.latest, transaction)
        policy.last = last = InForce(source, rules, masking, clock)
    return last


def check_masks(log: Log, used: Masking) -> None:
    """Raises MasksChangedError unless these masks are the ones in force."""
    if in_force(log.backend, log.transaction).masking is not used:
        raise MasksChangedError("The store's masks have changed. Nothing was recorded; try again.")


def with_missing(backend: Backend, rules: Rules) -> Rules:
    """Adds the protections of a policy that the anchor has and the database lacks."""
    if not (details := backend.missing.policy):
        return rules
    return rules._replace(
        masks=tuple(sorted({*rules.masks, *details["masks"]})),
        require_subject=rules.require_subject or details["require_subject"],
    )


def stored_rules(backend: Backend, transaction: Transaction) -> Rules:
    """Reads the newest `policy` event, also past a damaged head. If it cannot, it raises."""

    def newest_in_the_index() -> list[tuple[object, ...]]:
        bounds = {"uid": ADMIN_UID, "kind": "policy", "version": 2**62, "limit": 1}
        return transaction.rows(queries.EVENTS_OF_KIND, **bounds)

    def read(admin: Log) -> Rules:
        if admin.damage:
            events = [authentic_event(admin.keyring, ADMIN_UID, r) for r in newest_in_the_index()]
        else:
            events = [*admin.events(kinds=["policy"])][-1:]
        if any(event.header.kind != "policy" for event in events):
            raise damaged("an event is filed under another kind", ADMIN_UID)
        return Rules.of(admin.details(events)[0]) if events else Rules()

    try:
        admin = open_by_uid(backend, transaction, ADMIN_UID)
    except TamperError:  # as when the store has no admin log yet
        if not newest_in_the_index():
            return Rules()
    else:
        try:
            return read(admin)
        except TamperError:
            pass  # A redaction of its reason may have committed meanwhile.
    try:
        return read(open_by_uid(backend, transaction, ADMIN_UID, salvage=True))
    except TamperError as error:
        what = f"its policy cannot be read, as in the admin log {what_is_wrong(error)}"
        raise damaged(what) from None


def mask_for_acts(backend: Backend, transaction: Transaction) -> Mask | None:
    """Returns the named masks for the words of an act, such as an erasure's reason.

    If the policy cannot be read, that is all of them, so that the act can still be done.
    """
    try:
        return in_force(backend, transaction).masking.named
    except TamperError:
        return Masking(None, tuple(NAMED_MASKS)).named


def masked_act(log: Log, kind: str, details: Details) -> Details:
    """Applies the named masks to what people wrote in the details of an act."""
    mask = mask_for_acts(log.backend, log.transaction)
    return edited(kind, details, mask.item, mask.data) if mask else details


def masked_now(backend: Backend, text: T) -> T:
    """Blocks, and applies every mask to a text that no event's details take, as a replacement."""
    mask = backend.database.read(lambda transaction: mask_for_acts(backend, transaction))
    own = backend.policy.masked(text)
    return mask.data(own) if mask else own
