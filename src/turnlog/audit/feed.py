"""The change feed: the sealed events in the order of their positions."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from turnlog.audit.seal import seal
from turnlog.audit.tree import Tree
from turnlog.errors import TamperError, damaged
from turnlog.format.kinds import RECORD_KINDS, without_content
from turnlog.log import read, records
from turnlog.log.admin import targets_of
from turnlog.log.backend import Backend
from turnlog.log.find import inspect_uid
from turnlog.results import Change, Event
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction

_Found = tuple[str | None, dict[int, Event]]


def feed(backend: Backend, after: int, limit: int) -> list[Change]:
    if not backend.database.read_only:
        seal(backend)
    return backend.database.read_isolated(partial(_page, backend, after, limit))


def _page(backend: Backend, after: int, limit: int, transaction: Transaction) -> list[Change]:
    tree = Tree(transaction, backend.keyrings.latest.signer.verifier)
    if after > tree.size:
        raise ValueError(
            f"The feed ends at position {tree.size:,}, before {after:,}. After a restore, go "
            "back to the position that the admin log's restore event gives as `sealed`."
        )
    leaves = tree.leaves(after, limit)
    wanted: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for _, uid, version, digest in leaves:
        wanted[uid][version] = digest
    found = {uid: _events(backend, transaction, uid, hashes) for uid, hashes in wanted.items()}
    return [
        Change(
            position=position,
            origin=tree.checkpoint.origin if tree.checkpoint else "",
            uid=uid.hex(),
            event=found[uid][1].get(version),
            session_id=found[uid][0],
        )
        for position, uid, version, _ in leaves
    ]


def _events(
    backend: Backend, transaction: Transaction, uid: bytes, hashes: dict[int, bytes]
) -> _Found:
    rows: Sequence[tuple[int, bytes, bytes]] = []
    try:
        rows = transaction.rows(queries.EVENTS_AMONG, uid=uid, numbers=[*hashes])
        log = inspect_uid(backend, transaction, uid)
        stored = [records.read_event(log.keyring, uid, row) for row in rows]
        if {event.version: event.hash for event in stored} != hashes:
            raise damaged("it lacks events that were sealed", uid)
        events = {each.version: _without_talk(each) for each in read.public_events(log, stored)}
        return log.description().get("session_id"), events
    except TamperError:
        if uid not in targets_of(backend, transaction, "quarantine"):
            raise
    # Of a quarantined session, the feed gives the headers that are still sound.
    events = {}
    for row in rows:
        with suppress(TamperError):
            event = records.read_event(backend.keyrings.latest, uid, row)
            if event.hash == hashes[event.version]:
                events[event.version] = read.public_event(event, {})
    return None, events


def _without_talk(event: Event) -> Event:
    """The feed holds no item, so nor does it hold the copies in a run's records."""
    if event.kind not in RECORD_KINDS:
        return event
    return replace(event, details=without_content(event.kind, event.details))
