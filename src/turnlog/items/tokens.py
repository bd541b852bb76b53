"""An estimate of what an item costs a model, which needs no tokenizer and errs high."""

import re
from typing import Any

MEDIA_TOKENS = 2000

_ITEM_TOKENS = 4  # what a model puts around each message
_ASCII_TOKEN = re.compile(r" ?[A-Za-z][a-z]{0,2}|[0-9]{1,3}|[\0-\x7f]")
_BASE64 = re.compile(r"data:[^,]{0,200};base64,|[A-Za-z0-9+/=_\r\n-]{100,}\Z")
_MEDIA_TYPE = re.compile(
    r"(input_|output_)?(image|audio|video|file)(_url)?|computer_screenshot|image_generation_call"
)
_MEDIA_KEYS = ("fileData", "file_data", "inlineData", "inline_data")  # Gemini's parts have no type.
_BASE64_KEYS = ("bytes", "image", "images", "image_url")  # in parts that are not known as media
_ENCRYPTED_KEYS = frozenset(
    {"encrypted_content", "encryptedContent", "signature", "thought_signature", "thoughtSignature"}
)


def estimate(item: dict[str, Any]) -> int:
    """docs/conversations.md states the rule."""
    total = _ITEM_TOKENS
    pending: list[tuple[str, Any, bool]] = [("", item, False)]
    while pending:
        key, value, in_media = pending.pop()
        if isinstance(value, list):
            total += len(value)
            pending += ((key, each, in_media) for each in value)
        elif isinstance(value, dict):
            if not in_media and _is_media(key, value):
                total, in_media = total + MEDIA_TOKENS, True
            if value is not item:  # The item's own keys are structure. Deeper ones may be data.
                total += sum(_of_text(name) + 1 for name in value)
            pending += ((name, each, in_media) for name, each in value.items())
        elif not isinstance(value, str):
            total += _of_text(str(value))
        elif key in _ENCRYPTED_KEYS and _BASE64.match(value):
            total += len(value) // 4
        elif (in_media or key in _BASE64_KEYS) and _BASE64.match(value):
            total += 0 if in_media else MEDIA_TOKENS
        else:
            total += _of_text(value)
    return total


def _is_media(key: str, value: dict[str, Any]) -> bool:
    kind = str(value.get("type"))
    is_a_documents_source = key == "source" and kind in ("base64", "url")
    return key in _MEDIA_KEYS or is_a_documents_source or bool(_MEDIA_TYPE.fullmatch(kind))


def _of_text(text: str) -> int:
    """A character outside ASCII counts one less than its bytes in UTF-8."""
    beyond_ascii = len(text.encode(errors="surrogatepass")) - len(text)
    return _ASCII_TOKEN.subn("", text)[1] + beyond_ascii
