"""Adapters reach a session only through the handle's typed methods."""

import ast
from pathlib import Path

import pytest

import turnlog.adapters
from support import said
from turnlog import HoldError, SubjectError
from turnlog.api.adapting import store_handle
from turnlog.runtime.calls import run_blocking

ADAPTERS = sorted(Path(turnlog.adapters.__file__).parent.rglob("*.py"))


def nodes():
    return [
        (path.name, node) for path in ADAPTERS for node in ast.walk(ast.parse(path.read_text()))
    ]


def test_no_adapter_takes_a_part_of_the_log_from_a_module_that_happens_to_import_it():
    taken = {
        (file, each.name)
        for file, node in nodes()
        if isinstance(node, ast.ImportFrom) and node.module.startswith("turnlog")
        for each in node.names
    }
    assert ("threads.py", "StoreHandle") in taken
    assert [each for each in taken if each[1] in ("Log", "Draft", "Backend", "Details")] == []


def test_no_adapter_runs_a_job_of_its_own_on_the_log():
    not_handles = "reading", "request", "weakref"
    used = {
        (file, node.attr)
        for file, node in nodes()
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in not_handles
    }
    assert ("threads.py", "write_states") in used
    below = "read", "show", "write", "backend", "ref", "waiter", "_log", "_backend"
    assert [each for each in used if each[1] in below] == []


async def test_blocking_and_async_handles_share_one_list(store):
    sessions = store_handle(store)
    waiting, blocking = sessions.open("chat", "ann"), sessions.blocking.open("chat", "ann")
    await waiting.add(said("a"), waiting.own_terms())
    run_blocking(blocking.add(said("b"), blocking.own_terms("bob")))
    assert await waiting.items() == run_blocking(blocking.items()) == said("a", "b")
    assert [entry.actor for entry in await waiting.entries()] == [None, "bob"]
    with pytest.raises(SubjectError):
        await sessions.open("chat", "eve").items()


async def test_erasing_through_the_handle_frees_the_id_unless_a_hold_forbids_it(store):
    sessions = store_handle(store)
    chat = sessions.open("chat")
    await chat.add(said("a"), chat.own_terms())
    store.hold("chat")
    with pytest.raises(HoldError):
        await sessions.erase(chat, chat.own_terms())
    store.release("chat")
    await sessions.erase(chat, chat.own_terms())
    assert await sessions.open("chat").items() == []
