"""A Store's methods for import and export."""

import re
from collections.abc import Callable, Iterable
from types import EllipsisType

from sqlalchemy import URL

from turnlog import arguments
from turnlog.api.store_base import StoreBase
from turnlog.api.telemetry import all_observed
from turnlog.exports import choosing
from turnlog.exports.access_request import AccessArchive
from turnlog.exports.evidence import EvidenceBundle
from turnlog.exports.exporting import EventLines, ItemLines
from turnlog.exports.pipeline import export, open_outbox
from turnlog.format.checkpoints import Checkpoint
from turnlog.imports import importing, subjects
from turnlog.imports.sdk_source import Decryption
from turnlog.log.scan import OnProblem
from turnlog.results import BadRow, Evidence, Exported, Imported, Progress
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
        backend, terms = self._open(), self._terms(actor, reason)
        wanted = arguments.left_out_or_session_id(session_id)
        choice = choosing.one_or_all(backend, wanted, all_logs=False)
        form = ItemLines(is_one_session=wanted is not None)
        with open_outbox(file) as outbox:
            return export(backend, terms, choice, form, outbox, progress)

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
        backend, terms = self._open(), self._terms(actor, reason)
        wanted = arguments.left_out_or_session_id(session_id)
        choice = choosing.one_or_all(backend, wanted, all_logs=True)
        with open_outbox(file) as outbox:
            return export(backend, terms, choice, EventLines(as_csv=csv), outbox, progress)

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
        with open_outbox(file) as outbox:
            choice = choosing.of_subject(backend, subject, on_problem)
            form = AccessArchive(backend, choice, subject, internal)
            result = export(backend, terms, choice, form, outbox, progress)
        choice.problems.raise_unless_told([result])
        return result

    def export_evidence(
        self,
        session_id: str | int | Iterable[str | int] | EllipsisType = ...,
        file: File | EllipsisType = ...,
        *,
        uid: str | Iterable[str] | EllipsisType = ...,
        subject: str | EllipsisType = ...,
        checkpoint: str | None = None,
        html: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Evidence:
        """Writes sessions' whole histories, readable, with the proof that they were sealed.

        `checkpoint` is one that the auditor kept. The bundle then proves that it extends that one.
        """
        if file is ...:
            raise TypeError("export_evidence() needs a file to write to.")
        backend, terms = self._open(), self._terms(actor, reason)
        kept = None if checkpoint is None else Checkpoint.parse(checkpoint)
        html = arguments.flag(html, "html")
        with open_outbox(file) as outbox:
            choice = choosing.to_prove(backend, session_id, uid, subject)
            form = EvidenceBundle(backend, choice, kept, html, progress)
            export(backend, terms, choice, form, outbox)
        return form.evidence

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
