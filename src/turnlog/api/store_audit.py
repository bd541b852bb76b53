"""A Store's methods that say who did what, and where a text is."""

from collections.abc import Callable, Iterator
from datetime import datetime
from types import EllipsisType

from turnlog import arguments
from turnlog.api.store_base import StoreBase
from turnlog.api.telemetry import all_observed
from turnlog.items.matcher import Pattern, matcher_for
from turnlog.log.access import Reader, record_read_now
from turnlog.log.open import NoSessionError, open_admin_log, read_by_uid
from turnlog.queries.audit import Question, audit
from turnlog.queries.search import Sought, search
from turnlog.results import AuditEvent, Event, Match, Problem, Progress
from turnlog.sessions import read


@all_observed
class AuditMethods(StoreBase):
    def audit(
        self,
        *,
        actor: str | EllipsisType = ...,
        subject: str | EllipsisType = ...,
        session_id: str | int | EllipsisType = ...,
        uid: str | EllipsisType = ...,
        kind: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 100,
        after: str | None = None,
        progress: Progress | None = None,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> list[AuditEvent]:
        """Returns a page of all logs' events, newest first, that follows the cursor `after`.

        If damage may hide an event, it raises IncompleteError, unless `on_problem` is told.
        """
        if actor is None:
            raise ValueError("actor is None. Pass a value, or leave the argument out.")
        question = Question(
            None if actor is ... else arguments.text(actor, "actor"),
            arguments.left_out_or_name(subject, "subject"),
            arguments.left_out_or_session_id(session_id),
            None if uid is ... else arguments.uid(uid),
            arguments.optional_text(kind, "kind"),
            arguments.optional_time(since, "since"),
            arguments.optional_time(until, "until"),
        )
        page = arguments.natural(limit, "limit"), arguments.optional_text(after, "after")
        return audit(self._open(), question, *page, progress, on_problem)

    def search(
        self,
        pattern: Pattern,
        *,
        session_id: str | int | EllipsisType = ...,
        subject: str | EllipsisType = ...,
        ignore_case: bool = False,
        everywhere: bool = False,
        purpose: str | None = None,
        actor: str | None = None,
        progress: Progress | None = None,
        unsearched: Callable[[int], object] | None = None,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> Iterator[Match]:
        """Yields each item ever stored, and each record of a run, that holds a string or a regex.

        With `everywhere`, it also looks in reasons and metadata, and so wherever `redact` does.
        With a `purpose`, each session that it shows is on record as read.
        `unsearched` is called with a count whenever a serialized value cannot be read whole.
        If a session is damaged, IncompleteError follows the last match, unless `on_problem` is
        there to be told.
        """
        sought = Sought(
            matcher_for(pattern, ignore_case),
            arguments.left_out_or_session_id(session_id),
            arguments.left_out_or_name(subject, "subject"),
            everywhere,
            unsearched,
        )
        return search(self._open(), sought, self._reader(actor, purpose), progress, on_problem)

    def events(
        self,
        uid: str,
        after: int = 0,
        limit: int | None = None,
        *,
        purpose: str | None = None,
        actor: str | None = None,
    ) -> list[Event]:
        """Returns any session's log, erased or not. With a `purpose`, the read is on record."""
        page = arguments.natural(after, "after"), arguments.limit(limit)
        backend, wanted, reader = self._open(), arguments.uid(uid), self._reader(actor, purpose)
        try:
            found = read_by_uid(backend, wanted, lambda log: read.events(log, *page))
        except NoSessionError:
            raise ValueError("No session has this uid.") from None
        if reader and any(wanted):
            record_read_now(backend, reader, wanted)
        return found

    def admin_events(self, after: int = 0, limit: int | None = None) -> list[Event]:
        """Returns the log of store-wide acts."""
        page = arguments.natural(after, "after"), arguments.limit(limit)
        backend = self._open()
        return backend.database.read(lambda tx: read.events(open_admin_log(backend, tx), *page))

    def _reader(self, actor: str | None, purpose: str | None) -> Reader | None:
        actor = arguments.actor(actor)
        purpose = self._backend.masked(arguments.reason(purpose, "purpose"))
        return None if purpose is None else Reader(actor, purpose)
