"""Files that the user names by path, or hands over open."""

import io
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

File = str | os.PathLike[str] | IO[bytes]


@contextmanager
def open_for_reading(file: File) -> Iterator[IO[bytes]]:
    if isinstance(file, str | os.PathLike):
        with open(file, "rb") as opened:
            yield opened
    else:
        yield _binary(file)


@contextmanager
def open_for_writing(file: File, *, replace: bool = False) -> Iterator[IO[bytes]]:
    """Opens a file. A path gets the whole file or nothing, and only its owner can read it."""
    if isinstance(file, io.FileIO):  # Unbuffered, it may write only a part and not raise.
        with open(file.fileno(), "wb", closefd=False) as buffered:
            yield buffered
        return
    if not isinstance(file, str | os.PathLike):
        yield _binary(file)
        return
    path = Path(file)
    if path.exists() and not replace:
        raise FileExistsError(f"{str(path)!r} exists. Remove it, or choose another name.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(path.parent)!r} does not exist.")
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as opened:
            yield opened
            opened.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def decode_text(data: bytes) -> str:
    """Decodes a small text file, also as PowerShell and Notepad save one."""
    return data.decode(json.detect_encoding(data), "replace")


def _binary(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not (hasattr(file, "read") or hasattr(file, "write")):
        raise TypeError("file must be a path, or a file that is open in binary mode.")
    return file
