"""Finds the sessions that an export names by their ids, their uids or their subject."""

from collections.abc import Iterable
from functools import partial
from types import EllipsisType
from typing import Any

from turnlog import arguments
from turnlog.errors import TamperError, damaged
from turnlog.exports.exporting import uid_of
from turnlog.format.events import ADMIN_UID
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import belongs_to
from turnlog.log.scan import Selection, scan, selected_uids, stop_at_damage
from turnlog.queries.erasures import erasures


def chosen_sessions(
    backend: Backend, session_ids: object, uids: object, subject: str | EllipsisType
) -> tuple[list[bytes], list[str]]:
    """Their uids, erased sessions' too, and those of the subject's that are quarantined."""
    chosen, quarantined = list(map(arguments.uid, _listed(uids))), []

    def left_out(uid: bytes, error: TamperError) -> None:
        stop_at_damage(uid, error)
        quarantined.append(uid.hex())

    if ADMIN_UID in chosen:
        raise ValueError("This uid is the admin log's, which is not a session.")
    for session_id in map(arguments.session_id, _listed(session_ids)):
        chosen.append(uid_of(backend, session_id, erased_too=True))
    if (person := arguments.left_out_or_name(subject, "subject")) is not None:
        erased = [bytes.fromhex(each.uid) for each in erasures(backend, person, None).erased]
        uids = Selection(uids=[*selected_uids(backend, Selection(person)), *erased])
        theirs = list(scan(backend, uids, partial(_uid_if_theirs, person), left_out))
        if not theirs:
            raise ValueError(
                f"The subject has no session{' out of quarantine' * bool(quarantined)}."
            )
        chosen += theirs
    if not chosen:
        raise ValueError("No session was named. Give a session id, a uid or a subject.")
    return chosen, quarantined


def _listed(given: Any) -> Iterable[Any]:
    if given is ...:
        return ()
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def _uid_if_theirs(subject: str, log: Log) -> bytes:
    if not belongs_to(log, subject):
        raise damaged("it is filed under another subject", log.uid)
    return log.uid
