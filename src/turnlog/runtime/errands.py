"""An errand is blocking work of any length, which a task has one of the store's threads do."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

from turnlog.runtime.calls import Call
from turnlog.runtime.waiting import ON_THE_LOOP, interrupts

T = TypeVar("T")


async def run_errand(
    make_call: Callable[[Callable[[], Any]], Call], work: Callable[[], T], *, writes: bool
) -> T:
    """When the task is cancelled, work that writes runs to its end first, and other work stops."""
    context, pending = copy_context(), list[BaseException]()
    context.run(interrupts.set, pending)
    call = make_call(lambda: context.run(work))
    call.locks = () if writes else None
    try:
        result: T = await ON_THE_LOOP.wait(call)
    except asyncio.CancelledError:
        pending.append(asyncio.CancelledError())
        raise
    return result
