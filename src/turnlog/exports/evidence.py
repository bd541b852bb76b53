"""Writes sessions' histories as a bundle that an auditor can check offline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from turnlog.errors import QuarantinedError, ReadOnlyError, damaged
from turnlog.exports import evidence_page
from turnlog.exports.pipeline import Outbox
from turnlog.format import bundle, merkle, times
from turnlog.format.bundle import (
    Consistency,
    ContentLine,
    Manifest,
    SessionLine,
    StatementProof,
    event_line,
)
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import decode_header, details_id
from turnlog.keys.data_key import describe_content
from turnlog.log import contents
from turnlog.log.access import go_unrecorded
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import NoSessionError, open_by_uid, read_by_uid
from turnlog.log.pinned import PinnedLog
from turnlog.proof import bundle_file
from turnlog.proof.completeness import End, record_evidence
from turnlog.proof.seal import seal
from turnlog.proof.tree import Tree, trusted_tree
from turnlog.proof.witnesses.witnessing import attested
from turnlog.results import Covered, Evidence, Progress
from turnlog.storage import audit_queries, locks
from turnlog.storage.transaction import Transaction

T = TypeVar("T")


class Order(NamedTuple):
    uids: Sequence[bytes]
    terms: Terms
    kept: Checkpoint | None  # by the auditor
    html: bool
    progress: Progress | None


class _Found(NamedTuple):
    """A session as it was when the export began."""

    pinned: PinnedLog
    session_id: str | None

    @property
    def uid(self) -> bytes:
        return self.pinned.uid

    @property
    def version(self) -> int:
        return self.pinned.head.version


def export_evidence(backend: Backend, order: Order, outbox: Outbox) -> Evidence:
    if len(uids := sorted(set(order.uids))) > bundle.MAX_SESSIONS:
        raise ValueError(
            f"A bundle holds at most {bundle.MAX_SESSIONS:,} sessions, and these are "
            f"{len(uids):,}. Export them in parts."
        )
    export = _Export(backend, order, [_find(backend, uid) for uid in uids], outbox)
    if order.html:
        outbox.file.writelines(bundle_file.embedded(export.lines()))
        outbox.file.writelines(export.page())
    else:
        outbox.file.writelines(export.lines())
    return export.evidence


def _find(backend: Backend, uid: bytes) -> _Found:
    try:
        return read_by_uid(
            backend, uid, lambda log: _Found(PinnedLog(log), log.description().get("session_id"))
        )
    except NoSessionError:
        raise ValueError(f"No session has the uid {uid.hex()}.") from None
    except QuarantinedError:
        raise ValueError(f"Session {uid.hex()} is quarantined, so it cannot be proved.") from None


_Render = Callable[[_Found, int, Callable[[int], None]], Iterator[bytes]]


class _ReadAhead:
    """What `render` gives for each session, read before the export is on record."""

    def __init__(
        self,
        render: _Render,
        sessions: Sequence[_Found],
        outbox: Outbox,
        tick: Callable[[int], None],
    ) -> None:
        self._render, spool = render, outbox.spool()
        for found in sessions:
            spool.extend(filter(None, render(found, found.version, tick)))
            spool.append(b"")  # the end of a session
        self.size, self._pieces = spool.size, iter(spool)

    def next_session(self, found: _Found, version: int) -> Iterator[bytes]:
        """The next session's part. It is read again if the session has gone on meanwhile."""
        is_current = version == found.version
        yield from (piece for piece in iter(self._pieces.__next__, b"") if is_current)
        if not is_current:
            yield from self._render(found, version, lambda events: None)


