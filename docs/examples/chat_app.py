"""A chat backend. Run it with `uvicorn --factory chat_app:main`, from this folder."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from agents import Agent, RunResultStreaming, function_tool
from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse

import turnlog
from turnlog import Runner, Session, Store

User = Annotated[str, Header(alias="X-User")]  # A proxy that signs users in has to set this.
Text, Number, Flag = (Annotated[kind, Body(embed=True)] for kind in (str, int, bool))
STATUSES = {
    turnlog.SubjectError: 404,
    turnlog.ConflictError: 409,
    turnlog.ErasedError: 410,
    turnlog.HoldError: 423,
    ValueError: 422,
}


def stream(result: RunResultStreaming) -> StreamingResponse:
    async def lines() -> AsyncIterator[str]:
        try:
            async for event in result.stream_events():
                if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                    yield json.dumps({"text": event.data.delta}) + "\n"
        except Exception as error:  # The status has gone out. The log has the details.
            yield json.dumps({"error": type(error).__name__}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def make_app(store: Store, agent: Agent) -> FastAPI:
    app = FastAPI()

    def open_chat(chat_id: str, user: User) -> Session:
        return store.session(chat_id, subject=user, actor=user, max_tokens=50_000)

    Chat = Annotated[Session, Depends(open_chat)]

    def refuse(request: Request, error: Exception) -> JSONResponse:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return JSONResponse({"error": str(error)}, status)

    for kind in STATUSES:
        app.add_exception_handler(kind, refuse)

    @app.get("/chats")
    async def sidebar(user: User, match: str | None = None, after: str | None = None) -> Any:
        page = await store.aio.sessions(subject=user, match=match, after=after, limit=30)
        return [{"id": each.session_id, "cursor": each.cursor, **each.metadata} for each in page]

    @app.get("/chats/{chat_id}")
    async def show(chat: Chat, offset: int = 0) -> Any:
        version = await chat.version()
        entries = await chat.transcript(50, offset, at=version)
        page = {"entries": entries, "arrows": await chat.branches(), "asks": await chat.pending()}
        return {"version": version, **msgspec.to_builtins(page)}

    @app.post("/chats/{chat_id}/send")
    async def send(chat: Chat, text: Text) -> StreamingResponse:
        if not await chat.version():
            await chat.describe(update={"title": text[:40]})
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

    @app.post("/chats/{chat_id}/decide")
    async def decide(chat: Chat, call_id: Text, approve: Flag) -> StreamingResponse:
        decision = {"approve" if approve else "reject": [call_id]}
        return stream(await Runner.resume(agent, session=chat, stream=True, **decision))

    @app.delete("/chats/{chat_id}", status_code=204)
    async def delete(chat_id: str, user: User) -> None:
        await store.aio.erase(chat_id, subject=user, forks=True, reason="deleted by its owner")

    return app


def main() -> FastAPI:
    @function_tool(needs_approval=True)
    def refund(order: str) -> str:
        return f"Order {order} was refunded."

    return make_app(Store("chats.db"), Agent(name="Support", tools=[refund]))
