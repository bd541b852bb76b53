"""Turns the guardrails that trip in a run into steps, each with the text that it blocked.

A guardrail's result does not say what it checked. That is read from the SDK's stack, or from the
traceback of the error with which the guardrail stopped the run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agents import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)

from turnlog.adapters.openai import private
from turnlog.items.display import is_internal
from turnlog.sessions.recorder import Recorder, as_text

_OF_AN_AGENT = InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered
_OF_A_TOOL = ToolInputGuardrailTripwireTriggered, ToolOutputGuardrailTripwireTriggered
STOPS = _OF_AN_AGENT + _OF_A_TOOL


class GuardrailSteps:
    """The guardrails of one run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._noted: list[object] = []  # results and errors
        self._outputs: dict[object, str | None] = {}  # that gave way to a message, by their calls

    def replaces_output(self, call_id: str | None, output: object) -> None:
        self._outputs[call_id] = as_text(output)

    def note_a_tools(self, finished: private.FinishedCall) -> None:
        """Notes the guardrail that blocked a tool call or its output, if one did."""
        context, outcome = finished.context, getattr(finished.outcome, "output", finished.outcome)

        def note(cause: Any, text: str | None) -> None:
            self._note(cause, cause.guardrail, context.agent.name, text, context.tool_call_id)

        if isinstance(finished.outcome, _OF_AN_AGENT):  # that the tool ran
            agent = finished.outcome.run_data and finished.outcome.run_data.last_agent
            name = (agent or context.agent).name
            return self.note_an_agents([finished.outcome], name, context.tool_arguments, None)
        if isinstance(finished.outcome, _OF_A_TOOL):
            is_input = isinstance(finished.outcome, ToolInputGuardrailTripwireTriggered)
            blocked = private.output_that_was_stopped(finished.outcome)
            return note(finished.outcome, context.tool_arguments if is_input else as_text(blocked))
        for results, text in (
            (finished.input_checks, context.tool_arguments),
            (finished.output_checks, self._outputs.pop(context.tool_call_id, None)),
        ):
            for each in results:
                is_its = each.output.behavior.get("message", ...) is outcome
                if is_its and not any(each is known for known in self._noted):
                    return note(each, text)

    def note_an_agents(
        self, errors: Sequence[Any], agent: str, first: object, last: object
    ) -> None:
        """Notes the guardrail on an agent's input or output that stopped a run, if one did.

        `errors` are what the run raised, and then what its task did. `first` is the run's input,
        and `last` its output.
        """
        error = errors[0]
        if isinstance(error, OutputGuardrailTripwireTriggered):
            result = error.guardrail_result
            output = result.agent_output if last is None else last
            self._note(error, result.guardrail, agent, as_text(output))
        elif isinstance(error, InputGuardrailTripwireTriggered):
            later = private.later_input_that_was_checked(errors)
            text = as_text(first) if later is None else _text_of_input(later)
            self._note(error, error.guardrail_result.guardrail, agent, text)

    def _note(
        self,
        cause: object,
        guardrail: Any,
        agent: str,
        text: str | None,
        call_id: str | None = None,
    ) -> None:
        if not any(cause is known for known in self._noted):
            self._noted.append(cause)
            name = guardrail.get_name()
            self._recorder.step("guardrail", agent=agent, name=name, call_id=call_id, text=text)


def _text_of_input(given: list[Any]) -> str | None:
    """Returns the texts of users' messages, or else the items as JSON. Instructions stay out."""
    if all(each.get("role") == "user" and isinstance(each.get("content"), str) for each in given):
        return "\n".join(each["content"] for each in given)
    return as_text([each for each in given if not is_internal(each)])
