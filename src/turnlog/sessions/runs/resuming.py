"""Decides whether a paused run may go on, from its record or from a state that was kept outside.

A kept state has a copy of the conversation, which no redaction, erasure or expiry has reached.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from turnlog.errors import ConflictError
from turnlog.format import items
from turnlog.format.kinds import where
from turnlog.items.display import speaker_and_text
from turnlog.log.log import Log
from turnlog.log.stored_policy import in_force
from turnlog.sessions.runs import pauses
from turnlog.sessions.runs.pauses import Pause
from turnlog.sessions.writer_memory import WriterMemory

Decisions = Mapping[str, bool | None]  # by call id. None leaves a call waiting.

_NOT_PAUSED = (
    "No paused run waits for this decision. Someone else has resumed it, or it was voided by a "
    "newer run, a change to the list, or a redaction of a tool's arguments."
)


class RedactedMeanwhileError(ConflictError):
    """The session was redacted after its pause was read. The caller reads the pause again."""


class KeptState(NamedTuple):
    """What identifies the conversation in a paused run's state that the application kept."""

    messages: list[Any]  # the user's
    stored_calls: set[object]  # the ids of its unanswered calls that the session must have
    arguments: list[str | None]  # of the calls that wait
    is_kept_by_provider: bool  # The session then holds none of its conversation.


class Resumption(NamedTuple):
    """Asks for a paused run to go on. The run's state comes from `read`, or else is `kept`."""

    decisions: Decisions
    read: Pause | None = None
    kept: KeptState | None = None
    on_resume: Callable[[Pause], None] | None = None  # is called before the run's next step


def pause_for(log: Log, decisions: Decisions) -> Pause:
    """Returns the paused run that waits for these decisions, or raises if there is none."""
    pause = pauses.pause(log)
    waiting = [each.call_id for each in pause.state.waiting] if pause else []
    for call_id, approved in decisions.items():
        if approved and waiting.count(call_id) > 1:
            raise ValueError(
                f"Several tool calls wait under the id {call_id!r}, and it would approve them all. "
                "Reject them, or decide each in the run's RunState. Nothing was recorded."
            )
    if pause and not (unknown := decisions.keys() - waiting):
        return pause
    if pause is None or unknown <= pauses.asked_before(log):
        raise ConflictError(_NOT_PAUSED)
    raise ValueError(
        f"No tool call has the id {min(unknown)!r}. Take the ids from session.pending(). "
        "Nothing was recorded."
    )


def pause_to_resume(log: Log, wanted: Resumption) -> Pause | None:
    """Returns the pause that the run goes on from, or raises if it may not go on.

    None means that the state is sound but no pause is on record for it, so a new run begins.
    """
    decisions, read, kept, _ = wanted
    pause = pauses.pause(log) if decisions else None
    if read and (pause is None or pause.version != read.version):
        raise ConflictError(_NOT_PAUSED)
    if pause is None or {each.call_id for each in pause.state.waiting} != decisions.keys():
        if decisions and pauses.asked_before(log) & decisions.keys():
            raise ConflictError(_NOT_PAUSED)
        if kept:
            _check_against_list(log, kept, decisions)
        return None
    if read and pause.redactions != read.redactions:
        raise RedactedMeanwhileError("The session was redacted meanwhile. Resume it again.")
    if kept:
        _check_against_pause(log, kept, pause)
    return pause


def check_resumed_write(log: Log, kept: Callable[[], list[Any]], added: Sequence[bytes]) -> None:
    """Checks the first write of an unrecorded run that went on from a state with the `kept` items.

    The approved tool has run by now, so it raises only if the conversation is gone. Otherwise it
    tells the writer's memory what has been redacted since.
    """
    stored, new = _stored_items(log), items.decode_items(added)
    calls = {each.get("call_id") for each in (*stored.values(), *new) if not _is_output(each)}
    outputs = {each.get("call_id") for each in new if _is_output(each)}
    if outputs and (not stored or outputs - calls):
        raise _of_another_conversation()
    if isinstance(log.memory, WriterMemory) and log.head.redactions:
        log.memory.recall(log, _originals(log, kept(), stored))


def unanswered(among: Iterable[Any]) -> set[object]:
    """Returns the ids of the tool calls that have no output after them."""
    last = {each.get("call_id"): each for each in among}
    return {name for name, each in last.items() if name and not _is_output(each)}


