"""Redaction empties ciphertexts, and stores replacements that stand for them in every version.

The session is searched with no lock held. Only the result is written under one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnlog.compliance.guards import Act, Guard, RefusedError, note_refusal
from turnlog.compliance.searches import Search
from turnlog.indexes import registry
from turnlog.indexes.index import Loss
from turnlog.items import REPLACEMENT, Redactor
from turnlog.log import contents
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_id
from turnlog.log.pinned import ChangedError
from turnlog.log.refs import SessionRef
from turnlog.proof.seal import seal_destruction
from turnlog.results import Kept, Redaction
from turnlog.storage import locks
from turnlog.storage.transaction import Transaction

# After so many passes, a few items that were added since the last are searched under the lock.
# A busy session could otherwise keep a redaction from ever ending.
_FREE_PASSES, _FEW = 3, 200


def act_without_the_text(terms: Terms, redactor: Redactor, dry_run: bool) -> Act:
    """Redacts the reason too, as it may well quote the text. One that was given stays given."""
    if terms.reason and terms.reason.strip():
        reason = redactor.data(terms.reason)
        terms = replace(terms, reason=reason if reason.strip() else REPLACEMENT)
    return Act("redact", terms, dry_run)


def run_redaction(backend: Backend, ref: SessionRef, act: Act, search: Search) -> Redaction:
    """Redacts one session, and leaves its forks to the caller."""
    database, passes = backend.database, 0
    result: Redaction | None = None

    def read(job: Callable[[Log], Any]) -> Any:
        return database.read(lambda tx: job(open_by_id(backend, tx, ref)))

    def commit(transaction: Transaction) -> Redaction | None:
        log = search.check(open_by_id(backend, transaction, ref))
        if log.head.hash != search.head.hash:
            if passes < _FREE_PASSES or log.head.next_id - search.head.next_id > _FEW:
                return None
            # On a copy, as this job may be cut short and run again.
            (whole := search.copy()).advance(lambda job: job(log))
            result = _commit(act, whole, log)
            search.changed = whole.changed
            return result
        return _commit(act, search, log)

    while result is None:
        try:
            search.advance(read)
            passes += 1
            if act.dry_run or not search.changes:
                result = read(partial(_commit, act, search))
            else:
                result = database.write([ref.lookup, backend.admin.lookup, locks.INDEX], commit)
        except RefusedError as error:
            note_refusal(backend, act, error.uid, error.cause)
            raise
        except ChangedError:
            search.restart()
    if act.dry_run or not (result.items or result.events):
        return result
    return replace(result, checkpoint=seal_destruction(backend, [search.uid]))


def _commit(act: Act, search: Search, log: Log) -> Redaction:
    backend, transaction = log.backend, log.transaction
    changes = search.with_summaries(search.check(log))
    unsearched = search.unsearched(log, changes)
    search.changed = set(changes)
    cause = "unsearched" if unsearched else "id" if search.is_in_an_id else None
    if changes:
        changes, allowed = search.permitted(Guard(backend, transaction, act), log, changes)
    if changes and not act.dry_run:
        replaced = log.replacements(list(changes))
        contents.destroy(transaction, log.uid, (replaced.get(each, each) for each in changes))
        registry.forget(transaction, Loss("redact", log.uid))
        draft = Draft("redact", items=list(changes.values()), header={"replaced": list(changes)})
        draft.details = {"ids": sorted(each for each in changes if each >= 0), **allowed}
        record(log, act.terms, draft)
        transaction.after_commit.append(partial(backend.cache.forget, log.head.lookup))
        log.fresh, log.ancestors = {}, ()
    return Redaction(
        items=sum(each >= 0 for each in changes),
        events=sum(each < 0 for each in changes),
        version=log.head.version,
        forks=[],
        kept=[Kept(uid=log.uid.hex(), session_id=log.ref.session_id, cause=cause)] if cause else [],
        unsearched=unsearched,
        dry_run=act.dry_run,
    )
