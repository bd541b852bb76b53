"""Lists the approvals that wait anywhere in the store."""

from operator import attrgetter
from typing import Any

from msgspec.structs import asdict

from turnlog.format import times
from turnlog.log.access import Reading, record_reads_now
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.scan import OnProblem, Problems, Selection, scan
from turnlog.results import PendingApproval
from turnlog.sessions.runs import pauses


def pending(
    backend: Backend, subject: str | None, reader: Reading | None, on_problem: OnProblem | None
) -> list[PendingApproval]:
    """Returns them, the oldest first. It reads each session that has ever paused."""

    def waiting_in(log: Log) -> list[PendingApproval]:
        if log.head.erased or not (waiting := pauses.pending_since(log)):
            return []
        description = log.description()
        place: dict[str, Any] = {key: description.get(key) for key in ("session_id", "subject")}
        return [
            PendingApproval(**asdict(call), **place, uid=log.uid.hex(), since=times.to_datetime(at))
            for at, call in waiting
            if subject in (None, place["subject"])
        ]

    problems, selection = Problems(on_problem), Selection(subject, "ever_paused")
    found = [each for some in scan(backend, selection, waiting_in, problems.add) for each in some]
    record_reads_now(backend, reader, (each.uid for each in found))
    found.sort(key=attrgetter("since"))
    problems.raise_unless_told(found)
    return found
