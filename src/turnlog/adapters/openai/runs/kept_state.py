"""Checks a RunState that the application kept against what its session holds now.

The state has a copy of the conversation, which no redaction, erasure or expiry has reached.
"""

from collections.abc import Collection, Sequence
from typing import Any

from agents import RunState

from turnlog.adapters.openai.resumed import (
    is_output,
    of_another_conversation,
    saved_form,
    stored_items,
    unanswered,
)
from turnlog.errors import ConflictError
from turnlog.items.display import speaker_and_text
from turnlog.log.log import Log
from turnlog.sessions.runs.reading import Pause


class KeptState:
    def __init__(self, state: RunState[Any]) -> None:
        saved = saved_form(state)
        self._messages = [each for each in saved["original_input"] if each.get("role") == "user"]
        self._is_kept_by_provider = bool(saved["conversation_id"] or saved["previous_response_id"])
        # The SDK holds some calls back from the session until they have an output.
        held = (saved.get("pending_session_write") or {}).get("items", ())
        generated = (each["raw_item"] for each in saved["generated_items"])
        self._stored_calls = unanswered(generated) - unanswered(held)
        if self._is_kept_by_provider:
            self._stored_calls.clear()
        self._arguments = [each.arguments for each in state.get_interruptions()]

    def check_against_pause(self, log: Log, pause: Pause) -> None:
        """Raises unless it is the state of this pause, with nothing redacted since."""
        claims = (event.version for event in log.events(kinds=["run", "resume"]))
        _check_not_redacted(log, max(each for each in claims if each < pause.version))
        calls = (pause.details["calls"][each["index"]] for each in pause.details["pending"])
        arguments = {each["arguments"] for each in calls if "arguments" in each}
        is_another = self._messages and _position(log, self._messages[-1:], pause.items) is None
        if is_another or not arguments <= {*self._arguments}:
            raise of_another_conversation()

    def check_against_list(self, log: Log, waiting: Collection[str]) -> None:
        """For a state that no pause on record belongs to, such as one of the SDK's own Runner."""
        stored = stored_items(log)
        ids, found = list(stored), list(stored.values())
        calls = {e.get("call_id"): n for n, e in enumerate(found) if not is_output(e)}
        if not stored or self._stored_calls - calls.keys():
            raise of_another_conversation()
        # The run began with the last of its messages that was stored before its calls.
        began = min((calls[each] for each in self._stored_calls), default=len(found) - 1)
        if self._messages and not self._is_kept_by_provider:
            position = _position(log, self._messages, found[: began + 1])
            if position is None:
                _check_not_redacted(log, log.origins([ids[began]])[0].version)
                raise of_another_conversation()
            began = position
        if (origin := log.origins([ids[began]])[0]).header.kind == "fork":
            raise of_another_conversation()  # Its origin may have been redacted, or gone on.
        _check_not_redacted(log, origin.version)
        answered = {each.get("call_id") for each in found[began:] if is_output(each)}
        if (answered - unanswered(found)) & {*waiting, *self._stored_calls}:
            raise ConflictError("This RunState has been resumed before, so it does not run again.")


def _position(log: Log, messages: Sequence[Any], stored: Sequence[Any]) -> int | None:
    """Where the newest of `messages` that is among the `stored` items is, masked or not."""
    positions = {speaker_and_text(each): n for n, each in enumerate(stored)}
    mask = log.backend.mask
    for message in reversed(messages):
        found = positions.get(speaker_and_text(message))
        if found is None and mask:
            found = positions.get(speaker_and_text(mask.item(message)))
        if found is not None:
            return found
    return None


def _check_not_redacted(log: Log, since: int) -> None:
    if any(event.version > since for event in log.events(kinds=["redact"])):
        raise ConflictError(
            "The session was redacted after this RunState was made, and the state still has the "
            "old text. Nothing ran. Runner.resume goes on with a paused run as it is stored now."
        )
