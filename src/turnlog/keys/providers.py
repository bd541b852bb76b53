"""Where a master key lives: in this process, in AWS KMS or in Vault."""

import base64
import copy
import os
import re
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from turnlog.errors import UnavailableError, WrongKeyError, damaged
from turnlog.format.framing import frame
from turnlog.keys.ciphers import Cipher, keyed_hash

ANOTHER_KEY = "The keyring is wrapped under another key."

# 412 is from a node that lags behind its leader, and 429 from a rate limit.
_VAULT_RETRIES_ON = frozenset([412, 429, *range(500, 600)])
_VAULT_RETRIES = 4
_VAULT_BACKOFF = 0.2  # The waits come to about three seconds.
# botocore's other errors quote requests, headers or the output of a credentials program.
_HARMLESS_IN_BOTOCORE_ERRORS = {"cred_var", "profile", "provider", "region_name"}
_LONGEST_CAUSE = 500


@runtime_checkable
class KeyProvider(Protocol):
    """A KeyProvider wraps a store's keyring under a master key that is kept elsewhere.

    It is a protocol, so any object with its two methods will do. Turnlog calls it to open a store,
    to rotate or to recheck the key, and never for a session.

    A service that is unreachable or refuses access gives `UnavailableError`. A key that is missing,
    of the wrong type or not the store's gives `WrongKeyError`. Both quote the service's reason,
    without tokens.
    """

    def wrap(self, secret: bytes, context: str) -> bytes:
        """Encrypts and authenticates `secret`, bound to `context`."""

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        """Returns the secret that `wrap` encrypted with this `context`.

        It raises `WrongKeyError` if another key wrapped it, or `UnavailableError` if it cannot
        tell.
        """


class LocalKey:
    def __init__(self, secret: bytes) -> None:
        derive = keyed_hash(secret)
        # The fingerprint tells a wrong key from a damaged keyring.
        self._fingerprint = derive(frame(b"master-fingerprint"))[:8]
        self._cipher = Cipher(derive(frame(b"master-key")))

    def wrap(self, secret: bytes, context: str) -> bytes:
        return self._fingerprint + self._cipher.encrypt(secret, context.encode())

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        secret = self._cipher.decrypt(_after(self._fingerprint, wrapped), context.encode())
        if secret is None:
            raise damaged("the key is right, but the keyring fails authentication")
        return secret


class _AccessDeniedError(UnavailableError):
    """KMS will not let this role do this."""


