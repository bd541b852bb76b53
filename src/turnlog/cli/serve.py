"""The command that runs the server."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from turnlog import FormatError, Store, mask_cards
from turnlog.api.serving import check_is_usable, read_text_file
from turnlog.cli import output, questions
from turnlog.cli.context import Context, command, in_command_terms
from turnlog.cli.values import TextFile
from turnlog.errors import UnavailableError
from turnlog.server.addresses import Address

if TYPE_CHECKING:
    from turnlog.server.identity_provider import IdentityProvider


@command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one."
)
@click.option("--allow-host", multiple=True, help="A further name that clients reach it by.")
@click.option(
    "--public-url",
    metavar="URL",
    help="The viewer's address behind a proxy, with any path prefix. Its host is allowed too.",
)
@click.option(
    "--tokens-file",
    type=click.Path(exists=True, dir_okay=False),
    help="One NAME:ROLE:SECRET a line, with the role lead, officer, analyst, ro, rw or feed. "
    "ROLE/TENANT binds it to one tenant. Default: TURNLOG_TOKENS, or a new token.",
)
@click.option(
    "--access-file",
    type=click.Path(exists=True, dir_okay=False),
    help="A TOML file that gives groups, people and tokens their roles and scopes. "
    "Whoever is not in it gets nothing.",
)
@click.option(
    "--oidc-issuer",
    metavar="URL",
    help="The OpenID Connect provider that signs people in. It needs --access-file.",
)
@click.option("--oidc-client-id", metavar="ID", help="This server's id at that provider.")
@click.option(
    "--oidc-client-secret-file",
    "oidc_secret",
    type=TextFile(),
    help="A file that holds the secret for that id. Default: TURNLOG_OIDC_CLIENT_SECRET.",
)
@click.option(
    "--checkpoint", type=TextFile(), help="A checkpoint for the viewer to verify against."
)
@click.option(
    "--max-body",
    type=click.IntRange(1),
    default=64,
    show_default=True,
    help="The largest request, in MiB.",
)
@click.option(
    "--client-timeout",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="Seconds after which a client that has stalled is disconnected.",
)
@click.option(
    "--mask-cards", "masks", is_flag=True, help="Mask card numbers in all that is stored."
)
@click.option("--all-tenants", is_flag=True, help="Serve every tenant in the database or folder.")
@questions.PRICES
def serve(
    context: Context,
    host: str,
    port: int,
    allow_host: tuple[str, ...],
    public_url: str | None,
    tokens_file: str | None,
    access_file: str | None,
    oidc_issuer: str | None,
    oidc_client_id: str | None,
    oidc_secret: str | None,
    checkpoint: str | None,
    max_body: int,
    client_timeout: int,
    masks: bool,
    all_tenants: bool,
    prices: Any,
) -> None:
    """Serve the viewer and the JSON API.

    The viewer verifies against --checkpoint unless its user gives another. Its sign-in takes a
    whole token, only the secret, or the printed link. A tenant's name in a token is
    percent-encoded.

    The --client-timeout starts afresh with every 16 KiB that moves, and time spent on the database
    does not count. On SIGTERM or Ctrl-C, the server takes no new connections and finishes the
    requests that it has received. A client that is still sending or reading gets five more seconds
    at most.

    For single sign-on, the redirect address is --public-url, or else the loopback address, followed
    by /auth/callback. The server follows HTTPS_PROXY, and SSL_CERT_FILE for a provider with a
    private certificate authority. Its clock has to be right.
    """
    try:
        import uvicorn

        from turnlog.server.access import Access
        from turnlog.server.app import create_app
        from turnlog.server.connections import closing_stalled
        from turnlog.server.sign_in import SingleSignOn
    except ImportError as error:
        raise UnavailableError("Serving needs Turnlog's `server` extra. Install it.") from error
    _log_to_standard_error()
    public = None if public_url is None else Address.parse(public_url, "--public-url")
    provider = _provider(oidc_issuer, oidc_client_id, oidc_secret, access_file)
    tokens = _followed(tokens_file) if tokens_file else os.environ.get("TURNLOG_TOKENS")
    made = secrets.token_urlsafe(24) if tokens is None and not access_file else None
    access = Access(
        f"startup:rw:{made}" if made else tokens, access_file and _followed(access_file)
    )
    mask = mask_cards if masks else None
    if all_tenants and (checkpoint is not None or context.tenant is not None):
        raise click.UsageError("--all-tenants takes no --tenant and no --checkpoint.")
    store = (
        context.tenants(mask=mask, upkeep=True)
        if all_tenants
        else context.store(checkpoint=checkpoint, mask=mask, upkeep=True)
    )
    try:
        if isinstance(store, Store):
            check_is_usable(store)
    except FormatError as error:
        output.note(f"{error} Until then, requests fail.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        url = f"http://{shown}:{listening.getsockname()[1]}"
        hosts, sign_on = [host, *allow_host, *([public.host] if public else [])], None
        if provider:
            address = public or Address.parse(url, "For single sign-on, --public-url")
            sign_on = SingleSignOn(provider, access, address)
            output.note(f"Register this redirect address: {sign_on.redirect_address}")
        app = create_app(store, access, hosts, max_body * 2**20, context.tenant, prices, sign_on)
        link = f"{url}/#token={made}" if made else url
        context.done({"url": url, "token": made}, f"Serving at {link}")
        if not public and host not in ("127.0.0.1", "::1", "localhost"):
            output.note("This is plain HTTP. Put TLS in front of it, and pass --public-url.")
        if context.read_only:
            output.note("The store is read-only, so nothing is recorded of what people read.")
        config = uvicorn.Config(
            app,
            http=closing_stalled(client_timeout),
            ws="none",  # An upgraded connection would no longer be watched.
            log_level="warning",
            access_log=False,  # It would hold session ids.
            server_header=False,
        )

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                """Closes the store too, as uvicorn then raises the signal that ends the process."""
                await super().shutdown(sockets)
                await asyncio.to_thread(store.close)

        with suppress(KeyboardInterrupt):  # Ctrl-C is the usual way to stop it.
            Server(config).run([listening])


def _provider(
    issuer: str | None, client_id: str | None, secret: str | None, access_file: str | None
) -> "IdentityProvider | None":
    """Returns the provider for single sign-on, if any of its options is given."""
    if issuer is None and client_id is None and secret is None:
        return None
    secret = (secret or os.environ.get("TURNLOG_OIDC_CLIENT_SECRET", "")).strip()
    if not (issuer and client_id and secret and access_file):
        needed = {
            "--oidc-issuer": issuer,
            "--oidc-client-id": client_id,
            "the secret in TURNLOG_OIDC_CLIENT_SECRET or --oidc-client-secret-file": secret,
            "--access-file, which says who may see what": access_file,
        }
        missing = " and ".join(name for name, given in needed.items() if not given)
        raise click.UsageError(f"Single sign-on also needs {missing}.")
    try:
        from turnlog.server.identity_provider import IdentityProvider
    except ImportError as error:
        raise UnavailableError("Single sign-on needs Turnlog's `sso` extra. Install it.") from error
    provider = IdentityProvider(issuer, client_id, secret)
    asyncio.run(provider.check())
    return provider


def _log_to_standard_error() -> None:
    """Prints the library's warnings until the command ends. They are the server's log."""

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            output.note(in_command_terms(self.format(record)))

    logger, handler = logging.getLogger("turnlog"), Notes(logging.WARNING)
    logger.addHandler(handler)
    click.get_current_context().call_on_close(partial(logger.removeHandler, handler))


def _followed(path: str) -> str | Callable[[], str]:
    """Returns what reads a file anew for each request. A pipe can be read only once."""
    return partial(read_text_file, path) if os.path.isfile(path) else read_text_file(path)
