"""Keeps credentials out of records."""

import dataclasses
import re
from asyncio import CancelledError
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

OMITTED = "[omitted]"

_ALL_VALUES = re.compile(r"(.*_)?(headers|query|query_params)")
_CREDENTIAL = re.compile(
    r"authorization|authentication|connection_?string|secret(?!ar)|passw|credential|cookie"
    r"|(^|[_-])(auth|(?<!stop_)(?<![be]os_)(?<!pad_)token|apikey)$|(api|access|private|subscription)[_-]?key",
    re.IGNORECASE,
)
_PLAIN_QUERIES = "alt", "api-version"  # Gemini's and Azure's
_LONGEST_ERROR = 10_000
_SHORTEST = 6  # A shorter value, such as a header's "true", would be found in any text.


class Credentials:
    """Remembers what it has left out, as an error may quote the request."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def leave_out(self, value: Any, key: str = "") -> Any:
        """Returns `value` as JSON, without credentials and objects such as clients."""
        if hasattr(value, "model_dump"):
            value = value.model_dump(mode="json", exclude_unset=True)
        elif dataclasses.is_dataclass(value):
            fields = ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
            value = {name: each for name, each in fields if each is not None}
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict) and _is_a_schema(key, value):
            return value
        if key and _CREDENTIAL.search(key):
            return value and self.omit(value)
        if isinstance(value, Mapping):
            if _ALL_VALUES.fullmatch(key):
                return {str(name): self.omit(each) for name, each in value.items()}
            return {str(name): self.leave_out(each, str(name)) for name, each in value.items()}
        if _ALL_VALUES.fullmatch(key) and not isinstance(value, str):
            return self.omit(value)
        if isinstance(value, list | tuple):
            return [self.leave_out(each) for each in value]
        if isinstance(value, str) and key.endswith(("url", "api_base")):
            return self._url(value)
        return value if isinstance(value, str | int | float) else OMITTED

    def leave_out_of_tools(self, tools: Iterable[Any]) -> list[Any]:
        """Returns tools without the credentials of hosted ones. The caller's own have none."""
        return [each if _is_a_function(each) else self.leave_out(each) for each in tools]

    def leave_out_of_input(self, given: Iterable[Any]) -> list[Any]:
        """Returns an input without the credentials of any tools that its items define."""
        return [
            each | {"tools": self.leave_out_of_tools(each["tools"])}
            if isinstance(each, dict) and isinstance(each.get("tools"), list)
            else each
            for each in given
        ]

    def note_headers(self, headers: Mapping[str, str]) -> None:
        """Remembers the credentials among a request's headers, which are never recorded."""
        self.omit([value for name, value in headers.items() if _CREDENTIAL.search(name)])

    def explain(self, error: object) -> str | None:
        """Returns an exception or a text as an error is recorded."""
        if isinstance(error, CancelledError | GeneratorExit):
            return "It was cancelled."
        text = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else error
        return None if text is None else self.scrub(str(text))[:_LONGEST_ERROR]

    def omit(self, value: Any) -> str:
        if isinstance(value, str):
            whole_and_token = value, *value.split()[-1:]  # as in "Bearer token"
            self._seen.update(each for each in whole_and_token if len(each) >= _SHORTEST)
        elif isinstance(value, Mapping | list | tuple):
            for each in value.values() if isinstance(value, Mapping) else value:
                self.omit(each)
        return OMITTED

    def scrub(self, text: str) -> str:
        for secret in sorted(self._seen.copy(), key=len, reverse=True):
            text = text.replace(secret, OMITTED)
        return text

    def _url(self, url: str) -> str:
        try:
            parts = urlsplit(url)
        except ValueError:
            return self.omit(url)
        if not parts.query and "@" not in parts.netloc:
            return url
        user, _, host = parts.netloc.rpartition("@")
        self.omit([*user.split(":"), *unquote(user).split(":")])
        query = [
            (k, v if k in _PLAIN_QUERIES else self.omit(v)) for k, v in parse_qsl(parts.query, True)
        ]
        return parts._replace(netloc=host, query=urlencode(query, safe="[]")).geturl()


def _is_a_function(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    is_declared = tool.keys() & {"input_schema", "toolSpec"} or [*tool] == ["functionDeclarations"]
    return tool.get("type") in ("function", "namespace", "custom") or bool(is_declared)


def _is_a_schema(key: str, value: dict[str, Any]) -> bool:
    """A function's parameters or an answer's fields may be called `token`, and hold no secret."""
    has_fields = isinstance(value.get("properties", value.get("$defs")), dict)
    return has_fields or key.lower().endswith("schema")
