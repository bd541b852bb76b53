"""Turnlog's errors. A message names the cause and the remedy, and holds no content or secret."""

from collections.abc import Sequence
from typing import Any, TypeVar

E = TypeVar("E", bound=Exception)


class TurnlogError(Exception):
    """Every error that Turnlog defines derives from this one.

    A message never holds content, a key or a password. An argument of the wrong type or range is a
    plain `TypeError` or `ValueError`.
    """


class WrongKeyError(TurnlogError):
    """The master key is missing, malformed, or not the one that opens this store."""


class TamperError(TurnlogError):
    """The database holds something that Turnlog did not write, or lacks something that it did.

    It is also raised for a session that is withheld after a restore. See docs/restore.md.
    """

    _what = ""


class QuarantinedError(TamperError):
    """The session's damage is on record, and the session is out of use."""

    _what = "it is quarantined"

    def __init__(self, uid: bytes, *, has_key: bool) -> None:
        super().__init__(f"Session {uid.hex()} is damaged, and has been quarantined.")
        self.has_key = has_key  # False once it has been erased


class WithheldError(QuarantinedError):
    """The anchor has an erasure or a redaction that the database lacks, or cannot rule one out.

    It is out of use as a quarantined one is, until the restore is on record.
    """

    _what = "it is withheld, as the database lacks its erasure or a redaction"

    def __init__(self, uid: bytes) -> None:
        self.has_key = True
        TamperError.__init__(
            self,
            f"Session {uid.hex()} is withheld: this database is behind its anchor, as after a "
            "restore, and the session may since have been erased or redacted. `turnlog status` "
            "says more. To repeat what is missing, call record_restore().",
        )


class IncompleteError(TamperError):
    """A call went on past damaged sessions.

    `problems` names them, and `results` has the rest of the answer. If that is a page, you can go
    on from its last member. A quarantined session is not reported. Damage to the admin log or the
    sealed tree belongs to no session, and can raise a plain `TamperError`.
    """

    problems: Sequence[Any] = ()
    results: Sequence[Any] = ()


class ConflictError(TurnlogError):
    """The session is not in the state that the call expected. Nothing was recorded.

    `expected_version` or `operation_id` does not match, another run has the session, or a paused
    run is gone.
    """


class SubjectError(TurnlogError):
    """The session does not belong to the `subject` that you gave.

    It is also raised if a new session lacks the subject that the policy requires.
    """


class NoSessionError(TurnlogError):
    """A recording client has no run to record a request in, so it did not send it."""


class ErasedError(TurnlogError):
    """The session was erased."""


class HoldError(TurnlogError):
    """A legal hold or the minimum retention forbids the call.

    It is also raised if a change of the policy needs `force`.
    """


class InvalidItemError(TurnlogError):
    """An item is not a JSON object or is past a limit, or `items` is not a list.

    The whole call was refused. `Session` lists the limits.
    """


class UnavailableError(TurnlogError):
    """The database or the key service cannot be used right now.

    It is unreachable, locked or full, or its folder or its driver is missing.
    """


class ReadOnlyError(UnavailableError):
    """The store can be read, but not written to.

    The store or its database is read-only, or the store has moved or is a backup.
    """


class FormatError(TurnlogError):
    """The input is not in a format that this version of Turnlog reads.

    The database is not a store, holds data from a newer release, or is in an older format and
    awaits an upgrade. Or a checkpoint, a verifier key or a bundle is malformed.
    """


class NoStoreError(FormatError):
    """There is no store where one was expected."""


class NoTenantError(TurnlogError, KeyError):
    """No tenant has this name."""

    __str__ = Exception.__str__  # A KeyError's message would be put in quotes.


class ClosedError(TurnlogError):
    """The store was closed."""


class UnsupportedSdkError(TurnlogError):
    """The installed version of the OpenAI Agents SDK lacks something that this feature needs.

    `Runner`, a compactor or the SDK's compaction wrapper needs another version of the SDK.

    A compactor is refused by `Store.session`, or by `get_items` and `run_compaction` if the SDK is
    imported later. The Runner and the SDK's wrapper are refused before they send anything. Behind a
    proxy in another task or thread, though, the wrapper may be refused only when it replaces the
    list. The Runner also fails a run if the SDK reports an answer to a call that was not recorded,
    and then neither stores that answer nor runs its tools.
    """


def closed_error() -> ClosedError:
    return ClosedError("The store is closed. Open a new Store to go on.")


def no_tenant() -> NoTenantError:
    return NoTenantError("No tenant has this name. It was never created, or has been destroyed.")


def replaced() -> TamperError:
    return TamperError(
        "The database no longer holds the store that was opened. "
        "If it was replaced on purpose, open a new Store."
    )


def damaged(
    what: str, uid: bytes | None = None, kind: type[TamperError] = TamperError
) -> TamperError:
    place = f"Session {uid.hex()}" if isinstance(uid, bytes) else "The store"
    error = kind(
        f"{place} is damaged: {what}. The database was changed outside Turnlog. "
        'Run `turnlog verify` to see what is damaged. "After damage" in the manual says what to '
        "do next."
    )
    error._what = what
    return error


def what_is_wrong(error: TamperError) -> str:
    """Returns the cause alone, for a report."""
    return error._what or str(error)


def with_kind(kind: str, error: E) -> E:
    """Names an error's case, so that a page can put it in words of its own."""
    vars(error)["_kind"] = kind
    return error


def kind_of(error: Exception) -> str | None:
    return vars(error).get("_kind")


def safe_to_log(error: Exception) -> str:
    """Of others' errors only the class, as their messages may quote content or a secret."""
    return str(error) if isinstance(error, TurnlogError) else type(error).__name__
