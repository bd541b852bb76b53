"""The content of other APIs' messages, as content that both of the SDK's model classes take."""

import json
import mimetypes
from collections.abc import Callable
from typing import Any

from turnlog.imports.messages import Item, as_list
from turnlog.imports.notices import quoted

Warn = Callable[[str], None]

# Nobody misses these in a transcript, so they leave no mark in it.
_UNSEEN = (
    *("thinking", "redacted_thinking", "reasoning", "thoughts", "reasoning_recap", "token_budget"),
    *("audio_asset_pointer", "real_time_user_audio_video_asset_pointer"),
)
_MEDIA = ("image", "image_url", "file", "document", "audio", "input_audio", "video")


def content(role: str, parts: list[Any], warn: Warn) -> str | list[Item]:
    """A text, unless there are images or files, which only a user or a tool can give."""
    kept = [each for part in parts if (each := _part(role, part, warn))]
    if any(isinstance(each, dict) for each in kept):
        return [
            {"type": "input_text", "text": each} if isinstance(each, str) else each for each in kept
        ]
    # Anthropic cuts a sentence into parts where it cites a source.
    cited = any(isinstance(part, dict) and part.get("citations") for part in parts)
    return ("" if cited else "\n").join(map(str, kept))


def output(value: Any, warn: Warn) -> str | list[Item]:
    is_parts = isinstance(value, list) and all(
        isinstance(each, dict) and "type" in each for each in value
    )
    return content("tool", value if is_parts else as_list(as_text(value)), warn)


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _part(role: str, part: Any, warn: Warn) -> str | Item | None:
    if not isinstance(part, dict):
        return as_text(part)
    kind = part.get("type")
    for key in ("citations", "annotations"):
        if isinstance(part.get(key), list) and part[key]:
            warn(f"Left out: the field `{key}`")
    match part:
        case (
            {"type": "text" | "input_text" | "output_text" | "text-plain", "text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
            | {"type": "document", "source": {"type": "text", "data": str(text)}}
        ):
            return text
        case {"type": "voice_note", "text": str(text)}:
            if part.get("title"):
                warn("Left out: the field `title`")
            return text
        case {"type": "audio" | "input_audio" | "output_audio", "transcript": str(text)} if text:
            warn(f"Left out: content of type {quoted(kind)}, but for its transcript")
            return text
    if role in ("user", "tool") and (media := _media(part)):
        return media
    if role == "tool" and kind not in _MEDIA:  # A tool's output may be any data.
        if "encrypted_content" in part:
            warn("Left out: the field `encrypted_content`")
        return as_text({key: part[key] for key in part if key != "encrypted_content"})
    warn(f"Left out: content of type {quoted(kind)}")
    name = part.get("file_name") or _address(part)
    label = f"{kind or 'content'} {name}" if name and not str(name).startswith("data:") else kind
    return None if kind in _UNSEEN else f"[not imported: {label or 'content'}]"


def _media(part: Item) -> Item | None:
    address = _address(part)
    match part:
        case {"type": "input_image" | "input_file"}:
            return part
        case {"type": "image_url", "image_url": {"detail": "low" | "high" as detail}} if address:
            return {"type": "input_image", "image_url": address, "detail": detail}
        case {"type": "image" | "image_url"} if address:
            return {"type": "input_image", "image_url": address, "detail": "auto"}
        case {"type": "file", "file": dict(file)} if file.get("file_data") or file.get("file_id"):
            keys = "file_data", "file_id", "filename"
            return {"type": "input_file", **{key: file[key] for key in keys if file.get(key)}}
        # Chat Completions takes no link to a file.
        case {"type": "file" | "document"} if address and address.startswith("data:"):
            suffix = mimetypes.guess_extension(address[5:].partition(";")[0]) or ""
            name = part.get("filename") or f"{part.get('title') or 'document'}{suffix}"
            return {"type": "input_file", "file_data": address, "filename": name}
    return None


def _address(part: Item) -> str | None:
    match part.get("source") or part.get("image_url") or part:
        case str(url) | {"url": str(url)}:
            return url
        case (
            {"data": str(data), "media_type": str(media_type)}
            | {"data": str(data), "mime_type": str(media_type)}
            | {"base64": str(data), "mime_type": str(media_type)}
        ):
            return f"data:{media_type};base64,{data}"
    return None
