"""Finds a text that runs from one piece of a long message into the next.

The pieces may lie in different records, so no walk through one record would see it.
"""

from collections.abc import Callable, Iterator

from turnlog.items import TextMatch, continued
from turnlog.items.matcher import Matcher
from turnlog.log.log import Details

ReadDetails = Callable[[int], Details]  # by version


def matches_at_seams(
    matcher: Matcher, version: int, details: Details, read: ReadDetails
) -> Iterator[tuple[int, int, TextMatch]]:
    """Yields the index of each piece in a record that a match runs into, and that match.

    The number between them is where the piece begins in the match's text.
    """
    for index, each in enumerate(details.get("copies", ())):
        if continued.is_piece(each) and len(follows := each.get("follows", ())) == 2:
            holder = details if follows[0] == version else read(follows[0])
            before = continued.text_of(holder["copies"][follows[1]]) or ""
            text = before + (continued.text_of(each) or "")
            for start, stop in matcher.spans(text):
                if start < len(before) < stop:
                    yield index, len(before), TextMatch(text, start, stop)


def cut_at_seams(
    matcher: Matcher, replacement: str, version: int, details: Details, read: ReadDetails
) -> Details:
    """Returns a record without its share of each such match."""
    if not (found := list(matches_at_seams(matcher, version, details, read))):
        return details
    copies = list(details["copies"])
    for index, seam, (_, start, stop) in reversed(found):
        text = continued.text_of(copies[index]) or ""
        copies[index] = continued.with_text(copies[index], replacement + text[stop - seam :])
        source, before = copies[index]["follows"]
        if source == version:
            text = continued.text_of(copies[before]) or ""
            copies[before] = continued.with_text(copies[before], text[:start])
    return details | {"copies": copies}
