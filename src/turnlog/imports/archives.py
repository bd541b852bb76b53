"""Conversations from a file that may be a zip or gzip archive. Nothing is unpacked to disk."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

from turnlog.errors import FormatError
from turnlog.imports import json_source, long_json
from turnlog.imports.conversation import Conversation, Notices

MAX_UNPACKED_BYTES = 2**30

_ZIP, _GZIP = (b"PK\x03\x04", b"PK\x05\x06"), b"\x1f\x8b"
_OF_AN_EXPORT = re.compile(r"conversations(-\d+)?\.json")


def conversations(
    file: IO[bytes], file_name: str, session_id: str | None, notices: Notices
) -> Generator[Conversation]:
    name, start = PurePosixPath(file_name), _first_bytes(file)
    if not start.startswith((*_ZIP, _GZIP)):
        yield from json_source.conversations(file, name.stem, session_id)
    elif not file.seekable():
        raise FormatError("An archive cannot be read from a pipe. Give its path, or unpack it.")
    elif start.startswith(_GZIP):
        offset = file.tell()
        unpack: Callable[[], Any] = partial(gzip.open, file)
        _check([unpack])
        file.seek(offset)
        with unpack() as unpacked:
            stem = PurePosixPath(name.name.removesuffix(".gz")).stem
            yield from json_source.conversations(unpacked, stem, session_id)
    else:
        yield from _of_zip(file, session_id, notices)


def _first_bytes(file: IO[bytes]) -> bytes:
    if hasattr(file, "peek"):
        return bytes(file.peek(4)[:4])
    start = file.read(4) if file.seekable() else b""
    if start:
        file.seek(-len(start), io.SEEK_CUR)
    return start


def _of_zip(file: IO[bytes], session_id: str | None, notices: Notices) -> Iterator[Conversation]:
    with _naming_damage():
        archive = zipfile.ZipFile(file)
    with archive:
        members = _members(archive, notices)
        if session_id is not None and len(members) > 1:
            raise FormatError("The archive holds several conversations, so it takes no session id.")
        _check([partial(archive.open, member) for member in members])
        for member in members:
            name = PurePosixPath(member.filename)
            with archive.open(member) as unpacked:
                found = json_source.conversations(unpacked, name.stem, session_id, f"{name.name}, ")
                try:
                    with closing(found):
                        yield from found
                except FormatError as error:
                    if len(members) == 1:
                        raise
                    yield Conversation(
                        None, name.name, faults=[(name.name, str(error).rstrip("."))]
                    )


def _members(archive: zipfile.ZipFile, notices: Notices) -> list[zipfile.ZipInfo]:
    """Returns the files of conversations in an export, or else the one JSON file."""
    names = {
        each: PurePosixPath(each.filename).name
        for each in sorted(archive.infolist(), key=lambda each: each.filename)
        if not each.is_dir() and not each.filename.startswith("__MACOSX/")
    }
    chosen = [each for each, name in names.items() if _OF_AN_EXPORT.fullmatch(name)]
    if not chosen:
        chosen = [each for each, name in names.items() if name.endswith((".json", ".jsonl"))]
        if len(chosen) != 1:
            raise FormatError(
                "The archive holds neither conversations.json nor a single JSON file. Unpack it, "
                "and import the files or the archives in it that hold conversations."
            )
    for each, name in names.items():
        if each not in chosen:
            what = "Archives" if name.endswith((".zip", ".gz")) else "Other files"
            notices.add(f"{what} in the archive were not read", 1, None, name)
    return chosen


def _check(openers: list[Callable[[], Any]]) -> None:
    """Reads all of it first, as a checksum comes after the data and a stated size may be false."""
    size = 0
    for opener in openers:
        with _naming_damage(), opener() as unpacked:
            while piece := unpacked.read(long_json.PIECE):
                if (size := size + len(piece)) > MAX_UNPACKED_BYTES:
                    raise FormatError(
                        f"The archive unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MiB, so "
                        "nothing was imported. If you trust it, unpack it and import its files."
                    )


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, zlib.error):
        raise FormatError("The archive is damaged or cut short. Download it again.") from None
    except RuntimeError:
        raise FormatError(
            "The archive has a password, or a compression that Python lacks. Unpack it first."
        ) from None
