"""Copies a list into a new session, which has a key and a log of its own."""

from collections.abc import Sequence
from typing import Any

from turnlog.errors import ConflictError
from turnlog.format.events import Splice
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import SessionRef
from turnlog.log.log import Log
from turnlog.log.open import open_by_id
from turnlog.log.past import At, head_at
from turnlog.sessions.entries import sources


def fork(
    source: Log,
    terms: Terms,
    ref: SessionRef,
    at: At | None,
    metadata: bool,
    count: int | None = None,
    redacted: Sequence[int] = (),
) -> Log:
    """Creates the session `ref` with a copy of the list. The caller locks both sessions.

    It takes only the first `count` items, and has the subject of `ref` if that names one. A caller
    that goes on to copy more items gives the ids that the `redacted` ones among those will have.
    """
    # With no subject, so that an id in use is a conflict whoever has it.
    copy = open_by_id(source.backend, source.transaction, SessionRef(ref.lookup, ref.session_id))
    copy.ref = ref
    if copy.row:
        raise ConflictError("A session with the new id exists. Fork to an id that is not in use.")
    head = head_at(source, at)
    ids = source.ids(0, head.count if count is None else count, head)
    contents = source.contents(ids)
    draft = Draft("fork", Splice(0, [], [(0, len(contents))] if contents else []), contents)
    if source.row:
        taken = ("subject", "metadata") if metadata else ("subject",)
        draft.details |= {key: each for key, each in source.description().items() if key in taken}
        draft.details |= {} if ref.subject is None else {"subject": ref.subject}
        draft.details |= where_from(source, ids)
        draft.details["redacted"] += redacted
        draft.details["origin"] = {"uid": source.uid.hex(), "version": head.version}
        draft.header["origin"] = source.keyring.origin_lookup(source.uid)
    record(copy, terms, draft)
    return copy


def where_from(source: Log, ids: Sequence[int]) -> dict[str, Any]:
    """Returns the items' origins. A copy of a copy keeps the time and the actor of the first."""
    found = [("original_actors" in details, each) for _, details, each in sources(source, ids)]
    facts = [each for _, each in found]
    return {
        "original_times": [(each["original_time"] or each["time"]).isoformat() for each in facts],
        "original_actors": [
            e["original_actor" if is_a_copy else "actor"] for is_a_copy, e in found
        ],
        "summaries": [index for index, each in enumerate(facts) if each["summary"]],
        "redacted": [index for index, each in enumerate(facts) if each["redacted"]],
    }
