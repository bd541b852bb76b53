"""A checkpointer for LangGraph. It needs the extra `langgraph`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from turnlog.adapters.langgraph.saver import ThreadSaver
from turnlog.api.adapting import store_handle
from turnlog.api.store import Store

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

__all__ = ["TurnlogSaver"]


class TurnlogSaver(ThreadSaver):
    """Keeps each thread in the session with its id. It serves blocking and async graphs alike.

    The channel `messages_key` is the session's list. The subject and the actor are the values of
    `subject_key` and `actor_key` in the run's `configurable`.
    """

    def __init__(
        self,
        store: Store,
        *,
        messages_key: str = "messages",
        subject_key: str = "turnlog_subject",
        actor_key: str = "turnlog_actor",
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(store_handle(store), messages_key, subject_key, actor_key, serde)
