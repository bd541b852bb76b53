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

    It has the methods of LangGraph's `BaseCheckpointSaver`, blocking and async. It needs
    `langgraph` 1.3.6 and `langgraph-checkpoint` 4.4.2 or later. See docs/frameworks.md.

    - `messages_key` names the channel that is the session's list.
    - `subject_key` and `actor_key` name the values in the run's `configurable` that are the subject
      and the actor. A subject of `None` opens only a thread that has none. It has to be inside
      `configurable`, as LangGraph drops a `None` at the top level.
    - `serde` is the LangGraph serializer for values that JSON cannot hold. What your own serializer
      writes in another format cannot be searched, and a store with a mask refuses it.

    Runs that overlap on a thread each keep their checkpoints, and the one stored last is the
    newest. Between the snapshots of a `DeltaChannel`, the session's list is what `add_messages`
    would make of its writes, while the graph uses your reducer. Tuples and a `TranscriptChannel`
    come back as lists. A run on a thread that `Session.fork` made raises `ConflictError`.

    A run includes its subgraphs, and its agent is the graph's name. An invocation that fails before
    it stores anything leaves no run. In `pending()`, `call_id` is the interrupt's id, `tool` is the
    node, and `arguments` is the value. An answer is the step `approval_given` for `True` and
    `approval_refused` for `False`, and likewise if all decisions for `HumanInTheLoopMiddleware`
    agree. Otherwise it is `approval_answered`.

    A redaction treats a graph's state in these ways:

    - It leaves the keys of a graph's or a node's input. Inside a model, a lower-case key changes
      only if the match is a whole word of it or is longer than five characters.
    - A number inside a message becomes the replacement text, and a member of an enum comes back as
      a string. A list that lost every member is empty.
    - A model or a dataclass that is no longer valid is built without validation.
    - The task of a `Send` is dropped if its argument, or a value directly in it, was destroyed. A
      call to a `ToolNode` still runs.
    - An `update_state` does not store destroyed text again if it was under way, or if it has the
      values of a snapshot that the same thread or task has just read.
    - In `unsearched`, a negative id stands for a checkpoint or a task's writes. `redact_item`
      destroys its serialized values, or all its values if it never had a serialized one. A positive
      id stands for a message, or for up to a kilobyte of a long list, whose members all become
      `None`.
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
