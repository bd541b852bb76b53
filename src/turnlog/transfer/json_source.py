"""Conversations from JSON and JSON Lines, in whichever encoding they were saved."""

import io
import json
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from turnlog.errors import FormatError
from turnlog.transfer import long_json, shapes
from turnlog.transfer.conversation import Conversation
from turnlog.transfer.long_json import LongList, Text
from turnlog.transfer.shapes import ITEM_KEYS, is_conversation

_PIECE = 2**18  # characters. A longer line is parsed a piece at a time.
_BAD_BYTE = re.compile(r"[\udc80-\udcff]")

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
    opening: list[_Record] = []
    for record in records:  # to the first that can be read, which shows what the file holds
        opening.append(record)
        if not record.fault:
            break
    else:
        place, _, fault = opening[0] if opening else ("the file", None, "it is empty")
        if opening or session_id is None:
            raise FormatError(f"The source is neither a database nor JSON. At {place}: {fault}.")
        return
    if isinstance(record.value, dict) and record.value.get("line") == "turnlog-evidence":
        raise FormatError(
            "The file is an evidence bundle, which is checked and not imported. Run "
            "`turnlog verify --bundle FILE --verifier-key KEY`."
        )
    opening += islice(records, 1)
    if not is_conversation(record.value):
        if session_id is None and not shapes.is_known_item(record.value):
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
        for place, _, fault in opening:
            if fault:
                raise FormatError(f"The file cannot be read. At {place}: {fault}.")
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


def _of_items(session_id: str, records: Iterable[_Record]) -> Conversation:
    conversation = Conversation(session_id, "the file")
    for index, (place, value, fault) in enumerate(records):
        if fault or is_conversation(value):
            conversation.faults.append((place, fault or "it is a conversation among items"))
        else:
            conversation.add(index, place, value)
    return conversation


def _records(file: IO[bytes]) -> Iterator[_Record]:
    """The lines of JSON Lines, or the entries of a single JSON document."""
    lines = _lines(file)
    opening = list(islice(lines, 2))
    records = [_parse(f"line {number}", line) for number, line in opening]
    if records and records[0].fault and _starts_a_document(opening[0][1], records[1:]):
        records = [_parse("the file", Text(_joined(chain(opening, lines))))]
        if records[0].fault:
            raise FormatError(f"The file cannot be read: {records[0].fault}.")
    if len(records) == 1 and isinstance(records[0].value, list | LongList):
        yield from (_Record(f"entry {n}", value) for n, value in enumerate(records[0].value, 1))
        return
    yield from records
    yield from (_parse(f"line {number}", line) for number, line in lines)


def _starts_a_document(first_line: str | Text, following: list[_Record]) -> bool:
    """Whether a first line that is not JSON is more than a bad line among JSON Lines."""
    ends = "".join(text[0] + text[-1] for text in map(str.strip, _pieces(first_line)) if text)
    if ends[0] not in "[{":
        return False
    if not following or following[0].fault:
        return True
    return ends[-1] in ("[" if is_conversation(following[0].value) else "[{,:")


def _joined(lines: Iterable[_Line]) -> Iterator[str]:
    """Blank lines are put back, so that a fault is named by its true line."""
    last = 1
    for number, line in lines:
        yield "\n" * (number - last)
        yield from (piece.rstrip("\n") for piece in _pieces(line))
        last = number


def _pieces(text: str | Text) -> Iterable[str]:
    return [text] if isinstance(text, str) else text


def _lines(file: IO[bytes]) -> Iterator[_Line]:
    buffered: Any = file if hasattr(file, "peek") else io.BufferedReader(file)
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    text = io.TextIOWrapper(buffered, encoding, errors)
    number = 0
    try:
        while piece := text.readline(_PIECE):
            # Files that were joined end to end have a byte-order mark at each joint.
            start = piece.lstrip("\ufeff")
            is_whole = len(piece) < _PIECE or piece.endswith("\n")
            line = start if is_whole else Text(chain([start], _rest_of_line(text)))
            number += 1
            if any(map(str.strip, _pieces(line))):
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


def _parse(place: str, text: str | Text) -> _Record:
    if isinstance(text, Text):
        with suppress(ValueError, RecursionError):
            if not any(map(_BAD_BYTE.search, text)):
                return _Record(place, _parse_long(text))
        text = "".join(text)  # The json module says what is wrong, and where.
    whole = place == "the file"
    if bad_byte := _BAD_BYTE.search(text):
        line = text.count("\n", 0, bad_byte.start()) + 1
        return _Record(place, None, f"{f'line {line}' if whole else 'it'} is not UTF-8")
    try:
        return _Record(place, json.loads(text, object_pairs_hook=long_json.without_repeats))
    except json.JSONDecodeError as error:
        at = f"line {error.lineno}, column {error.colno}" if whole else f"column {error.pos + 1}"
        return _Record(place, None, f"it is not JSON ({error.msg}, {at})")
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        return _Record(place, None, cause)


def _parse_long(text: Text) -> Any:
    value = long_json.parse(text, ITEM_KEYS)
    if isinstance(value, dict) and not is_conversation(value):  # An item is stored in one piece.
        return {key: [*each] if isinstance(each, LongList) else each for key, each in value.items()}
    return value
