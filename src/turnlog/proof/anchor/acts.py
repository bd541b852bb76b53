"""Turns sealed events into the ledger's acts, and finds which acts a database lacks.

The ledger holds nothing that the logs do not, so an anchor can always be brought up to date.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.kinds import KINDS
from turnlog.format.ledger import LedgerAct, Origin
from turnlog.keys.keyring import Keyring
from turnlog.log.backend import Backend
from turnlog.log.holds import NAME, SUBJECT, Holds, lookup_of
from turnlog.log.log import Log, authentic_event
from turnlog.log.missing import Missing, Names
from turnlog.log.open import open_by_uid
from turnlog.storage import anchor_queries, audit_queries, queries
from turnlog.storage.transaction import Transaction

DESTROYING = "erase", "redact"


def sealed_acts(
    backend: Backend, transaction: Transaction, after: int, last: int
) -> tuple[list[LedgerAct], int]:
    """Returns a batch of the acts between two positions, and the position that it reached."""
    bounds = {"after": after, "last": last, "limit": paging.ROWS}
    rows = transaction.rows(anchor_queries.ANCHORED_EVENTS, **bounds)
    acts = []
    for _, uid, *row in rows:
        with suppress(TamperError):  # A forged event is no act, and `verify` reports it.
            event = authentic_event(backend.keyrings.latest, uid, tuple(row))
            acts += _acts(open_by_uid(backend, transaction, uid, salvage=True), event)
    return acts, rows[-1][0] if len(rows) == paging.ROWS else last


def _acts(log: Log, event: StoredEvent) -> list[LedgerAct]:
    """Returns the acts that an event stands for. Damage may cost them their details."""
    header, details = event.header, dict[str, Any]()
    with suppress(TamperError):
        [details] = log.details([event])
    kind, more = header.kind, dict[str, Any]()
    facts = log.uid.hex(), event.version, event.hash.hex(), header.target.hex()
    if kind == "join_hold":
        return [LedgerAct(kind, *facts, **each) for each in _joined_holds(log, header.target)]
    if kind == "quarantine":
        if not details.get("erased"):
            return []
        kind, more = "erase", {"frees": True}
        with suppress(TamperError):
            erased = open_by_uid(log.backend, log.transaction, header.target, salvage=True)
            more["lookup"] = erased.head.lookup.hex()
    elif kind == "erase":
        kept = [start for start, _, _ in details.get("kept_actors", ())]
        more = {"frees": header.frees, "lookup": log.head.lookup.hex(), "kept_actors": kept}
    elif kind == "redact":
        more = {"contents": _origins(log, header.replaced), "unnames": "unnames" in details}
    elif kind == "resume":
        with suppress(TamperError):
            pauses = log.events(0, event.version - 1, kinds=["pause"], newest_first=True)
            used = islice((each for each in pauses if not each.header.operation), 1)
            more = {"contents": [Origin(each.version, each.hash.hex(), []) for each in used]}
    elif kind == "restore":
        more = {"spared": details.get("spared", [])}
    elif KINDS[kind].hold:
        more = _lookups(log.keyring, kind, details)
        if kind == "hold_subject" and "subject" in more:
            of = bytes.fromhex(more["subject"])
            rows = log.transaction.rows(anchor_queries.DESCRIBED_OF_SUBJECT, subject=of)
            more["sessions"] = sorted(uid.hex() for (uid,) in rows)
    elif kind in ("policy", "retention"):
        keys = *KINDS[kind].structure, *KINDS[kind].hidden
        more = {"settings": {key: details[key] for key in keys if key in details}}
    return [LedgerAct(kind, *facts, **more)]


def _joined_holds(admin: Log, uid: bytes) -> list[dict[str, Any]]:
    """Describes each hold on a session's subject. No session can leave one, so none is missed."""
    with suppress(TamperError):
        log = open_by_uid(admin.backend, admin.transaction, uid, salvage=True)
        placed = Holds(admin.backend, admin.transaction).on_subject(
            log.description().get("subject")
        )
        return [
            _lookups(admin.keyring, "hold_subject", said) | {"sessions": [uid.hex()]}
            for _, said in placed
        ]
    return []


def _lookups(keyring: Keyring, kind: str, details: dict[str, Any]) -> dict[str, Any]:
    """Returns what the ledger has in place of a hold's name and subject."""
    domains = {"name": NAME} | ({"subject": SUBJECT} if KINDS[kind].names_subject else {})
    return {
        key: lookup_of(keyring, domain, details[key]).hex()
        for key, domain in domains.items()
        if key in details
    }


def _origins(log: Log, ids: Sequence[int]) -> list[Origin]:
    """Groups contents by the events that stored them. An erased log's events still say that."""
    wanted, by_event = set(ids), defaultdict[tuple[int, str], list[int]](list)
    with suppress(TamperError):
        if log.head.erased:
            events: Iterable[StoredEvent] = log.events()
        else:
            of_items = log.origins([each for each in ids if each >= 0])
            events = [*of_items, *log.events_at([-each for each in ids if each < 0])]
        for event in {event.version: event for event in events}.values():
            for each in sorted(wanted.intersection(event.digests())):
                by_event[event.version, event.hash.hex()].append(each)
                wanted.remove(each)
    found = [Origin(version, digest, some) for (version, digest), some in by_event.items()]
    return found + [Origin(0, "", sorted(wanted))] * bool(wanted)


