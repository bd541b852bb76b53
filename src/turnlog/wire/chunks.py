"""Keeps an answer that a client repeats in chunks as one text.

Google's chat helper puts each chunk of a streamed answer into the history as a message of its own.
A name or a card number would then be split between messages, where no mask or search finds it.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

from turnlog.items.gemini import CHUNKS
from turnlog.items.parts import Item


def merged(given: Iterable[Item]) -> Iterator[Item]:
    """Yields the items, with one for each series of chunks. That notes their lengths."""
    series: list[dict[str, Any]] = []
    for item in given:
        part = _text_part(item)
        if series and not (part and series[-1] == _like(part, series[-1]["text"])):
            yield _as_one(series)
            series = []
        if part:
            series.append(part)
        else:
            yield item
    if series:
        yield _as_one(series)


def as_sent(stored: Iterable[Any]) -> Iterator[Any]:
    """Yields the items that `merged` was given."""
    for item in stored:
        if not isinstance(item, dict) or CHUNKS not in item:
            yield item
            continue
        whole = {key: value for key, value in item.items() if key != CHUNKS}
        if not (part := _text_part(whole)):
            yield whole
            continue
        ends = [0, *accumulate(item[CHUNKS])]
        for start, stop in pairwise(ends):
            yield whole | {"parts": [_like(part, part["text"][start:stop])]}
        yield whole | {"parts": [part | {"text": part["text"][ends[-1] :]}]}


def _text_part(item: Item) -> dict[str, Any] | None:
    match item:
        case {"role": "model", "parts": [{"text": str()} as part]} if len(item) == 2:
            return dict(part)
    return None


def _like(part: dict[str, Any], text: str) -> dict[str, Any]:
    """Returns an earlier chunk of the same text. Only the last has more, such as a signature."""
    return {"text": text} | ({"thought": part["thought"]} if "thought" in part else {})


def _as_one(series: list[dict[str, Any]]) -> Item:
    texts = [part["text"] for part in series]
    item = {"role": "model", "parts": [series[-1] | {"text": "".join(texts)}]}
    return item | ({CHUNKS: list(map(len, texts[:-1]))} if len(series) > 1 else {})
