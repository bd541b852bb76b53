"""A store for ChatKit. It needs the extra `chatkit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from turnlog.adapters.chatkit.store import Context, Subject, ThreadStore
from turnlog.api.adapting import store_handle
from turnlog.api.recording import Runs
from turnlog.api.store import Store

if TYPE_CHECKING:
    from chatkit.types import ThreadMetadata

__all__ = ["TurnlogStore"]


class TurnlogStore(ThreadStore[Context]):
    """A TurnlogStore is a ChatKit `Store` that keeps each thread in the session with its id.

    `subject` is a function that gives the id of a request's user from its context. A request
    reaches only that user's threads and attachments. `actor` is who makes the changes, or a
    function of the context. See docs/frameworks.md.

    Items are in the order in which they were added. Adding one under an id that is in use raises
    `ConflictError`, unless it is a workflow that goes on. Loading another user's thread or
    attachment raises `NotFoundError`, and deleting it does nothing. A thread's id may not begin
    with `adk/` or `chatkit-attachment/`.

    An attachment is the session `chatkit-attachment/<user>/<id>`, which is erased when it is sent
    in a thread. If a hold or the minimum retention keeps that session, it stays until it expires,
    or until the attachment or the thread is deleted through ChatKit.
    """

    def __init__(
        self,
        store: Store,
        *,
        subject: Subject[Context],
        actor: str | Callable[[Context], str | None] | None = None,
    ) -> None:
        super().__init__(store_handle(store), subject, actor)

    def runs(self, thread: ThreadMetadata, context: Context) -> Runs:
        """Returns the place where the thread's runs are recorded.

        Pass it to `turnlog.Runner` as `session=`, or call its
        `record(agent="assistant", *, labels=None)`, which works as `Session.record` does.
        """
        return Runs(self._thread(thread.id, context).session)
