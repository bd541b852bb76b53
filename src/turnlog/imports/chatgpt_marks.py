"""Takes the marks for citations and widgets out of ChatGPT's text, and keeps the words in them."""

import json
import re
from contextlib import suppress

from turnlog.imports.notices import quoted
from turnlog.imports.parts import Warn

# A mark is U+E200, its kind, each of its fields after U+E202, and U+E201.
_MARK = re.compile(
    r"""(?P<space>[ ]?)(?:
        \ue200(?P<body>[^\ue200\ue201]*)\ue201
        | \ue200[!-~\ue202]*  # where the answer was cut off
        | (?:file)?cite(?:turn\d+[a-z]+\d+)+  # which has lost its private characters
        # The forms of earlier years
        | (?:&\#8203;)?(?:``)?【oaicite:\d+】(?:``)?(?:&\#8203;)?
        | :{1,2}contentReference\[oaicite:\d+\]\{index=\d+\}
        | 【\d+(?::\d+)?†[^【】\n]*】
    )""",
    re.VERBOSE,
)
_AROUND_CITED_TEXT = re.compile(r"[\ue201-\ue206]")


def without_marks(text: str, warn: Warn) -> str:
    def replacement(mark: re.Match[str]) -> str:
        kind, *fields = (mark["body"] or "cite").split("\ue202")
        if words := _words(kind, fields):
            return mark["space"] + words
        is_citation = kind.endswith("cite")
        warn(
            "Left out: citation marks"
            if is_citation
            else f"Left out: widgets of type {quoted(kind)}"
        )
        return mark["space"] if text[mark.end() : mark.end() + 1].isalnum() else ""

    return _AROUND_CITED_TEXT.sub("", _MARK.sub(replacement, text))


def _words(kind: str, fields: list[str]) -> str | None:
    """What a reader saw as part of the sentence."""
    match kind, fields:
        case "url", [label, address, *_] if "://" in address:
            return f"[{label}]({address})"
        case "url" | "link" | "link_title" | "video", [label, *_]:
            return label
        case _, [data, *_] if kind.endswith(("entity", "genui")):
            return _words_in_json(data) if data.startswith(("[", "{")) else data
    return None


def _words_in_json(data: str) -> str | None:
    with suppress(ValueError, RecursionError):
        match json.loads(data):
            case [_, str(name), *_]:
                return name
            case dict(widgets):
                for kind, widget in widgets.items():
                    if kind.startswith("math") and isinstance(widget, dict):
                        return str(widget.get("content") or "")
    return None
