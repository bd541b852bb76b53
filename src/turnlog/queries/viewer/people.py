"""What became of a person's sessions that their list does not show."""

from functools import partial
from itertools import islice

from turnlog.log.backend import Backend
from turnlog.queries.erasures import erasures
from turnlog.queries.listing import all_uids
from turnlog.queries.viewer.catalogue import Catalogue, Shown, consult
from turnlog.results import Progress

_SESSIONS_AT_ONCE = 200


def fates(backend: Backend, subject: str, progress: Progress) -> Shown:
    """`unknown` counts damaged sessions, of which nobody can tell whether they were theirs."""
    held, apart, uids = [], [], all_uids(backend, subject)
    while some := list(islice(uids, _SESSIONS_AT_ONCE)):
        for brief in consult(backend, partial(Catalogue.briefs, uids=some)):
            if any(hold["on"] != "person" for hold in brief["holds"]):
                held.append(brief)
            if brief["damage"] or "quarantine" in brief:
                apart.append(brief)
        progress(0, None)
    unknown: list[bytes] = []
    found = erasures(backend, subject, progress, unknown.append)
    return {
        "held": held,
        "apart": apart,
        "erased": found.erased,
        "kept": found.kept,
        "unknown": len(unknown),
    }
