"""Every kind of event: whether it changes the list, what it stores, and how it is shown."""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal, NamedTuple

# Of any event. These are names that things are found by, so redaction leaves them.
_NAMES = frozenset(["actor", "session_id", "subject"])
# Any event that changes the list may note in this how long the transcript has become.
TALLY = "transcript"
# An act in the admin log keeps in this what has to go when its target is erased.
PRIVATE = "private"
# Stands for an actor who is the session's own subject, where the name would outlast an erasure.
THE_SUBJECT = "(subject)"


class Kind(NamedTuple):
    """A key of the details that is not declared here holds users' text."""

    changes_list: bool = False  # It may carry a splice.
    structure: tuple[str, ...] = ()  # keys of the details that Turnlog fills in itself
    hidden: tuple[str, ...] = ()  # more of those, which `Event.details` leaves out
    says: Callable[[dict[str, Any]], str] = lambda _: ""  # for people, from its details
    indexed: bool = True  # Heads count such events, and an index finds them.
    of_saved_state: bool = False  # It saves, adds to or hides a framework's state.
    is_read_next: bool = False  # Its details go into the cache as it is written.
    items: tuple[str, ...] = ()  # keys that hold lists of items, whose own structure is kept
    # Set for a record, as of a run: what it does to the session's claim.
    claim: Literal["takes", "keeps", "pauses", "ends"] | None = None


_CAUSES = {
    "hold": "a legal hold",
    "retention": "the minimum retention",
    "subject": "the session is another subject's",
}


def _refusal(details: dict[str, Any]) -> str:
    asker = f" as {details['subject']}" if "subject" in details else ""
    cause = _CAUSES.get(details["cause"], details["cause"])
    return f"{details['call']}{asker} was refused: {cause}"


def _retention(details: dict[str, Any]) -> str:
    age = str(timedelta(seconds=details["seconds"])).removesuffix(", 0:00:00")
    lines = [f"The minimum retention is {age}."]
    if allowed := details.get("allow"):
        lines.append(f"These may pass it, with a reason: {', '.join(allowed)}.")
    return " ".join(lines) if details["seconds"] else "There is no minimum retention."


def _hold(what: str) -> Kind:
    says = f"Legal hold {what}: {{name}}".format_map
    return Kind(structure=("name",), says=says)


def _record(claim: Any, says: str, structure: str = "", hidden: str = "", items: str = "") -> Kind:
    return Kind(
        structure=tuple(structure.split()),
        hidden=tuple(hidden.split()),
        says=says.format_map,
        items=tuple(items.split()),
        claim=claim,
    )


def _keyed(says: str) -> Kind:
    kind = _record("keeps", says, "key", "form lists uses", "serialized")
    return kind._replace(changes_list=True, of_saved_state=True)


KINDS = {
    # In a session's log
    "add": Kind(True, ("source_rows", "original_times"), ("made_by",), indexed=False),
    "pop": Kind(True, indexed=False),
    "clear": Kind(True),
    "compact": Kind(True, ("model", "mode", "usage")),
    "edit": Kind(True),
    "revert": Kind(True, ("to",), says="Back to the list of version {to}".format_map),
    "rewind": Kind(True),
    "fork": Kind(
        True,
        ("origin",),
        ("original_times", "original_actors", "summaries", "redacted"),
        says="Copied from version {origin[version]} of another session".format_map,
    ),
    "describe": Kind(
        says=lambda details: json.dumps(details["metadata"], ensure_ascii=False)[:300]
    ),
    "redact": Kind(
        structure=("ids", "passed_retention"),
        says=lambda details: f"Text destroyed in {len(details['ids'])} item(s), in every version",
    ),
    "hold": _hold("placed"),
    "release": _hold("lifted"),
    "erase": Kind(
        structure=("passed_retention",),
        hidden=("subject_mark", "kept_actors"),
        says="All content destroyed".format_map,
    ),
    # The records of runs, also in a session's log
    "run": _record("takes", "{agent} began a run", "agent"),
    "setup": _record("keeps", "Instructions, tools or settings for the calls that follow"),
    "call": _record(
        "keeps",
        "{agent} called {model}",
        "agent model model_class named endpoint streamed partial within masked redacted",
        "input base setup",
        "copies",
    ),
    "reply": _record(
        "keeps", "The call of version {call} ended", "call at usage response_id", items="output"
    ),
    "step": _record("keeps", "{step}: {name}", "step at agent name call_id"),
    "pause": _record(
        "pauses",
        "The run waits for approval",
        hidden="input state pending guardrails",
        items="copies calls",
    ),
    "resume": _record("takes", "The paused run went on"),
    "end": _record("ends", "The run ended: {outcome}", "outcome"),
    # What a framework keeps beside the list
    "state": _keyed("The state {key[1]} was saved")._replace(is_read_next=True),
    "result": _keyed("A step after the state {key[1]} gave its result"),
    "prune": Kind(
        True, ("versions",), ("number",), "Saved states were hidden".format_map, of_saved_state=True
    ),
    # In the admin log
    "export": Kind(structure=("what", "version")),
    "view": Kind(structure=("what",)),
    "refusal": Kind(
        structure=("call", "cause", "missed"),
        says=_refusal,
    ),
    "hold_subject": _hold("placed"),
    "release_subject": _hold("lifted"),
    "hold_forks": _hold("placed on its forks"),
    "release_forks": _hold("lifted from its forks"),
    "quarantine": Kind(
        structure=("problems", "erased", "force", "passed_retention"), hidden=("subject_mark",)
    ),
    "move": Kind(hidden=("token",), says="The store moved away".format_map),
    "arrive": Kind(hidden=("token",), says="The store moved here".format_map),
    "succeed": Kind(
        structure=("verifier_key", "checkpoint", "vouched_by", "unvouched"),
        hidden=("token",),
        says="The store was copied here under new keys".format_map,
    ),
    "reopen": Kind(),
    "restore": Kind(structure=("sealed",)),
    "retention": Kind(structure=("seconds", "allow"), says=_retention),
    "rotate": Kind(),
    "scrub": Kind(),
    "upgrade": Kind(structure=("from", "to")),
}

