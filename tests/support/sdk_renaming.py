"""Renames one of the SDK's private names, as a new release might, and then uses each feature.

As a program, it reads one label of `CHANGES` a line and prints the outcomes. It forks for each, so
that the SDK's dependencies are loaded once. Only the modules that hold the name are compiled anew.
"""

import ast
import gc
import json
import logging
import os
import re
import sys
import traceback
import warnings
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

from support.sdk_names import FEATURES
from turnlog.adapters.openai.features import Frame, Used


def everywhere(word):
    """A word that is only the SDK's own, in all its code and strings."""
    return lambda text: re.sub(rf"\b{word}\b", renamed(word), text) if word in text else text


def in_the_tree(edit, owner, word):
    """A word that is also in public use, just where it belongs to the function or class `owner`."""

    def change(text):
        if word not in text or (noun(owner) if edit is field else owner) not in text:
            return text
        tree = ast.parse(text)
        changed = sum(edit(node, owner, word) for node in ast.walk(tree))
        return tree if changed else text

    return change


def variable(node, function, word):
    if getattr(node, "name", None) == function:
        places = {ast.Name: "id", ast.arg: "arg", ast.ExceptHandler: "name"}
        return replace(ast.walk(node), places, word)
    if isinstance(node, ast.Call) and last_name(node.func).endswith(function):
        return replace(node.keywords, {ast.keyword: "arg"}, word)
    return 0


def key(node, function, word):
    is_it = getattr(node, "name", None) == function
    return replace(ast.walk(node), {ast.Constant: "value"}, word) if is_it else 0


def field(node, owner, word):
    if getattr(node, "name", None) == owner:
        return replace(ast.walk(node), {ast.Name: "id"}, word)
    if isinstance(node, ast.Attribute) and last_name(node.value).endswith(noun(owner)):
        return replace([node], {ast.Attribute: "attr"}, word)
    return 0


def noun(owner):
    """The SDK's variables for a `_HistoryWindow` end in `window`."""
    return re.findall("[A-Z][a-z]+", owner)[-1].lower()


def last_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def replace(nodes, places, word):
    """Renames the word in these nodes, and returns how often it did."""
    found = [n for n in nodes if type(n) in places and getattr(n, places[type(n)]) == word]
    for node in found:
        setattr(node, places[type(node)], renamed(word))
    return len(found)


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


@cache
def sdk_sources():
    folder = Path(PathFinder.find_spec("agents").origin).parent
    return {str(path): path.read_text() for path in folder.rglob("*.py")}


class Rewritten:
    """An import hook that compiles some of the SDK's files from another source or tree."""

    def __init__(self, sources):
        self.sources = sources

    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] == "agents" else None
        if spec and spec.origin in self.sources:
            spec.loader = SourceFileLoader(name, spec.origin)
            spec.loader.get_code = lambda _: compile(self.sources[spec.origin], spec.origin, "exec")
        return spec


def outcomes_after(label):
    change, sources = CHANGES[label], sdk_sources().items()
    changed = {path: new for path, text in sources if (new := change(text)) != text}
    sys.meta_path.insert(0, Rewritten(changed))
    return {"changed": len(changed), **dict(import_module("support.sdk_features").outcomes())}


def serve():
    logging.getLogger("turnlog").addHandler(logging.NullHandler())  # A missing hint warns.
    warnings.filterwarnings("ignore", ".* is multi-threaded")  # Those threads are idle.
    gc.disable()
    sdk_sources()
    assert {*dict(import_module("support.sdk_features").outcomes()).values()} == {"works"}
    for name in list(sys.modules):
        if name.partition(".")[0] in ("agents", "turnlog", "support"):
            del sys.modules[name]
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                print(json.dumps(outcomes_after(line.strip())), flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        if os.waitpid(child, 0)[1]:
            print(json.dumps({"changed": 0, "failure": "See the standard error."}), flush=True)
    os._exit(0)  # Taking the SDK's classes apart would take seconds.


if __name__ == "__main__":
    serve()
