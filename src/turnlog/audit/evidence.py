"""Writes one session's history as a bundle that an auditor can check offline."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from turnlog.audit.seal import Sealer
from turnlog.audit.tree import Tree
from turnlog.errors import ConflictError, damaged
from turnlog.files import File, writing
from turnlog.history.admin import record_alone
from turnlog.history.backend import Backend
from turnlog.history.find import find_log, inspect_uid
from turnlog.history.log import EVENTS_AT_ONCE, Log, batches
from turnlog.history.terms import Terms
from turnlog.keys.data_key import describe_content
from turnlog.model import merkle
from turnlog.model.bundle import ContentLine, Line, Manifest, encode_line, event_line
from turnlog.model.events import StoredEvent, details_id
from turnlog.model.head import Head
from turnlog.results import Evidence, Progress
from turnlog.storage import audit_queries, queries
from turnlog.storage.transaction import Transaction

T = TypeVar("T")


def export_evidence(
    sealer: Sealer, terms: Terms, file: File, progress: Progress | None
) -> Evidence:
    backend = sealer.backend
    database = backend.database
    with writing(file) as opened:
        uid, head = database.read(partial(_find, backend, terms))
        sealer.seal()
        manifest = database.read_isolated(partial(_manifest, backend, uid, head))
        # On record before anything is disclosed.
        record_alone(
            backend, terms, "export", {"what": "evidence", "version": manifest.version}, target=uid
        )
        for line in _lines(backend, uid, head, manifest, progress):
            opened.write(encode_line(line) + b"\n")
    return Evidence(uid=manifest.uid, version=manifest.version, checkpoint=manifest.checkpoint)


def _find(backend: Backend, terms: Terms, transaction: Transaction) -> tuple[bytes, Head]:
    log = find_log(backend, transaction, terms.target, erased_too=True)
    if not log.row:
        raise ValueError("No session has this id.")
    return log.uid, log.head


def _manifest(backend: Backend, uid: bytes, head: Head, transaction: Transaction) -> Manifest:
    tree = Tree(transaction, backend.keyring.signer.verifier)
    log = _unchanged(backend, uid, head, transaction)
    for version, _, position in log.rows(audit_queries.LAST_LEAF):
        if isinstance(version, int) and head.version <= version <= log.head.version:
            leaf = merkle.event_leaf(uid, version, next(log.events(version, version)).hash)
            proof = tree.inclusion_proof(position, leaf)
            return Manifest(1, uid.hex(), version, position, str(tree.checkpoint), proof)
    raise damaged("it could not be sealed to its end", uid)


def _unchanged(backend: Backend, uid: bytes, head: Head, transaction: Transaction) -> Log:
    log = inspect_uid(backend, transaction, uid)
    if (log.head.redactions, log.head.erased) != (head.redactions, head.erased):
        raise ConflictError("The session was redacted or erased during the export. Export again.")
    return log


def _lines(
    backend: Backend, uid: bytes, head: Head, manifest: Manifest, progress: Progress | None
) -> Iterator[Line]:
    """Each batch is a read of its own, so a slow reader of the file holds no connection."""

    def read(job: Callable[[Log], T]) -> T:
        return backend.database.read(lambda tx: job(_unchanged(backend, uid, head, tx)))

    yield manifest
    previous = b""
    for first in range(1, manifest.version + 1, EVENTS_AT_ONCE):
        last = min(first + EVENTS_AT_ONCE - 1, manifest.version)
        events, runs = read(partial(_events, first, last, previous))
        previous = events[-1][0].hash
        digests = {key: digest for event, _ in events for key, digest in event.digests().items()}
        contents = (line for run in runs for line in read(partial(_contents, run, digests)))
        surviving = {content_id for run in runs for content_id in run}
        for event, record in events:
            yield event_line(event, record)
            yield from (next(contents) for each in event.digests() if each in surviving)
        if progress:
            progress(last, manifest.version)


def _events(
    first: int, last: int, previous: bytes, log: Log
) -> tuple[list[tuple[StoredEvent, bytes]], list[list[int]]]:
    """The events with their stored headers, and batches of the ids of their surviving content."""
    events = list(log.events(first, last, previous))
    rows = log.rows(queries.EVENT_RANGE, first=first, last=last)
    ids = [content_id for event in events for content_id in event.digests()]
    if log.head.erased:
        ids = [each for each in ids if each == details_id(log.head.version)]
    else:
        destroyed = log.head.redactions.keys() | log.replacement_ids()
        destroyed -= set(log.head.redactions.values())
        ids = [each for each in ids if each not in destroyed]
    stored = [(event, row[1]) for event, row in zip(events, rows, strict=True)]
    return stored, list(batches(log.transaction, log.uid, ids))


def _contents(ids: list[int], digests: dict[int, bytes], log: Log) -> list[ContentLine]:
    lines = []
    for content_id, ciphertext in log.ciphertexts(ids).items():
        plaintext = log.key.decrypt(content_id, ciphertext)
        found = log.key.digests({content_id: ciphertext}, {content_id: plaintext})
        if found != [digests[content_id]]:
            raise damaged(f"{describe_content(content_id)} is not the one logged", log.uid)
        lines.append(ContentLine(content_id, log.key.salt(ciphertext), plaintext.decode()))
    return lines
