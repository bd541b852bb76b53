"""Looks into the installed Agents SDK: whether it can serve a feature, and what is on its stack.

A proxy that runs a call in another task or thread hides the SDK's frames. Every caller then takes
its cautious path and warns once.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from importlib import import_module
from operator import attrgetter
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Any, NamedTuple

from turnlog.errors import UnsupportedSdkError

REQUIRED = "0.30"  # A later version is accepted if it has the names that a feature relies on.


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
    """Something that relies on private names of the SDK."""

    def __init__(self, title: str, *names: Defined | Used | Frame) -> None:
        self.title, self.names = title, names

    @cached_property
    def missing(self) -> list[str]:
        """What the installed SDK lacks. Asking imports the SDK."""
        import_module("agents")  # Another thread may be halfway through importing it.
        if _numbers(_installed()) < _numbers(REQUIRED):
            return [f"the internals of {REQUIRED}"]
        return [each for name in self.names for each in name.missing()]

    def require(self) -> None:
        if self.missing:
            raise self.refusal(f"lacks {', '.join(self.missing[:3])}")

    def refusal(self, what_the_sdk_does: str) -> UnsupportedSdkError:
        return UnsupportedSdkError(
            f"{self.title} needs openai-agents {REQUIRED}. The installed version, {_installed()}, "
            f"{what_the_sdk_does}. Install {REQUIRED}, or do without this feature."
        )


def _installed() -> str:
    return str(getattr(sys.modules["agents"], "__version__", "unknown"))


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall("[0-9]+", version)[:2]]


def sdk_is_loaded() -> bool:
    """True if the SDK has been imported. An application may have its own `agents` package."""
    return hasattr(sys.modules.get("agents"), "RunContextWrapper")


@cache
def _code_of(module_name: str) -> list[CodeType]:
    """Returns the code of a module's functions and methods, and of the functions inside them."""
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


def locals_of(*functions: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yields the SDK's functions that wait for this call, and their variables, innermost first."""
    for frame in _stack():
        name = frame.f_code.co_name
        if (name in functions or not functions) and _module_of(frame).startswith("agents."):
            yield name, frame.f_locals


def locals_in_tracebacks(
    errors: Iterable[object], *functions: str
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yields the SDK's functions that the errors were raised through, and their variables."""
    for error in errors:
        for frame, _ in walk_tb(getattr(error, "__traceback__", None)):
            if _module_of(frame).startswith("agents.") and frame.f_code.co_name in functions:
                yield frame.f_code.co_name, frame.f_locals


def locals_of_caller(module: str, function: str, depth: int) -> Mapping[str, Any] | None:
    """Returns the variables of the function so many calls above ours, if it is this one.

    It may also have made the call through other functions of its module.
    """
    frame: FrameType | None = sys._getframe(depth + 1)
    while frame and frame.f_globals.get("__name__") == module:
        if frame.f_code.co_name == function:
            return frame.f_locals
        frame = frame.f_back
    return None


def caught_by_caller(module: str, depth: int) -> tuple[BaseException, list[Any]] | None:
    """Returns the error that such a caller in `module` has caught, and the caller's variables."""
    frame, (_, error, traceback) = sys._getframe(depth + 1), sys.exc_info()
    if (
        error
        and traceback
        and traceback.tb_frame is frame
        and frame.f_globals["__name__"] == module
    ):
        return error, list(frame.f_locals.values())
    return None


def is_called_from(module: str) -> bool:
    return module in map(_module_of, _stack())


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back
