"""OpenTelemetry spans and metrics for each operation. They hold no content, id or message.

They cost nothing until the application has loaded an OpenTelemetry SDK.
"""

import inspect
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, wraps
from typing import Any, TypeVar

from turnlog.storage.database import Database
from turnlog.storage.urls import hosts_and_ports, sqlite_path

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60]


def observed(method: F) -> F:
    """Gives a method a span and a duration. Its object must have a `_backend`."""
    name = method.__name__

    @wraps(method)
    async def awaiting(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "opentelemetry.sdk.resources" not in sys.modules:
            return await method(self, *args, **kwargs)
        with _operation(self, name):
            return await method(self, *args, **kwargs)

    @wraps(method)
    def blocking(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "opentelemetry.sdk.resources" not in sys.modules:
            return method(self, *args, **kwargs)
        if name in ("search", "holds"):
            return _while_iterating(self, name, method(self, *args, **kwargs))
        with _operation(self, name):
            return method(self, *args, **kwargs)

    wrapper: Any = awaiting if inspect.iscoroutinefunction(method) else blocking
    return wrapper  # type: ignore[no-any-return]


def all_observed(front: C) -> C:
    for name, member in list(vars(front).items()):
        if inspect.isfunction(member) and not name.startswith("_") and name != "session":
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
        found["db.namespace"] = sqlite_path(url).name  # Its folders may be named after a person.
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
