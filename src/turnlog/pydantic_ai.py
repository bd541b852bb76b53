"""A conversation store for pydantic-ai. It needs the extra `pydantic-ai`."""

from collections.abc import Mapping

from turnlog import arguments
from turnlog.adapters.pydantic_ai.runs import RunRecording, Scope
from turnlog.adapters.pydantic_ai.store import Conversations
from turnlog.api.adapting import store_handle
from turnlog.api.store import Store

__all__ = ["TurnlogConversationStore"]


class TurnlogConversationStore(Conversations):
    """A TurnlogConversationStore is a `ConversationStore` for pydantic-ai.

    It keeps each conversation in the session with its id, and the conversation's scope is the
    subject. `actor` is who makes the changes. See docs/frameworks.md.

    `read_entry` goes through the whole store if it is given an id that you kept as text, while
    `load_entries` reads one conversation. A file in a message is searched if its media type says
    that it is text. A conversation's id may not begin with `adk/` or `chatkit-attachment/`.
    """

    def __init__(self, store: Store, *, actor: str | None = None) -> None:
        super().__init__(store_handle(store), actor)

    def recording(
        self, *, scope: Scope, labels: Mapping[str, str | int | float] | None = None
    ) -> RunRecording:
        """Returns a capability that records each run in the session of its conversation.

        `scope` is the conversation's, or a function that finds that in the `RunContext`.

        An agent that a tool calls for the same person, with no history and no conversation id of
        your choosing, is part of that tool's run.
        """
        return RunRecording(self._open, scope, arguments.labels(labels))
