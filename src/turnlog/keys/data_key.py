"""A session's own key, which encrypts its items and details."""

from turnlog.errors import damaged
from turnlog.format.events import ciphertext_digest, commitment
from turnlog.format.framing import frame, integer
from turnlog.keys.primitives import NONCE, Cipher, Numbered, keyed_hash

_COMMITMENT, _CONTENT_KEY, _SALT_KEY = map(frame, (b"key-commitment", b"content-key", b"salt-key"))

_NOTE = b"note"  # in the place of a content's id, which has 8 bytes


class DataKey:
    __slots__ = ("_cipher", "_context", "_salt", "_uid", "commitment")

    def __init__(self, secret: bytes, store_id: bytes, uid: bytes) -> None:
        derive = keyed_hash(secret)
        self.commitment = derive(_COMMITMENT)
        self._cipher = Cipher(derive(_CONTENT_KEY))
        self._salt = keyed_hash(derive(_SALT_KEY))
        self._context = frame(b"content", store_id, uid)
        self._uid = uid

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
        """It takes the nonce as well as the key, so it is destroyed with the ciphertext."""
        return self._salt(ciphertext[NONCE])

    def encrypt_note(self, plaintext: bytes) -> bytes:
        """For what is stored outside the session, and has to become unreadable with it."""
        return self._cipher.encrypt(plaintext, self._context + _NOTE)

    def decrypt_note(self, ciphertext: bytes) -> bytes:
        if (plaintext := self._cipher.decrypt(ciphertext, self._context + _NOTE)) is None:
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
