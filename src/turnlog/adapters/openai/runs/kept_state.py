"""Checks a RunState that the application kept against what its session holds now.

The state has a copy of the conversation, which no redaction, erasure or expiry has reached.
"""

from collections.abc import Collection, Sequence
from typing import Any

from agents import RunState

from turnlog.adapters.openai.resumed import is_output, of_another_conversation, saved_form
from turnlog.errors import ConflictError
from turnlog.families.display import speaker_and_text
from turnlog.format import items
from turnlog.log.log import Log
from turnlog.runs.reading import Pause


class KeptState:
    def __init__(self, state: RunState[Any]) -> None:
        saved = saved_form(state)
        self._messages = [each for each in saved["original_input"] if each.get("role") == "user"]
        self._is_kept_by_provider = bool(saved["conversation_id"] or saved["previous_response_id"])
        self._arguments = [each.arguments for each in state.get_interruptions()]

    def check_against_pause(self, log: Log, pause: Pause) -> None:
        """Raises unless it is the state of this pause, with nothing redacted since."""
        claims = (v for kind in ("run", "resume") for v in log.versions_of_kind(kind))
        _check_not_redacted(log, max(each for each in claims if each < pause.version))
        calls = (pause.details["calls"][each["index"]] for each in pause.details["pending"])
        arguments = {each["arguments"] for each in calls if "arguments" in each}
        is_another = self._messages and _position(log, self._messages[-1:], pause.items) is None
        if is_another or not arguments <= {*self._arguments}:
            raise of_another_conversation()

    def check_against_list(self, log: Log, waiting: Collection[str]) -> None:
        """For a state that no pause on record belongs to, such as one of the SDK's own Runner."""
        if not log.row:
            raise of_another_conversation()
        ids = log.all_ids(log.head)
        listed, position, since = items.decode_items(log.contents(ids)), 0, 0
        if self._messages and not self._is_kept_by_provider:
            if (found := _position(log, self._messages, listed)) is None:
                raise of_another_conversation()
            position, since = found, log.origins([ids[found]])[0].version
        _check_not_redacted(log, since)
        if any(each.get("call_id") in waiting for each in filter(is_output, listed[position:])):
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
    if any(version > since for version in log.versions_of_kind("redact")):
        raise ConflictError(
            "The session was redacted after this RunState was made, and the state still has the "
            "old text. Nothing ran. Runner.resume goes on with a paused run as it is stored now."
        )
