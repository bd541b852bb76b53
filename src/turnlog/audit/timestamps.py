"""RFC 3161, by the library rfc3161-client. A token here is an authority's whole reply, in DER."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from types import ModuleType
from typing import TYPE_CHECKING, Any

from turnlog.errors import FormatError, UnavailableError
from turnlog.format.checkpoints import Checkpoint

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

MAX_TOKEN_BYTES = 64 * 1024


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


def parse(token: bytes, checkpoint: Checkpoint, nonce: int | None = None) -> Any:
    """Raises FormatError unless the token is about this checkpoint. Its signature is unchecked."""
    decode = library().decode_timestamp_response
    if len(token) > MAX_TOKEN_BYTES:
        raise FormatError("the timestamp is too long")
    try:
        reply = decode(token)
        info = None if reply.status else reply.tst_info
        digest, repeated = (info.message_imprint.message, info.nonce) if info else (None, None)
    except ValueError:
        raise FormatError("the timestamp is malformed") from None
    if info is None:
        raise FormatError("the authority did not grant a timestamp")
    if digest != _digest(checkpoint) or nonce not in (None, repeated):
        raise FormatError("the timestamp is for something else")
    return reply


def signed(
    token: bytes, checkpoint: Checkpoint, roots: "Sequence[Certificate]"
) -> tuple[str, datetime] | None:
    """The name of the root that vouches for the token, and its time. None if no root does."""
    from cryptography import x509

    reply = parse(token, checkpoint)
    for root in roots:
        others = [each for each in roots if each.subject != each.issuer]
        verifier = library().VerifierBuilder(roots=[root], intermediates=others).build()
        try:
            if root not in others and verifier.verify(reply, _digest(checkpoint)):
                return root.subject.rfc4514_string(), reply.tst_info.gen_time
        except (library().VerificationError, ValueError, x509.InvalidVersion):
            continue
    return None


def _digest(checkpoint: Checkpoint) -> bytes:
    return sha256(checkpoint.note.body.encode()).digest()
