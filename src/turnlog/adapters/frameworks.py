"""What the stores of ChatKit, pydantic-ai and ADK share: loading items, and recording a run."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from msgspec.structs import replace
from pydantic import ValidationError

from turnlog import arguments
from turnlog.adapters.http.destinations import ToolRun, scope, with_what_is_around
from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.results import PendingCall
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import ModelRequest, Recorder, RunTerms

logger = logging.getLogger("turnlog")

T = TypeVar("T")


def scoped_id(*names: str) -> str:
    """Joins names into a session's id, from which `unquote` gives each of them back."""
    escaped = (arguments.name(e, "An id").replace("%", "%25").replace("/", "%2F") for e in names)
    return "/".join(escaped)


def load(validate: Callable[[bytes], T], data: bytes, depth: int = 0) -> T:
    """Builds a framework's object from an item, without any field that is no longer valid.

    A family declares the fields that matter. A redaction or a mask may put text in another one.
    `validate` puts the item within so many lists as `depth` says.
    """
    while True:
        try:
            return validate(data)
        except ValidationError as error:
            item = items.decode(data)
            problems = error.errors(include_input=False, include_url=False)
            path, kind = max(
                ((_path(item, each["loc"][depth:]), each["type"]) for each in problems),
                key=lambda found: len(found[0]),
            )
        if not path:
            raise InvalidItemError(
                f"The session holds an item that is not one of the framework's own ({kind}). "
                "If it was added through a Session, take it off the list with Session.edit."
            )
        holder, key = path[-1]
        if kind.startswith("url_") and holder[key] != "about:blank":
            holder[key] = "about:blank"
        else:
            del holder[key]
            logger.warning("A message was loaded without a field that is not valid (%s).", kind)
        data = items.encode(item, "An item")


def _path(value: Any, location: Sequence[int | str]) -> list[tuple[Any, int | str]]:
    """Follows an error's location, which also names the members of unions, as far as it goes."""
    path = []
    for step in location:
        keys = range(len(value)) if isinstance(value, list) else value
        if isinstance(value, dict | list) and step in keys:
            path.append((value, step))
            value = value[step]  # type: ignore[index]
    return path


asking_agent: ContextVar[str | None] = ContextVar("turnlog_agent", default=None)


@contextmanager
def as_agent(name: str | None) -> Iterator[None]:
    """Names the agent that makes a block's requests, if that is not the one that began the run."""
    token = asking_agent.set(name)
    try:
        yield
    finally:
        asking_agent.reset(token)


class FrameworkRun(ToolRun):
    """One run of a framework's agent. The framework itself saves what it needs to go on."""

    def __init__(self, handle: SessionHandle, agent: str, labels: dict[str, Any]) -> None:
        terms = with_what_is_around(RunTerms(labels=labels, goes_on_late=True), handle)
        super().__init__(Recorder(handle, agent, terms))
        self.recorder.hold()

    def as_its_own(self, request: ModelRequest) -> ModelRequest:
        return replace(super().as_its_own(request), agent=asking_agent.get() or request.agent)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes the clients' requests and the session's writes the run's, in a block."""
        with self.recorder.active(), scope(self), as_agent(None):
            yield

    def note_answer(self, call: PendingCall, approved: bool | None) -> None:
        """Notes the answer to a call that waited, which may be neither a yes nor a no."""
        facts = {"agent": call.agent, "name": call.tool, "call_id": call.call_id}
        self.recorder.answer(approved, **facts, text=call.arguments)

    async def end(self, error: BaseException | None, waiting: Sequence[PendingCall] = ()) -> None:
        """Records the end, as a pause if calls are `waiting`."""
        if waiting and not isinstance(error, Exception):
            await self.recorder.end_waiting(waiting, not isinstance(error, GeneratorExit))
        elif error is not None and self.recorder.id is None:
            self.recorder.end_if_begun(error, self.credentials)
        else:
            await self.recorder.end_after(error, self.credentials)
