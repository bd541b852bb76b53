"""One HTTP request to an outside party, whose reply is limited in time and in size."""

import io
import time
from functools import partial
from http.client import HTTPException, HTTPResponse
from socket import socket
from typing import Any
from urllib import request

from turnlog.errors import UnavailableError


def post(
    url: str, body: bytes, content_type: str, *, seconds: float, max_bytes: int
) -> tuple[int, bytes]:
    """No redirect is followed, so only what was configured is contacted."""
    deadline, opener = time.monotonic() + seconds, request.OpenerDirector()
    for handler in (request.ProxyHandler(), _Http(deadline), _Https(deadline)):
        opener.add_handler(handler)
    sent = request.Request(url, body, {"Content-Type": content_type})
    try:
        with opener.open(sent, timeout=seconds) as response:
            status, reply = response.status, response.read(max_bytes + 1)
    except TimeoutError:
        raise UnavailableError(f"it did not answer within {seconds:g} s") from None
    except OSError as error:
        raise UnavailableError(f"it cannot be reached: {getattr(error, 'reason', error)}") from None
    except (HTTPException, ValueError):
        raise UnavailableError("its reply is not HTTP") from None
    if len(reply) > max_bytes:
        raise UnavailableError("its reply is too long")
    return status, reply


class _Timed(request.AbstractHTTPHandler):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline

    def do_open(self, http_class: Any, req: request.Request, **options: Any) -> HTTPResponse:
        def connection(*args: Any, **kwargs: Any) -> Any:
            made = http_class(*args, **kwargs)
            made.response_class = partial(_response, self._deadline)  # a proxy's too
            return made

        return super().do_open(connection, req, **options)


class _Http(_Timed, request.HTTPHandler):
    pass


class _Https(_Timed, request.HTTPSHandler):
    pass


def _response(deadline: float, sock: socket, *args: Any, **kwargs: Any) -> HTTPResponse:
    response = HTTPResponse(sock, *args, **kwargs)
    response.fp = io.BufferedReader(_Until(deadline, sock, response.fp.detach()))
    return response


class _Until(io.RawIOBase):
    """A socket's timeout starts again at each read, so a drip of bytes would never reach it."""

    def __init__(self, deadline: float, sock: socket, file: io.RawIOBase) -> None:
        self._deadline, self._socket, self._file = deadline, sock, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
        return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()
