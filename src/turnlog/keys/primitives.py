"""HMAC-SHA-256 and AES-256-GCM from `cryptography`, in the one shape each is used in."""

import os
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from turnlog.format.framing import integer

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
        """Each one's number is joined to `context`."""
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
        """None unless it is authentic. SQLite can hand back a value of any type."""
        try:
            return self._aead.decrypt(ciphertext[NONCE], ciphertext[_BODY], context)
        except (InvalidTag, TypeError, ValueError):
            return None
