"""Finds annotations across the store, newest first, through the audit index."""

from turnlog.format import paging
from turnlog.log.access import Reading, record_reads_now
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.scan import OnProblem, Problems, Selection, scan
from turnlog.queries.audit import Question, audit
from turnlog.results import Annotation
from turnlog.sessions.annotations import Wanted, annotations

_ALL = 2**62


def page_of_annotations(
    backend: Backend,
    question: Question,
    wanted: Wanted,
    limit: int | None,
    after: str | None,
    reader: Reading | None,
    on_problem: OnProblem | None,
) -> list[Annotation]:
    """Returns a page. Only the last one is short."""

    def in_session(log: Log) -> tuple[str, dict[int, Annotation]]:
        return log.uid.hex(), {each.version: each for each in annotations(log, wanted)}

    if after is not None:
        paging.decode_cursor(after, (int, bytes, int), "an Annotation")
    limit = _ALL if limit is None else limit
    problems, found, size = Problems(on_problem), list[Annotation](), min(limit, paging.ROWS)
    read: dict[str, dict[int, Annotation]] = {}  # by uid and version
    while len(found) < limit and (
        events := audit(backend, question, size, after, None, problems.take)
    ):
        uids = {event.uid or "" for event in events}
        read = {uid: read[uid] for uid in uids & read.keys()}  # One may go on over many pages.
        new = Selection(uids=map(bytes.fromhex, sorted(uids - read.keys())))
        read.update(scan(backend, new, in_session, problems.add))
        found += filter(None, (read.get(e.uid or "", {}).get(e.version) for e in events))
        if len(events) < size:
            break
        after, size = events[-1].cursor, min(4 * size, paging.ROWS)
    del found[limit:]
    record_reads_now(backend, reader, (each.uid for each in found))
    problems.raise_unless_told(found)
    return found
