"""Puts the API and the viewer together, behind the guard."""

from collections.abc import Iterable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from turnlog import Store, Tenants
from turnlog.arguments import Prices
from turnlog.queries.prices import PriceList
from turnlog.server import api, sign_in, viewer
from turnlog.server.access import Access
from turnlog.server.guard import RequestGuard
from turnlog.server.health import HealthCheck
from turnlog.server.replies import ERRORS, error_reply, reply
from turnlog.server.rights import Permission, needs

_STATIC = Path(__file__).with_name("static")


def create_app(
    store: Store | Tenants,
    access: Access,
    hosts: Iterable[str],
    max_body: int,
    tenant: str | None = None,
    prices: Prices | None = None,
    single_sign_on: sign_in.SingleSignOn | None = None,
) -> RequestGuard:
    """Returns the ASGI application. `tenant` is the one whose Store this is."""
    for token in access.tokens:
        if isinstance(store, Store) and token.grants and not token.within(tenant).grants:
            raise ValueError(
                f"The token {token.name} is for a tenant that is not served. See --all-tenants."
            )
    # FastAPI's own pages load scripts from elsewhere, and would declare no permission.
    app = FastAPI(title="Turnlog", version="1", openapi_url=None, redirect_slashes=False)
    app.state.store, app.state.tenant, app.state.opening = store, tenant, {}
    PriceList(prices)  # It refuses faulty prices now, and not at each request.
    app.state.prices, app.state.places = prices, viewer.runs.places()
    app.state.single_sign_on = single_sign_on
    # The guard looks in one flat list, and `include_router` may nest them.
    app.router.routes += [*api.router.routes, *viewer.ROUTES, *sign_in.ROUTES]
    app.mount("/static", needs(Permission.PUBLIC)(StaticFiles(directory=_STATIC)))
    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]

    @needs(Permission.PUBLIC)
    async def front_page(request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    @needs(Permission.READ, keeps_to_a_scope=True)
    async def openapi(request: Request) -> Response:
        return reply(description)

    app.add_route("/", front_page, include_in_schema=False)
    app.add_route("/healthz", HealthCheck(store).healthz, include_in_schema=False)
    app.add_route("/v1/openapi.json", openapi, include_in_schema=False)

    async def on_error(request: Request, error: Exception) -> Response:
        return error_reply(error)

    handled: list[type[Exception]] = [HTTPException, *ERRORS]
    for kind in handled:
        app.add_exception_handler(kind, on_error)
    return RequestGuard(app, access, hosts, max_body, single_sign_on)
