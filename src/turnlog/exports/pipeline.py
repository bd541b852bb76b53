"""Holds an export back until it is whole and on record."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from turnlog.keys.spool import Spool
from turnlog.runtime.files import File, open_for_writing

_BLOCK = 2**16


class Outbox:
    """The file of an export. Nothing may be written to it before the export is on record."""

    def __init__(self, file: IO[bytes], folder: Path | None) -> None:
        self.file, self._folder = file, folder

    def spool(self) -> Spool:
        """A place for content to wait, encrypted. For a path it is on the same disk."""
        return Spool(self._folder)

    def make_room(self, size: int) -> None:
        """Finds a full disk or a closed file while the export can still stay off the record."""
        self.file.write(b"")
        if self._folder:
            self.file.writelines(bytes(min(_BLOCK, size - at)) for at in range(0, size, _BLOCK))
            self.file.flush()
            self.file.seek(0)

    @contextmanager
    def held_back(self, record: Callable[[], object]) -> Iterator[IO[bytes]]:
        """Gives a file to write to. If that goes well, it calls `record` and hands it all out."""
        self.make_room(0)
        with io.BufferedWriter(_ToSpool(waiting := self.spool()), _BLOCK) as draft:
            yield cast(IO[bytes], draft)
        self.make_room(waiting.size)
        record()
        self.file.writelines(waiting)


@contextmanager
def open_outbox(file: File) -> Iterator[Outbox]:
    """Opens the file of an export. A path gets the whole file or nothing."""
    folder = Path(file).parent if isinstance(file, str | os.PathLike) else None
    with open_for_writing(file) as opened:
        yield Outbox(opened, folder)
        if folder:
            opened.truncate()  # in case more room was made than was used


class _ToSpool(io.RawIOBase):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._spool.append(bytes(data))
        return len(data)
