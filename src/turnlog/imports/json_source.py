"""Conversations from JSON and JSON Lines, in whichever encoding they were saved."""

import io
import json
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from turnlog.errors import FormatError
from turnlog.imports import long_json, shapes
from turnlog.imports.conversation import Conversation
from turnlog.imports.long_json import (
    OVERSIZED,
    PIECE,
    LongList,
    NotJsonError,
    Position,
    Text,
    pieces_of,
)
from turnlog.imports.shapes import ITEM_KEYS, LIST_KEYS, is_conversation

_PIECE = PIECE  # A longer line is parsed a piece at a time.
_LOOKED_AHEAD = 1000  # records, for a first conversation

_Line = tuple[int, str | Text]  # with its number


class _Record(NamedTuple):
    place: str
    value: Any
    fault: str | None = None


def conversations(
    file: IO[bytes], name: str, session_id: str | None, within: str = ""
) -> Generator[Conversation]:
    """One that has no id of its own gets `name` and its number. `within` starts each place."""
    records = (each._replace(place=within + each.place) for each in _records(file))
    opening = _opening(records, session_id)
    if not (readable := [each for each in opening if not each.fault]):
        place, _, fault = opening[0] if opening else ("the file", None, "it is empty")
        if opening or session_id is None:
            raise FormatError(f"The source is neither a database nor JSON. At {place}: {fault}.")
        return
    record = next((each for each in readable if is_conversation(each.value)), readable[0])
    if isinstance(first := readable[0].value, dict) and first.get("line") == "turnlog-evidence":
        raise FormatError(
            "The file is an evidence bundle, which is checked and not imported. Run "
            "`turnlog verify --bundle FILE --verifier-key KEY`."
        )
    opening += islice(records, 1)
    if not is_conversation(record.value) and (
        session_id is not None or record.value is not OVERSIZED
    ):
        if session_id is None and not shapes.is_known_item(record.value):
            if opening[0].fault:  # A stray line may have made a document look like JSON Lines.
                raise _unreadable(opening[0])
            raise FormatError(
                f"What the file holds at {record.place} is of an unknown shape. {shapes.KNOWN}. "
                "Only if these are the items of one conversation, name it with --session ID."
            )
        if session_id is None:
            raise FormatError(
                "The file holds items, so it needs the id of a session to put them in "
                "(--session ID). A conversation would have a list under `items` or `messages`."
            )
        yield _of_items(session_id, chain(opening, records))
    elif session_id is not None and len(opening) > 1:
        for each in opening:
            if each.fault:
                raise _unreadable(each)
        raise FormatError("The file holds several conversations, so it takes no session id.")
    else:
        for number, (place, value, fault) in enumerate(chain(opening, records), 1):
            conversation = (
                shapes.refused(place, fault)
                if fault
                else shapes.read(value, place, f"{name}-{number}")
            )
            conversation.session_id = conversation.session_id if session_id is None else session_id
            yield conversation


def _unreadable(record: _Record) -> FormatError:
    return FormatError(f"The file cannot be read. At {record.place}: {record.fault}.")


def _opening(records: Iterator[_Record], session_id: str | None) -> list[_Record]:
    """Returns the first records, up to one that shows whether the file holds conversations."""
    opening: list[_Record] = []
    others = 0
    for record in records:
        if record.fault or is_conversation(record.value) or not others:
            opening.append(record)
        else:  # If it is kept at all, it is refused, so its value need not stay in memory.
            opening.append(record._replace(value=OVERSIZED if record.value is OVERSIZED else None))
        if not record.fault:
            others += 1
            if is_conversation(record.value) or session_id is not None or others > _LOOKED_AHEAD:
                break
    return opening


def _of_items(session_id: str, records: Iterable[_Record]) -> Conversation:
    conversation = Conversation(session_id, "the file")
    for index, (place, value, fault) in enumerate(records):
        if fault or is_conversation(value):
            conversation.faults.append((place, fault or "it is a conversation among items"))
        else:
            conversation.add(index, place, value)
    return conversation