# The condition of an index names these, so the two are fixed for every format.
COMMON_KINDS = tuple(name for name, kind in KINDS.items() if not kind.indexed)
RECORD_KINDS = frozenset(name for name, kind in KINDS.items() if kind.claim)
KEYED_KINDS = frozenset(name for name, kind in KINDS.items() if kind.of_saved_state)


def written(kind: str, details: dict[str, Any]) -> dict[str, Any]:
    """The part of an event's details that search and redaction reach."""
    declared = KINDS[kind]
    kept = {*_NAMES, TALLY, PRIVATE, *declared.structure, *declared.hidden}
    return {key: value for key, value in details.items() if key not in kept}


def shown(kind: str, details: dict[str, Any]) -> dict[str, Any]:
    hidden = "session_id", TALLY, PRIVATE, *KINDS[kind].hidden
    return {key: value for key, value in details.items() if key not in hidden}


def without_content(kind: str, details: dict[str, Any]) -> dict[str, Any]:
    """Of details as they are shown, those that hold nothing of the conversation."""
    content = written(kind, details).keys() - {"uid"}  # An act's target is shown under this key.
    return {key: value for key, value in details.items() if key not in content}


def sentence(kind: str, details: dict[str, Any]) -> str:
    """Empty if there is nothing to say, or if the details have been erased."""
    try:
        return KINDS[kind].says(details)
    except KeyError:
        return ""


TITLES = {
    "add": "Messages were added",
    "pop": "The last message was removed",
    "clear": "The conversation was cleared",
    "compact": "Messages were replaced by a summary",
    "edit": "Messages were edited",
    "revert": "An earlier version was brought back",
    "state": "The state of the conversation was saved",
    "result": "The result of a step was saved",
    "prune": "Earlier states were hidden",
    "rewind": "The conversation was cut back",
    "fork": "The conversation began as a copy",
    "describe": "Its description was changed",
    "redact": "Some text was destroyed",
    "erase": "A conversation was erased",
    "run": "The assistant began to work",
    "call": "A request was sent to a model",
    "reply": "The model answered",
    "step": "The assistant took a step",
    "pause": "The assistant waited for approval",
    "resume": "The assistant went on",
    "end": "The assistant stopped",
    "setup": "The model's instructions, tools or settings were set",
    "hold": "A legal hold was placed",
    "release": "A legal hold was lifted",
    "view": "It was read",
    "export": "It was exported",
    "refusal": "A request was refused",
    "hold_subject": "A legal hold was placed on a person",
    "release_subject": "A legal hold on a person was lifted",
    "hold_forks": "A legal hold was placed on its forks",
    "release_forks": "A legal hold on its forks was lifted",
    "quarantine": "It was quarantined, or erased in quarantine",
    "reopen": "The id of an erased conversation was freed",
    "retention": "The minimum retention was set",
    "rotate": "The store's keys were changed",
    "scrub": "The database's files were scrubbed",
    "restore": "The store was restored from a backup",
    "upgrade": "The store was upgraded",
    "move": "The store moved away",
    "arrive": "The store moved here",
    "succeed": "The store was copied here under new keys",
}
