"""RFC 3161. A token here is an authority's whole reply, and rfc3161-client checks its signature."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from turnlog.errors import FormatError, UnavailableError
from turnlog.format.checkpoints import Checkpoint

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

MAX_TOKEN_BYTES = 64 * 1024

_GRANTED = 0, 1  # The second is "with modifications".


def library() -> ModuleType:
    try:
        import asn1crypto  # noqa: F401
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
    """Returns a request for a token, and the nonce that the reply must repeat."""
    builder = library().TimestampRequestBuilder().data(checkpoint.note.body.encode())
    made = builder.hash_algorithm(library().HashAlgorithm.SHA256).build()
    return made.as_bytes(), made.nonce


class Reply(NamedTuple):
    """An authority's reply, taken apart. Nothing in it has been checked."""

    digest: bytes
    time: datetime
    nonce: int | None
    signed_data: Any


def parse(token: bytes, checkpoint: Checkpoint, nonce: int | None = None) -> Reply:
    """Raises FormatError unless the token is about this checkpoint. Its signature is unchecked."""
    if len(token) > MAX_TOKEN_BYTES:
        raise FormatError("the timestamp is too long")
    library()
    try:
        reply = _read(token)
        _for_the_library(reply, [])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise FormatError("the timestamp is malformed") from None
    digest = sha256(checkpoint.note.body.encode()).digest()
    if reply.digest != digest or nonce not in (None, reply.nonce):
        raise FormatError("the timestamp is for something else")
    return reply


def signed(
    token: bytes, checkpoint: Checkpoint, roots: "Sequence[Certificate]"
) -> tuple[str, datetime] | None:
    """Returns the name of the root that vouches for the token, and its time.

    None if no root does.
    """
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
    """Reads BER, which OpenSSL accepts and rfc3161-client does not."""
    from asn1crypto import cms, core, parser, tsp

    fields = core.Sequence.load(token).contents
    if int(tsp.PKIStatusInfo.load(fields)["status"]) not in _GRANTED:
        raise FormatError("the authority did not grant a timestamp")
    content_info = cms.ContentInfo.load(fields[parser.peek(fields) :])
    encapsulated = content_info["content"]["encap_content_info"]
    types = content_info["content_type"].native, encapsulated["content_type"].native
    statement = tsp.TSTInfo.load(bytes(encapsulated["content"]))
    time = statement["gen_time"].native
    if types != ("signed_data", "tst_info") or time.utcoffset() != timedelta(0):
        raise ValueError("not a statement of a time in UTC")
    digest = statement["message_imprint"]["hashed_message"].native
    return Reply(digest, time, statement["nonce"].native, content_info["content"])


def _for_the_library(reply: Reply, known: Sequence[bytes]) -> SimpleNamespace:
    """Wraps the signed parts of a reply in strict DER, with the `known` certificates added.

    The library reads nothing else, and real authorities list their chains in any order. It is
    given the statement's fields as they were read here, as it is as strict about those.
    """
    from asn1crypto import cms
    from asn1crypto.parser import emit

    # Not with dump(), which encodes signed bytes anew whenever a length ends in the byte 0x80.
    def sequence(*fields: bytes) -> bytes:
        return bytes(emit(0, 1, 16, b"".join(fields)))

    def in_order(values: Iterable[Any], more: Sequence[bytes] = ()) -> bytes:
        return b"".join(sorted({*(sequence(each.contents) for each in values), *more}))

    def typed(content_type: str, content: bytes) -> bytes:
        return sequence(cms.ContentType(content_type).dump(), emit(2, 1, 0, content))

    given = reply.signed_data
    sent = [each.chosen for each in given["certificates"] or () if each.name == "certificate"]
    signed_data = sequence(
        cms.CMSVersion("v3").dump(),
        emit(0, 1, 17, in_order(given["digest_algorithms"])),
        typed("tst_info", emit(0, 0, 4, bytes(given["encap_content_info"]["content"]))),
        emit(2, 1, 0, in_order(sent, known)),
        emit(0, 1, 17, in_order(given["signer_infos"])),
    )
    granted = sequence(emit(0, 0, 2, b"\0"))
    strict = sequence(granted, typed("signed_data", signed_data))
    decoded = library().decode_timestamp_response(strict)
    imprint = SimpleNamespace(message=reply.digest)
    return SimpleNamespace(
        status=decoded.status,
        signed_data=decoded.signed_data,
        time_stamp_token=decoded.time_stamp_token,
        tst_info=SimpleNamespace(gen_time=reply.time, message_imprint=imprint),
    )