class _Export:
    """Making one reads the sessions and then puts it on record, as the bundle begins with that
    record. Each batch is a read of its own, so a slow reader of the file holds no connection."""

    def __init__(
        self, backend: Backend, order: Order, sessions: Sequence[_Found], outbox: Outbox
    ) -> None:
        self._backend, self._order, self._sessions = backend, order, sessions
        self._verifier = backend.keyrings.latest.signer.verifier
        self._done, self._total = 0, sum(each.version for each in sessions) * (1 + order.html)
        self._histories = _ReadAhead(self._history, sessions, outbox, self._tick)
        self._pages = _ReadAhead(self._page, sessions if order.html else (), outbox, self._tick)
        outbox.make_room(self._histories.size + self._pages.size)
        self._ends, checkpoint, self._statement = self._put_on_record()
        self._checkpoint, tokens, absent, alarms = attested(backend, checkpoint)
        self._tokens = tokens[: bundle.MAX_TIMESTAMPS]
        covers = [
            Covered(uid=end.uid.hex(), session_id=found.session_id, version=end.version)
            for found, end in zip(sessions, self._ends, strict=True)
        ]
        stated = decode_header(self._statement.header) if self._statement else None
        self.evidence = Evidence(
            uid=covers[0].uid,
            version=covers[0].version,
            checkpoint=str(self._checkpoint),
            complete=self._statement is not None,
            covers=covers,
            exported_at=times.to_datetime(stated.time) if stated else None,
            cosigned_by=[name for name, _ in self._checkpoint.note.signatures[1:]],
            timestamps=len(self._tokens),
            absent=absent,
            alarms=alarms,
        )

    def lines(self) -> Iterator[bytes]:
        note, kept, count = self.evidence.checkpoint, self._order.kept, len(self._ends)
        consistency = self._in_tree(partial(_consistency, kept)) if kept else None
        manifest = Manifest(
            bundle.BUNDLE_FORMAT, note, self._tokens, count, self._statement, consistency
        )
        yield from bundle_file.bare([manifest])
        for found, end in zip(self._sessions, self._ends, strict=True):
            proof = self._in_tree(partial(_inclusion_proof, end))
            yield from bundle_file.bare(
                [SessionLine(end.uid.hex(), end.version, end.position, proof)]
            )
            yield from self._histories.next_session(found, end.version)

    def page(self) -> Iterator[bytes]:
        yield from map(_encoded, evidence_page.opening(self.evidence, str(self._verifier)))
        for found, end in zip(self._sessions, self._ends, strict=True):
            yield from self._pages.next_session(found, end.version)

    def _page(self, found: _Found, version: int, tick: Callable[[int], None]) -> Iterator[bytes]:
        covered = Covered(uid=found.uid.hex(), session_id=found.session_id, version=version)
        return map(_encoded, evidence_page.session(covered, found.pinned, tick))

    def _put_on_record(self) -> tuple[list[End], Checkpoint, StatementProof | None]:
        backend, database = self._backend, self._backend.database

        def recorded(tx: Transaction) -> tuple[list[End], Checkpoint, StatementProof | None]:
            ends = self._sealed_ends(tx, is_read_only=False)[0]
            return ends, *record_evidence(backend, tx, self._order.terms, ends)

        with suppress(ReadOnlyError):
            seal(backend)
            found = database.write([backend.admin.lookup, locks.SEAL], recorded)
            backend.checkpoints.hand_over()
            return found
        ends, checkpoint = database.read_isolated(partial(self._sealed_ends, is_read_only=True))
        go_unrecorded(backend)
        return ends, checkpoint, None

    def _sealed_ends(
        self, transaction: Transaction, *, is_read_only: bool
    ) -> tuple[list[End], Checkpoint]:
        ends, tree = [], trusted_tree(self._backend, transaction)
        for found in self._sessions:
            log = found.pinned.check(open_by_uid(self._backend, transaction, found.uid))
            [(version, digest, position)] = log.rows(audit_queries.LAST_LEAF) or [(0, b"", 0)]
            is_sealed = isinstance(version, int) and found.version <= version <= log.head.version
            if is_read_only and not is_sealed:
                raise ReadOnlyError(
                    "The session has events that are not sealed, and the store is read-only. "
                    "Seal the store, or export from the live one."
                )
            if not is_sealed or not log.holds_event(version, digest):
                raise damaged("it could not be sealed to its end", found.uid)
            ends.append(End(found.uid, version, digest, position))
        if self._order.kept:  # before anything is on record
            tree.check_extends(self._order.kept)
        assert tree.checkpoint
        return ends, tree.checkpoint

    def _history(self, found: _Found, version: int, tick: Callable[[int], None]) -> Iterator[bytes]:
        pinned = found.pinned
        for events in pinned.event_pages(until=version):
            digests = {at: digest for event in events for at, digest in event.digests().items()}
            surviving = pinned.read(partial(_surviving, digests))
            lines = pinned.in_batches(surviving, partial(_content_lines, digests))
            for event in events:
                yield from bundle_file.bare([event_line(event, event.record)])
                yield from bundle_file.bare(
                    next(lines) for at in event.digests() if at in surviving
                )
            tick(len(events))

    def _in_tree(self, job: Callable[[Tree], T]) -> T:
        """The tree may have grown since the bundle's checkpoint."""
        read = self._backend.database.read
        return read(lambda tx: job(Tree(tx, self._verifier, self._checkpoint)))

    def _tick(self, events: int) -> None:
        self._done += events
        if self._order.progress:
            self._order.progress(self._done, self._total)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _consistency(kept: Checkpoint, tree: Tree) -> Consistency:
    return Consistency(kept.size, tree.check_extends(kept))


def _inclusion_proof(end: End, tree: Tree) -> list[bytes]:
    return tree.inclusion_proof(end.position, merkle.leaf_hash(end.data))


def _surviving(ids: Iterable[int], log: Log) -> dict[int, None]:
    """Returns, in order, those of the ids whose content no redaction or erasure has destroyed."""
    if log.head.erased:
        return dict.fromkeys(each for each in ids if each == details_id(log.head.version))
    replaced = log.replacements()
    destroyed = (replaced.keys() | log.replacement_ids()) - set(replaced.values())
    return dict.fromkeys(each for each in ids if each not in destroyed)


def _content_lines(digests: dict[int, bytes], log: Log, ids: list[int]) -> Iterator[ContentLine]:
    for content_id, ciphertext in contents.get(log.transaction, log.uid, ids).items():
        plaintext = log.key.decrypt(content_id, ciphertext)
        found = log.key.digests({content_id: ciphertext}, {content_id: plaintext})
        if found != [digests[content_id]]:
            raise damaged(f"{describe_content(content_id)} is not the one logged", log.uid)
        yield ContentLine(content_id, log.key.salt(ciphertext), plaintext.decode())
