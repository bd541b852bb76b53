"""Redacts a text in every session. Each is a redaction of its own, so a second run goes on."""

from turnlog.compliance.redact import act_without_the_text
from turnlog.compliance.redact_admin import redact_reasons
from turnlog.compliance.redact_forks import Origin, Outcome, reach_forks
from turnlog.compliance.searches import Scope, TextSearch
from turnlog.errors import TamperError
from turnlog.format.events import ADMIN_UID
from turnlog.items import Redactor
from turnlog.items.matcher import Matcher
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.scan import Selection, scan
from turnlog.proof.seal import covering
from turnlog.queries.erasures import erased_sessions
from turnlog.results import Progress, StoreRedaction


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

    def look_at(log: Log) -> tuple[bytes, str | None]:
        if log.head.erased:  # No event can follow an erasure, so its own reason is out of reach.
            reason = log.details([log.event(log.head.version)])[0].get("reason", "")
            if redactor.data(reason) != reason:
                outcome.keep(log.uid, None, "erased")
        return log.uid, log.description().get("session_id")

    def left_out(uid: bytes, error: TamperError) -> None:
        outcome.keep_unread(uid, error)
        theirs.update([uid] if subject is not None else ())

    for uid, session_id in scan(backend, Selection(subject), look_at, left_out, progress):
        if session_id is not None:
            outcome.redact(uid, backend.ref(session_id, owner), search.again(Scope()))
        theirs.update([uid] if subject is not None else ())
    # A fork may be another subject's, or have been made meanwhile, before its origin lost the text.
    origins = [Origin(uid, search) for uid in {*outcome.redacted, *outcome.kept, *theirs}]
    if subject is not None:  # Their erased sessions may live on in forks.
        erased = erased_sessions(backend, subject, None, outcome.keep_unread)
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
