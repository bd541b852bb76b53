"""Which legal holds are in force: on a session, on a subject, and on a session's forks."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from turnlog.errors import TamperError
from turnlog.format.events import StoredEvent
from turnlog.format.head import Head
from turnlog.format.kinds import KINDS
from turnlog.keys.keyring import Keyring
from turnlog.log.backend import Backend
from turnlog.log.forks import descendants
from turnlog.log.log import Log
from turnlog.log.open import open_admin_log, open_by_uid
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction

Placed = tuple[StoredEvent, dict[str, Any]]
Names = frozenset[str]

NAME, SUBJECT = b"hold", b"subject"  # the domains of their lookups

_ORIGINS_REMEMBERED = 250_000
_STAND_IN = re.compile(r"restored-([0-9]{1,3})-([0-9a-f]{32})")


class _InForce(NamedTuple):
    """The holds of one kind in one log, as of `head`. Threads share it, so `held` never changes."""

    head: Head
    held: dict[Any, dict[str, Placed]]  # by the subject or the uid that they are on, then by name
    inherited: dict[bytes, Names]  # what is known to cover the forks with each origin
    walks: list[dict[bytes, Names]]  # `Holds._by_origin`, once it has been needed
    stand_ins: tuple[str, ...] = ()  # among the subjects

    def placed(self) -> list[Placed]:
        found = (each for by_name in self.held.values() for each in by_name.values())
        return sorted(found, key=lambda each: each[0].version)


class Holds:
    """As one transaction sees them. To rely on the answer, it holds the admin log's lock."""

    def __init__(self, backend: Backend, transaction: Transaction) -> None:
        self._backend, self._transaction = backend, transaction
        self._keyring, self._missing = backend.keyrings.latest, backend.missing
        self._origin_of = self._keyring.origin_lookup

    def read(self) -> "Holds":
        """Reads the admin log now, so that damage to it is not later blamed on a session."""
        _ = self._subjects, self._forks
        return self

    def names(self, log: Log) -> list[str]:
        """The names of all the holds that cover a session."""
        names = {details["name"] for _, details in on_the_session(log)}
        if not log.head.erased:
            names.update(self.of_subject(log.description().get("subject")))
            if "fork" in log.head.counts and self._forks.held:
                names.update(self._from_ancestors(log))
            names.update(self._named(self._missing.holds.get(log.uid, ())))
            names.update(self._missing_on_forks.get(log.uid, ()))
        return sorted(names)

    def of_subject(self, subject: str | None) -> list[str]:
        """The names of the holds on a subject, with those that only the anchor has."""
        names = [details["name"] for _, details in self.on_subject(subject)]
        if subject is not None and (missing := self._missing.holds_on_subjects):
            names += self._named(missing.get(lookup_of(self._keyring, SUBJECT, subject), ()))
        return names

    def on_subject(self, subject: str | None) -> list[Placed]:
        if subject is None or not (held := self._subjects.held):
            return []
        lookup = lookup_of(self._keyring, SUBJECT, subject)
        names = {subject, *self._subjects_standing_in.get(lookup, ())}
        if _STAND_IN.fullmatch(subject):
            names.update(e for e in held if lookup_of(self._keyring, SUBJECT, e) == lookup)
        return [placed for each in sorted(names) for placed in held.get(each, {}).values()]

    def on_forks_of(self, uid: bytes) -> dict[str, Placed]:
        """The holds that were placed on this session with its forks, by name."""
        return self._forks.held.get(uid, {})

    def inherited(self, origin: bytes) -> Names:
        """The holds that cover a fork with this origin, as the index of forks has it."""
        return self._by_origin.get(origin, frozenset())

    @property
    def on_subjects(self) -> list[Placed]:
        return self._subjects.placed()

    @property
    def on_forks(self) -> list[Placed]:
        return self._forks.placed()

    @cached_property
    def _admin(self) -> Log:
        return open_admin_log(self._backend, self._transaction)

    @cached_property
    def _subjects(self) -> _InForce:
        return _remembered(self._admin, "hold_subject")

    @cached_property
    def _forks(self) -> _InForce:
        return _remembered(self._admin, "hold_forks")

    @cached_property
    def _subjects_standing_in(self) -> dict[bytes, list[str]]:
        found: dict[bytes, list[str]] = {}
        for subject in self._subjects.stand_ins:
            found.setdefault(lookup_of(self._keyring, SUBJECT, subject), []).append(subject)
        return found

    @cached_property
    def _missing_on_forks(self) -> dict[bytes, list[str]]:
        found: dict[bytes, list[str]] = {}
        for uid, names in self._missing.holds_on_forks.items():
            for fork in descendants(self._backend, self._transaction, [uid]):
                found.setdefault(fork, []).extend(self._named(names))
        return found

    def _named(self, lookups: Iterable[bytes]) -> list[str]:
        return [name_of(self._keyring, each) for each in sorted(lookups)]

    def _from_ancestors(self, log: Log) -> Names:
        """Climbs from a fork to its ancestors, and stops at one whose holds are known."""
        known, climbed, names = self._forks.inherited, [], frozenset[str]()
        if len(known) > _ORIGINS_REMEMBERED:
            known.clear()
        origin = _origin(log)
        while origin:
            if (found := known.get(origin)) is not None:
                names = found
                break
            if not (step := self._parent(log, origin)):
                names = known[origin] = self._from_above(log, origin)
                break
            climbed.append((origin, step[0].uid))
            log, origin = step
        for origin, uid in reversed(climbed):
            own = self.on_forks_of(uid)
            names = known[origin] = names.union(own) if own else names
        return names

    def _parent(self, log: Log, origin: bytes) -> tuple[Log, bytes] | None:
        """Returns a fork's parent and the parent's own origin.

        None if erasure or damage hides them.
        """
        with suppress(TamperError):
            [details] = log.details([log.event(1)])
            uid = bytes.fromhex(details.get("origin", {}).get("uid", ""))
            if self._origin_of(uid) == origin:
                found = open_by_uid(self._backend, self._transaction, uid)
                return found, _origin(found)
        return None

    def _from_above(self, log: Log, origin: bytes) -> Names:
        """The holds that cover a fork whose parent cannot be found from it."""
        if not log.head.erased:
            return self.inherited(origin)
        # A covered fork cannot be erased, so this one is either older than the holds or outside
        # them. An earlier walk therefore still has the answer.
        if not (walks := self._forks.walks):
            walks.append(self._by_origin)
        return walks[0].get(origin, frozenset())

    @cached_property
    def _by_origin(self) -> dict[bytes, Names]:
        """Walks down from each held session to all that descend from it."""
        found: dict[bytes, Names] = {}
        pending = [(uid, frozenset[str]()) for uid in self._forks.held]
        while pending:
            uid, names = pending.pop()
            before = found.get(origin := self._origin_of(uid), frozenset())
            if (names := names.union(before, self.on_forks_of(uid))) != before:
                found[origin] = names
                rows = self._transaction.rows(queries.FORKS, origin=origin)
                pending += [(fork, names) for fork, _ in rows if isinstance(fork, bytes)]
        return found


