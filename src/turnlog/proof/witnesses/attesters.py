"""Asks one witness or one timestamp authority about a checkpoint, and stores its answer."""

import re
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from turnlog import arguments
from turnlog.errors import UnavailableError
from turnlog.format import cosignatures
from turnlog.format.checkpoints import Checkpoint, Note
from turnlog.log.backend import Backend
from turnlog.proof.tree import trusted_tree
from turnlog.proof.witnesses import timestamps
from turnlog.proof.witnesses.rows import as_row
from turnlog.proof.witnesses.trust import witness_keys
from turnlog.runtime.scheduler import BackgroundTask
from turnlog.storage import attestation_queries as queries
from turnlog.storage.transaction import Transaction

_REQUEST_SECONDS = 10
_MAX_REPLY_BYTES = timestamps.MAX_TOKEN_BYTES
_ATTEMPTS = 5  # Other processes move a witness on between two of our requests.


class AnotherHistoryError(Exception):
    """A witness has cosigned something that this store's tree does not extend."""


class Attester(ABC):
    name: str  # for people
    _identity: str

    @abstractmethod
    def ask(self, backend: Backend, checkpoint: Checkpoint) -> None:
        """Returns once an answer that covers the checkpoint is stored."""

    def lookup(self, backend: Backend) -> bytes:
        return backend.keyrings.latest.lookup(b"attester", self._identity.encode())

    def _store(self, backend: Backend, size: int, note: Note, token: bytes | None) -> None:
        row = as_row(backend.keyrings.latest, self.lookup(backend), size, note, token)
        backend.database.write([], lambda transaction: transaction.write(queries.INSERT, [row]))


class Witness(Attester):
    def __init__(self, key: cosignatures.WitnessKey, url: object) -> None:
        self.name, self._identity, self._key = key.name, str(key), key
        prefix = _checked_url(url, f"The URL of {key.name}").rstrip("/")
        self._url = prefix.removesuffix("/add-checkpoint") + "/add-checkpoint"

    def ask(self, backend: Backend, checkpoint: Checkpoint) -> None:
        read, me = backend.database.read_isolated, self.lookup(backend)
        last = read(lambda transaction: transaction.rows(queries.LAST_SIZE_OF, of=me))
        # It is only a guess, so it raises no alarm. The witness corrects it.
        old = next((size for (size,) in last if size in range(checkpoint.size + 1)), 0)
        for _ in range(_ATTEMPTS):
            checkpoint, proof = read(partial(_proof, backend, old, checkpoint))
            request = cosignatures.request(old, proof, checkpoint)
            status, reply = _post(self._url, request, "text/plain; charset=utf-8")
            if status == 200:
                note = cosignatures.cosigned(checkpoint, reply, self._key)
                return self._store(backend, checkpoint.size, note, None)
            if status in (403, 404):
                raise UnavailableError(
                    f"it does not know this store (status {status}). Check its URL, and give its "
                    f"operator the origin {checkpoint.origin} and the store's verifier key"
                )
            if status not in (409, 422):
                raise UnavailableError(f"it answered with status {status}")
            if cosignatures.is_other_root(status, reply, old, checkpoint.size):
                raise AnotherHistoryError(f"its first {old:,} events are not this store's")
            old = cosignatures.size_in(reply)
        raise UnavailableError("the size that it last cosigned keeps changing")


class Authority(Attester):
    def __init__(self, url: object) -> None:
        self._identity = _checked_url(url, "tsa_url")
        self.name = f"the timestamp authority at {urlsplit(self._identity).netloc}"
        timestamps.library()

    def ask(self, backend: Backend, checkpoint: Checkpoint) -> None:
        rows = backend.database.read(lambda tx: tx.rows(queries.AT_SIZE, size=checkpoint.size))
        if self.lookup(backend) in [row[1] for row in rows]:
            return
        request, nonce = timestamps.request(checkpoint)
        status, token = _post(self._identity, request, "application/timestamp-query")
        if status != 200:
            raise UnavailableError(f"it answered with status {status}")
        timestamps.parse(token, checkpoint, nonce)
        self._store(backend, checkpoint.size, checkpoint.note, token)


