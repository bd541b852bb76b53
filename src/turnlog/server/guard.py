"""What every request passes first: its Host, its token and its size."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog.server.replies import FeedOnlyError, error_reply

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Token(NamedTuple):
    name: str
    role: str  # ro, rw or feed
    tenant: str | None = None  # the only one that it reaches

    @property
    def may_write(self) -> bool:
        return self.role == "rw"


def parse_tokens(text: str) -> dict[bytes, Token]:
    """By the hash of the secret, so that looking one up leaks nothing through its timing."""
    tokens = {}
    entries = re.findall(r"[^,\s]+", re.sub(r"(?m)^\s*#.*", "", text))
    for number, entry in enumerate(entries, 1):
        match = re.fullmatch(r"([\w.@-]{1,64}):(ro|rw|feed)(?:/([^:]+))?:([!-~]{16,})", entry)
        if not match or sha256(match[4].encode()).digest() in tokens:
            raise ValueError(
                f"Token {number} is malformed. Write NAME:ROLE:SECRET, with the role ro, rw or "
                "feed, and a secret of its own, of 16 characters or more. "
                "`turnlog keygen` makes one."
            )
        tenant = match[3] and unquote(match[3], errors="strict")
        tokens[sha256(match[4].encode()).digest()] = Token(match[1], match[2], tenant)
    if not tokens:
        raise ValueError("The list of tokens is empty, so nobody could use the server.")
    return tokens


class Guard:
    def __init__(
        self, app: ASGIApp, tokens: dict[bytes, Token], hosts: Iterable[str], max_body: int
    ) -> None:
        self._app = app
        self._tokens = tokens
        self._hosts = {"localhost", "127.0.0.1", "::1", *map(_host_name, hosts)} - {"0.0.0.0", "::"}
        self._max_body = max_body
        self._too_large = HTTPException(413, f"A request may hold at most {max_body:,} bytes.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send) if scope["type"] == "lifespan" else None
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
        await (error_reply(refusal) if refusal else self._app)(scope, counting, with_headers)

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        if _host_name(headers.get("host", "")) not in self._hosts:
            return HTTPException(421, "The server does not go by this name. See --allow-host.")
        if scope["path"] == "/" or scope["path"].startswith("/static/"):
            return None  # The viewer's own files hold no data.
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        token = self._tokens.get(sha256(secret.strip().encode()).digest())
        if scheme.lower() != "bearer" or token is None:
            challenge = {"WWW-Authenticate": "Bearer"}
            return HTTPException(
                401, "Send a valid token as `Authorization: Bearer ...`.", challenge
            )
        if token.role == "feed" and scope["path"] != "/v1/feed":
            return FeedOnlyError(403, "This token may only read /v1/feed.")
        try:  # Bad bytes would all decode alike, and so make different ids one.
            unquote_to_bytes(scope["query_string"]).decode()
        except UnicodeDecodeError:
            return HTTPException(400, "The query is not percent-encoded UTF-8.")
        scope["turnlog.token"] = token
        return self._too_large if int(headers.get("content-length", 0)) > self._max_body else None


def _host_name(host: str) -> str:
    match = re.fullmatch(r"\[(.*)\](?::\d+)?|([^:]*):\d+", host)
    return (match[1] or match[2] or "" if match else host).lower()
