"""Checkpoints as C2SP `tlog-checkpoint` text, in a `signed-note` with an Ed25519 signature."""

import base64
import re
from hashlib import sha256
from typing import Self

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from turnlog.errors import FormatError

_MAX_NOTE_CHARACTERS = 200_000
# Tabs, spaces of every width, a byte-order mark, and the CR of a CRLF.
_BLANKS = re.compile(r"[ \t\r\xa0\u2000-\u200b\u202f\u205f\u3000\ufeff]+")


class Note(msgspec.Struct, frozen=True):
    body: str
    signatures: list[tuple[str, bytes]]  # a key's name, and its id followed by the signature

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > _MAX_NOTE_CHARACTERS or re.search(r"[\0-\t\v-\x1f\ud800-\udfff]", text):
            raise _malformed("it is too long, or holds control characters")
        body, separator, rest = text.rpartition("\n\n")
        lines = [re.fullmatch(r"— ([^\s+]+) (\S+)", line) for line in rest[:-1].split("\n")]
        if not separator or not rest.endswith("\n") or not all(lines):
            raise _malformed("it does not end in a blank line and lines of signatures")
        signatures = [(line[1], _from_base64(line[2]) or b"") for line in lines if line]
        if any(len(signature) < 5 for _, signature in signatures):
            raise _malformed("a signature is not base64")
        return cls(body + "\n", signatures)

    def __str__(self) -> str:
        lines = (f"— {name} {_to_base64(signature)}\n" for name, signature in self.signatures)
        return f"{self.body}\n{''.join(lines)}"


class Checkpoint(msgspec.Struct, frozen=True):
    origin: str
    size: int
    root: bytes
    note: Note

    @classmethod
    def parse(cls, text: object) -> Self:
        """Reads a checkpoint that a person may have pasted. Only white space is forgiven."""
        if not isinstance(text, str):
            raise TypeError(f"A checkpoint is a str, not {type(text).__name__}. Pass its text.")
        if not (tidy := _tidy(text)):
            raise _malformed("it is empty")
        return cls.parse_exact(tidy + "\n")

    @classmethod
    def parse_exact(cls, text: str) -> Self:
        """Reads a checkpoint that Turnlog itself put in a database or a bundle."""
        note = Note.parse(text)
        lines = note.body[:-1].split("\n")
        if len(lines) < 3 or not all(lines) or not re.fullmatch(r"0|[1-9][0-9]{0,17}", lines[1]):
            raise _malformed("it does not start with lines for an origin, a size and a root hash")
        root = _from_base64(lines[2])
        if root is None or len(root) != 32:
            raise _malformed("its root hash is not 32 bytes in base64")
        return cls(lines[0], int(lines[1]), root, note)

    def __str__(self) -> str:
        return str(self.note)


class Verifier:
    _TYPE = b"\x01"
    _LABEL = "verifier key"
    _ADVICE = "Pass the text of Store.verifier_key, which has the form name+id+key."

    def __init__(self, name: str, public_key: bytes) -> None:
        self.name = name
        self.key_id = sha256(name.encode() + b"\n" + self._TYPE + public_key).digest()[:4]
        self.public_key = public_key
        self._verified: tuple[tuple[bytes, str], ...] = ()  # A store checks its newest few often.

    @classmethod
    def parse(cls, text: object) -> Self:
        tidy = _tidy(text) if isinstance(text, str) else None
        if match := re.fullmatch(r"([^\s+\ud800-\udfff]+)\+([0-9a-f]{8})\+(\S{44,})", tidy or ""):
            key = _from_base64(match[3]) or b""
            verifier = cls(match[1], key[1:])
            if len(key) == 33 and key[:1] == cls._TYPE and verifier.key_id.hex() == match[2]:
                return verifier
            if len(key) >= 33 and key[:1] != cls._TYPE:
                raise FormatError(
                    f"The {cls._LABEL} is a key of another kind. Have the store's and a "
                    f"witness's been swapped? {cls._ADVICE}"
                )
        raise FormatError(
            f"The {cls._LABEL} is {'empty' if tidy == '' else 'malformed'}. {cls._ADVICE}"
        )

    def signatures_in(self, note: Note) -> list[bytes]:
        """Returns the signatures that claim to be by this key, unchecked."""
        return [
            signature[4:]
            for name, signature in note.signatures
            if (name, signature[:4]) == (self.name, self.key_id)
        ]

    def has_signed(self, note: Note) -> bool:
        """Signatures by other keys, such as a witness's, are passed over."""
        ours = self.signatures_in(note)
        return bool(ours) and all(self._verifies(signature, note.body) for signature in ours)

    def alone_on(self, checkpoint: Checkpoint) -> Checkpoint:
        """Returns the checkpoint with this key's signature and no other."""
        lines = [(self.name, self.key_id + each) for each in self.signatures_in(checkpoint.note)]
        return msgspec.structs.replace(checkpoint, note=Note(checkpoint.note.body, lines[:1]))

    def _verifies(self, signature: bytes, message: str) -> bool:
        if (signature, message) not in self._verified:
            key = Ed25519PublicKey.from_public_bytes(self.public_key)
            try:
                key.verify(signature, message.encode())
            except InvalidSignature:
                return False
            self._verified = (*self._verified[-3:], (signature, message))
        return True

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{_to_base64(self._TYPE + self.public_key)}"


class Signer:
    def __init__(self, name: str, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.verifier = Verifier(name, self._key.public_key().public_bytes_raw())

    def sign(self, origin: str, size: int, root: bytes) -> Checkpoint:
        return Checkpoint(origin, size, root, self.note(f"{origin}\n{size}\n{_to_base64(root)}\n"))

    def note(self, body: str) -> Note:
        signature = self.verifier.key_id + self._key.sign(body.encode())
        return Note(body, [(self.verifier.name, signature)])


def key_name(store_id: bytes) -> str:
    """Also the origin, until a restore is recorded."""
    return f"turnlog/{store_id.hex()}"


def _tidy(pasted: str) -> str:
    """Undoes what terminals, editors and web pages do to white space.

    Signatures are checked against the result, so tidying cannot make unsigned text pass.
    """
    return "\n".join(_BLANKS.sub(" ", line).strip(" ") for line in pasted.split("\n")).strip()


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _from_base64(text: str) -> bytes | None:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        return None
    return data if _to_base64(data) == text else None


def _malformed(cause: str) -> FormatError:
    return FormatError(
        f"The checkpoint is malformed: {cause}. Pass the whole text that Store.seal() returned."
    )
