"""The page in a subject's archive. It loads nothing, and runs nothing."""

import json
from collections.abc import Iterator
from html import escape
from typing import Any

from turnlog.exports.pages import as_name, as_time
from turnlog.format.kinds import TITLES
from turnlog.items.display import speaker_and_text

Record = dict[str, Any]

_TOP = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Your data</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-top: 2px solid; padding-top: 1rem; margin-top: 3rem }
.text { white-space: pre-wrap; margin: 0 0 1rem }
.note { color: #555; font-size: .9em; margin: 0 }
* { overflow-wrap: anywhere }
</style>
"""
_STATE = """<p>The application saved its state with this conversation. The details give each value
under the name of its "channel". A value marked "serialized" was stored in a form that only a
program can read, and is given as it was stored. Ask us if you need it in a readable form.</p>
"""


def top(tree: Record, is_empty: bool) -> Iterator[str]:
    """All that comes before the sessions."""
    yield f"{_TOP}<h1>What we hold about {as_name(tree['subject'])}</h1>\n"
    yield (
        f"<p>This was made on {as_time(tree['exported'])}. It has your conversations, with the "
        "messages that were removed from them but are still stored. The file data.json holds the "
        "same for programs, with any images and files in full.</p>\n"
    )
    if not tree["includes_internal"]:
        yield (
            "<p>The assistant's instructions and tools, technical errors, our own notes and the "
            "names of our staff are left out, except where the application saved them in a "
            "conversation or its state.</p>\n"
        )
    if count := tree["unreadable_sessions"]:
        yield f"<p>Conversations that are stored, but are too damaged to be read: {count}.</p>\n"
    if holds := tree.get("holds"):
        yield f"<p>Legal holds on all your conversations: {', '.join(map(as_name, holds))}.</p>\n"
    if tree["erased_sessions"]:
        yield "<h2>Erased conversations</h2>\n"
        yield from map(_act, tree["erased_sessions"])
    if is_empty:
        yield "<p>We hold no conversation of yours that can be read.</p>\n"


def section(session: Record) -> Iterator[str]:
    title = session["metadata"].get("title")
    yield f"<h2>{as_name(title if isinstance(title, str) else session['session_id'])}</h2>\n"
    name, begun = as_name(session["session_id"]), as_time(session["created"])
    yield f"<p>Conversation {name}, begun {begun}.</p>\n"
    yield _data(session["metadata"])
    yield from map(_message, session["items"])
    yield "<h3>What happened in this conversation</h3>\n"
    explanation = _STATE
    for event in session["events"]:
        if "channels" in event["details"]:
            yield explanation
            explanation = ""
        yield _act(event) + _data(event["details"])
    for index, reading in enumerate(session["reads"]):
        yield ("" if index else "<h3>When it was read</h3>\n") + _act(reading)


def _message(entry: Record) -> str:
    item, removal = entry["item"], entry["removed_by"]
    speaker, text = (
        ("left out", item["withheld"]) if [*item] == ["withheld"] else speaker_and_text(item)
    )
    notes = [as_time(entry["time"]), *(mark for mark in ("summary", "redacted") if entry[mark])]
    if removal:
        what = "summarised" if removal["kind"] == "compact" else "removed"
        notes.append(f"{what} on {as_time(removal['time'])}")
    return (
        f'<p class="note"><b>{as_name(speaker)}</b> {", ".join(notes)}</p>\n'
        f'<p class="text" dir="auto">{escape(text)}</p>\n'
    )


def _act(act: Record) -> str:
    by = f" by {as_name(act['actor'])}" if act["actor"] else ""
    why = f": {as_name(act['reason'])}" if act["reason"] else ""
    what = TITLES.get(act["kind"], act["kind"])
    return f'<p class="note">{as_time(act["time"])}. {what}{by}{why}</p>\n'


def _data(value: Record) -> str:
    text = escape(json.dumps(value, ensure_ascii=False, indent=2))
    return f'<details><summary>Details</summary><p class="text">{text}</p></details>\n' * bool(
        value
    )
