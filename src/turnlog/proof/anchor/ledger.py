"""Reads and adds the numbered entries that one store has on a shelf."""

from contextlib import suppress

import msgspec

from turnlog.errors import TamperError
from turnlog.format.framing import integer
from turnlog.format.ledger import LedgerEntry, entry_name
from turnlog.keys.keyring import Keyring
from turnlog.proof.anchor.shelves import Shelf


class Ledger:
    """Entries are numbered from 1 with no gap, and a number can be taken only once."""

    def __init__(self, shelf: Shelf, name: str, keyring: Keyring) -> None:
        self._shelf, self._name, self._keyring = shelf, name, keyring
        self._read: dict[int, bytes] = {}

    def end(self, guess: int) -> int:
        """Returns the number of the newest entry, or 0. A right guess costs two reads."""
        low, step = guess if guess and self._get(guess) is not None else 0, 1
        while self._get(low + step) is not None:
            low, step = low + step, 2 * step
        while step := step // 2:
            if self._get(low + step) is not None:
                low += step
        return low

    def has_entries(self) -> bool:
        return self._get(1) is not None

    def entry(self, number: int) -> LedgerEntry:
        """Returns an entry, or raises TamperError if it is gone or is not authentic."""
        body, _, proof = (self._get(number) or b"").partition(b"\n")
        self._read.pop(number, None)
        with suppress(ValueError, msgspec.DecodeError):
            mac = bytes.fromhex(msgspec.json.decode(proof, type=str))
            if self._keyring.is_authentic(mac, *self._signed(number, body)):
                return msgspec.json.decode(body, type=LedgerEntry)
        raise TamperError(
            f"The anchor's entry {entry_name(self._name, number)} is gone or altered."
        )

    def check(self, end: int) -> None:
        """Reads every entry, and raises TamperError at one that is gone or altered."""
        for number in range(1, end + 1):
            self.entry(number)

    def add(self, entry: LedgerEntry) -> bool:
        """Adds an entry. Returns False if another process has taken its number."""
        body = msgspec.json.encode(entry)
        proof = msgspec.json.encode(self._keyring.mac(*self._signed(entry.number, body)).hex())
        return self._shelf.add(entry_name(self._name, entry.number), b"%s\n%s\n" % (body, proof))

    def _get(self, number: int) -> bytes | None:
        if number not in self._read:
            if (data := self._shelf.get(entry_name(self._name, number))) is None:
                return None
            self._read[number] = data
        return self._read[number]

    def _signed(self, number: int, body: bytes) -> tuple[bytes, ...]:
        return b"anchor", self._name.encode(), integer(number), body
