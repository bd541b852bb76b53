"""Which id stands in for each redacted one. A long map goes into pages, so heads stay small."""

from collections.abc import Sequence

import msgspec

from turnlog.format.spans import LoadPages, Page, page_digest

Replacements = dict[int, int]

MAX_IN_A_HEAD = 48

_decode = msgspec.msgpack.Decoder(Replacements).decode


class ReplacementPage(Page, frozen=True, gc=False):
    """`count` is the number of its entries, and the ids that they replace lie within its bounds."""

    lowest: int = msgspec.field(name="l")
    highest: int = msgspec.field(name="u")


def fold(
    recent: Replacements, older: Sequence[ReplacementPage], number: int, load: LoadPages
) -> tuple[Replacements, list[ReplacementPage], dict[int, bytes]]:
    """Returns what stays in the head, all the pages, and the new page by its number.

    The new page takes in those before it that are not twice its size, so there are few.
    """
    kept, folded = list(older), recent
    while kept and kept[-1].count < 2 * len(folded):
        folded = _decode(load([kept.pop()])[0]) | folded
    data = msgspec.msgpack.encode(folded)
    page = ReplacementPage(number, len(folded), 0, page_digest(data), min(folded), max(folded))
    # The newest stays too. By it, a process of version 0.1 knows that it has to drop its cache.
    newest = max(recent, key=recent.__getitem__)
    return {newest: recent[newest]}, [*kept, page], {number: data}


def unfold(recent: Replacements, pages: Sequence[ReplacementPage], load: LoadPages) -> Replacements:
    found: Replacements = {}
    for data in load(pages):
        found |= _decode(data)
    return found | recent
