"""Answers the page Runs: a list of runs, what its filters offer, and the approvals that wait.

Of a session outside `Sight.reads` it gives no name, no uid and no text that anyone wrote.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import tzinfo
from functools import cache, partial

from turnlog.arguments import Prices, RunFilters
from turnlog.errors import QuarantinedError, TamperError, WithheldError
from turnlog.format import times
from turnlog.format.events import ADMIN_UID
from turnlog.format.runs import CallFacts, RunFacts
from turnlog.format.values import as_meant, as_typed
from turnlog.log.access import record_read_now
from turnlog.log.log import Log
from turnlog.log.open import quarantined_uids
from turnlog.queries.pending import approvals
from turnlog.queries.prices import PriceList, has_list_prices
from turnlog.queries.run_question import RunQuestion, is_content
from turnlog.queries.runs import StoreRuns, page_reader, read_runs
from turnlog.queries.usage import Grouping
from turnlog.queries.viewer import spending
from turnlog.queries.viewer.catalogue import Catalogue, Shown, consult
from turnlog.queries.viewer.sight import Sight
from turnlog.results import Annotation, PendingApproval, Progress, RunInfo
from turnlog.sessions.annotations import is_one_word
from turnlog.sessions.runs import pauses

_ROWS = 25
_CALLS = 100  # of one run. Its conversation leads to the others.
_CHOICES = 200  # in one filter, the most frequent ones
_DAMAGED = 10  # that are named
_NAMES = "uid", "id", "title", "subject", "erased", "redactions"
_CURSOR = b"cursor of a page of runs"


class RunsView:
    """One person's view of the runs, for one request."""

    def __init__(self, sight: Sight, prices: Prices | None, progress: Progress) -> None:
        self._sight, self._backend, self._progress = sight, sight.backend, progress
        self._sign_of_life: Progress = lambda done, total: progress(0, None)
        self._prices, self._has_own_prices = PriceList(prices), bool(prices)
        self._damage: dict[bytes, TamperError] = {}
        progress(0, None)  # Whether there is a first line must not turn on other people's sessions.

    def listed(self, filters: RunFilters, order: str, after: str | None) -> Shown:
        """Returns a page of runs."""

        def show(log: Log, run: RunFacts, info: RunInfo) -> tuple[str, Shown]:
            about = self._about(catalogue(log.transaction), log.uid)
            return info.cursor, self._row(question, about, log, run, info)

        def read(runs: StoreRuns) -> Shown:
            found = read_page(runs)
            last = self._sealed(found[_ROWS - 1][0]) if found[_ROWS:] else None
            return {"rows": [row for _, row in found[:_ROWS]], "after": last}

        question, catalogue = self._question(filters), cache(partial(Catalogue, self._sight))
        read_page = page_reader(self._prices, order, _ROWS + 1, after and self._opened(after), show)
        page = self._ask(question, read)
        if _searches_text(filters):
            for uid in {row["about"]["uid"] for row in page["rows"] if row["about"]}:
                record_read_now(self._backend, self._sight.reader, bytes.fromhex(uid), "search")
        return page

    def totals(self, filters: RunFilters, by: str, zone: tzinfo) -> Shown:
        """Returns the figures of a period, and those of the chart."""

        def read(runs: StoreRuns) -> Shown:
            period = filters.get("since"), filters.get("until")
            return spending.chart(grouping.add_up(runs), by, zone, *period)

        if by in ("day", "subject"):
            raise ValueError("The chart is split by model, agent or label:NAME.")
        question = self._question(filters)
        grouping = Grouping(question, self._prices, ["day", by], zone)
        shown = self._ask(question, read, self._progress)
        return shown | {"prices": {"listed": has_list_prices(), "given": self._has_own_prices}}

    def choices(self, period: RunFilters) -> Shown:
        """Returns the values that the runs of a period have for each filter."""
        question = self._question(period)

        def read(runs: StoreRuns) -> Shown:
            choices = _Choices(question)
            for log, run in runs.chosen():
                runs.unless_damaged(log, choices.add, log, run)
            return choices.shown()

        return self._ask(question, read)

    def waiting(self, most: int) -> Shown:
        """Returns the oldest approvals that wait, without their arguments, and how many wait."""

        def row(catalogue: Catalogue, each: PendingApproval) -> Shown:
            about = self._about(catalogue, bytes.fromhex(each.uid))
            shown = {"tool": as_typed(each.tool), "agent": each.agent, "since": each.since}
            return shown | {"about": about, "call_id": about and each.call_id}

        sight, on_damage = self._sight, self._damage.__setitem__
        found = approvals(self._backend, None, sight.scope, on_damage, self._sign_of_life)
        rows = consult(sight, lambda catalogue: [row(catalogue, each) for each in found[:most]])
        return {"rows": rows, "total": len(found), "left_out": self._left_out()}

    def _question(self, filters: RunFilters) -> RunQuestion:
        question = RunQuestion(filters, self._sight.scope, self._sight.reads)
        if _searches_text(filters):
            record_read_now(self._backend, self._sight.reader, b"", "search")
        return question

    def _ask(
        self,
        question: RunQuestion,
        read: Callable[[StoreRuns], Shown],
        progress: Progress | None = None,
    ) -> Shown:
        progress = progress or self._sign_of_life
        shown = read_runs(self._backend, question, read, self._damage.__setitem__, progress)
        return shown | {"left_out": self._left_out()}

    def _left_out(self) -> Shown:
        """Counts the sessions that could not be read, and names a few of the damaged ones."""

        def read(catalogue: Catalogue) -> Shown:
            backend, transaction, errors = self._backend, catalogue.transaction, self._damage
            damaged = [uid for uid, e in errors.items() if not isinstance(e, QuarantinedError)]
            named = (self._about(catalogue, uid) for uid in damaged[:_DAMAGED])
            apart = quarantined_uids(backend, transaction)  # The index no longer has their runs.
            return {
                "damaged": len(damaged),
                "named": [*filter(None, named)],
                "withheld": sum(isinstance(each, WithheldError) for each in errors.values()),
                "quarantined": sum(
                    self._sight.scope.has_uid(backend, transaction, e) for e in apart
                ),
            }

        return consult(self._sight, read)

    def _about(self, catalogue: Catalogue, uid: bytes) -> Shown | None:
        """Returns a session's names, if they may be shown."""
        if not self._sight.reads.has_uid(self._backend, catalogue.transaction, uid):
            return None
        brief = catalogue.brief(uid)
        return {key: brief[key] for key in _NAMES if key in brief}

    def _row(
        self, question: RunQuestion, about: Shown | None, log: Log, run: RunFacts, info: RunInfo
    ) -> Shown:
        feedback = map(partial(_feedback, question, log), question.annotations_on(log, run.calls))
        return {
            "about": about,
            "at": about and run.version,
            "started": info.started,
            "ended": info.ended,
            "outcome": info.outcome,
            "agents": _texts([run.agent, *(call.agent for call in run.calls)]),
            "models": _texts(info.models),
            "tools": _texts(info.tools),
            "failed_tools": _texts(info.failed_tools),
            "labels": [(key, as_typed(e)) for key, e in question.labels_of(log, run).items()],
            "feedback": [(*said, count) for said, count in Counter(feedback).items()],
            "calls": [self._call(call, bool(about)) for call in run.calls[:_CALLS]],
            "call_count": len(run.calls),
            "missing_calls": run.missing_calls(),
            **spending.figures(info, run.missing_calls()),
        }

    def _call(self, call: CallFacts, is_readable: bool) -> Shown:
        cost, usage = self._prices.cost(call), call.usage()
        return {
            "version": call.id if is_readable else None,
            "started": times.to_datetime(call.seconds * 1_000_000),
            "agents": _texts([call.agent]),
            "models": _texts([call.model]),
            "cost": (cost or 0, int(cost is None)),
            "tokens": (usage.total_tokens, usage.unreported_calls),
        }

    def _sealed(self, cursor: str) -> str:
        """Encrypts a cursor, as it holds a uid."""
        key = self._backend.keyrings.latest.audit_key(ADMIN_UID)
        return key.encrypt_note(cursor.encode(), _CURSOR).hex()

    def _opened(self, sealed: str) -> str:
        key = self._backend.keyrings.latest.audit_key(ADMIN_UID)
        with suppress(ValueError):
            if cursor := key.open_note(bytes.fromhex(sealed), _CURSOR):
                return cursor.decode()
        raise ValueError("This list cannot be continued. Load the page again.")


