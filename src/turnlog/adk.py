"""A session service and a Runner for Google's Agent Development Kit. It needs the extra `adk`."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

from google.adk.events import Event
from google.adk.runners import Runner

from turnlog import arguments
from turnlog.adapters.adk.runs import ToolSteps, recorded
from turnlog.adapters.adk.service import SessionService
from turnlog.api.adapting import store_handle
from turnlog.api.store import Store

__all__ = ["TurnlogRunner", "TurnlogSessionService"]


class TurnlogSessionService(SessionService):
    """A TurnlogSessionService is a `BaseSessionService` for Google's ADK.

    It keeps each of ADK's sessions in a session whose subject is its user. `actor` is who makes the
    changes. See docs/frameworks.md.

    State is in the session's events, and not in its list. `redact_item` on an ADK event also
    empties the values that it put into its session's state. A file in an event is searched if its
    media type says that it is text.
    """

    def __init__(self, store: Store, *, actor: str | None = None) -> None:
        super().__init__(store_handle(store), actor)

    def session_id(self, *, app_name: str, user_id: str, session_id: str) -> str:
        """Returns the id that `Store.session` and the command know one of ADK's sessions by."""
        return self._handles(app_name, user_id, session_id).own.session.session_id


class TurnlogRunner(Runner):
    """A TurnlogRunner is an ADK `Runner` that records each invocation as a run.

    `labels` are kept with each run. The other options are those of ADK's `Runner`.
    """

    def __init__(
        self, *, labels: Mapping[str, str | int | float] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        # A BufferedSessionService has the one that it wraps under this name.
        service = getattr(self.session_service, "_delegate", self.session_service)
        if not isinstance(service, SessionService):
            raise TypeError("TurnlogRunner needs session_service=TurnlogSessionService(store).")
        self._service, self._labels = service, arguments.labels(labels)
        # It goes first, as a plugin that answers a callback hides it from the later ones.
        self.plugin_manager.plugins.insert(0, ToolSteps())

    def run_async(
        self, *, user_id: str, session_id: str, **options: Any
    ) -> AsyncGenerator[Event, None]:
        events = super().run_async(user_id=user_id, session_id=session_id, **options)
        session = self._service._handles(self.app_name, user_id, session_id).own.session
        return recorded(events, session, self.agent.name, self._labels, options.get("new_message"))
