"""The APIs whose requests a recording client understands, and the paths that they generate at."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from turnlog.wire import streams


class Api(NamedTuple):
    name: str
    path: re.Pattern[str]  # A group `model` has the model, if the path names it.
    assemble: Callable[[Iterable[streams.Event]], streams.Assembled]


def _api(name: str, ending: str, assemble: Callable[..., streams.Assembled]) -> Api:
    return Api(name, re.compile(rf"(?:{ending})/?\Z"), assemble)


_AZURE = r"(?:/deployments/(?P<model>[^/]+))?"
_APIS = (
    _api("responses", _AZURE + "/responses", streams.responses),
    _api("chat", _AZURE + "/chat/completions", streams.chat),
    _api(
        "anthropic",
        r"/v1/messages"
        r"|/anthropic/models/(?!count-tokens)(?P<model>[^/:]+):(?:raw|streamRaw)Predict",
        streams.anthropic,
    ),
    _api("gemini", r"/(?P<model>[^/:]+):(?:generate|streamGenerate)Content", streams.gemini),
)


def api_at(path: str) -> tuple[Api, str | None] | None:
    """Returns the API that generates at this path, with the model that the path names."""
    for api in _APIS:
        if found := api.path.search(path):
            return api, found["model"]
    return None