def arguments_of(sight: Sight, uid: bytes, call_id: str) -> Shown:
    """Returns what a tool that waits for approval would be given, once the read is on record."""

    def read(catalogue: Catalogue) -> str | None:
        if not sight.reads.has_uid(sight.backend, catalogue.transaction, uid):
            return None
        try:
            log, _ = catalogue.open(uid)
        except ValueError:  # One outside the scope is like one that does not exist.
            return None
        waiting = [] if log.head.erased else pauses.pending(log)
        return next((each.arguments for each in waiting if each.call_id == call_id), None)

    found = consult(sight, read)
    if found is not None:
        record_read_now(sight.backend, sight.reader, uid)
    return {"arguments": found}


def is_text(value: object) -> bool:
    """True if a filter's value is not a number, a flag or a vote."""
    return isinstance(value, str) and is_content(as_meant(value))


def _searches_text(filters: RunFilters) -> bool:
    """True if the filters look for a value that the list does not show."""
    value = filters.get("value")
    return is_text(value) and not is_one_word(as_typed(value).lower())


def _feedback(question: RunQuestion, log: Log, annotation: Annotation) -> tuple[str, str | None]:
    """Returns a name and a value. A value of several words is left to its conversation's page."""
    value = annotation.value
    is_shown = not is_content(value) or (is_one_word(str(value).lower()) and question.may_read(log))
    return annotation.name, as_typed(value) if is_shown else None


def _texts(values: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(as_typed(each) for each in values if each not in (None, "")))


class _Choices:
    """Counts how often runs have each value of each filter."""

    def __init__(self, question: RunQuestion) -> None:
        self._question = question
        self._names = {key: Counter[str]() for key in ("agent", "model", "failed_tool")}
        self._values = {
            key: defaultdict[str, Counter[str]](Counter) for key in ("label", "annotation")
        }

    def add(self, log: Log, run: RunFacts) -> None:
        question, names, values = self._question, self._names, self._values
        names["agent"].update(_texts([run.agent, *(call.agent for call in run.calls)]))
        names["model"].update(_texts(call.model for call in run.calls))
        names["failed_tool"].update(_texts(run.failed_tools))
        for name, value in question.labels_of(log, run).items():
            values["label"][name][as_typed(value)] += 1
        for annotation in question.annotations_on(log, run.calls):
            name, value = _feedback(question, log, annotation)
            values["annotation"][name][value or ""] += 1

    def shown(self) -> Shown:
        shown: Shown = {key: _most_frequent(counts) for key, counts in self._names.items()}
        for key, values in self._values.items():
            names = _most_frequent(Counter({name: e.total() for name, e in values.items()}))
            shown[key] = [(name, _most_frequent(values[name])) for name in names]
        return shown


def _most_frequent(counts: Counter[str]) -> list[str]:
    return sorted((each for each, _ in counts.most_common(_CHOICES) if each), key=str.casefold)
