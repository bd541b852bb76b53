"""Reads a LangGraph record as plain JSON. It follows docs/format.md, and needs no LangGraph."""

from typing import Any

from turnlog.items.shapes import SERIALIZED

_MESSAGES = "[messages, which are given with the others of this conversation]"
_ENCODING = "The name of a format of LangGraph's serializer, a colon, and the value in base64."


def channels(details: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the record's values by channel. One that did not change is in an earlier record."""

    def value(node: Any) -> Any:
        match node:
            case None | str():
                return node
            case int():
                return details["values"][node]
            case ["flag", flag]:
                return flag
            case ["serialized", index]:
                text = details[SERIALIZED][index].get(SERIALIZED)
                return {SERIALIZED: text, "encoding": _ENCODING} if text else "[destroyed]"
            case ["dict", *nodes]:
                pairs = [list(map(value, pair)) for pair in nodes]
                keys = {key for key, _ in pairs if isinstance(key, str)}
                return dict(pairs) if len(keys) == len(pairs) else pairs
            case ["send", name, argument, _]:
                return {"to": name, "argument": value(argument)}
            case ["interrupt", _, question, _]:
                return value(question)
            case ["list" | "set" | "object", *members]:
                return list(map(value, members))
            case [tag, *_] if tag.startswith(("message", "item", "short form")):
                return _MESSAGES
        return value(node[1])  # The other nodes only give the type of the one that they hold.

    form = details.get("form", {})
    named = [*form.get("channels", {}).items(), *(each[1:] for each in form.get("writes", ()))]
    return [
        {"channel": name, "value": value(node)}
        for name, node in named
        if node is not None and not (isinstance(node, list) and node[0] == "carried")
    ]
