"""The store's own keys, which the master key wraps."""

import hmac
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec

from turnlog.errors import UnavailableError, WrongKeyError, damaged
from turnlog.format.checkpoints import Signer, key_name
from turnlog.format.framing import frame
from turnlog.format.versions import DOMAIN
from turnlog.keys.ciphers import Cipher, DataKey, keyed_hash, new_key
from turnlog.keys.providers import ANOTHER_KEY, AwsKmsKey, KeyProvider

MAC_BYTES = 33
LOOKUP_BYTES = 16
LONE = ""  # in place of a name, in the keyring of a store that was made as no tenant

_INTEGRITY_KEY_NUMBER = b"\x01"
_WRAPPING_NUMBER_BYTES = 4
_EVENT_MAC_PREFIX = frame(b"event-mac", bytes(32))[:-32]
_MID_ROTATION = (
    "A rotation is under way, and until it ends both the new key and the old are needed."
)


class Secrets(msgspec.Struct, frozen=True, omit_defaults=True):
    wrapping: dict[int, bytes]  # by number; the highest is current
    integrity: bytes
    lookup: bytes
    audit: bytes
    signing: bytes
    renewals: list[bytes] = []  # In a successor, each lookup is hashed again under these.
    tenant: str | None = None  # Formats 1 and 2 did not say whose a store is.

    def __repr__(self) -> str:
        return "Secrets(...)"


class Keyring:
    def __init__(self, store_id: bytes, secrets: Secrets) -> None:
        self.store_id, self.tenant = store_id, secrets.tenant
        self.signer = Signer(key_name(store_id), secrets.signing)
        self._secrets = secrets
        self._integrity = keyed_hash(secrets.integrity)
        self._lookup = keyed_hash(secrets.lookup)
        self._renewals = list(map(keyed_hash, secrets.renewals))
        self._wrapping = {number: Cipher(key) for number, key in secrets.wrapping.items()}

    @classmethod
    def generate(cls, tenant: str = LONE) -> Self:
        secrets = Secrets({1: new_key()}, new_key(), new_key(), new_key(), new_key(), [], tenant)
        return cls(os.urandom(16), secrets)

    @classmethod
    def unlock(
        cls, store_id: bytes, stored: Sequence[object], masters: Sequence[KeyProvider]
    ) -> Self:
        """Unwraps a keyring.

        `stored` is the wrapped keyring and, during a rotation, the next one.
        """
        current, *following = (each for each in stored if each is not None)
        note = _MID_ROTATION if following else "Use the key that it was made with, or rotated to."
        secrets, _ = _unwrap(store_id, current, masters, note)
        for wrapped in following:
            later, _ = _unwrap(store_id, wrapped, masters, note)
            if max(later.wrapping) != max(secrets.wrapping) + 1 or later.tenant != secrets.tenant:
                raise damaged("its next keyring does not follow its keyring")
            secrets = msgspec.structs.replace(secrets, wrapping=secrets.wrapping | later.wrapping)
        return cls(store_id, secrets)

    def lock(self, master: KeyProvider) -> bytes:
        data, context = msgspec.msgpack.encode(self._secrets), _keyring_context(self.store_id)
        wrapped = master.wrap(data, context)
        # A key that may encrypt and not decrypt would lock the store for good.
        if master.unwrap(wrapped, context) != data:
            raise WrongKeyError("The key provider does not unwrap what it wrapped.")
        return wrapped

    def successor(self) -> Self:
        wrapping = {max(self._wrapping) + 1: new_key()}
        return type(self)(self.store_id, msgspec.structs.replace(self._secrets, wrapping=wrapping))

    def named(self, tenant: str | None) -> Self:
        """Returns the same keys as another tenant's."""
        return type(self)(self.store_id, msgspec.structs.replace(self._secrets, tenant=tenant))

    def renewed(self) -> Self:
        """Makes a successor store's keyring.

        It keeps only the `lookup` key, which alone finds nothing there.
        """
        lookup, renewals = self._secrets.lookup, [*self._secrets.renewals, new_key()]
        secrets = Secrets({1: new_key()}, new_key(), lookup, new_key(), new_key(), renewals)
        return type(self)(os.urandom(16), secrets).named(self.tenant)

    def for_checking(self) -> Secrets:
        """Returns what another process needs in order to verify. That cannot sign as the store."""
        return msgspec.structs.replace(self._secrets, signing=new_key())

    def is_current(self, wrapped: object) -> bool:
        number = max(self._wrapping).to_bytes(_WRAPPING_NUMBER_BYTES)
        return isinstance(wrapped, bytes) and wrapped.startswith(number)

    def mac(self, domain: bytes, *parts: bytes) -> bytes:
        return _INTEGRITY_KEY_NUMBER + self._integrity(frame(domain, *parts))

    def event_mac(self, event_hash: bytes) -> bytes:
        """Returns the MAC of an event's hash, faster than `mac` would."""
        return _INTEGRITY_KEY_NUMBER + self._integrity(_EVENT_MAC_PREFIX + event_hash)

    def is_authentic(self, mac: object, domain: bytes, *parts: bytes) -> bool:
        return isinstance(mac, bytes) and hmac.compare_digest(mac, self.mac(domain, *parts))

    def lookup(self, domain: bytes, *parts: bytes) -> bytes:
        """Stands in for a value in an index, without revealing it."""
        return self.renewed_since(0, self.original_lookup(domain, *parts))

    def original_lookup(self, domain: bytes, *parts: bytes) -> bytes:
        """Returns the keyed hash as it was before any copy under new keys.

        It is only ever a part of another lookup.
        """
        return self._lookup(frame(domain, *parts))[:LOOKUP_BYTES]

    @property
    def generation(self) -> int:
        """How many copies under new keys lie between the first store and this one."""
        return len(self._renewals)

    def renewed_since(self, generation: int, lookup: bytes) -> bytes:
        """Turns a lookup of this store's predecessor of that generation into this store's."""
        for renewal in self._renewals[generation:]:
            lookup = renewal(lookup)[:LOOKUP_BYTES]
        return lookup

    def renewed_lookup(self, old: bytes) -> bytes:
        """Turns a lookup of the store that this one succeeds into this store's."""
        return self._renewals[-1](old)[:LOOKUP_BYTES]

    def subject_lookup(self, subject: str | None) -> bytes | None:
        return None if subject is None else self.lookup(b"subject", subject.encode())

    def actor_lookup(self, actor: str | None) -> bytes | None:
        if actor is None:
            return None
        return self.lookup(b"actor", actor.encode(errors="surrogatepass"))

    def origin_lookup(self, uid: bytes) -> bytes:
        return self.lookup(b"origin", uid)

    def wrap_data_key(self, uid: bytes, secret: bytes) -> bytes:
        number = max(self._wrapping)
        wrapped = self._wrapping[number].encrypt(secret, frame(b"data-key", self.store_id, uid))
        return number.to_bytes(_WRAPPING_NUMBER_BYTES) + wrapped

    def unwrap(self, uid: bytes, wrapped: object) -> bytes | None:
        if isinstance(wrapped, bytes):
            cipher = self._wrapping.get(int.from_bytes(wrapped[:_WRAPPING_NUMBER_BYTES]))
            context = frame(b"data-key", self.store_id, uid)
            return cipher.decrypt(wrapped[_WRAPPING_NUMBER_BYTES:], context) if cipher else None
        return None

    def data_key(self, uid: bytes, wrapped: object) -> DataKey:
        if secret := self.unwrap(uid, wrapped):
            return DataKey(secret, self.store_id, uid)
        raise damaged("its data key is missing or fails authentication", uid)

    def audit_key(self, uid: bytes) -> DataKey:
        """Returns the key for an erasure's details, which outlive the session's own key."""
        return DataKey(self._secrets.audit, self.store_id, uid)


