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
    """A TurnlogSaver is a LangGraph checkpointer that keeps each thread in the session with its id.

    It has the methods of LangGraph's `BaseCheckpointSaver`, blocking and async. See
    docs/frameworks.md.

    - `messages_key` names the channel that is the session's list.
    - `subject_key` and `actor_key` name the values in the run's `configurable` that are the subject
      and the actor.
    - `serde` is the LangGraph serializer for values that JSON cannot hold.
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
