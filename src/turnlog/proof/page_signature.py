"""Signs all of an evidence page in its last line, and checks that signature."""

import base64
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256

from turnlog.format import statements
from turnlog.format.checkpoints import Signer, Verifier

_BLOCK = 2**16  # WebCrypto cannot hash a stream, so a page is hashed as a chain of blocks.
_TAIL = 256  # holds the signature's line, and the white space that may follow it
_LAST_LINE = b"<!-- turnlog-signature %s -->"
_ENDING = re.compile(_LAST_LINE % rb"([A-Za-z0-9+/]{85}[AQgw]==)" + rb"[ \t\r\n]{0,100}\Z")


def signed(page: Iterable[bytes], signer: Signer) -> Iterator[bytes]:
    """Yields the page, and then its signature."""
    digest = PageDigest()
    for piece in page:
        # A browser reads these as line feeds too. They would not survive a change of line ends.
        plain = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        digest.add(plain)
        yield plain
    yield _LAST_LINE % base64.b64encode(digest.signature_by(signer)) + b"\n"


class PageDigest:
    """Hashes a page as it is written or read, with each CRLF taken as a line feed."""

    def __init__(self) -> None:
        self._chain, self._waiting = bytes(32), bytearray()

    def add(self, data: bytes) -> None:
        if data.startswith(b"\n") and self._waiting.endswith(b"\r"):
            self._waiting.pop()
        self._waiting += data.replace(b"\r\n", b"\n")
        while len(self._waiting) > _BLOCK + _TAIL:
            self._chain = sha256(self._chain + self._waiting[:_BLOCK]).digest()
            del self._waiting[:_BLOCK]

    def signature_by(self, signer: Signer) -> bytes:
        return statements.signature(signer, self._statement(self._waiting))

    def fault(self, verifier: Verifier) -> str | None:
        """Says what is wrong with the page that was read, or returns None if it is as signed."""
        if not (ending := _ENDING.search(self._waiting)):
            return (
                "the page does not end with the store's signature: it was cut short, something "
                "was added at its end, or the signature was taken out"
            )
        statement = self._statement(self._waiting[: ending.start()])
        if not statements.is_signed(verifier, statement, base64.b64decode(ending[1])):
            return "the page was changed after its export: it is not the one that the store signed"
        return None

    def _statement(self, rest: bytearray) -> str:
        chain = self._chain
        for start in range(0, len(rest), _BLOCK):
            chain = sha256(chain + rest[start : start + _BLOCK]).digest()
        return statements.of_page(chain)
