"""Renames each of the SDK's private names in a copy of the SDK, as a new release might.

It is slow, so only `make test-sdk` runs it.
"""

import ast
import json
import os
import re
import shutil
from pathlib import Path

import agents
import pytest

from support import ROOT, python
from support.sdk_features import USES
from support.sdk_names import FEATURES
from turnlog.adapters.openai.features import NEWEST_TESTED, Frame, Used


def everywhere(word):
    """A word that is only the SDK's own, in all its code and strings."""
    return lambda text: re.sub(rf"\b{word}\b", renamed(word), text)


def in_the_tree(edit, owner, word):
    """A word that is also in public use, just where it belongs to the function or class `owner`."""

    def change(text):
        if word not in text or (edit is not field and owner not in text):
            return text
        tree = ast.parse(text)
        before = ast.dump(tree)
        for node in ast.walk(tree):
            edit(node, owner, word)
        return text if ast.dump(tree) == before else ast.unparse(tree)

    return change


def variable(node, function, word):
    if getattr(node, "name", None) == function:
        replace(ast.walk(node), {ast.Name: "id", ast.arg: "arg"}, word)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(function):
        replace(node.keywords, {ast.keyword: "arg"}, word)


def key(node, function, word):
    if getattr(node, "name", None) == function:
        replace(ast.walk(node), {ast.Constant: "value"}, word)


def field(node, owner, word):
    """The SDK's variables for a `_HistoryWindow` end in `window`."""
    noun = re.findall("[A-Z][a-z]+", owner)[-1].lower()
    if getattr(node, "name", None) == owner:
        replace(ast.walk(node), {ast.Name: "id"}, word)
    elif isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(noun):
        replace([node], {ast.Attribute: "attr"}, word)


def replace(nodes, places, word):
    for node in nodes:
        if type(node) in places and getattr(node, places[type(node)]) == word:
            setattr(node, places[type(node)], renamed(word))


def renamed(word):
    return re.sub("(_*)$", r"2\1", word, count=1)


def changes_to(name):
    if isinstance(name, Frame):
        yield name.function, everywhere(name.function)
        for each in name.variables:
            yield f"{each} in {name.function}", in_the_tree(variable, name.function, each)
    elif isinstance(name, Used) and name.function:
        yield f"'{name.name}' in {name.function}", in_the_tree(key, name.function, name.name)
    elif "." in name.name:
        yield name.name, in_the_tree(field, *name.name.split("."))
    else:
        yield name.name, everywhere(name.name)


CHANGES, RELYING = {}, {}
for title, feature in FEATURES.items():
    for label, change in (each for name in feature.names for each in changes_to(name)):
        CHANGES[label] = change
        RELYING.setdefault(label, set()).add(title)


@pytest.mark.parametrize("label", CHANGES)
def test_plain_use_goes_on_and_just_the_features_that_need_the_name_are_refused(label, tmp_path):
    sdk = shutil.copytree(Path(agents.__file__).parent, tmp_path / "agents")
    changed = 0
    for path in sdk.rglob("*.py"):
        text = path.read_text()
        if (new := CHANGES[label](text)) != text:
            changed += path.write_text(new)
    assert changed

    paths = os.pathsep.join(map(str, [tmp_path, ROOT / "src", ROOT / "tests"]))
    outcomes = json.loads(python(PROGRAM, env=os.environ | {"PYTHONPATH": paths}))
    shutil.rmtree(sdk)
    assert outcomes["sdk"] == str(sdk / "__init__.py")
    for use, title in USES.items():
        if title in RELYING[label]:
            assert f"{FEATURES[title].since} to {NEWEST_TESTED}" in outcomes[use.__name__]
        else:
            assert outcomes[use.__name__] == "works"


# A hint that is missing brings a warning, which would go to stderr.
PROGRAM = """
import logging, runpy

logging.getLogger("turnlog").addHandler(logging.NullHandler())
runpy.run_module("support.sdk_features", run_name="__main__")
"""
