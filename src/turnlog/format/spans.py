"""A list of item ids, held as half-open spans. Long lists fold into a tree of immutable pages."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence

import msgspec

Span = tuple[int, int]

MAX_PARTS = 48
PAGE_PARTS = 12
UNFOLDED_TAIL = 4  # Pops and appends work at the end, so it stays out of pages.


class Page(msgspec.Struct, frozen=True, gc=False):
    """Stands for the parts in a stored row. Whoever trusts this trusts the row, by its digest."""

    number: int = msgspec.field(name="n")
    count: int = msgspec.field(name="c")
    height: int = msgspec.field(name="h")
    digest: bytes = msgspec.field(name="d")


Part = Span | Page
LoadPages = Callable[[Sequence[Page]], Sequence[bytes]]

_decode_page = msgspec.msgpack.Decoder(list[Part]).decode


def size(parts: Iterable[Part]) -> int:
    total = 0
    for part in parts:
        total += part.count if isinstance(part, Page) else part[1] - part[0]
    return total


def span_with(ordered: Sequence[Span], number: int) -> Span | None:
    index = bisect_right(ordered, number, key=lambda span: span[0])
    return ordered[index - 1] if index and number < ordered[index - 1][1] else None


def ids(spans: Iterable[Span]) -> list[int]:
    found: list[int] = []
    for span in spans:
        found += range(*span)
    return found


def from_ids(item_ids: Iterable[int]) -> list[Span]:
    spans: list[Span] = []
    for item_id in item_ids:
        if spans and spans[-1][1] == item_id:
            spans[-1] = (spans[-1][0], item_id + 1)
        else:
            spans.append((item_id, item_id + 1))
    return spans


def join(left: Sequence[Part], right: Sequence[Part]) -> list[Part]:
    if left and right:
        last, first = left[-1], right[0]
        if isinstance(last, tuple) and isinstance(first, tuple) and last[1] == first[0]:
            return [*left[:-1], (last[0], first[1]), *right[1:]]
    return [*left, *right]


def cut(parts: Sequence[Part], start: int, stop: int, load: LoadPages) -> list[Part]:
    """Returns the parts for positions `start:stop`. Only a page that an edge falls in is opened."""
    kept: list[Part] = []
    end = 0
    for part in parts:
        begin = end
        end += part.count if isinstance(part, Page) else part[1] - part[0]
        if end <= start:
            continue
        if begin >= stop or start >= stop:
            break
        if start <= begin and end <= stop:
            kept.append(part)
            continue
        low, high = max(start, begin) - begin, min(stop, end) - begin
        if isinstance(part, Page):
            kept += cut(_decode_page(load([part])[0]), low, high, load)
        else:
            kept.append((part[0] + low, part[0] + high))
    return kept


def flatten(parts: Sequence[Part], load: LoadPages) -> list[Span]:
    """Opens every page, with one call of `load` for each level of the tree."""
    while pages := [part for part in parts if isinstance(part, Page)]:
        opened = map(_decode_page, load(pages))
        parts = [
            child
            for part in parts
            for child in (next(opened) if isinstance(part, Page) else (part,))
        ]
    return [part for part in parts if isinstance(part, tuple)]


def fold(parts: list[Part], next_number: int) -> tuple[list[Part], dict[int, bytes]]:
    """Returns at most MAX_PARTS parts for the same list, and the new pages by number."""
    pages: dict[int, bytes] = {}
    if len(parts) <= MAX_PARTS:
        return parts, pages
    # One part at a time, so that a splice of many spans costs linear time.
    folded = parts[:MAX_PARTS]
    for part in parts[MAX_PARTS:]:
        folded.append(part)
        if len(folded) > MAX_PARTS:
            window, height = _flattest_window(folded)
            number = next_number + len(pages)
            pages[number] = msgspec.msgpack.encode(folded[window])
            page = Page(number, size(folded[window]), height + 1, page_digest(pages[number]))
            folded[window] = [page]
    return folded, pages


def page_digest(data: bytes) -> bytes:
    return hashlib.sha256(b"turnlog/1/page" + data).digest()


def _flattest_window(parts: Sequence[Part]) -> tuple[slice, int]:
    """Folding neighbours of like height keeps the tree shallow."""
    heights = [part.height if isinstance(part, Page) else 0 for part in parts[:-UNFOLDED_TAIL]]
    windows = (
        (heights[start : start + PAGE_PARTS], start)
        for start in range(len(heights) - PAGE_PARTS + 1)
    )
    _, height, start = min((max(run) - min(run), max(run), start) for run, start in windows)
    return slice(start, start + PAGE_PARTS), height
