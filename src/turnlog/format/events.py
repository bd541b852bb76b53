"""Events as they are stored, and the hash that chains them."""

import struct
from functools import lru_cache
from hashlib import sha256

import msgspec
from msgspec.structs import astuple

from turnlog.format.framing import frame
from turnlog.format.kinds import KINDS
from turnlog.format.spans import Span
from turnlog.format.versions import EVENT_FORMAT, LAYOUT, NewerFormatError

DIGEST_BYTES = 64
ADMIN_UID = bytes(16)

_FIELDS = {1: 19, 2: 20, 3: 20}  # how many of a header's fields each layout has
_VERSION_AND_LENGTH = struct.Struct(">IqI")  # as `frame` would join them


class Splice(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Every change to a list: at position `start`, the ids `removed` give way to those `added`."""

    start: int
    removed: list[Span]
    added: list[Span]


class Header(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """The clear part of an event. New fields go at the end, with a default and a layout."""

    format: int
    kind: str
    time: int  # microseconds since 1970, UTC
    previous: bytes
    # Tells apart two writers' equal events, when one asks whether its commit landed.
    nonce: bytes  # empty if the event stores content, whose own nonces do that
    splice: Splice | None
    first_id: int
    items: bytes  # a content digest for each id from first_id on
    details: bytes = b""  # a content digest, if there are details
    operation: bytes = b""  # keyed hash of the operation id
    call: bytes = b""  # keyed hash of the method and its arguments, content aside
    describes: bool = False  # The details hold the session's id, subject and metadata.
    lookup: bytes = b""  # first event: keyed hash of the session id
    key: bytes = b""  # first event: commitment to the data key
    origin: bytes = b""  # a fork: keyed hash of the uid that it was copied from
    replaced: list[int] = []  # a redaction: the ids that its items stand in for
    frees: bool = False  # an erasure that also frees the session id
    target: bytes = b""  # in the admin log: the uid that the act concerns
    fingerprint: bytes = b""  # a quarantine: the state of the target's rows
    layout: int = 1  # which fields it has, and how it is projected
    statement: bytes = b""  # evidence: the data of each exported session's last leaf


class StoredEvent(msgspec.Struct, frozen=True, gc=False):
    version: int
    header: Header
    hash: bytes
    record: bytes = b""  # the header as it is stored, which is what the hash covers

    @property
    def item_ids(self) -> range:
        first = self.header.first_id
        return range(first, first + len(self.header.items) // DIGEST_BYTES)

    def digests(self) -> dict[int, bytes]:
        """Returns the digest of each content that this event stored, by id."""
        items, found = self.header.items, {}
        for item_id, start in enumerate(range(0, len(items), DIGEST_BYTES), self.header.first_id):
            found[item_id] = items[start : start + DIGEST_BYTES]
        if self.header.details:
            found[details_id(self.version)] = self.header.details
        return found


def details_id(version: int) -> int:
    """Items count up from 0 and details down from -1, so one table and one cipher serve both."""
    return -version


def event_hash(store_id: bytes, uid: bytes, version: int, record: bytes) -> bytes:
    """Hashes an event. `record` is the header as stored, never a header encoded again."""
    framed = _event_prefix(store_id, uid) + _VERSION_AND_LENGTH.pack(8, version, len(record))
    return sha256(framed + record).digest()


@lru_cache(maxsize=256)
def _event_prefix(store_id: bytes, uid: bytes) -> bytes:
    return frame(b"event", store_id, uid)


def ciphertext_digest(ciphertext: bytes) -> bytes:
    return sha256(b"turnlog/1/ciphertext" + ciphertext).digest()


def commitment(salt: bytes, plaintext: bytes) -> bytes:
    """Binds a plaintext. Without the 32-byte salt, nobody can test a guess against it."""
    return sha256(b"turnlog/1/plaintext" + salt + plaintext).digest()


def encode_header(header: Header) -> bytes:
    return _encode(header if header.statement else astuple(header)[: _FIELDS[header.layout]])


def decode_header(record: bytes) -> Header:
    """Decodes a header.

    For a record that is not authentic, the error says only that it cannot be read.
    """
    try:
        header = _decode_header(record)
    except (msgspec.DecodeError, UnicodeError):
        raise NewerFormatError("An event has fields of a newer release") from None
    if header.format != EVENT_FORMAT or not 1 <= header.layout <= LAYOUT:
        raise NewerFormatError("An event is in the format of a newer release")
    if header.kind not in KINDS:
        raise NewerFormatError("An event is of a kind from a newer release")
    return header


_encode = msgspec.msgpack.Encoder().encode
_decode_header = msgspec.msgpack.Decoder(Header).decode
