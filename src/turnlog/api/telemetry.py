"""OpenTelemetry spans and metrics for each operation, and gauges for a store's status.

They hold no content, id or message, and cost nothing until the application has set a provider.
"""

import inspect
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cache, partial, wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from turnlog.errors import ClosedError
from turnlog.log.backend import Backend
from turnlog.results import Status
from turnlog.storage.database import Database
from turnlog.storage.tenancy import PREFIX
from turnlog.storage.urls import hosts_and_ports, sqlite_path
from turnlog.upkeep.jobs import are_metrics_collected
from turnlog.upkeep.status import status

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60]


def observed(method: F) -> F:
    """Gives a method a span and a duration. Its object must have a `_backend`."""
    name = method.__name__

    @wraps(method)
    async def awaiting(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_collected():
            return await method(self, *args, **kwargs)
        with _operation(self, name):
            return await method(self, *args, **kwargs)

    @wraps(method)
    def blocking(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_collected():
            return method(self, *args, **kwargs)
        if name in ("search", "holds"):
            return _while_iterating(self, name, method(self, *args, **kwargs))
        with _operation(self, name):
            return method(self, *args, **kwargs)

    wrapper: Any = awaiting if inspect.iscoroutinefunction(method) else blocking
    return wrapper  # type: ignore[no-any-return]


def _is_collected() -> bool:
    """True once the application has set a provider. A framework such as ADK only loads the SDK."""
    if "opentelemetry.sdk.resources" not in sys.modules:
        return False
    from opentelemetry import trace

    is_traced = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return is_traced or are_metrics_collected()


_NO_WORK = "session", "record"  # These only make an object.


def all_observed(front: C) -> C:
    for name, member in list(vars(front).items()):
        if inspect.isfunction(member) and not name.startswith("_") and name not in _NO_WORK:
            setattr(front, name, observed(member))
    return front


def _while_iterating(front: Any, name: str, results: Iterator[Any]) -> Iterator[Any]:
    with _operation(front, name, current=False):  # The caller's own spans are not its children.
        yield from results


@contextmanager
def _operation(front: Any, name: str, *, current: bool = True) -> Iterator[None]:
    from opentelemetry import trace

    tracer, duration = _instruments()
    attributes = {**_describe(front._backend.database), "db.operation.name": name}
    span = tracer.start_span(f"turnlog.{name}", kind=trace.SpanKind.CLIENT, attributes=attributes)
    start = time.perf_counter()
    quiet = {"record_exception": False, "set_status_on_exception": False}
    try:
        with trace.use_span(span, False, **quiet) if current else nullcontext():
            yield
    except Exception as error:
        public = next(kind for kind in type(error).__mro__ if _is_public(kind))
        attributes["error.type"] = public.__name__
        span.set_attribute("error.type", public.__name__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        duration.record(time.perf_counter() - start, attributes)
        span.end()


def _describe(database: Database) -> dict[str, str | int]:
    """Returns what the URL says, under the names of OpenTelemetry's conventions."""
    url = database.url
    found: dict[str, str | int] = {"db.system.name": database.system}
    if database.system == "sqlite":
        name = sqlite_path(url).name  # Its folders may be named after a person.
        found["db.namespace"] = "" if name.startswith(PREFIX) else name  # or a tenant's name
    else:
        options = {name: values[-1] for name, values in url.normalized_query.items()}
        schemas = re.findall(r'search_path="?([^\s,"]+)', options.get("options", ""))
        parts = options.get("dbname", url.database), *schemas[-1:]
        found["db.namespace"] = "|".join(filter(None, parts))
        hosts, ports = hosts_and_ports(url)
        if len(hosts) == 1 and hosts[0]:  # Of several, any may be the one that answers.
            found["server.address"] = hosts[0]
            found["server.port"] = int(ports[0]) if ports[0].isdecimal() else ""
    return {name: value for name, value in found.items() if value}


def _is_public(kind: type) -> bool:
    return not kind.__module__.startswith("turnlog") or hasattr(
        sys.modules["turnlog"], kind.__name__
    )


@cache
def _instruments() -> tuple[Any, Any]:
    from opentelemetry import metrics, trace

    duration = metrics.get_meter("turnlog").create_histogram(
        "turnlog.operation.duration", "s", explicit_bucket_boundaries_advisory=_BUCKETS
    )
    return trace.get_tracer("turnlog"), duration


# The figures of `Store.status`. The exporter reads only the last that were taken.


class _Reading(NamedTuple):
    attributes: dict[str, str | int]
    status: Status
    taken: float


_readings: WeakKeyDictionary[Database, _Reading] = WeakKeyDictionary()

_Figures = dict[str | None, float | None]  # by the part that each is about, if it is about one


def _problems(reading: _Reading) -> _Figures:
    found = reading.status.findings
    return {e.part: sum(o.part == e.part and o.level == "problem" for o in found) for e in found}


def _verified(reading: _Reading) -> _Figures:
    now, times = datetime.now(UTC), reading.status.verified
    return {part: (now - at).total_seconds() for part, at in times.items() if at}


# Each gauge's unit, its figures, and what joins those of stores that have the same attributes.
_GAUGES: dict[str, tuple[str, Callable[[_Reading], _Figures], Callable[[list[float]], float]]] = {
    "status.ok": ("1", lambda each: {None: int(each.status.ok)}, min),
    "status.problems": ("{problem}", _problems, sum),
    "status.age": ("s", lambda each: {None: time.monotonic() - each.taken}, max),
    "unsealed.events": ("{event}", lambda each: {None: each.status.unsealed}, sum),
    "unsealed.age": ("s", lambda each: {None: each.status.unsealed_age}, max),
    "verified.age": ("s", _verified, max),
    "damaged": ("{finding}", lambda each: {None: each.status.damaged}, sum),
    "unscrubbed": ("{act}", lambda each: {None: each.status.unscrubbed}, sum),
    "sessions.without_subject": ("{session}", lambda e: {None: e.status.without_subject}, sum),
    "sessions.overdue": ("{session}", lambda each: {None: each.status.overdue}, sum),
}


def measured(backend: Backend) -> Status:
    """Returns a store's status, and keeps its figures for the gauges."""
    found, database = status(backend), backend.database
    if are_metrics_collected():
        _readings[database] = _Reading(_describe(database), found, time.monotonic())
        _make_gauges()
    return found


@cache
def _make_gauges() -> None:
    from opentelemetry import metrics

    meter = metrics.get_meter("turnlog")
    for name, (unit, _, _) in _GAUGES.items():
        meter.create_observable_gauge(f"turnlog.{name}", [partial(_observe, name)], unit)


def _observe(name: str, options: object) -> list[Any]:
    from opentelemetry.metrics import Observation

    _, figures, join = _GAUGES[name]
    found: dict[tuple[tuple[str, str | int], ...], list[float]] = {}
    for reading in _readings_of_open_stores():
        for part, figure in figures(reading).items():
            attributes = reading.attributes | ({"turnlog.part": part} if part else {})
            if figure is not None:
                found.setdefault(tuple(attributes.items()), []).append(figure)
    return [Observation(join(values), dict(attributes)) for attributes, values in found.items()]


def _readings_of_open_stores() -> Iterator[_Reading]:
    for reference in _readings.keyrefs():  # The dictionary could change under a loop.
        if (database := reference()) and not database.is_gone:
            with suppress(ClosedError):
                database.check_open()
                yield _readings[database]
