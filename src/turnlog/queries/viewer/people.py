"""What became of a person's sessions that their list does not show."""

from functools import partial

from turnlog.format import paging
from turnlog.log.backend import Backend
from turnlog.log.scan import Selection, selected_uids
from turnlog.queries.erasures import erasures
from turnlog.queries.viewer.catalogue import Catalogue, Shown, consult
from turnlog.results import Progress


def fates(backend: Backend, subject: str, progress: Progress) -> Shown:
    """`unknown` counts damaged sessions, of which nobody can tell whether they were theirs."""
    held, apart = [], []
    for some in paging.batched(selected_uids(backend, Selection(subject)), paging.SESSIONS):
        for brief in consult(backend, partial(Catalogue.briefs, uids=some)):
            if any(hold["on"] != "person" for hold in brief["holds"]):
                held.append(brief)
            if brief["damage"] or "quarantine" in brief:
                apart.append(brief)
        progress(0, None)
    unknown: list[bytes] = []
    found = erasures(backend, subject, progress, lambda uid, _: unknown.append(uid))
    return {
        "held": held,
        "apart": apart,
        "erased": found.erased,
        "kept": found.kept,
        "unknown": len(unknown),
    }
