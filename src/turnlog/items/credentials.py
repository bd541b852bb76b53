"""Takes credentials out of what a framework keeps as state, before a person is given that."""

import re
from typing import Any

_LEFT_OUT = "[credentials, which are left out]"
_SECRET = r"client_?secret|(refresh|access|id)_?token|(api|private)_?key|authorization"
_KEY = re.compile(rf"({_SECRET}|upload_descriptor)$", re.IGNORECASE)
_IN_JSON = re.compile(rf'"({_SECRET})\\*"\s*:', re.IGNORECASE)
# ADK's AuthCredential has its secret under one of these, beside its `auth_type`.
_OF_ADK = {"oauth2", "http", "service_account", "serviceAccount"}


def without_credentials(value: Any) -> Any:
    """Returns the value with a note for each credential. ADK keeps its tools' in its state."""
    if isinstance(value, str):
        return _LEFT_OUT if value.startswith("{") and _IN_JSON.search(value) else value
    if isinstance(value, list):
        return list(map(without_credentials, value))
    if not isinstance(value, dict):
        return value
    holders = _OF_ADK if value.keys() & {"auth_type", "authType"} else set()
    return {
        key: _LEFT_OUT
        if each and (key in holders or _KEY.search(key))
        else without_credentials(each)
        for key, each in value.items()
    }
