"""A session's data key, and the HMAC-SHA-256 and AES-256-GCM from `cryptography` beneath it."""

import os
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from turnlog.errors import damaged
from turnlog.format.events import ciphertext_digest, commitment
from turnlog.format.framing import frame, integer

KEY_BYTES = 32
NONCE_BYTES = 12

NONCE, _BODY = slice(NONCE_BYTES), slice(NONCE_BYTES, None)  # of a ciphertext

Numbered = dict[int, bytes]


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def keyed_hash(key: bytes) -> Callable[[bytes], bytes]:
    keyed = hmac.HMAC(key, hashes.SHA256())

    def digest(data: bytes) -> bytes:
        state = keyed.copy()
        state.update(data)
        return state.finalize()

    return digest


class Cipher:
    """A ciphertext is a random nonce, then the encrypted bytes, then the tag."""

    __slots__ = ("_aead",)

    def __init__(self, key: bytes) -> None:
        self._aead = AESGCM(key)

    def encrypt(self, plaintext: bytes, context: bytes) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._aead.encrypt(nonce, plaintext, context)

    def encrypt_numbered(self, plaintexts: Numbered, context: bytes) -> Numbered:
        """Encrypts each plaintext, bound to `context` and to its number."""
        encrypt, random = self._aead.encrypt, os.urandom(NONCE_BYTES * len(plaintexts))
        ciphertexts, start = {}, 0
        for number, plaintext in plaintexts.items():
            nonce = random[start : (start := start + NONCE_BYTES)]
            ciphertexts[number] = nonce + encrypt(nonce, plaintext, context + integer(number))
        return ciphertexts

    def decrypt_numbered(self, ciphertexts: Numbered, context: bytes) -> Numbered | None:
        decrypt = self._aead.decrypt
        try:
            return {
                number: decrypt(data[NONCE], data[_BODY], context + integer(number))
                for number, data in ciphertexts.items()
            }
        except (InvalidTag, TypeError, ValueError):
            return None

    def decrypt(self, ciphertext: bytes, context: bytes) -> bytes | None:
        """Returns the plaintext, or None unless it is authentic.

        SQLite can hand back a value of any type.
        """
        try:
            return self._aead.decrypt(ciphertext[NONCE], ciphertext[_BODY], context)
        except (InvalidTag, TypeError, ValueError):
            return None


_COMMITMENT, _CONTENT_KEY, _SALT_KEY = map(frame, (b"key-commitment", b"content-key", b"salt-key"))

_NOTE = b"note"  # in the place of a content's id, which has 8 bytes


class DataKey:
    """A session's key. What only writing and verifying need of it is derived at its first use."""

    __slots__ = ("_cipher", "_context", "_derive", "_salting", "_uid")

    def __init__(self, secret: bytes, store_id: bytes, uid: bytes) -> None:
        self._derive = keyed_hash(secret)
        self._cipher = Cipher(self._derive(_CONTENT_KEY))
        self._context = frame(b"content", store_id, uid)
        self._uid = uid
        self._salting: Callable[[bytes], bytes] | None = None

    @property
    def commitment(self) -> bytes:
        return self._derive(_COMMITMENT)

    @property
    def _salt(self) -> Callable[[bytes], bytes]:
        if self._salting is None:
            self._salting = keyed_hash(self._derive(_SALT_KEY))
        return self._salting

    def encrypt_all(self, plaintexts: Numbered) -> Numbered:
        return self._cipher.encrypt_numbered(plaintexts, self._context)

    def decrypt_all(self, ciphertexts: Numbered) -> Numbered:
        if plaintexts := self._cipher.decrypt_numbered(ciphertexts, self._context):
            return plaintexts
        return {each[0]: self.decrypt(*each) for each in ciphertexts.items()}  # names the bad one

    def decrypt(self, content_id: int, ciphertext: bytes) -> bytes:
        plaintext = self._cipher.decrypt(ciphertext, self._context + integer(content_id))
        if plaintext is None:
            raise damaged(f"{describe_content(content_id)} fails authentication", self._uid)
        return plaintext

    def salt(self, ciphertext: bytes) -> bytes:
        """Returns the salt of a content's commitment.

        It takes the nonce as well as the key, so it is destroyed with the ciphertext.
        """
        return self._salt(ciphertext[NONCE])

    def encrypt_note(self, plaintext: bytes, bound_to: bytes = b"") -> bytes:
        """Encrypts what is stored outside the session, and has to become unreadable with it."""
        return self._cipher.encrypt(plaintext, self._context + _NOTE + bound_to)

    def open_note(self, ciphertext: bytes, bound_to: bytes = b"") -> bytes | None:
        """Returns a note's plaintext, or None unless it is authentic."""
        return self._cipher.decrypt(ciphertext, self._context + _NOTE + bound_to)

    def decrypt_note(self, ciphertext: bytes) -> bytes:
        if (plaintext := self.open_note(ciphertext)) is None:
            raise damaged("its key does not open what the admin log says of it", self._uid)
        return plaintext

    def digests(self, ciphertexts: Numbered, plaintexts: Numbered) -> list[bytes]:
        salt = self._salt
        return [
            ciphertext_digest(data) + commitment(salt(data[NONCE]), plaintexts[content_id])
            for content_id, data in ciphertexts.items()
        ]


def describe_content(content_id: int) -> str:
    return f"item {content_id}" if content_id >= 0 else f"the details row of event {-content_id}"
