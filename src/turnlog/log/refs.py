"""Which session a caller means."""

from types import EllipsisType

# Whose a session has to be: a subject's, nobody's (None), or anyone's (...).
Owner = str | EllipsisType | None


class SessionRef:
    __slots__ = ("lookup", "owner", "seen_redactions", "seen_uid", "session_id")

    def __init__(self, lookup: bytes, session_id: str | None, owner: Owner = ...) -> None:
        self.lookup = lookup  # It finds the session in the database, and names its lock.
        self.session_id = session_id  # None for the admin log
        self.owner = owner
        self.seen_uid = b""  # the session that had this id when it was last used
        self.seen_redactions: int | None = None  # how many it had when its whole list was last read

    @property
    def subject(self) -> str | None:
        """The subject that a new session is given."""
        return None if self.owner is ... else self.owner
