"""Records that may not fit in memory, kept to be read again in order."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from turnlog.errors import UnavailableError
from turnlog.format.framing import integer
from turnlog.keys.ciphers import Cipher, new_key

BYTES_IN_MEMORY = 2**20
_RECORD_OVERHEAD = 64  # what Python spends beside a record's bytes


class Spool:
    """What outgrows memory goes to a nameless temporary file, under a key that is never stored."""

    def __init__(self, folder: Path | None = None) -> None:
        self.size = 0  # of all its records
        self._folder = folder
        self._newest: list[bytes] = []
        self._size = 0
        self._overflow: _Overflow | None = None

    def append(self, record: bytes) -> None:
        if self._size > BYTES_IN_MEMORY:
            self._overflow = self._overflow or _Overflow(self._folder)
            self._overflow.append(self._newest)
            self._newest, self._size = [], 0
        self._newest.append(record)
        self.size += len(record)
        self._size += len(record) + _RECORD_OVERHEAD

    def extend(self, records: Iterable[bytes]) -> None:
        for record in records:
            self.append(record)

    def __iter__(self) -> Iterator[bytes]:
        yield from self._overflow or ()
        yield from self._newest


class _Overflow:
    def __init__(self, folder: Path | None) -> None:
        self._cipher, self._folder = Cipher(new_key()), folder
        self._blocks: list[tuple[int, int]] = []  # the offset and the size of each
        self._file: IO[bytes]
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError:  # A container may have no folder that it can write to.
            self._file = io.BytesIO()
        weakref.finalize(self, _discard, self._file)

    def append(self, records: list[bytes]) -> None:
        try:
            offset = self._file.seek(0, os.SEEK_END)
            block = self._cipher.encrypt(msgspec.msgpack.encode(records), integer(offset))
            self._file.write(block)
            self._file.flush()
        except OSError as error:
            raise _unusable(f"cannot be written ({error.strerror})", self._folder) from None
        self._blocks.append((offset, len(block)))

    def __iter__(self) -> Iterator[bytes]:
        for offset, size in self._blocks:
            yield from self._read(offset, size)

    def _read(self, offset: int, size: int) -> list[bytes]:
        self._file.seek(offset)
        block = self._cipher.decrypt(self._file.read(size), integer(offset))
        if block is None:
            raise _unusable("was altered", self._folder)
        return msgspec.msgpack.decode(block, type=list[bytes])


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing tries a failed write again.
        file.close()


def _unusable(what: str, folder: Path | None) -> UnavailableError:
    remedy = (
        f"Make room in {str(folder)!r}" if folder else "Set TMPDIR to a folder with room for it"
    )
    return UnavailableError(
        f"The temporary file that holds a long conversation or an export {what}, so the call "
        f"stopped there. {remedy}, and try again."
    )
