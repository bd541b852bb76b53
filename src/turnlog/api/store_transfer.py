"""A Store's methods for import and export."""

import re
from collections.abc import Callable
from functools import partial
from types import EllipsisType

from sqlalchemy import URL

from turnlog import arguments
from turnlog.api.store_base import StoreBase
from turnlog.api.telemetry import all_observed
from turnlog.exports import exporting
from turnlog.exports.access_request import export_subject
from turnlog.exports.pipeline import open_outbox
from turnlog.imports import importing, subjects
from turnlog.imports.sdk_source import Decryption
from turnlog.log.access import record_export
from turnlog.log.scan import OnProblem, Problems
from turnlog.results import (
    BadRow,
    Exported,
    Imported,
    Progress,
)
from turnlog.runtime.files import File


@all_observed
class TransferMethods(StoreBase):
    def export_items(
        self,
        file: File,
        *,
        session_id: str | int | EllipsisType = ...,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Exported:
        """Writes JSON Lines that `import_from` reads: a session's items, or a session a line.

        It leaves out earlier versions, times, actors, runs, holds and erased sessions.
        """
        return self._export(
            "items", exporting.export_items, file, session_id, actor, reason, progress
        )

    def export_events(
        self,
        file: File,
        *,
        session_id: str | int | EllipsisType = ...,
        csv: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Exported:
        """Writes the audit trail, as JSON Lines or CSV."""
        job = partial(exporting.export_events, as_csv=csv)
        return self._export("events", job, file, session_id, actor, reason, progress)

    def export_subject(
        self,
        subject: str,
        file: File,
        *,
        include_internal: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
        on_problem: OnProblem | None = None,
    ) -> Exported:
        """Writes a zip archive of all that is held about a subject, as JSON and as a page.

        `include_internal` adds instructions, tool definitions, holds, errors, and the names and
        reasons of other actors. A damaged session is left out of the archive and goes to
        `on_problem`. Without that, IncompleteError follows once the archive has been written.
        """
        backend, terms = self._open(), self._terms(actor, reason)
        subject = arguments.name(subject, "subject")
        internal = arguments.flag(include_internal, "include_internal")
        problems = Problems(on_problem)
        with open_outbox(file) as outbox:
            result = export_subject(backend, terms, subject, outbox, internal, progress, problems)
        problems.raise_unless_told([result])
        return result

    def import_from(
        self,
        source: File | URL,
        *,
        session_id: str | int | None = None,
        table: str | None = None,
        source_key: str | None = None,
        ttl: int = 600,
        include_expired: bool = False,
        include_erased: bool = False,
        convert: bool = False,
        subject: str | None = None,
        subject_from: str | re.Pattern[str] | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
        on_problem: Callable[[BadRow], object] | None = None,
    ) -> Imported:
        """Imports a database of the Agents SDK's sessions, a chat export, or JSON.

        The source is never changed. `convert` makes Responses items of other APIs' messages.
        `subject_from` finds each session's subject in its id. A conversation that was erased
        here, or has expired, is left out and reported unless `include_erased` is set.
        """
        decryption = Decryption(
            arguments.optional_text(source_key, "source_key"), arguments.natural(ttl, "ttl")
        )
        session_id = arguments.optional_session_id(session_id)
        options = importing.Options(
            session_id,
            table,
            decryption,
            include_expired,
            arguments.flag(include_erased, "include_erased"),
            arguments.flag(convert, "convert"),
            subjects.checked(subject, subject_from),
        )
        terms = self._terms(actor, reason)
        return importing.import_from(self._open(), terms, source, options, progress, on_problem)

    def _export(
        self,
        what: str,
        job: Callable[..., Exported],
        file: File,
        session_id: str | int | EllipsisType,
        actor: str | None,
        reason: str | None,
        progress: Progress | None,
    ) -> Exported:
        backend, terms = self._open(), self._terms(actor, reason)
        wanted = arguments.left_out_or_session_id(session_id)
        uid = (
            b""
            if wanted is None
            else exporting.uid_of(backend, wanted, erased_too=what == "events")
        )
        record = partial(record_export, backend, terms, uid, {"what": what})
        with open_outbox(file) as outbox, outbox.held_back(record) as draft:
            return job(backend, draft, uid, progress=progress)
