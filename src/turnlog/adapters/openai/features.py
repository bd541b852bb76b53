"""Checks, once, that the installed SDK has the private names that a feature relies on."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from operator import attrgetter
from types import CodeType
from typing import NamedTuple

from turnlog.errors import UnsupportedSdkError

NEWEST_TESTED = "0.30"


class Defined(NamedTuple):
    """Something that we import. `name` may be `Class.attribute`."""

    module: str
    name: str

    def missing(self) -> list[str]:
        try:
            attrgetter(self.name)(import_module(self.module))
        except (ImportError, AttributeError):
            return [self.name]
        return []


class Used(NamedTuple):
    """An attribute or a key that the module's code, or one function of it, sets or looks for."""

    module: str
    name: str
    function: str | None = None

    def missing(self) -> list[str]:
        codes = (code for code in _code_of(self.module) if self.function in (None, code.co_name))
        used = any(self.name in code.co_names + code.co_consts for code in codes)
        return [] if used else [self.name]


class Frame(NamedTuple):
    """A function that we look for on the stack, and the variables that we read there."""

    module: str
    function: str
    variables: tuple[str, ...] = ()

    def missing(self) -> list[str]:
        for code in _code_of(self.module):
            if code.co_name == self.function:
                found = code.co_varnames + code.co_cellvars
                return [
                    f"{name} in {self.function}" for name in self.variables if name not in found
                ]
        return [self.function]


class Feature:
    """`since` is the oldest version of the SDK that has all of `names` and that we test it on."""

    def __init__(self, title: str, since: str, *names: Defined | Used | Frame) -> None:
        self.title, self.since, self.names = title, since, names

    @cached_property
    def missing(self) -> list[str]:
        """This imports the SDK."""
        import_module("agents")  # Another thread may be halfway through importing it.
        return [each for name in self.names for each in name.missing()]

    def require(self) -> None:
        if self.missing:
            raise self.refusal(f"lacks {', '.join(self.missing[:3])}")

    def refusal(self, what_the_sdk_does: str) -> UnsupportedSdkError:
        installed = getattr(sys.modules["agents"], "__version__", "unknown")
        return UnsupportedSdkError(
            f"{self.title} works with openai-agents {self.since} to {NEWEST_TESTED}. The "
            f"installed version, {installed}, {what_the_sdk_does}. Install one of those "
            "versions, or do without this feature."
        )


def sdk_is_loaded() -> bool:
    """An application may have a package of its own that is called `agents`."""
    return hasattr(sys.modules.get("agents"), "RunContextWrapper")


@cache
def _code_of(module_name: str) -> list[CodeType]:
    """The code of a module's functions and methods, and of the functions inside them."""
    try:
        namespace = vars(import_module(module_name))
    except ImportError:
        return []
    members = list(namespace.values())
    for owner in filter(inspect.isclass, namespace.values()):
        members += vars(owner).values()
    functions = filter(inspect.isfunction, map(inspect.unwrap, members))  # Tracers wrap them.
    own = (function.__code__ for function in functions if function.__globals__ is namespace)
    return [each for code in own for each in _with_inner_code(code)]


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
