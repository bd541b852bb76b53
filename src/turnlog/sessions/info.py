"""A session in brief."""

from turnlog.format import paging, times
from turnlog.log.forks import parent
from turnlog.log.holds import Holds
from turnlog.log.log import Log
from turnlog.results import SessionInfo


def info(log: Log, session_id: str = "", holds: Holds | None = None) -> SessionInfo:
    """Describes a session. `session_id` serves for an erased one, which has lost its own."""
    head, description = log.head, log.description()
    return SessionInfo(
        session_id=description.get("session_id", session_id),
        uid=log.uid.hex(),
        subject=description.get("subject"),
        metadata=description.get("metadata", {}),
        version=head.version,
        count=head.count,
        created=times.to_datetime(min(head.created, head.updated)),
        updated=times.to_datetime(head.updated),
        holds=(holds or Holds(log.backend, log.transaction)).names(log),
        cursor=paging.encode_cursor(head.updated, log.uid),
        parent=parent(log),
    )
