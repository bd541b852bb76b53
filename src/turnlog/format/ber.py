"""Takes ASN.1's BER apart into elements, and puts elements together with DER's lengths."""

from typing import NamedTuple

SEQUENCE, SET = 0x30, 0x31

_CONSTRUCTED, _INDEFINITE = 0x20, 0x80
_DEEPEST = 30


class Element(NamedTuple):
    tag: int
    content: bytes

    def __bytes__(self) -> bytes:
        size = len(self.content)
        digits = size.to_bytes((size.bit_length() + 7) // 8)
        length = bytes([size]) if size < 0x80 else bytes([0x80 + len(digits)]) + digits
        return bytes([self.tag]) + length + self.content

    def parts(self) -> "list[Element]":
        """The elements within this one. Raises ValueError if it holds anything else."""
        if not self.tag & _CONSTRUCTED:
            raise ValueError("not a constructed element")
        parts, at = [], 0
        while at < len(self.content):
            part, at = _read(self.content, at, 0)
            parts.append(part)
        return parts

    def octets(self, depth: int = 0) -> bytes:
        """The value of a string, which BER may split into pieces."""
        if depth > _DEEPEST:
            raise ValueError("nested too deeply")
        if self.tag & _CONSTRUCTED:
            return b"".join(part.octets(depth + 1) for part in self.parts())
        return self.content


def first(data: bytes) -> Element:
    """The element that `data` begins with. Raises ValueError if there is none."""
    return _read(data, 0, 0)[0]


def joined(tag: int, *parts: Element) -> Element:
    return Element(tag, b"".join(map(bytes, parts)))


def _read(data: bytes, at: int, depth: int) -> tuple[Element, int]:
    """The element at this offset, and the offset after it."""
    tag, length = data[at : at + 2]
    start = end = at + 2
    if length == _INDEFINITE:
        if depth > _DEEPEST or not tag & _CONSTRUCTED:
            raise ValueError("an indefinite length that cannot be read")
        while data[end : end + 2] != b"\0\0":
            _, end = _read(data, end, depth + 1)
        return Element(tag, data[start:end]), end + 2
    if length > _INDEFINITE:
        start += length - _INDEFINITE
        length = int.from_bytes(data[end:start])
    if start + length > len(data):
        raise ValueError("an element is cut short")
    return Element(tag, data[start : start + length]), start + length