def is_under(master: KeyProvider, store_id: bytes, wrapped: bytes) -> bool:
    """True if the keyring is wrapped under the key that `master` wraps with now."""
    try:
        _unwrap(store_id, wrapped, [master], "")
    except WrongKeyError:
        return False
    context = _keyring_context(store_id)
    return not isinstance(master, AwsKmsKey) or master.that_wrapped(wrapped, context) is master


def renamed_row(
    row: Sequence[Any], masters: Sequence[KeyProvider], tenant: str | None
) -> tuple[Any, ...]:
    """Returns a store's id and its wrapped keyrings, with another tenant's name in each.

    Each keyring stays under the master key that it has, so this neither begins nor ends a rotation.
    """

    def renamed(wrapped: bytes) -> bytes:
        secrets, master = _unwrap(store_id, wrapped, masters, "")
        if isinstance(master, AwsKmsKey):
            master = master.that_wrapped(wrapped, _keyring_context(store_id))
        return Keyring(store_id, secrets).named(tenant).lock(master)

    store_id, *stored = row
    return store_id, *(None if each is None else renamed(each) for each in stored)


def _unwrap(
    store_id: bytes, wrapped: object, masters: Sequence[KeyProvider], note: str
) -> tuple[Secrets, KeyProvider]:
    """Returns what a wrapped keyring holds, and the first of `masters` that opens it."""
    if not isinstance(wrapped, bytes):
        raise damaged("the row that holds its keyring is malformed")
    failures: list[Exception] = []
    for master in masters:
        try:
            with suppress(msgspec.DecodeError):
                data = master.unwrap(wrapped, _keyring_context(store_id))
                return msgspec.msgpack.decode(data, type=Secrets), master
        except (WrongKeyError, UnavailableError) as error:
            failures.append(error)
    causes = [cause for cause in map(str, failures) if cause not in ("", ANOTHER_KEY)]
    # A key that could not be asked may be the right one.
    if unavailable := [error for error in failures if isinstance(error, UnavailableError)]:
        raise UnavailableError(" ".join(causes)) if len(causes) > 1 else unavailable[0]
    raise WrongKeyError(" ".join(["The key does not open this store.", *causes, note]))


def _keyring_context(store_id: bytes) -> str:
    return f"{DOMAIN}keyring/{store_id.hex()}"
