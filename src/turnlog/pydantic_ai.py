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
    """

    def __init__(self, store: Store, *, actor: str | None = None) -> None:
        super().__init__(store_handle(store), actor)

    def recording(
        self, *, scope: Scope, labels: Mapping[str, str | int | float] | None = None
    ) -> RunRecording:
        """Returns a capability that records each run in the session of its conversation.

        `scope` is the conversation's, or a function that finds that in the `RunContext`.
        """
        return RunRecording(self._open, scope, arguments.labels(labels))
