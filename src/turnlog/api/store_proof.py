"""A Store's methods for sealing and verifying, and for after damage."""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta

from turnlog import arguments
from turnlog.api.store_base import StoreBase
from turnlog.api.telemetry import all_observed
from turnlog.errors import UnavailableError
from turnlog.format.checkpoints import Checkpoint
from turnlog.indexes.registry import filling
from turnlog.proof.quarantine import quarantine
from turnlog.proof.rebuild import rebuild
from turnlog.proof.seal import record_restore, seal
from turnlog.proof.verify import verify
from turnlog.proof.witnesses.trust import Trust
from turnlog.proof.witnesses.witnessing import WAIT_SECONDS, witnessed
from turnlog.queries.feed import feed
from turnlog.results import (
    Change,
    Problem,
    Progress,
    Rebuilt,
    Report,
    Witnessed,
)
from turnlog.storage.store_state import stored_fence

logger = logging.getLogger("turnlog")


@all_observed
class ProofMethods(StoreBase):
    @property
    def verifier_key(self) -> str:
        """The public key that checks this store's checkpoints and bundles."""
        return str(self._backend.keyrings.latest.signer.verifier)

    def seal(
        self,
        *,
        progress: Progress | None = None,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> str:
        """Adds new events to the tree, and returns a checkpoint to keep outside the database."""
        if fence := self._open().database.read(stored_fence):
            raise fence.refusal()
        checkpoint = seal(self._open(), progress, on_problem)
        try:
            for _ in filling(self._backend):
                pass
        except UnavailableError as error:  # The checkpoint matters more, and `audit` goes on.
            logger.warning("The audit index was not brought up to date: %s", error)
        return str(checkpoint)

    def witness(self, *, wait: float | timedelta = WAIT_SECONDS) -> Witnessed:
        """Seals, asks the witnesses and the authority, and waits up to `wait` for their answers."""
        seconds = arguments.interval(wait, "wait")
        return witnessed(self._open(), Checkpoint.parse_exact(self.seal()), seconds)

    def feed(
        self,
        after: int = 0,
        limit: int = 1000,
        *,
        on_problem: Callable[[Problem], object] | None = None,
    ) -> list[Change]:
        """Seals, then lists the events after position `after`.

        If it meets damage, it raises IncompleteError with the page, unless `on_problem` is told.
        """
        page = arguments.natural(after, "after"), arguments.natural(limit, "limit")
        return feed(self._open(), *page, on_problem)

    def verify(
        self,
        session_id: str | int | None = None,
        *,
        checkpoint: str | None = None,
        progress: Progress | None = None,
        jobs: int = 1,
        witnesses: Iterable[str] | None = None,
        quorum: int | None = None,
        tsa_certificate: str | bytes | None = None,
    ) -> Report:
        """Checks all that is stored, or one session and the sealed tree. It changes nothing."""
        backend = self._open()
        supplied = (
            backend.checkpoints.supplied if checkpoint is None else Checkpoint.parse(checkpoint)
        )
        session_id = arguments.optional_session_id(session_id)
        jobs, trust = arguments.jobs(jobs), Trust(witnesses, quorum, tsa_certificate)
        with backend.database.snapshot() as snapshot:
            return verify(backend, session_id, supplied, progress, jobs, snapshot, trust)

    def quarantine(self, uid: str, *, actor: str | None = None, reason: str | None = None) -> None:
        """Puts a session's damage on record, freezes the session and frees its id."""
        quarantine(self._open(), self._terms(actor, reason), arguments.uid(uid))

    def record_restore(self, *, actor: str | None = None, reason: str | None = None) -> str:
        """Puts a restore from backup on record, and returns the new origin's first checkpoint."""
        return str(record_restore(self._open(), self._terms(actor, reason)))

    def rebuild(
        self, session_id: str | int | None = None, *, progress: Progress | None = None
    ) -> Rebuilt:
        """Checks the log of one session, or of all, and makes the projections again from it."""
        return rebuild(self._open(), arguments.optional_session_id(session_id), progress)
