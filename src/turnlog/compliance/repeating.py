"""Repeats one act of the anchor's ledger, which has no names, reasons or patterns.

Repeating an act twice does no more than repeating it once.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from turnlog.compliance import erase
from turnlog.compliance.guards import REPEATING, Act, set_retention
from turnlog.compliance.holds import lift_or_place, lift_or_place_on_forks, lift_or_place_on_subject
from turnlog.compliance.in_quarantine import empty_quarantined, erase_quarantined, hold_quarantined
from turnlog.compliance.policy import repeat_policy
from turnlog.compliance.redact import redact_session
from turnlog.compliance.redact_store import empty_acts, forget_subject
from turnlog.compliance.searches import ListedSearch, SearchScope
from turnlog.errors import QuarantinedError
from turnlog.format.events import ADMIN_UID
from turnlog.format.ledger import LedgerAct
from turnlog.items import REPLACEMENT
from turnlog.log.admin import opened
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend
from turnlog.log.holds import SUBJECT, Holds, lookup_of, name_of, on_the_session, stand_in
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid, read_by_uid
from turnlog.log.scan import Selection, scan
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction

_Repeat = Callable[[Backend, Terms, LedgerAct], object]


def repeat(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    """Does what the act did. It raises RefusedError if a hold forbids that now."""
    try:
        _BY_KIND[act.kind](backend, terms, act)
    except QuarantinedError as error:
        if error.has_key:
            _in_quarantine(backend, terms, act)


def lift_unnamed(backend: Backend, terms: Terms, acts: Sequence[LedgerAct]) -> None:
    """Lifts each hold whose subject's name was later erased, as its release may no longer say."""

    def job(transaction: Transaction) -> None:
        for event, said in Holds(backend, transaction).on_subjects:
            if event.hash.hex() in unnamed:
                names = said["subject"], said["name"]
                lift_or_place_on_subject(backend, terms, *names, False, transaction)

    if unnamed := {each.hash for act in acts if act.unnames for each in act.contents}:
        backend.database.write([backend.admin.lookup], job)


def _in_quarantine(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    """Repeats an act on a quarantined session. Its id is free already, and no run resumes in it."""
    repeating = Act(REPEATING, terms, False)
    if act.kind == "erase":
        erase_quarantined(backend, repeating, act.uid, force=True)
    elif act.kind == "redact":
        empty_quarantined(backend, repeating, act.uid, act.ids)
    elif act.kind == "hold":
        hold_quarantined(backend, terms, act.uid)
    elif act.kind in ("hold_forks", "release_forks") and act.name:
        change = act.uid, _name(backend, act), act.kind == "hold_forks"
        job = partial(lift_or_place_on_forks, backend, terms, *change)
        backend.database.write([backend.admin.lookup], job)


def _erase(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    def kept_actors(log: Log) -> list[str]:
        events = log.events_at([each for each in act.kept_actors if each <= log.head.version])
        return [details["actor"] for details in log.details(events) if "actor" in details]

    keep = read_by_uid(backend, act.uid, kept_actors)
    erase.erase_by_uid(backend, Act(REPEATING, terms, False, act.frees), act.uid, keep)


def _redact(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    def subjects(admin: Log) -> set[str]:
        events = admin.events_at([-each for each in ids if -each <= admin.head.version])
        return {details["subject"] for details in opened(admin, events) if "subject" in details}

    ids, repeating = act.ids, Act(REPEATING, terms, False)
    if act.uid != ADMIN_UID:
        if session_id := read_by_uid(backend, act.uid, Log.description).get("session_id"):
            search = ListedSearch(REPLACEMENT, SearchScope(set(ids)))
            redact_session(backend, backend.ref(session_id), repeating, search, act.uid)
    elif act.unnames:
        for subject in read_by_uid(backend, ADMIN_UID, subjects):
            forget_subject(backend, repeating, subject)
    else:
        empty_acts(backend, repeating, {-each for each in ids})


def _hold(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    def job(log: Log) -> None:
        held, forks = act.kind.startswith("hold"), act.kind.endswith("forks")
        if act.name:
            lift_or_place(log, terms, _name(backend, act), held=held, forks=forks, own=not forks)
        elif not held:  # An erasure has since taken the name, so every hold had been lifted.
            for _, details in list(on_the_session(log)):
                lift_or_place(log, terms, details["name"], held=False, forks=False)

    _write(backend, act.uid, job)


def _hold_subject(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    def subject_of(log: Log) -> str | None:
        subject: str | None = log.description().get("subject")
        return subject if subject and lookup_of(keyring, SUBJECT, subject) == lookup else None

    if not (act.subject and act.name):  # The subject has since been erased, so it was lifted.
        return
    keyring, lookup = backend.keyrings.latest, bytes.fromhex(act.subject)
    rows = backend.database.read(lambda tx: tx.rows(queries.OF_SUBJECT, subject=lookup))
    named = scan(backend, Selection(uids=[uid for uid, _ in rows]), subject_of, lambda *_: None)
    names = next(named, stand_in(keyring, lookup)), _name(backend, act)
    job = partial(lift_or_place_on_subject, backend, terms, *names, act.kind == "hold_subject")
    backend.database.write([backend.admin.lookup], job)


def _name(backend: Backend, act: LedgerAct) -> str:
    return name_of(backend.keyrings.latest, bytes.fromhex(act.name))


def _resume(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    """Uses the approval up. The run then reads as lost, as its records are."""

    def job(log: Log) -> None:
        if log.head.paused in [pause.version for pause in act.contents]:
            record(log, terms, Draft("resume"))

    _write(backend, act.uid, job)


def _reopen(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    _write(backend, act.uid, partial(erase.free_the_id, terms=terms), erased=True)


def _retention(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    if act.settings:
        minimum = timedelta(seconds=act.settings["seconds"])
        set_retention(backend, terms, minimum, act.settings.get("allow", []), force=True)


def _policy(backend: Backend, terms: Terms, act: LedgerAct) -> None:
    if act.settings:
        repeat_policy(backend, terms, act.settings)


def _write(
    backend: Backend, uid: bytes, job: Callable[[Log], object], *, erased: bool = False
) -> None:
    """Runs a job under a session's lock and the admin log's, if it is as erased as that says."""

    def locked(transaction: Transaction) -> None:
        if (log := open_by_uid(backend, transaction, uid)).head.erased == erased:
            job(log)

    lookup = read_by_uid(backend, uid, lambda log: log.head.lookup)
    backend.database.write([lookup, backend.admin.lookup], locked)


_BY_KIND: dict[str, _Repeat] = {
    "erase": _erase,
    "redact": _redact,
    **dict.fromkeys(("hold", "release", "hold_forks", "release_forks"), _hold),
    **dict.fromkeys(("hold_subject", "release_subject"), _hold_subject),
    "resume": _resume,
    "reopen": _reopen,
    "retention": _retention,
    "policy": _policy,
}
