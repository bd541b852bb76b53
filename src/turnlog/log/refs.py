"""Which session a caller means."""


class SessionRef:
    __slots__ = ("lookup", "seen_uid", "session_id", "subject")

    def __init__(self, lookup: bytes, session_id: str | None, subject: str | None = None) -> None:
        self.lookup = lookup  # It finds the session in the database, and names its lock.
        self.session_id = session_id  # None for the admin log
        self.subject = subject  # whom the session has to belong to
        self.seen_uid = b""  # the session that had this id when it was last used
