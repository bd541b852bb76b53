"""The change feed: the sealed events in the order of their positions."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from turnlog.errors import QuarantinedError, TamperError, damaged
from turnlog.format.kinds import CONTENT_KINDS, without_content
from turnlog.log.admin import opened_past_damage
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid
from turnlog.log.scan import OnProblem, Problems
from turnlog.proof.seal import seal
from turnlog.proof.tree import Tree
from turnlog.results import Change, Event, Problem
from turnlog.sessions import read
from turnlog.storage.transaction import Transaction

_Found = tuple[str | None, dict[int, Event]]
_Damage = dict[bytes, TamperError]  # by uid


def feed(backend: Backend, after: int, limit: int, on_problem: OnProblem | None) -> list[Change]:
    """Returns a page of changes. An event that damage has made unreadable keeps its position."""
    unsealable: list[Problem] = []
    if not backend.database.read_only:
        seal(backend, on_problem=unsealable.append)
    changes, damage = backend.database.read_isolated(partial(_page, backend, after, limit))
    problems = Problems(on_problem)
    for uid, error in damage.items():
        problems.add(uid, error)
    if len(changes) < limit:  # What could not be sealed is missing from the feed's end.
        for problem in unsealable:
            problems.add(bytes.fromhex(problem.uid or ""), damaged(problem.what))
    problems.raise_unless_told(changes)
    return changes


def _page(
    backend: Backend, after: int, limit: int, transaction: Transaction
) -> tuple[list[Change], _Damage]:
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
    reader = _LeafReader(backend, transaction)
    found = {uid: reader.events(uid, hashes) for uid, hashes in wanted.items()}
    changes = [
        Change(
            position=position,
            origin=tree.checkpoint.origin if tree.checkpoint else "",
            uid=uid.hex(),
            event=found[uid][1].get(version),
            session_id=found[uid][0],
        )
        for position, uid, version, _ in leaves
    ]
    return changes, reader.damage


class _LeafReader:
    """Reads the events that leaves name, and collects the damage that it meets."""

    def __init__(self, backend: Backend, transaction: Transaction) -> None:
        self._backend, self._transaction = backend, transaction
        self.damage: _Damage = {}

    def events(self, uid: bytes, hashes: dict[int, bytes]) -> _Found:
        """Returns the session's id, and those of the events that can be read, by version."""
        session_id, events = None, {}
        try:
            log = open_by_uid(self._backend, self._transaction, uid)
            try:
                events = self._whole(log, hashes)
            except TamperError as error:
                self.damage.setdefault(uid, error)
                for version, digest in hashes.items():
                    with suppress(TamperError):
                        events |= self._whole(log, {version: digest})
            session_id = log.description().get("session_id")
        except QuarantinedError:
            return None, self._headers(uid, hashes)
        except TamperError as error:
            self.damage.setdefault(uid, error)
        return session_id, events

    def _whole(self, log: Log, hashes: dict[int, bytes]) -> dict[int, Event]:
        stored = log.events_at(list(hashes))
        if {event.version: event.hash for event in stored} != hashes:
            raise damaged("it lacks events that were sealed", log.uid)
        details = opened_past_damage(log, stored, self.damage.setdefault)
        return {e.version: _without_content(e) for e in map(read.public_event, stored, details)}

    def _headers(self, uid: bytes, hashes: dict[int, bytes]) -> dict[int, Event]:
        """Returns the events of a quarantined session whose headers are still sound."""
        events = {}
        with suppress(TamperError):
            log = open_by_uid(self._backend, self._transaction, uid, salvage=True)
            for version, digest in hashes.items():
                with suppress(TamperError):
                    if (event := log.event(version)).hash == digest:
                        events[version] = read.public_event(event, {})
        return events


def _without_content(event: Event) -> Event:
    """Takes the content out of a run's record or an annotation, as the feed holds none."""
    if event.kind not in CONTENT_KINDS:
        return event
    return replace(event, details=without_content(event.kind, event.details))
