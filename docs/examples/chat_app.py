"""A chat backend. Run it with `uvicorn --factory chat_app:main`, from this folder.

APPROVERS names the staff who may approve refunds, separated by spaces.
"""

import json
import logging
import os
import re
from collections.abc import AsyncIterator, Collection
from http import HTTPStatus
from typing import Annotated, Any

import msgspec
from agents import Agent, RunResultStreaming, function_tool
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from msgspec.structs import replace

import turnlog
from turnlog import Runner, Session, Store

# A proxy that signs users in has to set this header.
User = Annotated[str, Header(alias="X-User", min_length=1)]
Text, Number, Flag = (Annotated[kind, Body(embed=True)] for kind in (str, int, bool))
STATUSES = {
    turnlog.SubjectError: 404,
    turnlog.ConflictError: 409,
    turnlog.ErasedError: 410,
    ValueError: 422,
}
PAGE = 30

logger = logging.getLogger("chat_app")


def title_of(text: str) -> str:
    """Takes long numbers out before it cuts, as no mask knows a card by its first half."""
    return re.sub(r"\d(?:[\W_]*\d){5,}", "…", text)[:40]


async def unless_deleted(chat: Session) -> Session:
    """A deleted chat that has to be kept answers just as an erased one does."""
    if await chat.version() and (await chat.info()).metadata.get("deleted"):
        raise turnlog.ErasedError
    return chat


async def shown_version(chat: Session) -> int:
    """A hold is an event too, and a version that rose by itself would give it away."""
    version = await chat.version()
    while version and (await chat.events(version - 1, 1))[0].kind in ("hold", "release"):
        version -= 1
    return version


def stream(result: RunResultStreaming) -> StreamingResponse:
    async def lines() -> AsyncIterator[str]:
        try:
            async for event in result.stream_events():
                if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                    yield json.dumps({"text": event.data.delta}) + "\n"
        except Exception as error:  # The status has gone out. The log has the details.
            yield json.dumps({"error": type(error).__name__}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def make_app(store: Store, agent: Agent, approvers: Collection[str] = ()) -> FastAPI:
    """`approvers` are the staff who may decide on other users' tool calls."""
    app = FastAPI()

    async def open_chat(chat_id: str, user: User) -> Session:
        chat = store.session(chat_id, subject=user, actor=user, max_tokens=50_000)
        return await unless_deleted(chat)

    async def open_as_approver(chat_id: str, user: User) -> Session:
        if user not in approvers:
            raise HTTPException(403)
        if not (info := await store.session(chat_id).info()):
            raise HTTPException(404)
        if info.subject == user:  # Staff are customers too.
            raise HTTPException(403)
        return await unless_deleted(store.session(chat_id, actor=user, max_tokens=50_000))

    Chat = Annotated[Session, Depends(open_chat)]
    CustomersChat = Annotated[Session, Depends(open_as_approver)]

    def refuse(request: Request, error: Exception) -> JSONResponse:
        """Turnlog's messages are written for you, and may say more than a customer should know."""
        logger.info("Refused a request: %r", error)
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return JSONResponse({"error": HTTPStatus(status).phrase}, status)

    for kind in STATUSES:
        app.add_exception_handler(kind, refuse)

    @app.get("/chats")
    async def sidebar(user: User, match: str | None = None, after: str | None = None) -> Any:
        chats, options = [], {"subject": user, "match": match, "on_problem": logger.error}
        while page := await store.aio.sessions(after=after, limit=PAGE - len(chats), **options):
            chats += [each for each in page if not each.metadata.get("deleted")]
            after = page[-1].cursor
        return [{"id": each.session_id, "cursor": each.cursor, **each.metadata} for each in chats]

    @app.get("/chats/{chat_id}")
    async def show(chat: Chat, offset: int = 0) -> Any:
        version = await shown_version(chat)
        entries = await chat.transcript(50, offset, at=version)
        arrows = [replace(one, version=min(one.version, version)) for one in await chat.branches()]
        page = {"entries": entries, "arrows": arrows, "asks": await chat.pending()}
        return {"version": version, **msgspec.to_builtins(page)}

    @app.post("/chats/{chat_id}/send")
    async def send(chat: Chat, text: Text) -> StreamingResponse:
        if not await chat.version():
            await chat.describe(update={"title": title_of(text)})
        return stream(Runner.run_streamed(agent, text, session=chat))

    @app.post("/chats/{chat_id}/regenerate")
    async def regenerate(chat: Chat, question: Number, version: Number) -> StreamingResponse:
        await chat.rewind(question, keep=True, expected_version=version)
        return stream(Runner.run_streamed(agent, [], session=chat))

    @app.post("/chats/{chat_id}/edit")
    async def edit(chat: Chat, question: Number, text: Text, version: Number) -> StreamingResponse:
        await chat.rewind(question, expected_version=version)
        return stream(Runner.run_streamed(agent, text, session=chat))

    @app.post("/chats/{chat_id}/switch")
    async def switch(chat: Chat, to: Number, version: Number) -> int:
        return await chat.revert(to, expected_version=version)

    @app.get("/chats/{chat_id}/asks")
    async def asks(chat: CustomersChat) -> Any:
        return msgspec.to_builtins(await chat.pending())

    @app.post("/chats/{chat_id}/decide")
    async def decide(chat: CustomersChat, call_id: Text, approve: Flag) -> StreamingResponse:
        decision = {"approve" if approve else "reject": [call_id]}
        return stream(await Runner.resume(agent, session=chat, stream=True, **decision))

    @app.delete("/chats/{chat_id}", status_code=204)
    async def delete(chat_id: str, user: User) -> None:
        try:
            await store.aio.erase(chat_id, subject=user, forks=True, reason="deleted by its owner")
        except turnlog.HoldError:  # Hide it, and erase it once that is allowed.
            chat = store.session(chat_id, subject=user, actor=user)
            await chat.describe(update={"deleted": True})

    return app


def main() -> FastAPI:
    @function_tool(needs_approval=True)
    def refund(order: str) -> str:
        return f"Order {order} was refunded."

    store, approvers = Store("chats.db", mask=turnlog.mask_cards), os.environ.get("APPROVERS", "")
    return make_app(store, Agent(name="Support", tools=[refund]), approvers.split())
