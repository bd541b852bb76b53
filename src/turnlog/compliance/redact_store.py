"""Redacts a text in every session. Each is a redaction of its own, so a second run goes on."""

from functools import partial

from turnlog.compliance.redact import act_without_the_text
from turnlog.compliance.redact_admin import redact_reasons
from turnlog.compliance.redact_forks import Origin, Outcome, reach_forks
from turnlog.compliance.searches import Scope, TextSearch
from turnlog.errors import TamperError
from turnlog.format.events import ADMIN_UID
from turnlog.items import Redactor
from turnlog.items.matcher import Matcher
from turnlog.log.backend import Backend
from turnlog.log.write import Terms
from turnlog.proof.seal import covering
from turnlog.queries.erasures import erased_sessions
from turnlog.queries.listing import all_uids
from turnlog.results import Progress, StoreRedaction
from turnlog.storage.transaction import Transaction


def redact_store(
    backend: Backend,
    terms: Terms,
    matcher: Matcher,
    replacement: str,
    subject: str | None,
    dry_run: bool,
    progress: Progress | None,
) -> StoreRedaction:
    redactor, search = Redactor(matcher, replacement), TextSearch(matcher, replacement)
    act = act_without_the_text(terms, redactor, dry_run)
    outcome, theirs = Outcome(backend, act), set[bytes]()
    owner = ... if subject is None else subject

    def id_of(uid: bytes, transaction: Transaction) -> str | None:
        if (log := outcome.look_up(uid, transaction)) and log.head.erased:
            # No event can follow an erasure, so its own reason is out of reach.
            reason = log.details(log.events_at([log.head.version]))[0].get("reason", "")
            if redactor.data(reason) != reason:
                outcome.keep(uid, None, "erased")
        return log.description().get("session_id") if log else None

    for done, uid in enumerate(all_uids(backend, subject), 1):
        try:
            if (session_id := backend.database.read(partial(id_of, uid))) is not None:
                outcome.redact(uid, backend.ref(session_id, owner), search.again(Scope()))
        except TamperError:
            outcome.keep(uid, None, "damaged")
        if subject is not None:
            theirs.add(uid)
        if progress:
            progress(done, None)
    # A fork may be another subject's, or have been made meanwhile, before its origin lost the text.
    origins = [Origin(uid, search) for uid in {*outcome.redacted, *outcome.kept, *theirs}]
    if subject is not None:  # Their erased sessions may live on in forks.
        erased = erased_sessions(backend, subject, None, lambda uid: None)
        origins += [Origin(bytes.fromhex(each.uid), search, is_traced=False) for each in erased]
    reach_forks(outcome, origins, owner)
    try:
        result, kept = redact_reasons(backend, act, redactor, subject, theirs)
        outcome.add(ADMIN_UID, None, result)
    except TamperError:
        kept = []
        outcome.keep(ADMIN_UID, None, "damaged")
    redacted, left = list(outcome.redacted.values()), outcome.kept
    return StoreRedaction(
        items=sum(each.items for each in redacted),
        events=sum(each.events for each in redacted),
        redacted=redacted,
        kept=[*left.values(), *(each for each in kept if bytes.fromhex(each.uid) not in left)],
        forks=sorted(str(each.session_id) for each in left.values() if each.cause == "subject"),
        dry_run=dry_run,
        checkpoint=covering(outcome.checkpoints),
    )
