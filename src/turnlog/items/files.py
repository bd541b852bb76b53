"""The text of a file that an item holds in base64, if its media type says that it is text."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress

from turnlog.items.parts import Item

MEDIA_TYPE_KEYS = "media_type", "mime_type", "mimeType"
_TEXT_TYPE = re.compile(r"text/|application/.*(jsonl?|xml|yaml|toml)(;|$)", re.IGNORECASE)


def text_in_file(file: Item) -> str | None:
    media_type = next((file[key] for key in MEDIA_TYPE_KEYS if key in file), None)
    if _TEXT_TYPE.match(str(media_type)[:200]) and isinstance(data := file.get("data"), str):
        with suppress(ValueError):  # It is no base64, and is then read as any other text.
            return urlsafe_b64decode(data).decode(errors="surrogateescape")
    return None


def as_a_file(text: str) -> str:
    """Returns an edited text in base64, with any bytes that were no UTF-8 as they were."""
    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # The edit has undone the escape of a lone surrogate.
        data = text.encode(errors="backslashreplace")
    return urlsafe_b64encode(data).decode()
