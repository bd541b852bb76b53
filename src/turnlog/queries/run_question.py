"""The filters that choose runs, for a page of runs, for totals and for an export."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from turnlog import arguments
from turnlog.arguments import RunFilters
from turnlog.format import paging
from turnlog.format.kinds import ANNOTATE
from turnlog.format.runs import OUTCOMES, CallFacts, RunFacts
from turnlog.format.values import as_typed, is_same
from turnlog.log.log import Log
from turnlog.queries.scope import WHOLE_STORE, SessionScope
from turnlog.results import Annotation
from turnlog.sessions.annotations import Wanted
from turnlog.sessions.runs.calls import annotations_by_call

_LATEST = 2**62
_OF_A_CONVERSATION = "group_id"  # The Agents SDK's label for a conversation's id
_SHORT_NAME = 3  # characters. So short a name is found inside other texts by chance.
_VOTES = {"up", "down", "good", "bad", "positive", "negative", "yes", "no", "pass", "fail"}


def is_content(value: object) -> bool:
    """True if an annotation's value may say something of a person. Any word may be a name."""
    return isinstance(value, str) and value.lower() not in _VOTES


class RunQuestion:
    """Checks the filters, and says which runs and calls pass them.

    Only the sessions in `scope` have any. In a session outside `reads`, nothing turns on a name
    or on an annotation's text, which could otherwise be found out by trying filters.
    """

    def __init__(
        self,
        filters: RunFilters,
        scope: SessionScope = WHOLE_STORE,
        reads: SessionScope = WHOLE_STORE,
    ) -> None:
        if unknown := filters.keys() - RunFilters.__annotations__.keys():
            known = ", ".join(RunFilters.__annotations__)
            raise TypeError(f"There is no argument {min(unknown)!r}. The filters are {known}.")
        since, until = (arguments.optional_time(filters.get(e), e) for e in ("since", "until"))
        self.since, self.until = max(since or 0, 0), _LATEST if until is None else until
        if since is not None and since > self.until:
            raise ValueError("since is later than until, so no run could be between them.")
        self.subject = arguments.left_out_or_name(filters.get("subject", ...), "subject")
        self._agent, self._model, self._outcome, self._tool = (
            arguments.optional_text(filters.get(name), name)
            for name in ("agent", "model", "outcome", "tool")
        )
        failed = filters.get("failed_tool")
        self._failed_tool = failed is True or arguments.optional_text(failed, "failed_tool")
        if self._outcome not in (None, *OUTCOMES):
            raise ValueError(f"outcome must be one of {', '.join(OUTCOMES)}.")
        self._labels = arguments.labels(filters.get("labels"))
        self._narrows_calls = self._agent is not None or self._model is not None
        self._wanted = Wanted.checked(filters.get("annotation"), filters.get("value"), "annotation")
        self.needs_an_annotation = self._wanted != Wanted()
        self.scope = scope
        self._is_in_scope, self.may_read = _remembering(scope), _remembering(reads)
        self._names = lru_cache(paging.ROWS)(_names_of)
        self._annotations = lru_cache(paging.SESSIONS)(annotations_by_call)

    def chooses(self, log: Log, run: RunFacts) -> bool:
        """True if a run of this session passes every filter."""
        return (
            self.since <= run.started < self.until
            and (self._outcome is None or self._outcome == run.outcome(log.head))
            and (self._tool is None or self._tool in run.tools)
            and (self._failed_tool is None or self._has_the_failure(run))
            and (not self._narrows_calls or self._has_the_agent_and_model(run))
            and self._is_in_scope(log)
            and (not self._labels or self._has_the_labels(log, run))
            and (self.subject is None or self._has_the_subject(log))
            and (not self.needs_an_annotation or self._has_the_annotation(log, run))
        )

    def wants(self, log: Log, annotation: Annotation) -> bool:
        """True if an annotation is as asked for, and its maker has not changed their mind since."""
        turns_on_text = self._wanted.value is not None and is_content(annotation.value)
        return (
            self.needs_an_annotation
            and annotation.latest
            and self._wanted.is_met_by(annotation)
            and (not turns_on_text or self.may_read(log))
        )

    def annotations_on(self, log: Log, calls: Sequence[CallFacts]) -> list[Annotation]:
        """Returns the annotations on these calls' answers that are their makers' latest."""
        if ANNOTATE not in log.head.counts:
            return []
        by_call = self._annotations(log)
        found = {each.version: each for call in calls for each in by_call.get(call.id, ())}
        return [each for each in found.values() if each.latest]

    def labels_of(self, log: Log, run: RunFacts) -> Mapping[str, Any]:
        """Returns a run's labels, but outside `reads` none that names its session or subject."""
        if not run.labels or self.may_read(log):
            return run.labels
        names = self._names(log)
        return {
            key: value
            for key, value in run.labels.items()
            if key != _OF_A_CONVERSATION and not _has_any(key, names) and not _has_any(value, names)
        }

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

    def _has_the_failure(self, run: RunFacts) -> bool:
        return any(self._failed_tool in (True, each) for each in run.failed_tools)

    def _has_the_labels(self, log: Log, run: RunFacts) -> bool:
        wanted, own = self._labels.items(), self.labels_of(log, run)
        return all(name in own and is_same(own[name], value) for name, value in wanted)

    def _has_the_subject(self, log: Log) -> bool:
        return self.may_read(log) and self.subject == log.description().get("subject")

    def _has_the_annotation(self, log: Log, run: RunFacts) -> bool:
        return any(self.wants(log, each) for each in self.annotations_on(log, self.calls_of(run)))


def _remembering(scope: SessionScope) -> Callable[[Log], bool]:
    """Returns `scope.has` with a cache, as a session's runs lie near each other in time."""
    return scope.has if scope.is_whole_store else lru_cache(paging.ROWS)(scope.has)


def _names_of(log: Log) -> list[str]:
    """Returns a session's uid, id, subject and title."""
    description = log.description()
    title = description.get("metadata", {}).get("title")
    names = log.uid.hex(), description.get("session_id"), description.get("subject"), title
    return [each.casefold() for each in names if isinstance(each, str)]


def _has_any(value: object, names: Sequence[str]) -> bool:
    text = as_typed(value).casefold()
    return any(name in text if len(name) > _SHORT_NAME else name == text for name in names)
