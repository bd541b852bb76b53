"""Turns the guardrails that trip in a run into steps, each with the text that it blocked.

A guardrail's result does not say what it checked. That is read from the SDK's stack, or from the
traceback of the error with which the guardrail stopped the run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from agents import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)

from turnlog.adapters.openai import private
from turnlog.items.display import is_internal
from turnlog.sessions.recorder import Recorder, as_text

_TOOL_RESULTS = "tool_input_guardrail_results", "tool_output_guardrail_results"
_TOOL_STOPS = ToolInputGuardrailTripwireTriggered, ToolOutputGuardrailTripwireTriggered


class _Blocked(NamedTuple):
    call_id: str | None
    text: str | None


class GuardrailSteps:
    """The guardrails of one run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._guarded: dict[int, list[Any]] = {}  # tool calls that await a guardrail, by its id
        self._outputs: list[tuple[object, _Blocked]] = []  # that gave way to a guardrail's message

    def expect_checks(self, tools: Sequence[Any], output: Sequence[Any]) -> None:
        """Remembers the calls in an answer whose tools have a guardrail on their input."""
        for tool in tools:
            for guardrail in getattr(tool, "tool_input_guardrails", None) or ():
                calls = [each for each in output if each.get("name") == tool.name]
                self._guarded.setdefault(id(guardrail), []).extend(calls)

    def passes(self, call_id: object) -> None:
        """Forgets a call whose tool starts, or that a guardrail was found to have blocked."""
        for calls in self._guarded.values():
            calls[:] = [each for each in calls if each.get("call_id") != call_id]

    def replaces_output(self, call_id: str | None, output: object, message: object) -> None:
        self._outputs.append((message, _Blocked(call_id, as_text(output))))

    def note_trips(
        self, outcome: Any, errors: Sequence[object], agent: str, first: object, seen: list[int]
    ) -> bool:
        """Notes each that tripped past the `seen` results. True if one stopped the run.

        `errors` are what the run raised, and then what its task did. `first` is its input.
        """

        def note(guardrail: Any, blocked: _Blocked, agent: str = agent) -> None:
            self._recorder.step(
                "guardrail", agent=agent, name=guardrail.get_name(), **blocked._asdict()
            )

        inputs, outputs = (
            [each for each in results[skip:] if each.output.behavior["type"] == "reject_content"]
            for results, skip in zip(_tool_results(outcome), seen, strict=True)
        )
        given = {
            item.raw_item.get("call_id"): item.output
            for item in (getattr(outcome, "new_items", ()) if inputs else ())
            if item.type == "tool_call_output_item" and isinstance(item.raw_item, dict)
        }
        for each in inputs:
            note(each.guardrail, self._blocked_call(each, given))
        for each in outputs:
            note(each.guardrail, self._blocked_output(each.output.behavior["message"]))
        error = errors[0] if errors else None
        if isinstance(error, _TOOL_STOPS):
            context, output = private.what_a_tools_guardrail_checked(errors)
            is_output = isinstance(error, ToolOutputGuardrailTripwireTriggered)
            text = as_text(output) if is_output else context and context.tool_arguments
            note(error.guardrail, _Blocked(context and context.tool_call_id, text))
        elif isinstance(error, OutputGuardrailTripwireTriggered):
            note(error.guardrail_result.guardrail, _Blocked(None, as_text(first)))
        elif isinstance(error, InputGuardrailTripwireTriggered):
            later = private.later_input_that_was_checked(errors)
            text = as_text(first) if later is None else _text_of_input(later)
            note(error.guardrail_result.guardrail, _Blocked(None, text))
        else:
            return False
        return True

    def _blocked_call(self, result: Any, outputs: dict[object, object]) -> _Blocked:
        """Finds the call that has the guardrail's message as its output."""
        calls = self._guarded.get(id(result.guardrail), [])
        message = result.output.behavior["message"]
        answered = [each for each in calls if outputs.get(each.get("call_id")) == message]
        call: dict[str, Any] = next(iter(answered or calls), {})
        self.passes(call.get("call_id"))
        return _Blocked(call.get("call_id"), call.get("arguments"))

    def _blocked_output(self, message: object) -> _Blocked:
        for index, (given, _) in enumerate(self._outputs):
            if given == message:
                return self._outputs.pop(index)[1]
        return _Blocked(None, None)


def count_tool_results(outcome: Any) -> list[int]:
    return list(map(len, _tool_results(outcome)))


def _tool_results(outcome: Any) -> list[list[Any]]:
    return [getattr(outcome, name, []) for name in _TOOL_RESULTS]


def _text_of_input(given: list[Any]) -> str | None:
    """Returns the texts of users' messages, or else the items as JSON. Instructions stay out."""
    if all(each.get("role") == "user" and isinstance(each.get("content"), str) for each in given):
        return "\n".join(each["content"] for each in given)
    return as_text([each for each in given if not is_internal(each)])
