"""Requests that are full of faults, clients that stall, and readers that come at once."""

import json
import os
import select
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPResponse

import pytest
from pydantic import ValidationError

from support import said
from support.serving import WRITE
from turnlog.server import api

HEADERS = f"Host: localhost\r\nAuthorization: Bearer {WRITE}\r\nContent-Type: application/json\r\n"
READ_LARGE = f"GET /v1/items?session_id=large HTTP/1.1\r\n{HEADERS}\r\n".encode()
LARGE = 16 * 2**20  # more than the sockets' buffers hold


def post(body, path="add"):
    head = f"POST /v1/{path}?session_id=chat HTTP/1.1\r\n{HEADERS}Content-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


STALLS = {
    "silent": b"",
    "half of the headers": READ_LARGE[:40],
    "half of the body": post('{"items": [{}]}')[:-3],
    "half of a body that was refused": post("{}", "nowhere")[:-1],
    "half of a second request": post("{}", "nowhere") + READ_LARGE[:40],
    "a reply that is not read": READ_LARGE,
}


@contextmanager
def running(place, *options):
    """The server's process, and a function that connects to it and sends some bytes."""
    place.open().session("large").sync.add_items(said("x" * LARGE))
    settings = {"TURNLOG_DB": place.url, "TURNLOG_KEY": place.key}
    environment = os.environ | settings | {"TURNLOG_TOKENS": f"app:rw:{WRITE}"}
    command = [sys.executable, "-m", "turnlog", "serve", "--port", "0", "--json", *options]
    with ExitStack() as stack:
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        port = int(json.loads(process.stdout.readline())["url"].rpartition(":")[2])

        def send(data):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            client.settimeout(15)
            client.connect(("127.0.0.1", port))
            client.sendall(data)
            return client

        assert answer(send(post("{}", "nowhere")))[0] == 404  # It is up.
        yield process, send


def answer(client):
    with closing(HTTPResponse(client)) as response:
        response.begin()
        return response.status, json.load(response)


def bytes_until_closed(client):
    total = 0
    with suppress(ConnectionResetError):
        while data := client.recv(2**20):
            total += len(data)
    return total


@pytest.mark.parametrize("model", [api.ChangeBody, api.Add, api.Compact, api.ReplaceSuffix])
def test_faults_are_not_collected_one_by_one(model):
    body = {"items": [0] * 100, "expected": [0] * 100, **dict.fromkeys(map(str, range(100)))}
    with pytest.raises(ValidationError) as raised:
        model.model_validate(body)
    assert raised.value.error_count() <= 3


def test_a_request_full_of_faults_gets_a_short_answer_about_the_first(place):
    def nested(depth):
        return "[" * depth + "]" * depth

    with running(place) as (_, send):
        for body, status, start in [
            (json.dumps({"items": [{}, *[0] * 1000]}), 422, "body.items.1: "),
            (json.dumps({"items": [], "b": 0, "a": 0}), 422, "body.b: Extra"),
            (json.dumps({"items": [], "b" * 100_000: 0}), 422, "body.bbb"),
            ("[0]", 422, "body: "),
            (f'{{"items": {nested(500)}}}', 422, "body.items.0: "),
            (f'{{"items": {nested(500_000)}}}', 400, "There was an error parsing"),
        ]:
            found, reply = answer(send(post(body)))
            assert (found, reply["code"]) == (status, "invalid_request")
            assert reply["message"].startswith(start)
            assert len(reply["message"]) < 300


def test_clients_that_stall_or_trickle_are_disconnected(place):
    with running(place, "--client-timeout", "1") as (_, send):
        clients = {name: send(data) for name, data in STALLS.items()}
        select.select([clients["a reply that is not read"]], [], [], 15)
        for _ in range(2):  # Each takes a timeout, during which the others stall.
            trickling, sent = send(b"GET /"), 0
            with suppress(ConnectionError):
                while sent < 100 and not select.select([trickling], [], [], 0.1)[0]:
                    sent += trickling.send(b"a")
            assert sent < 100
        for name, client in clients.items():
            assert bytes_until_closed(client) < LARGE, name


def test_slow_clients_and_a_slow_database_are_waited_for(place):
    request = post(json.dumps({"items": said("x" * 2**18)}))
    with running(place, "--client-timeout", "1") as (_, send):
        with closing(sqlite3.connect(place.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            blocked, sending = send(post('{"items": [{}]}')), send(b"")
            with closing(HTTPResponse(send(READ_LARGE))) as reading:
                reading.begin()
                for start in range(0, len(request), 2**14):
                    sending.sendall(request[start : start + 2**14])
                    reading.read(2**19)
                    time.sleep(0.1)
                assert reading.read().endswith((b"}", b"}\n"))
        assert answer(blocked) == answer(sending) == (200, {})


def test_stalled_clients_do_not_hold_up_stopping_and_a_write_still_lands(place):
    with running(place, "--client-timeout", "600") as (process, send):
        with closing(sqlite3.connect(place.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            blocked = send(post('{"items": [{}]}'))
            clients = {name: send(data) for name, data in STALLS.items()}
            select.select([clients["a reply that is not read"]], [], [], 15)
            process.terminate()
            assert bytes_until_closed(clients["silent"]) == 0
        assert answer(blocked) == (200, {})
        process.wait(20)
    assert place.open().session("chat").sync.get_items() == [{}]
