"""The SDK's private names are all declared, and used in one module."""

import ast
import sys
from functools import wraps
from pathlib import Path

import agents
import pytest

from support import ROOT
from support.sdk_names import FEATURES, words_of
from turnlog.adapters.openai import features, private

PRIVATE = Path(private.__file__)
ADAPTER = sorted(PRIVATE.parent.rglob("*.py"))
DECLARED = {word for feature in FEATURES.values() for n in feature.names for word in words_of(n)}


def nodes(path):
    """All but the declarations, whose names would vouch for themselves."""
    kinds = {"Feature", "Defined", "Used", "Frame"}
    unvisited = [ast.parse(path.read_text())]
    while unvisited:
        node = unvisited.pop()
        if not (isinstance(node, ast.Call) and ast.unparse(node.func) in kinds):
            yield node
            unvisited += ast.iter_child_nodes(node)


def our_names():
    for node in (node for path in ADAPTER for node in nodes(path)):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def private_names_in(path):
    """Imports from inside the SDK, others' private attributes, and names in strings."""
    marks = "_turnlog_compactions", "_turnlog_run", "_core"
    not_the_sdks = {*our_names(), *marks, "_asdict", "_getframe", "_output", "_result"}
    for node in nodes(path):
        match node:
            case ast.ImportFrom(str(module), names) if module.partition(".")[0] == "agents":
                yield from (each.name for each in names if each.name not in agents.__all__)
            case ast.Import(names):
                yield from (each.name for each in names if each.name.startswith("agents."))
            case ast.Constant(str(name)) if path == PRIVATE and name.isidentifier():
                yield name  # In that module it may be a function's, a variable's or a key's.
            case ast.Attribute(_, name) | ast.Constant(str(name)) if name not in not_the_sdks:
                if name.startswith("_") and name.isidentifier() and not name.endswith("__"):
                    yield name


def test_every_private_name_in_use_is_declared():
    used = set(private_names_in(PRIVATE))
    assert {"_agent_ref", "digest_input_item", "resolved_mode", "__enc__"} <= used
    others = {each for each in used - DECLARED if not each.startswith(("__", "turnlog_"))}
    assert others == {"computer_tool", "limit", "tool_call"}  # public attributes


def test_no_other_module_uses_one():
    used = {(path.name, name) for path in ADAPTER for name in private_names_in(path)}
    assert {each for each in used if each[0] != PRIVATE.name} == set()


@pytest.mark.parametrize("feature", FEATURES)
def test_the_installed_sdk_has_every_declared_name(feature):
    assert FEATURES[feature].missing == []


def test_a_function_that_a_tracer_has_wrapped_is_still_found(monkeypatch):
    frame = next(name for name in private.COMPACTOR.names if isinstance(name, features.Frame))
    module = sys.modules[frame.module]
    monkeypatch.setattr(module, frame.function, wraps(getattr(module, frame.function))(lambda: 0))
    monkeypatch.setattr(features, "_code_of", features._code_of.__wrapped__)
    assert frame.missing() == []


def test_the_manual_names_the_version_that_the_errors_name():
    page = (ROOT / "docs/conversations.md").read_text()
    assert f"need `openai-agents` {features.REQUIRED}," in page
