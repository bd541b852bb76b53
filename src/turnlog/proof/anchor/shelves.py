"""Where an anchor's entries lie: in a folder or in an S3 bucket. Both are only ever added to."""

import os
import re
import secrets
import time
from pathlib import Path
from typing import Any, Protocol

from turnlog.errors import UnavailableError
from turnlog.runtime.forking import ForkAware

NONE = ""  # the location of a store that was told that it has no anchor

_S3 = "s3://"
_SECONDS_FOR_A_REQUEST = 3
_SECONDS_AFTER_A_TIMEOUT = 20  # or each act, and each tenant, would wait for one of its own


class AnchorAwayError(UnavailableError):
    """The anchor cannot be read or added to."""


class Shelf(Protocol):
    """Both methods raise AnchorAwayError if the place cannot be reached."""

    def get(self, name: str) -> bytes | None: ...

    def add(self, name: str, data: bytes) -> bool:
        """Stores a whole file durably. Returns False, and changes nothing, if the name is taken."""


class Consulted(str):
    """A checked location that a store is compared with, and does not take as its anchor."""


def checked_location(given: object) -> str | None:
    """Returns the location that `anchor=` or else TURNLOG_ANCHOR names, or None if neither does."""
    if isinstance(given, Consulted):
        return given
    if given is None and not (given := os.environ.get("TURNLOG_ANCHOR", "").strip()):
        return None
    if given is False:
        return NONE
    if not isinstance(given, str | os.PathLike):
        raise TypeError("anchor must be a folder, an s3:// prefix, or False if there is none.")
    if (text := os.fsdecode(given)).strip().lower() == "none":
        return NONE
    if match := re.fullmatch(r"(?i:s3)://([A-Za-z0-9][\w.-]+)(/[^\0-\x1f]*)?", text):
        return f"{_S3}{match[1]}/{(match[2] or '').strip('/')}".rstrip("/")
    if not text.strip() or "\0" in text or re.match(r"\s*(\w{2,}:/|(?i:s3):)", text):
        raise ValueError("The anchor must be a folder, or have the form s3://bucket/prefix.")
    return os.path.abspath(os.path.expanduser(text))


def is_one_folder(location: str | None, other: str | None) -> bool:
    """True if two locations are paths of the same folder."""
    paths = location or NONE, other or NONE
    return all(map(os.path.isdir, paths)) and os.path.samefile(*paths)


class Shelves(ForkAware):
    """Opens each location once, so that tenants share a client."""

    def __init__(self) -> None:
        self._open: dict[str, Bucket] = {}
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._open = {}  # Their connections are the parent's.

    def at(self, location: str) -> Shelf:
        if not location.startswith(_S3):
            return Folder(location)
        return self._open.get(location) or self._open.setdefault(location, Bucket(location))


class Folder:
    def __init__(self, location: str) -> None:
        self._path = Path(location)

    def get(self, name: str) -> bytes | None:
        try:
            return (self._path / name).read_bytes()
        except FileNotFoundError as error:
            if not self._path.parent.is_dir():  # It could not be made either.
                raise self._away(error) from None
            return None
        except OSError as error:
            raise self._away(error) from None

    def add(self, name: str, data: bytes) -> bool:
        path = self._path / name
        draft = path.with_name(f".{secrets.token_hex(8)}")
        try:
            # The folder above is never made, as it may be a disk that is not mounted.
            for folder in (self._path, path.parent):
                if not folder.is_dir():
                    folder.mkdir(exist_ok=True)
                    _sync(folder.parent)
            try:
                with open(draft, "xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.link(draft, path)  # Unlike a rename, it fails if the name is taken.
            except FileExistsError:
                return False
            finally:
                draft.unlink(missing_ok=True)
            _sync(path.parent)
        except OSError as error:
            raise self._away(error) from None
        return True

    def _away(self, error: OSError) -> AnchorAwayError:
        return AnchorAwayError(f"The anchor {str(self._path)!r} cannot be used: {error.strerror}.")


class Bucket:
    """boto3 takes the credentials, the region and any other endpoint from its usual settings."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._bucket, _, self._prefix = location.removeprefix(_S3).partition("/")
        self._client: Any = None
        self._failure = 0.0, ""  # until when it is not asked again, and why

    def get(self, name: str) -> bytes | None:
        return self._call("get_object", name, "NoSuchKey")

    def add(self, name: str, data: bytes) -> bool:
        # A bucket with Object Lock takes nothing without a checksum.
        options = {"Body": data, "IfNoneMatch": "*", "ChecksumAlgorithm": "SHA256"}
        taken = "PreconditionFailed", "ConditionalRequestConflict"
        return self._call("put_object", name, *taken, **options) is not None

    def _call(self, operation: str, name: str, *expected: str, **options: Any) -> bytes | None:
        """Returns the reply's body, or None if it is an error with one of the `expected` codes."""
        try:
            import boto3
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise AnchorAwayError(
                "An anchor in S3 needs a client. Install Turnlog with its `aws` extra."
            ) from None
        (until, cause), began = self._failure, None
        if time.monotonic() < until:
            raise self._away(cause)
        try:
            if self._client is None:
                waits = dict.fromkeys(("connect_timeout", "read_timeout"), _SECONDS_FOR_A_REQUEST)
                config = Config(**waits, retries={"total_max_attempts": 2, "mode": "standard"})
                self._client = boto3.Session().client("s3", config=config)
            key, began = f"{self._prefix}/{name}".lstrip("/"), time.monotonic()
            reply = getattr(self._client, operation)(Bucket=self._bucket, Key=key, **options)
            return bytes(reply["Body"].read()) if "Body" in reply else b""
        except ClientError as error:
            if (cause := error.response.get("Error", {}).get("Code")) in expected:
                return None
        except (BotoCoreError, ValueError) as error:
            cause = type(error).__name__  # Its message may quote a credential.
        if began and time.monotonic() - began >= _SECONDS_FOR_A_REQUEST:
            self._failure = time.monotonic() + _SECONDS_AFTER_A_TIMEOUT, cause
        raise self._away(cause)

    def _away(self, cause: str) -> AnchorAwayError:
        return AnchorAwayError(f"The anchor {self._location!r} cannot be used: {cause}.")


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
