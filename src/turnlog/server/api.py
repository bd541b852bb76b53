"""The JSON API. A session's id goes in the query, where any text survives proxies and clients."""

from functools import partial
from types import GenericAlias
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from msgspec import Struct
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter, create_model

from turnlog import Event, Session, SessionInfo, Store, arguments
from turnlog.history import read
from turnlog.server.guard import Token
from turnlog.server.replies import reply

Item = dict[str, Any]
Natural = Annotated[int, Field(ge=0)]
At = Annotated[str | None, Query(description="A version, or an RFC 3339 time with a zone.")]


class Error(BaseModel):
    code: str
    message: str


class Terms(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    actor: str | None = Field(None, description="Recorded after the token's name.")
    reason: str | None = None
    expected_version: Natural | None = None
    operation_id: str | None = Field(None, max_length=1024)


class Add(Terms):
    items: list[Item]


class Compact(Terms):
    items: list[Item] = Field(min_length=1)
    start: Natural = 0
    stop: Natural | None = None


class ReplaceSuffix(Add):
    expected: list[Item]


def returns(name: str, **fields: Any) -> dict[str, Any]:
    """Describes a reply for OpenAPI."""
    return {
        "response_model": create_model(name, **fields),
        "operation_id": name[0].lower() + name[1:],
    }


def _list_of(struct: type[Struct]) -> Any:
    return GenericAlias(list, create_model(struct.__name__, **struct.__annotations__))


async def store_of(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def token_of(request: Request) -> Token:
    token: Token = request.scope["turnlog.token"]
    return token


TheStore = Annotated[Store, Depends(store_of)]
TheToken = Annotated[Token, Depends(token_of)]


async def _session(
    store: TheStore,
    session_id: Annotated[str, Query(max_length=1024)],
    subject: Annotated[str | None, Query(max_length=1024)] = None,
) -> Session:
    return store.session(session_id, subject=subject)


async def _writer(token: TheToken) -> str:
    if not token.may_write:
        raise HTTPException(403, "This token may only read.")
    return token.name


TheSession = Annotated[Session, Depends(_session)]
Writer = Annotated[str, Depends(_writer)]


async def _on_record(request: Request, token: TheToken, session: TheSession) -> Session:
    """An auditor's token does not avoid the admin log by going around the viewer."""
    if not token.may_write and (info := await session.info()):
        await run_in_threadpool(
            request.app.state.openings.record, token.name, bytes.fromhex(info.uid)
        )
    return session


ReadSession = Annotated[Session, Depends(_on_record)]

router = APIRouter(
    prefix="/v1",
    responses={
        status: {"model": Error} for status in (400, 401, 403, 409, 410, 413, 421, 422, 500, 503)
    },
)


def moment(at: str | None) -> Any:
    if at is None or (at.isascii() and at.isdigit()):
        return at and int(at[:30])
    try:
        return TypeAdapter(AwareDatetime).validate_strings(at if ":" in at else "")
    except ValueError:
        raise ValueError("at must be a version, or an RFC 3339 time with a zone.") from None


def _arguments(body: Terms, writer: str) -> dict[str, Any]:
    return dict(body) | {"actor": writer if body.actor is None else f"{writer}/{body.actor}"}


@router.get("/sessions", **returns("ListSessions", sessions=_list_of(SessionInfo)))
def list_sessions(
    store: TheStore,
    subject: str | None = None,
    session_id: str | None = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    after: str | None = None,
) -> Response:
    """Last updated first. With `session_id`, just that session, even if it was erased."""
    if session_id is not None:
        info = store.session(session_id, subject=subject).sync.info()
        return reply({"sessions": [info] if info else []})
    found = store.sessions(subject=... if subject is None else subject, limit=limit, after=after)
    return reply({"sessions": found})


@router.get("/items", **returns("GetItems", items=list[Item], version=int))
async def get_items(
    session: ReadSession, limit: int | None = None, offset: Natural = 0, at: At = None
) -> Response:
    """The `limit` items before the `offset` newest, oldest first, and their list's version."""
    page = arguments.page(limit, offset, moment(at))
    version, items = await session._read_at(partial(read.page, *page), page[2])
    return reply({"items": items(), "version": version})


@router.get("/events", **returns("GetEvents", events=_list_of(Event)))
async def get_events(
    session: ReadSession, after: Natural = 0, limit: Annotated[int, Query(ge=0, le=1000)] = 100
) -> Response:
    """The events after version `after`, oldest first."""
    return reply({"events": await session.events(after, limit)})


@router.post("/add", **returns("AddItems"))
async def add(writer: Writer, session: TheSession, body: Add) -> Response:
    """Appends all of the items, or none."""
    await session.add_items(**_arguments(body, writer))
    return reply({})


@router.post("/pop", **returns("PopItem", item=Item | None))
async def pop(writer: Writer, session: TheSession, body: Terms) -> Response:
    """Takes the newest item off the list. It stays in the log."""
    return reply({"item": await session.pop_item(**_arguments(body, writer))})


@router.post("/clear", **returns("ClearSession"))
async def clear(writer: Writer, session: TheSession, body: Terms) -> Response:
    """Empties the list. The items stay in the log."""
    await session.clear_session(**_arguments(body, writer))
    return reply({})


@router.post("/compact", **returns("CompactItems", version=int))
async def compact(writer: Writer, session: TheSession, body: Compact) -> Response:
    """Replaces positions `start:stop` with a summary."""
    return reply({"version": await session.compact(**_arguments(body, writer))})


@router.post("/replace-suffix", **returns("ReplaceItems", version=int))
async def replace_suffix(writer: Writer, session: TheSession, body: ReplaceSuffix) -> Response:
    """Replaces the newest items, if they are `expected`."""
    return reply({"version": await session.replace_suffix(**_arguments(body, writer))})