def on_the_session(log: Log) -> Iterator[Placed]:
    return iter(_in_force(log, "hold").placed())


def own_holds_named(log: Log, name: str) -> list[str]:
    """Returns the session's own holds that go by a name. Asking again reads only newer events."""
    held = _remembered(log, "hold").held.get(b"", {})
    return [name] if name in held else going_by(log.keyring, name, held)


def going_by(keyring: Keyring, name: str, names: Iterable[str]) -> list[str]:
    """Returns those of `names` that are this name, or where one stands in for the other."""
    lookup, stands_in = lookup_of(keyring, NAME, name), bool(_STAND_IN.fullmatch(name))
    worth_a_hash = (e for e in names if stands_in or e == name or e.startswith("restored-"))
    return [each for each in worth_a_hash if lookup_of(keyring, NAME, each) == lookup]


def stand_in(keyring: Keyring, lookup: bytes) -> str:
    """Returns a name for a hold or a subject of which the anchor has only the lookup."""
    return f"restored-{keyring.generation}-{lookup.hex()}"


def name_of(keyring: Keyring, lookup: bytes) -> str:
    """Returns the name of a hold of which the anchor has only the lookup."""
    return "default" if lookup == lookup_of(keyring, NAME, "default") else stand_in(keyring, lookup)


def lookup_of(keyring: Keyring, domain: bytes, name: str) -> bytes:
    """Returns the lookup of a hold's name or of a subject. A stand-in has the same one."""
    if match := _STAND_IN.fullmatch(name):
        return keyring.renewed_since(int(match[1]), bytes.fromhex(match[2]))
    return keyring.lookup(domain, name.encode())


def _origin(log: Log) -> bytes:
    return log.event(1).header.origin if "fork" in log.head.counts else b""


def _remembered(log: Log, placing: str) -> _InForce:
    """Goes on from the last reading, unless a redaction or a restore has made that untrue."""
    readings = log.backend.cache.holds
    last = readings.get(placing)
    if last and last.head.hash != log.head.hash:
        old = last.head
        if old.redactions != log.head.redactions or not log.descends_from(old):
            last = None
    readings[placing] = found = _in_force(log, placing, last)
    return found


def _in_force(log: Log, placing: str, last: _InForce | None = None) -> _InForce:
    """Applies the events since `last`. A name is only held when free, and released when held."""
    kinds, counts = (placing, str(KINDS[placing].lifted_by)), log.head.counts
    if counts.get(kinds[0], 0) == counts.get(kinds[1], 0):
        return _InForce(log.head, {}, {}, [])
    last = last or _InForce(Head(), {}, {}, [])
    events = list(log.events(last.head, kinds=kinds))
    if not events:
        return last._replace(head=log.head)
    changed: dict[Any, dict[str, Placed]] = {}
    for event, details in zip(events, log.details(events), strict=True):
        on = details.get("subject") if placing == "hold_subject" else event.header.target
        # An erasure takes a session's names of holds, and the subject of one that was lifted.
        if on is not None and "name" in details:
            if on not in changed:
                changed[on] = dict(last.held.get(on, ()))
            if event.header.kind == placing:
                changed[on][details["name"]] = event, details
            else:
                changed[on].pop(details["name"], None)
    held = last.held | changed
    for on in [on for on, by_name in changed.items() if not by_name]:
        del held[on]
    standing_in = (on for on in {*last.stand_ins, *changed} if on in held and isinstance(on, str))
    return _InForce(log.head, held, {}, [], tuple(filter(_STAND_IN.fullmatch, standing_in)))
