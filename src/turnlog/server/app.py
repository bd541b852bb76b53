"""The application: the API and the viewer, behind the guard."""

from collections.abc import Iterable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from turnlog import Store, Tenants
from turnlog.server import api, viewer
from turnlog.server.guard import Guard, Token
from turnlog.server.replies import ERRORS, error_reply

_STATIC = Path(__file__).with_name("static")


def create_app(
    store: Store | Tenants,
    tokens: dict[bytes, Token],
    hosts: Iterable[str],
    max_body: int,
    tenant: str | None = None,
) -> ASGIApp:
    """`tenant` is the one whose Store this is."""
    for token in tokens.values():
        if isinstance(store, Store) and token.tenant not in (None, tenant):
            raise ValueError(
                f"The token {token.name} is for a tenant that is not served. See --all-tenants."
            )
    app = FastAPI(
        title="Turnlog",
        version="1",
        openapi_url="/v1/openapi.json",
        docs_url=None,  # Those pages load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.store, app.state.tenant, app.state.opening = store, tenant, {}
    app.include_router(api.router)
    app.include_router(viewer.router)
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_route(
        "/", lambda request: FileResponse(_STATIC / "index.html"), include_in_schema=False
    )

    async def on_error(request: Request, error: Exception) -> Response:
        return error_reply(error)

    handled: list[type[Exception]] = [HTTPException, *ERRORS]
    for kind in handled:
        app.add_exception_handler(kind, on_error)
    description = app.openapi()  # kept, and served from here on
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    return Guard(app, tokens, hosts, max_body)