def _records(file: IO[bytes]) -> Iterator[_Record]:
    """Yields the lines of JSON Lines, or the entries of a single JSON document."""
    lines = _lines(file)
    opening = list(islice(lines, 2))
    if len(opening) == 1 and _ends(opening[0][1])[0] in "[{":
        number, line = opening[0]
        yield from _of_document(line, number, f"line {number}")
        return
    records = [_parse(f"line {number}", line) for number, line in opening]
    if records[1:] and records[0].fault and _starts_a_document(opening, records[1]):
        yield from _of_document(Text(_joined(chain(opening, lines))), 1, "the file")
        return
    yield from records
    yield from (_parse(f"line {number}", line) for number, line in lines)


def _of_document(text: str | Text, line: int, place: str) -> Iterator[_Record]:
    """Yields the entries of a list, or else the one value, of a text that begins on `line`."""
    if _ends(text)[0] != "[":
        record = _parse(place, text, (line, 1))
        if record.fault:
            raise FormatError(f"The file cannot be read: {record.fault}.")
        yield record
        return
    try:  # Where brackets or quotes do not pair up, no entry is sure to be whole.
        long_json.check_list(text, (line, 1))
    except NotJsonError as error:
        raise FormatError(f"The file cannot be read: {error}.") from None
    for number, (entry, start) in enumerate(long_json.entries(text, (line, 1)), 1):
        yield _parse(f"entry {number}", entry, start)


def _starts_a_document(opening: list[_Line], second: _Record) -> bool:
    """True if a first line that is not JSON is more than a bad line among JSON Lines."""
    (first, last), (following, _) = (_ends(line) for _, line in opening)
    if first not in "[{":
        return False
    if second.fault:
        return following != "{" or last in "[{,:"
    return last in ("[" if is_conversation(second.value) else "[{,:")


def _ends(text: str | Text) -> tuple[str, str]:
    """Returns the first and the last character that are not white space."""
    ends = "".join(piece[0] + piece[-1] for piece in map(str.strip, pieces_of(text)) if piece)
    return ends[0], ends[-1]


def _joined(lines: Iterable[_Line]) -> Iterator[str]:
    """Blank lines are put back, so that a fault is named by its true line."""
    last = 1
    for number, line in lines:
        yield "\n" * (number - last)
        yield from (piece.rstrip("\n") for piece in pieces_of(line))
        last = number


def _lines(file: IO[bytes]) -> Iterator[_Line]:
    buffered: Any = file if hasattr(file, "peek") else io.BufferedReader(file)
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    text = io.TextIOWrapper(buffered, encoding, errors)
    number = 0
    try:
        while piece := text.readline(_PIECE):
            # Files that were joined end to end have a byte-order mark at each joint.
            start = piece.lstrip("\ufeff")
            is_whole = len(piece) < _PIECE or piece.endswith("\n")
            line = start if is_whole else Text(chain([start], _rest_of_line(text)))
            number += 1
            if any(map(str.strip, pieces_of(line))):
                yield number, line
    except UnicodeError:
        raise FormatError(f"After line {number}, the file is not valid {encoding}.") from None
    finally:
        if not buffered.closed:  # The file is the caller's to close.
            text.detach()
            if buffered is not file:
                buffered.detach()


def _rest_of_line(text: IO[str]) -> Iterator[str]:
    while piece := text.readline(_PIECE):
        yield piece
        if piece.endswith("\n"):
            return


def _parse(place: str, text: str | Text, start: Position | None = None) -> _Record:
    """`start` is where the text begins in the file, unless it is a line of JSON Lines."""
    try:
        return _Record(place, _value(text, start or (1, 1)))
    except NotJsonError as error:
        return _Record(place, None, str(error) if start else error.within_its_line())
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        return _Record(place, None, cause)


def _value(text: str | Text, start: Position) -> Any:
    if isinstance(text, str):
        return long_json.load(text.rstrip("\n"), start)
    value = long_json.parse(text, LIST_KEYS, start)
    if not isinstance(value, dict):
        return value
    is_item = not is_conversation(value)  # An item is stored in one piece.
    if is_item and text.is_oversized():
        return OVERSIZED
    return {
        key: each.whole()
        if isinstance(each, LongList) and (is_item or key not in ITEM_KEYS)
        else each
        for key, each in value.items()
    }