def attesters(witnesses: Mapping[str, str] | None, tsa_url: str | None) -> list[Attester]:
    witnesses = {} if witnesses is None else witnesses
    if not isinstance(witnesses, Mapping):
        raise TypeError("witnesses must be a dict from each witness's key to its URL.")
    found: list[Attester] = [*map(Witness, witness_keys(witnesses), witnesses.values())]
    return found if tsa_url is None else [*found, Authority(tsa_url)]


def _proof(
    backend: Backend, old: int, checkpoint: Checkpoint, transaction: Transaction
) -> tuple[Checkpoint, list[bytes]]:
    """Returns a checkpoint and its proof.

    If the witness is past it, as after another process's seal, it takes the newest.
    """
    tree = trusted_tree(backend, transaction)
    if old > tree.size:
        raise AnotherHistoryError(f"it has seen {old:,} events, and the store has {tree.size:,}")
    if old > checkpoint.size and tree.checkpoint:
        checkpoint = backend.keyrings.latest.signer.verifier.alone_on(tree.checkpoint)
    return checkpoint, tree.proof_between(old, checkpoint)


def _checked_url(value: object, label: str) -> str:
    url = arguments.text(value, label)
    host = r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?"
    if not re.fullmatch(rf"https?://{host}(?:[/?][!-~]*)?", url, re.ASCII | re.IGNORECASE):
        raise ValueError(f"{label} must be an http:// or https:// URL, with no user or password.")
    return url


def _post(url: str, body: bytes, content_type: str) -> tuple[int, bytes]:
    """Returns the status and the body of the reply, which is limited in time and in size.

    No redirect is followed, so only what was configured is contacted.
    """
    import ssl  # These are slow to import.
    from urllib.request import getproxies, proxy_bypass

    import httpx2

    # A timeout starts again at each read, so only closing the socket ends a drip of bytes.
    def hang_up() -> None:
        is_late.set()
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def note_socket(event: str, facts: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):  # TLS takes the original's descriptor away.
            sockets.append(
                stack.enter_context(facts["return_value"].get_extra_info("socket").dup())
            )
            if is_late.is_set():
                hang_up()

    sockets: list[socket.socket] = []
    is_late, reply = threading.Event(), b""
    headers = {"Content-Type": content_type, "Accept-Encoding": "identity", "User-Agent": "turnlog"}
    extensions = {"trace": note_socket, "timeout": httpx2.Timeout(_REQUEST_SECONDS).as_dict()}
    parts = urlsplit(url)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        # With no Client, which would log the URL, and that may hold a secret.
        transport = httpx2.HTTPTransport(verify=ssl.create_default_context(), proxy=proxy)
        with ExitStack() as stack, transport:
            (deadline := BackgroundTask(hang_up)).schedule(_REQUEST_SECONDS)
            stack.callback(deadline.stop)
            sent = httpx2.Request("POST", url, content=body, headers=headers, extensions=extensions)
            response = transport.handle_request(sent)
            for piece in response.iter_raw():
                if len(reply := reply + piece) > _MAX_REPLY_BYTES:
                    raise UnavailableError("its reply is too long")
        if not is_late.is_set():
            return response.status_code, reply
    except httpx2.HTTPError as error:
        if not is_late.is_set() and not isinstance(error, httpx2.TimeoutException):
            cause = (
                "it hung up, or its reply is not HTTP"
                if isinstance(error, httpx2.ProtocolError)
                else None
            )
            raise UnavailableError(cause or f"it cannot be reached: {error}") from None
    raise UnavailableError(f"it did not answer within {_REQUEST_SECONDS:g} s")
