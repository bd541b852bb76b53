"""Holds a session's rows in the audit index to a replay of its log."""

from functools import cached_property
from typing import Any

from turnlog.format import items
from turnlog.format.events import details_id
from turnlog.format.kept_actors import KeptActors
from turnlog.indexes.audit import index_row
from turnlog.proof.replay import Replay, Step
from turnlog.storage import index_queries
from turnlog.storage.transaction import Reader

_DIFFERS = "its row in the audit index differs from the log"


class IndexCheck:
    def __init__(self, replay: Replay) -> None:
        self._replay, self._keyring = replay, replay.scope.keyring
        self._unsettled: dict[
            int, object
        ] = {}  # indexed actors, where a redaction took the details
        self._wrong: list[int] = []
        self._lookups: dict[object, bytes | None] = {}

    def see(self, step: Step) -> None:
        replay = self._replay
        if not step.batch:
            return
        first = step.batch[0].version
        for _, version, *stored, actor in replay.rows.index(first, step.batch[-1].version):
            if not isinstance(version, int):
                continue  # The check of the leaves reports it.
            event = step.batch[version - first]
            sound = tuple(stored) == index_row(None, replay.uid, event, None)[:-1]
            if self._keyring and sound:
                if plaintext := step.plaintexts.get(details_id(version)):
                    sound = actor == self._lookup(items.decode(plaintext))
                elif not event.header.details or replay.is_keyless:
                    sound = actor == self._lookup(self._kept.details(version))
                else:
                    self._unsettled[version] = actor
            if not sound and len(self._wrong) < 10:
                self._wrong.append(version)

    def end(self) -> None:
        """Damage to the log would make its rows look wrong too, so this is for a sound one."""
        for version, actor in self._unsettled.items():
            if actor != self._lookup(self._replay.details(version)):
                self._wrong.append(version)
        for version in self._wrong:
            self._replay.problem(version, _DIFFERS)

    def _lookup(self, details: dict[str, Any]) -> bytes | None:
        actor = details.get("actor")
        if self._keyring and actor not in self._lookups:
            self._lookups[actor] = self._keyring.actor_lookup(actor)
        return self._lookups[actor]

    @cached_property
    def _kept(self) -> KeptActors:
        replay = self._replay
        erasure = replay.details(replay.rows.counts[1]) if replay.is_keyless else {}
        return KeptActors(erasure.get("kept_actors", ()))


def extent_problems(transaction: Reader, leaves: int) -> list[str]:
    """Rows are checked by their leaves, so each needs one. The index may end early."""
    [(count, lowest, highest)] = transaction.rows(index_queries.EXTENT)
    if count and not (lowest == 1 and highest == count <= leaves):
        return ["its audit index has gaps, or rows that no sealed event accounts for"]
    return []
