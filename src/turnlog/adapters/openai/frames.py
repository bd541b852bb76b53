"""Reads the SDK's stack frames, for what it tells in no other way.

A proxy that runs a call in another task or thread hides them. Every caller then takes its cautious
path and warns once.
"""

import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any


def locals_of(*functions: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The SDK's functions that are waiting for this call, with their variables, innermost first."""
    for module, frame in _stack():
        name = frame.f_code.co_name
        if module.startswith("agents.") and (not functions or name in functions):
            yield name, frame.f_locals


def locals_of_caller(module: str, function: str, depth: int) -> Mapping[str, Any] | None:
    """The variables of the function so many calls above ours, if it is this one.

    It may also have made the call through other functions of its module.
    """
    frame: FrameType | None = sys._getframe(depth + 1)
    while frame and frame.f_globals.get("__name__") == module:
        if frame.f_code.co_name == function:
            return frame.f_locals
        frame = frame.f_back
    return None


def caught_by_caller(module: str, depth: int) -> tuple[BaseException, list[Any]] | None:
    """If that function is in this module and has caught an error, the error and its variables."""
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
    return any(each == module for each, _ in _stack())


def _stack() -> Iterator[tuple[str, FrameType]]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back
