"""The routes of the page Runs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Depends, Query, Request, Response

from turnlog import arguments
from turnlog.arguments import RunFilters
from turnlog.queries.viewer import runs
from turnlog.queries.viewer.catalogue import Shown
from turnlog.server.api import Natural, zoned_time
from turnlog.server.callers import TheSight
from turnlog.server.replies import ForbiddenError, Teller, reply, streamed
from turnlog.server.rights import Permission, needs

router = APIRouter(prefix="/viewer/runs", include_in_schema=False)

Work = Literal["lists", "totals"]


def places() -> dict[Work, asyncio.Semaphore]:
    """Lets two long reads of each kind run at once, so that other pages still get a thread."""
    return {"lists": asyncio.Semaphore(2), "totals": asyncio.Semaphore(2)}


async def _period(since: str | None = None, until: str | None = None) -> RunFilters:
    return {
        "since": None if since is None else zoned_time(since, "since must be"),
        "until": None if until is None else zoned_time(until, "until must be"),
    }


ThePeriod = Annotated[RunFilters, Depends(_period)]


async def _filters(
    sight: TheSight,
    period: ThePeriod,
    agent: str | None = None,
    model: str | None = None,
    outcome: str | None = None,
    failed_tool: str | None = None,
    any_tool_failed: bool = False,
    label: str | None = None,
    label_value: str = "",
    annotation: str | None = None,
    value: str | None = None,
) -> RunFilters:
    if runs.is_text(value) and not sight.reads.conditions:  # It would seem that no run has it.
        raise ForbiddenError(
            "forbidden",
            "Your role can filter feedback by a score or a vote, but not by other text.",
        )
    return period | {
        "agent": agent,
        "model": model,
        "outcome": outcome,
        "failed_tool": failed_tool or (True if any_tool_failed else None),
        "labels": None if label is None else {label: label_value},
        "annotation": annotation,
        "value": value,
    }


class _Answer:
    """Streams an answer, as any of them may have to go through all runs."""

    def __init__(self, request: Request, sight: TheSight) -> None:
        self._state, self._sight = request.app.state, sight

    def __call__(self, work: Work | None, ask: Callable[[runs.RunsView], Shown]) -> Response:
        def read(tell: Teller) -> Shown:
            return ask(runs.RunsView(self._sight, self._state.prices, tell.progress))

        return streamed(read, self._state.places.get(work))


TheFilters = Annotated[RunFilters, Depends(_filters)]
TheAnswer = Annotated[_Answer, Depends()]


@router.get("/list")
@needs(Permission.RUNS, keeps_to_a_scope=True)
def listed(
    answer: TheAnswer, filters: TheFilters, order: str = "newest", after: str | None = None
) -> Response:
    given = {key for key, value in filters.items() if value is not None}
    is_quick = order == "newest" and given <= {"since", "until"}
    return answer(
        None if is_quick else "lists", lambda view: view.listed(filters, order, after or None)
    )


@router.get("/totals")
@needs(Permission.RUNS, keeps_to_a_scope=True)
def totals(
    answer: TheAnswer,
    filters: TheFilters,
    by: str = "model",
    zone: str = "UTC",
    offset: Annotated[int, Query(gt=-1440, lt=1440)] = 0,
) -> Response:
    found = _zone(zone, offset)
    return answer("totals", lambda view: view.totals(filters, by, found) | {"zone": str(found)})


@router.get("/choices")
@needs(Permission.RUNS, keeps_to_a_scope=True)
def choices(answer: TheAnswer, period: ThePeriod) -> Response:
    return answer("totals", lambda view: view.choices(period))


@router.get("/waiting")
@needs(Permission.RUNS, keeps_to_a_scope=True)
def waiting(answer: TheAnswer, most: Natural = 10) -> Response:
    return answer(None, lambda view: view.waiting(most))  # It gives its thread up between batches.


@router.get("/arguments")
@needs(Permission.RUNS, keeps_to_a_scope=True)
def arguments_of(sight: TheSight, uid: str, call_id: str) -> Response:
    return reply(runs.arguments_of(sight, arguments.uid(uid), call_id))


def _zone(name: str, minutes_ahead: int) -> tzinfo:
    """Returns the browser's zone, or its present offset if this machine does not know the name."""
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    return timezone(timedelta(minutes=minutes_ahead))
