"""Checks every request first: its Host, its token, its route's permission and its size."""

import re
from collections.abc import Callable, Iterable
from enum import Enum, auto
from hashlib import sha256
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, unquote_to_bytes

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Match, Mount
from starlette.types import Message, Receive, Scope, Send

from turnlog.server.replies import ForbiddenError, error_reply

T = TypeVar("T")

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Permission(Enum):
    """What a route needs. Each route declares one with `needs`."""

    PUBLIC = auto()  # The viewer's own files and /healthz hold no data, and need no token.
    READ = auto()  # lists, conversations and search
    AUDIT = auto()  # who did what across the store, erasures, and verifying
    EXPORT = auto()
    FEED = auto()
    WRITE = auto()


class Role(NamedTuple):
    """What a token may do, and what it is told when it asks for more."""

    permissions: frozenset[Permission]
    code: str = "forbidden"
    refusal: str = "This token may not do that."


_READING = frozenset([Permission.READ, Permission.AUDIT, Permission.EXPORT, Permission.FEED])
ROLES = {
    "ro": Role(_READING, "read_only", "This token may only read."),
    "rw": Role(_READING | {Permission.WRITE}),
    "feed": Role(frozenset([Permission.FEED]), "feed_only", "This token may only read /v1/feed."),
}


def needs(permission: Permission, *, under_any_host: bool = False) -> Callable[[T], T]:
    """Declares the permission of a route's function, or of a mounted application.

    `under_any_host` is for load balancers, which send a host's address as the Host, or none.
    """

    def declare(endpoint: T) -> T:
        vars(endpoint).update(permission=permission, under_any_host=under_any_host)
        return endpoint

    return declare


def permission_of(route: BaseRoute) -> Permission | None:
    """Returns what a route has declared. The guard refuses a route that has declared nothing."""
    declared = getattr(_endpoint(route), "permission", None)
    return declared if isinstance(declared, Permission) else None


def _endpoint(route: BaseRoute | None) -> object:
    return route.app if isinstance(route, Mount) else getattr(route, "endpoint", None)


class Token(NamedTuple):
    name: str
    role: Role
    tenant: str | None = None  # the only one that it reaches

    @property
    def may_write(self) -> bool:
        return Permission.WRITE in self.role.permissions


def parse_tokens(text: str) -> dict[bytes, Token]:
    """Returns the tokens by the hash of their secret, so that no timing gives a secret away."""
    tokens = {}
    entries = re.findall(r"[^,\s]+", re.sub(r"(?m)^\s*#.*", "", text))
    for number, entry in enumerate(entries, 1):
        match = re.fullmatch(r"([\w.@-]{1,64}):(\w+)(?:/([^:]+))?:([!-~]{16,})", entry)
        if not match or match[2] not in ROLES or sha256(match[4].encode()).digest() in tokens:
            raise ValueError(
                f"Token {number} is malformed. Write NAME:ROLE:SECRET, with the role ro, rw or "
                "feed, and a secret of its own, of 16 characters or more. "
                "`turnlog keygen` makes one."
            )
        tenant = match[3] and unquote(match[3], errors="strict")
        tokens[sha256(match[4].encode()).digest()] = Token(match[1], ROLES[match[2]], tenant)
    if not tokens:
        raise ValueError("The list of tokens is empty, so nobody could use the server.")
    return tokens


class RequestGuard:
    """Lets a request reach `app` only if it may use the route that it names."""

    def __init__(
        self, app: Starlette, tokens: dict[bytes, Token], hosts: Iterable[str], max_body: int
    ) -> None:
        self.app = app
        self._tokens = tokens
        self._hosts = {"localhost", "127.0.0.1", "::1", *map(_host_name, hosts)} - {"0.0.0.0", "::"}
        self._max_body = max_body
        self._too_large = HTTPException(413, f"A request may hold at most {max_body:,} bytes.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send) if scope["type"] == "lifespan" else None
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._max_body:  # It came in chunks, with no length.
                raise HTTPException(413, self._too_large.detail)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                extra = [(name.encode(), value.encode()) for name, value in _HEADERS.items()]
                message["headers"] = [*message.get("headers", ()), *extra]
            await send(message)

        refusal = self._refusal(scope)
        await (error_reply(refusal) if refusal else self.app)(scope, counting, with_headers)

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        route, no_route = self._find_route(scope)
        takes_any_host = getattr(_endpoint(route), "under_any_host", False)
        if not takes_any_host and _host_name(headers.get("host", "")) not in self._hosts:
            return HTTPException(421, "The server does not go by this name. See --allow-host.")
        needed = Permission.READ if route is None else permission_of(route)
        if needed is Permission.PUBLIC:
            return no_route
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        token = self._tokens.get(sha256(secret.strip().encode()).digest())
        if scheme.lower() != "bearer" or token is None:
            challenge = {"WWW-Authenticate": "Bearer"}
            return HTTPException(
                401, "Send a valid token as `Authorization: Bearer ...`.", challenge
            )
        if needed is None:
            return ForbiddenError("forbidden", "This route declares no permission.")
        # Whoever may read is told that a route is missing, or takes another method.
        if not token.role.permissions & {needed, Permission.READ if no_route else needed}:
            return ForbiddenError(token.role.code, token.role.refusal)
        try:  # Bad bytes would all decode alike, and so make different ids one.
            unquote_to_bytes(scope["query_string"]).decode()
        except UnicodeDecodeError:
            return HTTPException(400, "The query is not percent-encoded UTF-8.")
        scope["turnlog.token"] = token
        is_too_large = int(headers.get("content-length", 0)) > self._max_body
        return self._too_large if is_too_large else no_route

    def _find_route(self, scope: Scope) -> tuple[BaseRoute | None, HTTPException | None]:
        """Returns the route at a request's path, and an error if no route takes the request.

        The guard answers such a request itself, so nothing that it did not match is ever run.
        """
        asked = {**scope, "method": "GET" if scope["method"] == "HEAD" else scope["method"]}
        other_method = None
        for route in self.app.routes:
            match, _ = route.matches(asked)
            if match is Match.FULL:
                return route, None
            if match is Match.PARTIAL:
                other_method = other_method or route
        if other_method is None:
            return None, HTTPException(404)
        allowed = {"Allow": ", ".join(sorted(getattr(other_method, "methods", ())))}
        return other_method, HTTPException(405, headers=allowed)


def _host_name(host: str) -> str:
    match = re.fullmatch(r"\[(.*)\](?::\d+)?|([^:]*):\d+", host)
    return (match[1] or match[2] or "" if match else host).lower()