def _check_against_pause(log: Log, kept: KeptState, pause: Pause) -> None:
    """Raises unless `kept` is the state of this pause, with nothing redacted since."""
    claims = (
        event.version for event in log.events(kinds=where(lambda kind: kind.claim == "takes"))
    )
    _check_not_redacted(log, max(each for each in claims if each < pause.version))
    calls = (pause.state.calls[each.call_index] for each in pause.state.waiting)
    arguments = {each["arguments"] for each in calls if "arguments" in each}
    is_another = kept.messages and _position(log, kept.messages[-1:], pause.state.items) is None
    if is_another or not arguments <= {*kept.arguments}:
        raise _of_another_conversation()


def _check_against_list(log: Log, kept: KeptState, waiting: Collection[str]) -> None:
    """Raises unless the session holds the conversation of `kept`, unredacted and not resumed."""
    stored = _stored_items(log)
    ids, found = list(stored), list(stored.values())
    calls = {e.get("call_id"): n for n, e in enumerate(found) if not _is_output(e)}
    if not stored or kept.stored_calls - calls.keys():
        raise _of_another_conversation()
    # The run began with the last of its messages that was stored before its calls.
    began = min((calls[each] for each in kept.stored_calls), default=len(found) - 1)
    if kept.messages and not kept.is_kept_by_provider:
        position = _position(log, kept.messages, found[: began + 1])
        if position is None:
            _check_not_redacted(log, log.origins([ids[began]])[0].version)
            raise _of_another_conversation()
        began = position
    if (origin := log.origins([ids[began]])[0]).header.kind == "fork":
        raise _of_another_conversation()  # Its origin may have been redacted, or gone on.
    _check_not_redacted(log, origin.version)
    answered = {each.get("call_id") for each in found[began:] if _is_output(each)}
    if (answered - unanswered(found)) & {*waiting, *kept.stored_calls}:
        raise ConflictError("This RunState has been resumed before, so it does not run again.")


def _stored_items(log: Log) -> dict[int, Any]:
    """Returns every item of the session by its id, oldest first, whether it is listed or not.

    The kept state may hold any of them, so the writer's memory has to meet them all.
    """
    ids = sorted(set(range(log.head.next_id)) - log.replacement_ids()) if log.row else []
    return dict(zip(ids, items.decode_items(log.contents(ids)), strict=True))


def _position(log: Log, messages: Sequence[Any], stored: Sequence[Any]) -> int | None:
    """Finds the newest of `messages` that is among the `stored` items, masked or not."""
    positions = {speaker_and_text(each): n for n, each in enumerate(stored)}
    mask = in_force(log.backend, log.transaction).masking.mask
    for message in reversed(messages):
        found = positions.get(speaker_and_text(message))
        if found is None and mask:
            found = positions.get(speaker_and_text(mask.item(message)))
        if found is not None:
            return found
    return None


def _originals(log: Log, known: list[Any], stored: dict[int, Any]) -> dict[int, bytes]:
    """Pairs the redacted items with the `known` ones that the session lacks, newest first."""
    texts, redacted = set(map(speaker_and_text, stored.values())), log.replacements()
    if mask := in_force(log.backend, log.transaction).masking.mask:
        known = [each if speaker_and_text(each) in texts else mask.item(each) for each in known]
    lost, still_known = defaultdict[object, list[Any]](list), set(map(speaker_and_text, known))
    for item in known:
        if speaker_and_text(item) not in texts:
            lost[_role(item)].append(item)
    found = {}
    for item_id, item in reversed(stored.items()):
        if item_id in redacted and speaker_and_text(item) not in still_known and lost[_role(item)]:
            old = lost[_role(item)].pop()
            found[item_id] = items.encode({k: old.get(k, v) for k, v in item.items()}, "An item")
    return found


def _role(item: dict[str, Any]) -> object:
    return item.get("role") or (item.get("type"), item.get("call_id"))


def _is_output(item: dict[str, Any]) -> bool:
    return str(item.get("type")).endswith("_output")


def _check_not_redacted(log: Log, since: int) -> None:
    if any(event.version > since for event in log.events(kinds=["redact"])):
        raise ConflictError(
            "The session was redacted after this RunState was made, and the state still has the "
            "old text. Nothing ran. Runner.resume goes on with a paused run as it is stored now."
        )


def _of_another_conversation() -> ConflictError:
    return ConflictError(
        "The session does not hold the conversation that this RunState belongs to. It may have "
        "expired or been erased, or the run began with another session or none. Nothing was "
        "recorded."
    )
