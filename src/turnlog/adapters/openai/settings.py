"""Session settings as the Runner needs them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents import SessionSettings


def as_settings(value: "SessionSettings | dict[str, Any] | None") -> "SessionSettings | None":
    """The Runner takes None or a real SessionSettings, and crashes on a dict."""
    if value is None:
        return None
    try:
        from agents import SessionSettings
    except ImportError as error:
        raise ImportError(
            "session_settings needs the OpenAI Agents SDK. Install Turnlog with its `agents` "
            "extra, or pass limit= to get_items."
        ) from error
    return value if isinstance(value, SessionSettings) else SessionSettings().resolve(value)