class AwsKmsKey:
    """An AwsKmsKey is a `KeyProvider` for a symmetric key in AWS KMS.

    `key_id` is an id, an alias or an ARN. `client` is a boto3 KMS client, which is used as it is.
    boto3 retries throttling and server errors, as `AWS_MAX_ATTEMPTS` and `AWS_RETRY_MODE` say.

    An alias accepts only the key that it points at, and those that this object has seen it point
    at. So if it was repointed before a rotation, opening raises `WrongKeyError`, which names the
    recorded key. Check that the alias really did point at that key before you add it. A running
    process goes on, but a tenant whose key function makes a new object each time stops at its next
    recheck, until the function returns both keys.
    """

    def __init__(self, key_id: str, *, region: str | None = None, client: Any = None) -> None:
        self._key_id = key_id
        self._region = region or (key_id.split(":")[3] if key_id.count(":") >= 5 else None)
        self._client = client
        self._seen: dict[str, str] = {}  # the ARN of each key that KMS has answered with, by id
        self._accepts_seen = True

    def wrap(self, secret: bytes, context: str) -> bytes:
        reply = self._call("encrypt", [self._key_id], context, Plaintext=secret)
        return b"awskms:%s:%s" % (_id_in(reply["KeyId"]).encode(), reply["CiphertextBlob"])

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        # Whoever can write to the database chooses `key_id`, so KMS is never asked to use it.
        key_id, blob = _kms_parts(wrapped)
        key_ids, advice = [self._key_id], ""
        if "alias/" not in self._key_id:
            if key_id != _id_in(self._key_id):
                # Asked about another key, KMS may only deny access, which says nothing of the key.
                raise WrongKeyError(ANOTHER_KEY)
        elif self._accepts_seen and key_id in self._seen:
            key_ids.append(self._seen[key_id])  # The alias is first, as a policy may demand it.
        elif re.fullmatch(r"[\w-]{1,64}", key_id):
            advice = self._how_to_accept(key_id)
        try:
            reply = self._call("decrypt", key_ids, context, advice, CiphertextBlob=blob)
        except _AccessDeniedError:
            # KMS may say this of another key's ciphertext, as well as of a missing right.
            with suppress(UnavailableError):
                if advice and key_id != self._id_now(context):
                    raise WrongKeyError(
                        f"AWS KMS does not open the keyring with {self._key_id!r}.{advice}"
                    ) from None
            raise
        if key_id != _id_in(reply["KeyId"]):
            raise damaged("the key is right, but the keyring names another")
        return bytes(reply["Plaintext"])

    def that_wrapped(self, wrapped: bytes, context: str) -> "AwsKmsKey":
        """Returns the key that wrapped what this has unwrapped.

        That is this one, unless it is an alias and has been repointed since.
        """
        key_id, _ = _kms_parts(wrapped)
        if key_id == self._id_now(context):
            return self
        return AwsKmsKey(self._seen[key_id], client=self._client)

    def as_in_a_new_process(self) -> "AwsKmsKey":
        """Returns the same key, which as an alias accepts only the key that it points at now."""
        fresh = copy.copy(self)
        fresh._accepts_seen = False  # noqa: SLF001
        return fresh

    def _id_now(self, context: str) -> str:
        """Returns the id of the key that this wraps with. It needs no right to describe keys."""
        return _kms_parts(self.wrap(b"probe", context))[0]

    def _how_to_accept(self, key_id: str) -> str:
        account = self._key_id.partition("alias/")[0]
        former = f"{account}key/{key_id}" if account else key_id
        region = f"?region={self._region}" if self._region and not account else ""
        alias_uri, former_uri = (f"awskms://{each}{region}" for each in (self._key_id, former))
        return (
            f" The keyring says that it is under the key {key_id}. If the alias used to point at "
            f"that key, give both: TURNLOG_KEY='{alias_uri},{former_uri}', or those two in a list. "
            "If it never did, do not: someone may have planted a keyring of their own."
        )

    def _call(
        self, operation: str, key_ids: list[str], context: str, advice: str = "", **data: bytes
    ) -> Any:
        """Goes on to the next key if KMS turns one down. boto3 retries what may pass.

        `advice` ends the error if KMS turns the last one down.
        """
        try:
            import boto3
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError as error:
            raise _needs("AWS KMS", "aws") from error
        key_id, *others = key_ids
        try:
            self._client = self._client or boto3.Session().client("kms", region_name=self._region)
            call = getattr(self._client, operation)
            reply = call(KeyId=key_id, EncryptionContext={"turnlog": context}, **data)
            self._seen[_id_in(reply["KeyId"])] = reply["KeyId"]
            return reply
        except ClientError as error:
            code, message = map(error.response.get("Error", {}).get, ("Code", "Message"))
            # After its first line, a complaint about a signature quotes the request's headers.
            words = (message or "").partition("\n")[0]
            cause = _cause(code, words, os.environ.get("AWS_SESSION_TOKEN"))
        except (BotoCoreError, ValueError) as error:
            harmless = isinstance(error, BotoCoreError) and (
                error.kwargs.keys() <= _HARMLESS_IN_BOTOCORE_ERRORS
            )
            code = type(error).__name__
            cause = _cause(code, str(error) if harmless else _network_fault(error))
        if code not in ("IncorrectKeyException", "AccessDeniedException"):
            advice = ""
        elif others:
            return self._call(operation, others, context, advice, **data)
        name = repr(key_id) if key_id == self._key_id else f"{key_id!r}, for {self._key_id!r}"
        if code == "NotFoundException":
            raise WrongKeyError(f"AWS KMS has no key {name} ({cause}).")
        if code in ("IncorrectKeyException", "InvalidCiphertextException"):
            raise WrongKeyError(f"AWS KMS does not open the keyring with {name} ({cause}).{advice}")
        raise (_AccessDeniedError if code == "AccessDeniedException" else UnavailableError)(
            f"AWS KMS cannot {operation} with {name} ({cause}). Check the network, the "
            f"region, the credentials, and the key's state and policy.{advice}"
        )


def _kms_parts(wrapped: bytes) -> tuple[str, bytes]:
    """Returns the id of the key that is said to have wrapped this, and the ciphertext."""
    key_id, _, blob = _after(b"awskms:", wrapped).partition(b":")
    return key_id.decode("ascii", "replace"), blob


def _id_in(arn: str) -> str:
    return arn.rpartition("/")[2]


class _RefusedDataError(WrongKeyError):
    """Vault has the key, and will not use it on this data."""


