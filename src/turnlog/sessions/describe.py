"""Reads and changes what describes a session: its subject and its metadata."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import EllipsisType
from typing import Any, NamedTuple

from turnlog import arguments
from turnlog.errors import HoldError, SubjectError
from turnlog.format import items, paging, times
from turnlog.items.masks import Mask
from turnlog.log.admin import record_act
from turnlog.log.append import Draft, Terms, file_under_subject, record
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.forks import parent
from turnlog.log.holds import Holds
from turnlog.log.log import Log
from turnlog.log.open import read_now
from turnlog.results import SessionInfo
from turnlog.sessions.changes import version_after

MAX_METADATA_BYTES = 2**20


class Changes(NamedTuple):
    replaced: dict[str, Any]  # the subject, the whole of the metadata, or both
    updated: dict[str, Any]  # keys of the metadata
    removed: frozenset[str]


def checked_changes(
    subject: str | EllipsisType,
    metadata: Mapping[str, Any] | EllipsisType,
    update: Mapping[str, Any] | None,
    remove: Iterable[str],
) -> Changes:
    if isinstance(remove, str) or not isinstance(remove, Iterable):
        raise TypeError(f"remove must be a list of keys, not {type(remove).__name__}.")
    removed = frozenset(arguments.text(key, "A key in remove") for key in remove)
    changes = Changes({}, {} if update is None else _json_object(update, "update"), removed)
    if removed & changes.updated.keys():
        raise ValueError("A key is in both update and remove.")
    if subject is not ...:
        changes.replaced["subject"] = arguments.left_out_or_name(subject, "subject")
    if metadata is not ...:
        if changes.updated or removed:
            raise ValueError("metadata replaces every key, so it cannot go with update or remove.")
        changes.replaced["metadata"] = _json_object(metadata, "metadata")
    return changes


def masked_changes(backend: Backend, ref: SessionRef, changes: Changes, masks: Mask) -> Changes:
    """Blocks, and masks the new metadata. What was read and is given back stays as it is."""

    def stored() -> list[Any]:
        with suppress(SubjectError):  # The write that follows is refused, and on record.
            return read_now(backend, ref, metadata)
        return []

    def metadata(log: Log) -> list[Any]:
        return [log.description().get("metadata")] if log.row else []

    mask = masks.sparing(stored).data
    replaced = {k: mask(v) if k == "metadata" else v for k, v in changes.replaced.items()}
    return changes._replace(replaced=replaced, updated=mask(changes.updated))


def describe(log: Log, terms: Terms, changes: Changes, on_held: Callable[[], None]) -> int:
    """Records the changes. For a new subject, the caller also holds the admin log's lock.

    `on_held` is called after the commit, if the new subject has brought the session under a hold.
    """

    def plan() -> Draft | None:
        before = {"metadata": {}, **(log.description() if log.row else {})}
        after = {**before, **changes.replaced}
        merged = after["metadata"] | changes.updated
        after["metadata"] = {key: merged[key] for key in merged if key not in changes.removed}
        if items.same_item(items.encode(before, "metadata"), items.encode(after, "metadata")):
            return None
        # What an earlier release stored past the limit may stay, and shrink.
        check_metadata(after["metadata"], or_as_large_as=before["metadata"])
        if log.row and "subject" in changes.replaced:
            _change_subject(log, before.get("subject"), after["subject"], on_held)
        return Draft("describe", details=after, header={"describes": True})

    return version_after(log, record(log, terms, plan))


def _change_subject(log: Log, old: str | None, new: str, on_held: Callable[[], None]) -> None:
    holds = Holds(log.backend, log.transaction)
    if old != new and holds.of_subject(old):
        raise HoldError(
            "The session's subject is under a legal hold, so it cannot be changed. "
            "Nothing was recorded."
        )
    if old != new and holds.of_subject(new):  # A restore that loses the subject keeps the hold.
        record_act(log.backend, log.transaction, Terms(), "join_hold", target=log.uid)
        log.transaction.after_commit.append(on_held)
    file_under_subject(log, new)


def check_metadata(metadata: object, or_as_large_as: object = None) -> None:
    size = len(items.encode(metadata, "metadata"))
    if size > MAX_METADATA_BYTES and size > len(items.encode(or_as_large_as or {}, "metadata")):
        raise ValueError(
            f"metadata takes {size:,} bytes as JSON, past the limit of "
            f"{MAX_METADATA_BYTES >> 20} MiB. Nothing was recorded; keep large values elsewhere."
        )


def _json_object(value: object, label: str) -> dict[str, Any]:
    plain = dict(value) if isinstance(value, Mapping) else value
    copy: dict[str, Any] = items.decode(items.encode(plain, label))
    check_metadata(copy)
    return copy


def info(log: Log, session_id: str = "", holds: Holds | None = None) -> SessionInfo:
    """Describes a session. `session_id` serves for an erased one, which has lost its own."""
    head, description = log.head, log.description()
    return SessionInfo(
        session_id=description.get("session_id", session_id),
        uid=log.uid.hex(),
        subject=description.get("subject"),
        metadata=description.get("metadata", {}),
        version=head.version,
        count=head.count,
        created=times.to_datetime(min(head.created, head.updated)),
        updated=times.to_datetime(head.updated),
        holds=(holds or Holds(log.backend, log.transaction)).names(log),
        cursor=paging.encode_cursor(head.updated, log.uid),
        parent=parent(log),
    )
