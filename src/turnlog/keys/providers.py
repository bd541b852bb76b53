"""Where a master key lives: in this process, in AWS KMS or in Vault."""

import base64
import os
from typing import Any, Protocol, runtime_checkable

from turnlog.errors import UnavailableError, WrongKeyError, damaged
from turnlog.keys.primitives import Cipher, keyed_hash
from turnlog.model.framing import frame


@runtime_checkable
class KeyProvider(Protocol):
    """Wraps a store's keyring. It is called on opening and on rotating, never for a session."""

    def wrap(self, secret: bytes, context: str) -> bytes:
        """Encrypts and authenticates `secret`, bound to `context`."""

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        """Raises WrongKeyError if another key wrapped it, or UnavailableError if it cannot tell."""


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


class AwsKmsKey:
    """A symmetric key in AWS KMS, by id, alias or ARN. `client` is a boto3 KMS client."""

    def __init__(self, key_id: str, *, region: str | None = None, client: Any = None) -> None:
        self._key_id = key_id
        self._region = region or (key_id.split(":")[3] if key_id.count(":") >= 5 else None)
        self._client = client

    def wrap(self, secret: bytes, context: str) -> bytes:
        reply = self._call("encrypt", context, Plaintext=secret)
        return b"awskms:%s:%s" % (
            reply["KeyId"].rpartition("/")[2].encode(),
            reply["CiphertextBlob"],
        )

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        key_id, _, blob = _after(b"awskms:", wrapped).partition(b":")
        # Asked about another key, KMS may only deny access, which says nothing of the key.
        if "alias/" not in self._key_id and key_id != self._key_id.rpartition("/")[2].encode():
            raise _another_key()
        return bytes(self._call("decrypt", context, CiphertextBlob=blob)["Plaintext"])

    def _call(self, operation: str, context: str, **data: bytes) -> Any:
        try:
            import boto3
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError as error:
            raise _needs("AWS KMS", "aws") from error
        try:
            self._client = self._client or boto3.Session().client("kms", region_name=self._region)
            call = getattr(self._client, operation)
            return call(KeyId=self._key_id, EncryptionContext={"turnlog": context}, **data)
        except ClientError as error:
            cause = error.response.get("Error", {}).get("Code")
            if cause == "NotFoundException":
                raise WrongKeyError(f"AWS KMS has no key {self._key_id!r}.") from None
            if cause in ("IncorrectKeyException", "InvalidCiphertextException"):
                raise _another_key() from None
        except BotoCoreError as error:
            cause = type(error).__name__
        raise UnavailableError(
            f"AWS KMS cannot {operation} with {self._key_id!r}: {cause}. Check the network, the "
            "region, the credentials, and the key's state and policy."
        )


class VaultKey:
    """A key of Vault's transit engine. `client` is an hvac client."""

    def __init__(self, name: str, *, mount: str = "transit", client: Any = None) -> None:
        self._name = name
        self._mount = mount
        self._client = client

    def wrap(self, secret: bytes, context: str) -> bytes:
        # Encrypting would create a key whose name is mistyped. Decrypting only says so.
        self._call("decrypt_data", context, ciphertext="vault:v1:" + _base64(bytes(32)))
        # Vault ignores the context unless the key is derived, so it goes in the plaintext too.
        reply = self._call("encrypt_data", context, plaintext=_base64(_bound(context) + secret))
        if reply is None:
            raise WrongKeyError(f"Vault's key {self._name!r} cannot encrypt. Check its type.")
        return str(reply["ciphertext"]).encode()

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        ciphertext = "vault:" + _after(b"vault:", wrapped).decode("ascii", "replace")
        reply = self._call("decrypt_data", context, ciphertext=ciphertext)
        if reply is None:
            raise _another_key()
        return _after(_bound(context), base64.b64decode(reply["plaintext"]))

    def _call(self, operation: str, context: str, **data: str) -> Any:
        """None if the key is there, and refuses the data."""
        try:
            import hvac
            from hvac.exceptions import InvalidRequest, VaultError
        except ImportError as error:
            raise _needs("Vault", "vault") from error
        if self._client is None and not os.environ.get("VAULT_ADDR"):
            raise UnavailableError("Vault's address is not known. Set VAULT_ADDR and VAULT_TOKEN.")
        client = self._client or hvac.Client(namespace=os.environ.get("VAULT_NAMESPACE"))
        try:
            call = getattr(client.secrets.transit, operation)
            options = {"mount_point": self._mount, "context": _base64(context.encode())}
            return call(self._name, **options, **data)["data"]
        except InvalidRequest as error:
            if "key not found" in str(error):
                raise WrongKeyError(f"Vault has no transit key {self._name!r}.") from None
            return None
        except (VaultError, OSError, ValueError, LookupError, TypeError) as error:
            raise UnavailableError(
                f"Vault cannot use {self._mount}/{self._name}: {type(error).__name__}. Check its "
                "address, that it is unsealed, the mount, and the token's policy."
            ) from None
        finally:
            if client is not self._client:
                client.adapter.close()


def _after(prefix: bytes, wrapped: bytes) -> bytes:
    if not wrapped.startswith(prefix):
        raise _another_key()
    return wrapped[len(prefix) :]


def _bound(context: str) -> bytes:
    return frame(b"vault", context.encode())


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _another_key() -> WrongKeyError:
    return WrongKeyError("The keyring is wrapped under another key.")


def _needs(service: str, extra: str) -> UnavailableError:
    return UnavailableError(f"{service} needs a client. Install Turnlog with its `{extra}` extra.")