class VaultKey:
    """A VaultKey is a `KeyProvider` for a key of Vault's transit engine.

    The statuses 412, 429 and 5xx are retried four times, over about three seconds. If you give an
    hvac `client`, it is used as it is, and by default it makes no retries. The token is not
    renewed.
    """

    def __init__(self, name: str, *, mount: str = "transit", client: Any = None) -> None:
        self._name = name
        self._mount = mount
        self._client = client

    def wrap(self, secret: bytes, context: str) -> bytes:
        # Encrypting would create a key whose name is mistyped. Decrypting only says so.
        with suppress(_RefusedDataError):
            self._call("decrypt", context, ciphertext="vault:v1:" + _base64(bytes(32)))
        # Vault ignores the context unless the key is derived, so it goes in the plaintext too.
        reply = self._call("encrypt", context, plaintext=_base64(_bound(context) + secret))
        return str(reply["ciphertext"]).encode()

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        ciphertext = "vault:" + _after(b"vault:", wrapped).decode("ascii", "replace")
        reply = self._call("decrypt", context, ciphertext=ciphertext)
        return _after(_bound(context), base64.b64decode(reply["plaintext"]))

    def _call(self, operation: str, context: str, **data: str) -> Any:
        try:
            import hvac
            from hvac.exceptions import InvalidRequest, VaultError
        except ImportError as error:
            raise _needs("Vault", "vault") from error
        if self._client is None and not os.environ.get("VAULT_ADDR"):
            raise UnavailableError("Vault's address is not known. Set VAULT_ADDR and VAULT_TOKEN.")
        client = self._client or _retrying(hvac.Client(namespace=os.environ.get("VAULT_NAMESPACE")))
        try:
            call = getattr(client.secrets.transit, f"{operation}_data")
            options = {"mount_point": self._mount, "context": _base64(context.encode())}
            return call(self._name, **options, **data)["data"]
        except (VaultError, OSError, ValueError, LookupError, TypeError) as error:
            # Only Vault's own words: a proxy's error page may echo the request.
            words = ", ".join(getattr(error, "errors", None) or [_network_fault(error)])
            cause = _cause(type(error).__name__, words, client.token)
            failure = f"Vault cannot {operation} with {self._mount}/{self._name} ({cause})."
            # Vault's status for an RSA key that fails is that of an outage.
            if "failed to RSA" in words or "not supported for key type" in words:
                raise WrongKeyError(
                    f"{failure} The key is of the wrong type. Use a symmetric one, such as Vault's "
                    "default, aes256-gcm96."
                ) from None
            if not isinstance(error, InvalidRequest):
                raise UnavailableError(
                    f"{failure} Check its address, that it is unsealed, the mount, and that the "
                    "token is alive and its policy allows this."
                ) from None
            if "key not found" in words:
                raise WrongKeyError(f"Vault has no transit key {self._name!r} ({cause}).") from None
            raise _RefusedDataError(failure) from None
        finally:
            if client is not self._client:
                client.adapter.close()


def _retrying(client: Any) -> Any:
    """For an hvac client of our own."""
    from urllib3 import Retry

    for transport in client.adapter.session.adapters.values():
        transport.max_retries = Retry(
            total=_VAULT_RETRIES,
            connect=0,
            read=False,
            other=0,
            allowed_methods=None,  # Encrypting and decrypting change nothing, so POST is safe.
            status_forcelist=_VAULT_RETRIES_ON,
            backoff_factor=_VAULT_BACKOFF,
            respect_retry_after_header=False,  # It could hold the caller for hours.
            raise_on_status=False,  # The last reply says why.
        )
    return client


def _cause(kind: str, words: str, token: object = None) -> str:
    """On one line, without the token or anything that looks like an encoded secret."""
    if token:
        words = words.replace(str(token), "...")
    words = " ".join(re.sub(r"[A-Za-z0-9+/=]{40,}", "...", words).split())
    return f"{kind}: {words[:_LONGEST_CAUSE].rstrip('.')}" if words else kind


def _network_fault(error: BaseException | None) -> str:
    """Returns the system's own words.

    The HTTP libraries' messages can quote a header or a password.
    """
    while error is not None:
        if isinstance(error, OSError) and isinstance(error.strerror, str):
            return error.strerror
        error = error.__cause__ or error.__context__
    return ""


def _after(prefix: bytes, wrapped: bytes) -> bytes:
    if not wrapped.startswith(prefix):
        raise WrongKeyError(ANOTHER_KEY)
    return wrapped[len(prefix) :]


def _bound(context: str) -> bytes:
    return frame(b"vault", context.encode())


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _needs(service: str, extra: str) -> UnavailableError:
    return UnavailableError(f"{service} needs a client. Install Turnlog with its `{extra}` extra.")
