"""RFC 3161. A token here is an authority's whole reply, and rfc3161-client checks its signature."""

import re
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

from turnlog.errors import FormatError, UnavailableError
from turnlog.format import ber
from turnlog.format.checkpoints import Checkpoint

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

MAX_TOKEN_BYTES = 64 * 1024

_INTEGER, _OCTETS, _OID, _TAGGED = 0x02, 0x04, 0x06, 0xA0
_SIGNED_DATA = ber.Element(_OID, bytes.fromhex("2a864886f70d010702"))
_TST_INFO = ber.Element(_OID, bytes.fromhex("2a864886f70d0109100104"))
_VERSION = ber.Element(_INTEGER, b"\3")
_GRANTED = ber.Element(_INTEGER, b"\0")
_GRANTED_WITH_MODIFICATIONS = ber.Element(_INTEGER, b"\1")


def library() -> ModuleType:
    try:
        import rfc3161_client
    except ImportError:
        raise UnavailableError(
            "Timestamps need an RFC 3161 client. Install Turnlog with its `timestamps` extra."
        ) from None
    return rfc3161_client


def certificates(pem: object) -> "list[Certificate]":
    from cryptography import x509  # Most programs never need it, and it is slow to import.

    if not isinstance(pem, str | bytes):
        raise TypeError(f"tsa_certificate must be PEM text, not {type(pem).__name__}.")
    library()
    try:
        return x509.load_pem_x509_certificates(pem.encode() if isinstance(pem, str) else pem)
    except (ValueError, x509.InvalidVersion):
        raise FormatError(
            "The authority's certificate is malformed. Pass the text of a PEM file, which has "
            "the line -----BEGIN CERTIFICATE-----."
        ) from None


def request(checkpoint: Checkpoint) -> tuple[bytes, int]:
    """A request for a token, and the nonce that the reply must repeat."""
    builder = library().TimestampRequestBuilder().data(checkpoint.note.body.encode())
    made = builder.hash_algorithm(library().HashAlgorithm.SHA256).build()
    return made.as_bytes(), made.nonce


class Reply(NamedTuple):
    """An authority's reply, taken apart. Nothing in it has been checked."""

    statement: bytes  # the TSTInfo, as it was signed
    digest: bytes
    time: datetime
    nonce: int | None
    digest_algorithms: list[ber.Element]
    certificates: list[bytes]
    signers: ber.Element


def parse(token: bytes, checkpoint: Checkpoint, nonce: int | None = None) -> Reply:
    """Raises FormatError unless the token is about this checkpoint. Its signature is unchecked."""
    if len(token) > MAX_TOKEN_BYTES:
        raise FormatError("the timestamp is too long")
    try:
        reply = _read(token)
        _for_the_library(reply, [])
    except ValueError:
        raise FormatError("the timestamp is malformed") from None
    digest = sha256(checkpoint.note.body.encode()).digest()
    if reply.digest != digest or nonce not in (None, reply.nonce):
        raise FormatError("the timestamp is for something else")
    return reply


def signed(
    token: bytes, checkpoint: Checkpoint, roots: "Sequence[Certificate]"
) -> tuple[str, datetime] | None:
    """The name of the root that vouches for the token, and its time. None if no root does."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    reply = parse(token, checkpoint)
    others = [each for each in roots if each.subject != each.issuer]
    for root in (each for each in roots if each not in others):
        known = [each.public_bytes(Encoding.DER) for each in (root, *others)]
        verifier = library().VerifierBuilder(roots=[root]).build()
        try:
            if verifier.verify(_for_the_library(reply, known), reply.digest):
                return root.subject.rfc4514_string(), reply.time
        except (library().VerificationError, ValueError, x509.InvalidVersion):
            continue
    return None


def _read(token: bytes) -> Reply:
    """Raises ValueError if the token is malformed."""
    status, *granted = ber.first(token).parts()
    code, *_ = status.parts()
    if code not in (_GRANTED, _GRANTED_WITH_MODIFICATIONS):
        raise FormatError("the authority did not grant a timestamp")
    [content_info] = granted
    [signed_data] = _content(content_info, _SIGNED_DATA)
    _, digest_algorithms, encapsulated, *optional, signers = signed_data.parts()
    [statement] = _content(encapsulated, _TST_INFO)
    _, _, imprint, _, time, *rest = ber.first(statement.octets()).parts()
    _, digest = imprint.parts()
    sent = [each for part in optional if part.tag == _TAGGED for each in part.parts()]
    if not re.fullmatch(rb"[0-9]{14}(\.[0-9]+)?Z", time.content):
        raise ValueError("not a time in UTC")
    text = time.content.decode()
    return Reply(
        statement.octets(),
        digest.content,
        datetime.fromisoformat(f"{text[:8]}T{text[8:]}"),
        next((int.from_bytes(each.content) for each in rest if each.tag == _INTEGER), None),
        digest_algorithms.parts(),
        [bytes(each) for each in sent if each.tag == ber.SEQUENCE],
        signers,
    )


def _content(content_info: ber.Element, expected: ber.Element) -> list[ber.Element]:
    content_type, content = content_info.parts()
    if content_type != expected:
        raise ValueError("content of another type")
    return content.parts()


def _for_the_library(reply: Reply, known: Sequence[bytes]) -> SimpleNamespace:
    """Wraps the signed parts of a reply in strict DER, with the `known` certificates added.

    The library reads nothing else, and real authorities list their chains in any order. It is
    given the statement's fields as they were read here, as it is as strict about those.
    """

    def content_info(content_type: ber.Element, content: ber.Element) -> ber.Element:
        return ber.joined(ber.SEQUENCE, content_type, ber.joined(_TAGGED, content))

    signed_data = ber.joined(
        ber.SEQUENCE,
        _VERSION,
        ber.joined(ber.SET, *sorted(reply.digest_algorithms, key=bytes)),
        content_info(_TST_INFO, ber.Element(_OCTETS, reply.statement)),
        ber.Element(_TAGGED, b"".join(sorted({*reply.certificates, *known}))),
        reply.signers,
    )
    parts = ber.joined(ber.SEQUENCE, _GRANTED), content_info(_SIGNED_DATA, signed_data)
    decoded = library().decode_timestamp_response(bytes(ber.joined(ber.SEQUENCE, *parts)))
    imprint = SimpleNamespace(message=reply.digest)
    return SimpleNamespace(
        status=decoded.status,
        signed_data=decoded.signed_data,
        time_stamp_token=decoded.time_stamp_token,
        tst_info=SimpleNamespace(gen_time=reply.time, message_imprint=imprint),
    )
