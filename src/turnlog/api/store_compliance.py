"""A Store's methods for erasure, redaction and keys."""

from datetime import timedelta
from types import EllipsisType

from turnlog import arguments
from turnlog.api.store_base import StoreBase
from turnlog.api.telemetry import all_observed
from turnlog.compliance import erase
from turnlog.compliance.guards import Act
from turnlog.compliance.keeping import KeepActors, Keeper
from turnlog.compliance.redact_store import redact_store
from turnlog.compliance.rotate import rotate_key
from turnlog.items import REPLACEMENT
from turnlog.items.matcher import Pattern, matcher_for
from turnlog.log.admin import record_alone
from turnlog.queries.erasures import erasures
from turnlog.results import (
    Erasure,
    Erasures,
    Progress,
    Rotation,
    Scrubbed,
    StoreRedaction,
)


@all_observed
class ComplianceMethods(StoreBase):
    def erase(
        self,
        session_id: str | int,
        *,
        subject: str | EllipsisType = ...,
        forks: bool = False,
        keep_actors: KeepActors | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Destroys a session's key and ciphertexts. Its id raises ErasedError until reopened.

        With `subject`, it raises SubjectError if the session is someone else's.
        """
        backend, owner = self._open(), arguments.left_out_or_name(subject, "subject")
        ref = backend.ref(arguments.session_id(session_id), ... if owner is None else owner)
        act = Act("erase", self._terms(actor, reason), dry_run)
        forks = arguments.flag(forks, "forks")
        return erase.erase(backend, ref, act, Keeper(keep_actors), forks=forks)

    def erase_subject(
        self,
        subject: str,
        *,
        keep_actors: KeepActors | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """Erases all of a subject's sessions that may be erased, and says which were kept."""
        if subject is None:
            raise ValueError("subject is None. Pass the subject whose sessions are to be erased.")
        act, keeper = Act("erase_subject", self._terms(actor, reason), dry_run), Keeper(keep_actors)
        subject = arguments.name(subject, "subject")
        return erase.erase_subject(self._open(), act, keeper, subject, progress)

    def expire(
        self,
        idle_for: timedelta,
        *,
        keep_actors: KeepActors | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """Erases the sessions whose list has not changed for `idle_for`, and frees their ids."""
        act, keeper = Act("expire", self._terms(actor, reason), dry_run), Keeper(keep_actors)
        idle_for = arguments.age(idle_for, "idle_for")
        return erase.expire(self._open(), act, keeper, idle_for, progress)

    def erase_quarantined(
        self,
        uid: str,
        *,
        force: bool = False,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Destroys the key and ciphertexts of a quarantined session."""
        act = Act("erase_quarantined", self._terms(actor, reason), dry_run)
        return erase.erase_quarantined(self._open(), act, arguments.uid(uid), force=force)

    def reopen(
        self, session_id: str | int, *, actor: str | None = None, reason: str | None = None
    ) -> None:
        """Frees an erased session's id for a new session."""
        erase.reopen(self._open(), self._ref(session_id), self._terms(actor, reason))

    def erasures(self, subject: str, *, progress: Progress | None = None) -> Erasures:
        """Says which of a subject's sessions were erased, and which an erasure had to keep."""
        return erasures(self._open(), arguments.name(subject, "subject"), progress)

    def redact(
        self,
        pattern: Pattern,
        *,
        subject: str | EllipsisType = ...,
        ignore_case: bool = False,
        replacement: str = REPLACEMENT,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> StoreRedaction:
        """Destroys a text in every session, or in a subject's, and in the admin log's reasons."""
        return redact_store(
            self._open(),
            self._terms(actor, reason),
            matcher_for(pattern, ignore_case),
            self._backend.masked(arguments.text(replacement, "replacement")),
            arguments.left_out_or_name(subject, "subject"),
            dry_run,
            progress,
        )

    def scrub(self, *, actor: str | None = None, reason: str | None = None) -> Scrubbed:
        """Removes what destruction left in the database's files. Writers wait meanwhile.

        The result is false if something held bytes back. Then no scrub is put on record.
        """
        terms, backend = self._terms(actor, reason), self._open()
        backend.database.check_writable()
        out_of_reach, held_back = backend.database.scrub()
        if not held_back:
            record_alone(backend, terms, "scrub")
        elsewhere = ["backups, replicas and exports", "free blocks and snapshots of the disk"]
        return Scrubbed(unreached=held_back + out_of_reach + elsewhere, held_back=held_back)

    def rotate_key(
        self,
        *,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Rotation:
        """Moves the store to the first of its keys. If it is cut off, call it again."""
        return rotate_key(self._open(), self._terms(actor, reason), progress)
