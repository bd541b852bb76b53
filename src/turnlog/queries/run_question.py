"""The filters that choose runs, for a page of runs, for totals and for an export."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypedDict

from turnlog import arguments
from turnlog.format.runs import OUTCOMES, CallFacts, RunFacts
from turnlog.format.values import is_same
from turnlog.log.log import Log

_LATEST = 2**62


class RunFilters(TypedDict, total=False):
    """The keywords that choose runs. A run has to pass all that are given."""

    since: datetime | None
    until: datetime | None
    subject: str
    agent: str | None
    model: str | None
    outcome: str | None
    tool: str | None
    failed_tool: str | None
    labels: Mapping[str, str | int | float] | None


class RunQuestion:
    """Checks the filters, and says which runs and calls pass them."""

    def __init__(self, filters: RunFilters) -> None:
        if unknown := filters.keys() - RunFilters.__annotations__.keys():
            known = ", ".join(RunFilters.__annotations__)
            raise TypeError(f"There is no argument {min(unknown)!r}. The filters are {known}.")
        since, until = (arguments.optional_time(filters.get(e), e) for e in ("since", "until"))
        self.since, self.until = max(since or 0, 0), _LATEST if until is None else until
        if since is not None and since > self.until:
            raise ValueError("since is later than until, so no run could be between them.")
        self.subject = arguments.left_out_or_name(filters.get("subject", ...), "subject")
        self._agent, self._model, self._outcome, self._tool, self._failed_tool = (
            arguments.optional_text(filters.get(name), name)
            for name in ("agent", "model", "outcome", "tool", "failed_tool")
        )
        if self._outcome not in (None, *OUTCOMES):
            raise ValueError(f"outcome must be one of {', '.join(OUTCOMES)}.")
        self._labels = arguments.labels(filters.get("labels"))
        self._narrows_calls = self._agent is not None or self._model is not None

    def chooses(self, log: Log, run: RunFacts) -> bool:
        """True if a run of this session passes every filter."""
        return (
            self.since <= run.started < self.until
            and (self._outcome is None or self._outcome == run.outcome(log.head))
            and (self._tool is None or self._tool in run.tools)
            and (self._failed_tool is None or self._failed_tool in run.failed_tools)
            and (not self._labels or self._has_the_labels(run))
            and (not self._narrows_calls or self._has_the_agent_and_model(run))
            and (self.subject is None or self.subject == log.description().get("subject"))
        )

    def calls_of(self, run: RunFacts) -> Sequence[CallFacts]:
        """Returns those of a run's calls that the agent made to the model, if either is given."""
        if not self._narrows_calls:
            return run.calls
        return [
            call
            for call in run.calls
            if self._agent in (None, call.agent)
            and (self._model is None or self._model in (call.model, call.response_model))
        ]

    def _has_the_agent_and_model(self, run: RunFacts) -> bool:
        return (self._model is None and self._agent == run.agent) or bool(self.calls_of(run))

    def _has_the_labels(self, run: RunFacts) -> bool:
        wanted, own = self._labels.items(), run.labels
        return all(name in own and is_same(own[name], value) for name, value in wanted)