def lacking(
    backend: Backend, transaction: Transaction, acts: Sequence[LedgerAct]
) -> list[LedgerAct]:
    """Returns those of `acts` that the database lacks, and that concern something that it has."""

    def has_event(uid: str, version: int, digest: str) -> bool:
        mac = backend.keyrings.latest.event_mac(bytes.fromhex(digest))
        of = {"uid": bytes.fromhex(uid), "version": version, "mac": mac}
        return bool(transaction.rows(queries.HOLDS_EVENT, **of))

    spared, found = {each for act in acts for each in act.spared}, list[LedgerAct]()
    seen = set[tuple[str, str]]()
    # A subject's name is only taken out of holds that have been lifted.
    done = spared | {each.hash for act in acts if act.unnames for each in act.contents}
    for act in acts:
        is_done = act.hash in done or (act.hash, act.name) in seen
        if act.hash in done and act.kind == "release_subject":  # What had joined its hold goes too.
            joined = "join_hold", act.subject, act.name
            found = [each for each in found if (each.kind, each.subject, each.name) != joined]
        if is_done or has_event(act.log, act.version, act.hash):
            continue
        seen.add((act.hash, act.name))
        if act.uid != ADMIN_UID:
            rows = transaction.rows(audit_queries.SESSION_BYTES, uid=act.uid)
            if not rows or (rows[0][-1] is None and act.kind != "reopen"):  # It has no key.
                continue
        if act.kind in ("redact", "resume"):
            held = [e for e in act.contents if not e.hash or has_event(act.log, e.version, e.hash)]
            if not held:
                continue
            act = replace(act, contents=held)
        found.append(act)
    return found


def lost_with_their_sessions(
    acts: Sequence[LedgerAct], transaction: Transaction
) -> list[LedgerAct]:
    """Returns the erasures and the standing holds of sessions that the database has never had."""
    return [
        act
        for act in condensed(acts)
        if act.kind in ("erase", "hold")
        and not transaction.rows(audit_queries.SESSION_BYTES, uid=act.uid)
    ]


def with_joined_holds(acts: Sequence[LedgerAct], transaction: Transaction) -> list[LedgerAct]:
    """Adds a hold for each session that came under a held subject, which the database has lost."""
    in_force = defaultdict[tuple[str, str], list[LedgerAct]](list)
    for act in acts:
        if act.kind == "release_subject":
            in_force.pop((act.subject, act.name), None)
        elif act.sessions:
            in_force[act.subject, act.name].append(act)
    return [act for act in acts if act.kind != "join_hold"] + [
        replace(act, kind="hold", target=uid, subject="", sessions=[])
        for some in in_force.values()
        for act in some
        for uid in act.sessions
        for _, filed, _, key in transaction.rows(
            audit_queries.SESSION_BYTES, uid=bytes.fromhex(uid)
        )
        if key is not None and filed != bytes.fromhex(act.subject)
    ]


def condensed(acts: Sequence[LedgerAct]) -> list[LedgerAct]:
    """Returns the fewest acts that have the same effect, as each restore enters its repeats again.

    Releases come first and holds last, so that no hold stops an erasure that it did not stop then.
    """
    releases: dict[object, LedgerAct] = {}
    others: dict[object, LedgerAct] = {}
    holds: dict[object, LedgerAct] = {}
    for act in acts:
        on, kind = (act.uid, act.subject, act.name), KINDS[act.kind]
        if kind.hold == "placed":
            holds[kind.lifted_by, on] = act
        elif kind.hold == "lifted":
            releases.setdefault((act.kind, on), act)
            holds.pop((act.kind, on), None)
            # An erasure has taken the name, so every hold had been lifted.
            if act.kind == "release" and not act.name:
                holds = {k: e for k, e in holds.items() if (e.kind, e.uid) != ("hold", act.uid)}
        elif act.settings:
            others[act.kind] = act
        else:
            ids = tuple(each for origin in act.contents for each in (origin.version, *origin.ids))
            others.setdefault((act.kind, on, act.unnames, ids), act)
    return [*releases.values(), *others.values(), *holds.values()]


def effect_of(acts: Sequence[LedgerAct], lost: Sequence[LedgerAct]) -> Missing:
    """Works out what has to be refused and honoured until these acts have been repeated."""

    def holds(placing: str) -> dict[bytes, Names]:
        found: dict[bytes, Names] = {}
        for act in acts:
            on, name = bytes.fromhex(act.subject) or act.uid, {bytes.fromhex(act.name)}
            if act.kind == placing and act.name:
                found[on] = found.get(on, frozenset()) | name
            elif act.kind == KINDS[placing].lifted_by and on in found:
                found[on] -= name
        return {on: names for on, names in found.items() if names}

    newest = {act.kind: act.settings for act in acts}
    of_admin = [(act, each) for act in acts if act.uid == ADMIN_UID for each in act.contents]
    resumed = (act for act in acts if act.kind == "resume")
    lifting = (act for act in acts if KINDS[act.kind].hold == "lifted")
    return Missing(
        withheld=frozenset(act.uid for act in acts if act.kind in DESTROYING) - {ADMIN_UID},
        redacted_acts=frozenset(-n for _, each in of_admin for n in each.ids),
        unnamed_acts=frozenset(-n for act, each in of_admin if act.unnames for n in each.ids),
        releases=frozenset(
            (bytes.fromhex(act.subject) or act.uid, bytes.fromhex(act.name)) for act in lifting
        ),
        holds=holds("hold"),
        holds_on_forks=holds("hold_forks"),
        holds_on_subjects=holds("hold_subject"),
        used_pauses=frozenset((act.uid, each.version) for act in resumed for each in act.contents),
        retention=newest.get("retention") or None,
        policy=newest.get("policy") or None,
        erased_ids=frozenset(bytes.fromhex(act.lookup) for act in lost if act.lookup),
        withholds_all="destroy" in newest,
    )
