"""A Bloom filter of the trigrams in all the text that a search reads.

It can show that a literal is nowhere in that text, and never that it is there. A trigram is three
bytes of a text's essence, which is the same for all that the matcher takes for one literal.
"""

import struct
from collections.abc import Iterator
from functools import cache

from turnlog.items.matcher import Literal, Matcher, essence
from turnlog.items.text import rewrite
from turnlog.items.walk import Walk

# A filter's size doubles from the smallest to the largest. These fill SQLite's pages well.
_SMALLEST, _LARGEST = 56, 56 * 512
_CONTENT_TO_A_BYTE = 10  # bytes, at most, until it is the largest
_MULTIPLIER = 0x9E3779B1
_APART = b"\xff\xff"  # No UTF-8 has these, and no trigram reaches across both.
_HASHED_AT_ONCE = 2**17  # bytes
_MOST_TESTED = 64  # of a literal's trigrams

_ASCII = bytes(range(128))
_LOWERED = bytes.maketrans(_ASCII, _ASCII.lower())
_WITHOUT_ESSENCE = bytes(code for code in _ASCII if not essence(chr(code)))


def size_for(content_bytes: int) -> int:
    """Returns the size of a filter. It follows from what the database shows in any case."""
    size = _SMALLEST
    while size < _LARGEST and size * _CONTENT_TO_A_BYTE < content_bytes:
        size *= 2
    return size


def essence_of(text: str) -> bytes | None:
    """Returns the `essence` of each character, in UTF-8, or None if that of any is unknown."""
    if text.isascii():
        return text.encode().translate(_LOWERED, _WITHOUT_ESSENCE)
    table = {ord(character): essence(character) for character in set(text)}
    return None if None in table.values() else text.translate(table).encode(errors="surrogatepass")


class Trigrams(Walk):
    """Collects the trigrams of each text that it walks through. It changes none."""

    def __init__(self) -> None:
        super().__init__(self.add, "")
        self.is_full = False  # Some content has to be searched, whatever is sought.
        self.is_unsure = False  # So has some that another process might be able to read.
        self._bits = bytearray(_LARGEST)
        self._waiting: set[str] = set()
        self._waiting_size = 0

    def add(self, text: str) -> str:
        if text not in self._waiting:
            self._waiting.add(text)
            self._waiting_size += len(text)
            if self._waiting_size > _HASHED_AT_ONCE:
                self._hash()
        return text

    def bits(self, size: int) -> int:
        """Returns a filter of so many bytes, as a number."""
        self._hash()
        if self.is_full or self.is_unsure:
            return (1 << 8 * size) - 1
        bits, width = int.from_bytes(self._bits, "little"), 8 * _LARGEST
        while width > 8 * size:
            width //= 2
            bits = bits >> width | bits & (1 << width) - 1
        return bits

    def _text(self, text: str) -> str:
        # With no escape, each value that it quotes is a part of it.
        return rewrite(text, self.add) if "\\" in text else self.add(text)

    def _see_link(self, link: str) -> None:
        self.add(link)

    def _field(self, name: str) -> str:
        return self.add(name)

    def _across(self, parts: list[str]) -> list[str]:
        self.add("".join(parts))
        return parts

    def _hash(self) -> None:
        essences = list(map(essence_of, self._waiting))
        self._waiting, self._waiting_size = set(), 0
        self.is_unsure |= None in essences
        bits = self._bits
        for position in _positions(_APART.join([b"", *filter(None, essences), b""])):
            bits[position >> 3] |= 1 << (position & 7)


def _positions(data: bytes) -> Iterator[int]:
    """Yields the bit of each distinct trigram in the largest filter."""
    count = max(len(data) - 2, 0)
    words = bytearray(4 * count)
    for offset in range(3):
        words[offset::4] = data[offset : offset + count]
    trigrams = set(struct.unpack(f"<{count}I", words))
    return ((each * _MULTIPLIER & 0xFFFFFFFF) * 8 * _LARGEST >> 32 for each in trigrams)


class LiteralTest:
    """Tests filters for one literal."""

    def __init__(self, positions: list[int]) -> None:
        self._probes = cache(lambda size: [(at // 8 % size, 1 << at % 8) for at in positions])

    @classmethod
    def of(cls, matcher: Matcher) -> "LiteralTest | None":
        """Returns None if no filter can rule the pattern out, as with a regular expression."""
        data = essence_of(matcher.text) if isinstance(matcher, Literal) else None
        positions = list(_positions(data or b""))[:_MOST_TESTED]
        return cls(positions) if positions else None

    def is_absent(self, bits: bytes) -> bool:
        for index, mask in self._probes(len(bits)):  # noqa: SIM110  A generator is twice as slow.
            if not bits[index] & mask:
                return True
        return False
