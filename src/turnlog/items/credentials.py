"""Takes credentials out of what a framework keeps as state, before a person is given that."""

import re
from typing import Any

_LEFT_OUT = "[credentials, which are left out]"
_NAMES = "client_?secret|refresh_?token|access_?token|auth_?type|private_?key|upload_descriptor"
_KEY = re.compile(_NAMES, re.IGNORECASE)
_IN_JSON = re.compile(rf'"(?:{_NAMES})\\*"\s*:', re.IGNORECASE)
_BESIDE_A_SECRET = {"client_secret", "clientSecret", "auth_type", "authType"}


def without_credentials(value: Any) -> Any:
    """Returns the value with a note for each credential. ADK keeps its tools' in its state."""
    if isinstance(value, str):
        return _LEFT_OUT if _IN_JSON.search(value) else value
    if isinstance(value, list):
        return list(map(without_credentials, value))
    if not isinstance(value, dict):
        return value
    return {
        key: _LEFT_OUT
        if each and (_KEY.search(key) or (isinstance(each, dict) and _BESIDE_A_SECRET & {*each}))
        else without_credentials(each)
        for key, each in value.items()
    }
