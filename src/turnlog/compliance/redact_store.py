"""Redacts a text in every session. Each is a redaction of its own, so a second run goes on."""

import re
from functools import partial

from turnlog.audit.seal import covering
from turnlog.compliance.guards import Act, RefusedError
from turnlog.compliance.redact import TextSearch, cleaned, run_redaction
from turnlog.compliance.redact_admin import redact_reasons
from turnlog.errors import ErasedError, SubjectError, TamperError
from turnlog.families import Redactor
from turnlog.format.events import ADMIN_UID
from turnlog.log.admin import inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.fork import descendants
from turnlog.log.listing import all_uids
from turnlog.log.write import Terms
from turnlog.results import Kept, Progress, Redacted, Redaction, StoreRedaction
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction


def redact_store(
    backend: Backend,
    terms: Terms,
    pattern: re.Pattern[str],
    replacement: str,
    subject: str | None,
    dry_run: bool,
    progress: Progress | None,
) -> StoreRedaction:
    redactor = Redactor(pattern, replacement)
    act = Act("redact", cleaned(terms, redactor), dry_run)
    sweep, theirs = _Sweep(backend, act, redactor, replacement, subject), set()
    for done, uid in enumerate(all_uids(backend, subject), 1):
        sweep.visit(uid)
        if subject is not None:
            theirs.add(uid)
        if progress:
            progress(done, None)
    # A fork made meanwhile may have copied the text before its origin lost it.
    while forked := sweep.forked.copy():
        sweep.forked.clear()
        for uid in backend.database.read(lambda tx: descendants(backend, tx, list(forked))):
            if uid not in sweep.redacted and uid not in sweep.kept:
                sweep.visit(uid)
    result, kept = redact_reasons(backend, act, redactor, subject, theirs)
    sweep.add(ADMIN_UID, None, result)
    redacted = list(sweep.redacted.values())
    return StoreRedaction(
        items=sum(each.items for each in redacted),
        events=sum(each.events for each in redacted),
        redacted=redacted,
        kept=[*sweep.kept.values(), *(k for k in kept if bytes.fromhex(k.uid) not in sweep.kept)],
        forks=sorted(sweep.others),
        dry_run=dry_run,
        checkpoint=covering(sweep.checkpoints),
    )


class _Sweep:
    def __init__(
        self, backend: Backend, act: Act, redactor: Redactor, replacement: str, subject: str | None
    ) -> None:
        self._backend, self._act, self._redactor, self._subject = backend, act, redactor, subject
        self._search = partial(TextSearch, redactor, replacement)
        self.redacted: dict[bytes, Redacted] = {}
        self.kept: dict[bytes, Kept] = {}
        self.forked: set[bytes] = set()  # redacted sessions that have forks
        self.others: set[str] = set()
        self.checkpoints: list[str | None] = []

    def visit(self, uid: bytes) -> None:
        session_id = None
        try:
            session_id, cause = self._backend.database.read(partial(self._look_at, uid))
            if session_id is not None:
                ref = self._backend.ref(session_id, ... if self._subject is None else self._subject)
                result = run_redaction(self._backend, ref, self._act, self._search)
                self.add(uid, session_id, result)
        except RefusedError as error:
            cause = error.cause
        except TamperError:
            cause = "damaged"
        except ErasedError:
            return
        except SubjectError:
            return self.others.add(str(session_id))
        if cause:
            self.kept[uid] = Kept(uid=uid.hex(), session_id=session_id, cause=cause)

    def add(self, uid: bytes, session_id: str | None, result: Redaction) -> None:
        if result.items or result.events:
            self.checkpoints.append(result.checkpoint)
            if result.forks:
                self.forked.add(uid)
        if result.items or result.events or result.unsearched:
            self.redacted[uid] = Redacted(
                uid=uid.hex(),
                session_id=session_id,
                items=result.items,
                events=result.events,
                unsearched=result.unsearched,
            )

    def _look_at(self, uid: bytes, transaction: Transaction) -> tuple[str | None, str | None]:
        """The session's id, or else the cause for which it may keep the text."""
        if not (log := inspect_unless_quarantined(self._backend, transaction, uid)):
            has_key = transaction.rows(queries.SESSION_BY_UID, uid=uid)[0][1] is not None
            return None, "quarantined" if has_key else None
        if not log.head.erased:
            return log.description()["session_id"], None
        # No event can follow an erasure, so its own reason is out of reach.
        reason = log.details(log.events_at([log.head.version]))[0].get("reason", "")
        return None, "erased" if self._redactor.data(reason) != reason else None
