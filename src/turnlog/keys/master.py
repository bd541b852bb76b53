"""The user's master keys: reading them from arguments, the environment and files."""

import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path

from turnlog.errors import WrongKeyError
from turnlog.keys.ciphers import KEY_BYTES, new_key
from turnlog.keys.providers import AwsKmsKey, KeyProvider, LocalKey, VaultKey
from turnlog.runtime.files import decode_text

Key = str | bytes | KeyProvider

_HOW_TO_MAKE_ONE = (
    'Make one with `python -c "import turnlog; print(turnlog.generate_key())"` and keep it safe: '
    "without it the store cannot be read."
)


def generate_key() -> str:
    """Returns a new master key, as text for `TURNLOG_KEY` or `Store(key=...)`."""
    return base64.urlsafe_b64encode(new_key()).decode()


def master_keys(key: Key | Sequence[Key] | None) -> list[KeyProvider]:
    """Returns the keys to try, newest first."""
    given: Sequence[object]
    if key is not None:
        source, given = "key=", key if isinstance(key, list | tuple) else [key]
    elif text := os.environ.get("TURNLOG_KEY", "").strip():
        source, given = "TURNLOG_KEY", _split(text)
    elif path := os.environ.get("TURNLOG_KEY_FILE"):
        source, given = "the file that TURNLOG_KEY_FILE names", read_key_file(path)
    else:
        raise WrongKeyError(
            "Turnlog needs a key: pass key=, or set TURNLOG_KEY or TURNLOG_KEY_FILE. "
            + _HOW_TO_MAKE_ONE
        )
    if not given:
        raise WrongKeyError(f"There is no key in {source}. {_HOW_TO_MAKE_ONE}")
    return [_provider(one, source) for one in given]


def read_key_file(path: str) -> Sequence[Key]:
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        # The path stays out of the message, as it may be a key put in the wrong variable.
        raise WrongKeyError(
            f"The key file cannot be read: {error.strerror}. Check its path and permissions."
        ) from None
    if len(data) == KEY_BYTES and not data.isascii():
        return [data]
    if keys := _split(decode_text(data)):
        return keys
    raise WrongKeyError(
        f"The key file {path!r} is empty. Put the store's key in it, or name another file."
    )


def _split(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


def _provider(key: object, source: str) -> KeyProvider:
    if isinstance(key, KeyProvider):
        return key
    if not isinstance(key, str) or "://" not in key:
        return LocalKey(_parse(key, source))
    if match := re.fullmatch(r"awskms:///?([\w/:-]+)(?:\?region=([\w-]+))?", key.strip()):
        return AwsKmsKey(match[1], region=match[2])
    if match := re.fullmatch(r"vault://([\w./-]+)/([\w.-]+)", key.strip()):
        return VaultKey(match[2], mount=match[1])
    raise WrongKeyError(
        f"The key's URI in {source} is malformed. Use awskms://KEY-ID, with an optional "
        "?region=REGION, or vault://MOUNT/NAME."
    )


def _parse(key: object, source: str) -> bytes:
    if isinstance(key, bytes | bytearray):
        if len(key) == KEY_BYTES:
            return bytes(key)
        key = key.decode("ascii", "replace")
    if isinstance(key, str):
        text = key.strip()
        if re.fullmatch(r"[0-9a-fA-F]{64}", text):
            return bytes.fromhex(text)
        # The last character of 32 bytes in base64 has two zero bits, which few phrases match.
        if re.fullmatch(r"[A-Za-z0-9+/_-]{42}[AEIMQUYcgkosw048]=?", text):
            return base64.urlsafe_b64decode(text[:43] + "=")
    raise WrongKeyError(
        f"The key in {source} is malformed: a key is 32 random bytes, raw or in base64 or hex, "
        f"and a passphrase is not one. {_HOW_TO_MAKE_ONE}"
    )
