"""Checks an evidence bundle with nothing but the verifier key, a line at a time."""

import re
from array import array
from collections.abc import Iterable, Iterator
from datetime import datetime

from turnlog.format import bundle, events, items, merkle, statements, times
from turnlog.format.bundle import (
    NOT_RECORDED,
    REDACTED,
    RESTORED,
    SIGNED_SINCE,
    ContentLine,
    EventLine,
    Line,
    Manifest,
    SessionLine,
    SignedStatement,
    StatementProof,
)
from turnlog.format.checkpoints import Checkpoint, Verifier
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.format.versions import NewerFormatError
from turnlog.keys.ciphers import describe_content
from turnlog.proof.bundle_file import Page, read_bundle
from turnlog.proof.witnesses.trust import Findings, Trust, check_attestations
from turnlog.results import BundleReport, Covered, Problem
from turnlog.runtime.files import File, open_for_reading

_MAX_PROBLEMS = 100  # The rest of the file is then not read.
_WRONG_KEY = (
    "the verifier key is the wrong one for this bundle, whose checkpoint was not signed with this "
    "key. Use the verifier key of the store that exported it."
)
_ANOTHER_ORIGIN = (
    " It is of another origin: the store was restored from a backup between the two, and may have "
    "lost what your checkpoint covers."
)
_ANOTHER_STORE = (
    "your checkpoint was not signed with this key. It was altered, or another store has taken the "
    "place of the one that made it, or you gave the wrong checkpoint. If it is the right one, do "
    "not rely on this file."
)
_IS_NEWER = (
    "Your checkpoint covers more of the store's history than this file does.{} That is harmless if "
    "the file is older than your checkpoint. If the store exported it after you got your "
    "checkpoint, that store has lost records."
)
_NOT_MADE_FOR_IT = (
    "This file was not made for your checkpoint, so it lacks the proof that links the two.{}"
)
_ASK_WITH_CHECKPOINT = (
    " Send your checkpoint to the operator, and ask for evidence that is made for it: they give it "
    'under "Checkpoint that the auditor kept" in the viewer, or with --checkpoint to the command. '
    "A store that has changed or lost its history cannot make one, so treat a refusal as a failure."
)
_IMPORTED = (
    "Some messages were imported or copied. Their earlier dates are only the word of their source."
)
_SOURCE_KEYS = "original_times", "source_rows"
_END_OF_9999 = 253_402_300_800 * 10**6
_NO_STATEMENT = "the bundle has no statement of where its sessions end"
_ON_THEIR_WORD = (
    "Without a witness or a checkpoint that you kept, a history that the key's holder wrote again "
    "cannot be told from the first one."
)
_TRUSTED_VIEW = (
    "a view that is made from the checked bundle, open the file in Turnlog's verifier, which "
    "`turnlog verifier-page` writes."
)
_ONLY_THE_BUNDLE = (
    "Only the bundle that is embedded in this page was checked, and not what a browser shows. "
    "Pages of this older format are not signed, so anyone may have changed their words. For "
    f"{_TRUSTED_VIEW}"
)
_NOT_WITNESSED = (
    "Your checkpoint, witnesses or timestamp cover the bundle. The page's readable words have only "
    f"the store's signature. For {_TRUSTED_VIEW}"
)


def verify_bundle(
    file: File,
    verifier_key: str,
    *,
    checkpoint: str | None = None,
    require_complete: bool | None = None,
    witnesses: Iterable[str] | None = None,
    quorum: int | None = None,
    tsa_certificate: str | bytes | None = None,
) -> BundleReport:
    """Checks that a bundle's events and text are those that the holder of the key sealed.

    It needs no database and no master key.

    - `file` is an evidence bundle, or a page with its bundle. A page of format 3 always has to be
      as the store signed it.
    - `checkpoint` is one that you kept, which the bundle's has to extend. If the bundle can neither
      prove nor contradict that, the report is `inconclusive`, and not ok.
    - `require_complete=True` fails any evidence without a statement of completeness. `False` lets
      it pass, with `complete` false and a note in `unchecked`. By default, only evidence that is
      older than format 3 may lack one. A statement that is there is always checked, and so is a
      page's signature.
    - `witnesses`, `quorum` and `tsa_certificate` are as for `Store.verify`.

    It raises `FormatError` for a file that is not evidence or is malformed. That includes a page
    that a browser saved, that is in UTF-16, that has something before it, or that was cut within
    its bundle. It stops at once if the key is the wrong one, and otherwise after 100 problems.
    """
    verifier = Verifier.parse(verifier_key)
    kept = None if checkpoint is None else Checkpoint.parse(checkpoint)
    trust = Trust(witnesses, quorum, tsa_certificate)
    with open_for_reading(file) as opened:
        manifest, lines, page = read_bundle(opened)
        check = _BundleCheck(manifest, verifier)
        check.run(lines, kept)
        if page and check.is_new and not check.problems:
            check.page(page)
    if not manifest.statement and require_complete:
        check.problem(f"its completeness cannot be checked, as {_NO_STATEMENT}")
    elif not manifest.statement and require_complete is None and check.is_new:
        check.problem(
            f"{_NO_STATEMENT}. Evidence of format 3 is always exported with one, so it was taken "
            "out, and later events or whole sessions may have gone with it"
        )
    if not kept and not trust:
        check.unchecked.append(_ON_THEIR_WORD)
    elif check.is_signed_page and not check.doubt:
        check.unchecked.append(_NOT_WITNESSED)
    if page and not check.is_new:
        check.unchecked.append(_ONLY_THE_BUNDLE)
    return check.report(trust)


class _BundleCheck:
    def __init__(self, manifest: Manifest, verifier: Verifier) -> None:
        self._manifest, self._verifier = manifest, verifier
        self.checkpoint = Checkpoint.parse_exact(manifest.checkpoint)
        named = re.fullmatch(r"turnlog/([0-9a-f]{32})", verifier.name)
        self.store_id = bytes.fromhex(named[1]) if named else b""
        self.problems: list[Problem] = []
        self.unchecked: list[str] = []
        self.events = self.erased = self.redacted = 0
        # Anyone can lower the manifest's format, so a sealed header's layout also sets this.
        self.is_new = manifest.format >= SIGNED_SINCE
        self.is_signed_page = self.is_imported = False
        self.doubt: str | None = None  # why it cannot be compared with the kept checkpoint
        self._unlinked: Checkpoint | None = None  # a kept one that the bundle was not made for
        self._exported_at: datetime | None = None
        self._covers: list[Covered] = []
        self._ends: list[bytes] = []

    def run(self, lines: Iterator[Line], kept: Checkpoint | None) -> None:
        first = next(lines)
        assert isinstance(first, SessionLine)
        session = _SessionCheck(self, first)
        if not self.store_id or not self._verifier.signatures_in(self.checkpoint.note):
            # Event hashes include the store id that the key names, so nothing else can be checked.
            self.problem(_WRONG_KEY)
        elif not self._verifier.has_signed(self.checkpoint.note):
            self.problem("the checkpoint was not signed with this key: it was altered")
        elif kept:
            self.doubt = self._check_extends(kept)
        for line in () if self.problems else lines:
            if isinstance(line, EventLine):
                session.event(line)
            elif isinstance(line, ContentLine):
                session.content(line)
            elif isinstance(line, SessionLine):
                self._end(session)
                if line.uid <= session.line.uid or len(self._ends) == self._manifest.sessions:
                    self.problem("it has a session twice, out of order, or beyond its number")
                session = _SessionCheck(self, line)
            if len(self.problems) == _MAX_PROBLEMS:
                break
        else:
            if session.version or not self.problems:
                self._end(session)
                return self._check_completeness()
        self._covers.append(session.covered())
        self.unchecked.append("The rest of the bundle was not checked.")

    def page(self, page: Page) -> None:
        """Checks the signature of the page, once its bundle has been read to the end."""
        if fault := page.digest().fault(self._verifier):
            self.problem(fault)
        self.is_signed_page = not fault

    def problem(self, what: str, uid: str | None = None, version: int | None = None) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(Problem(uid=uid, version=version, session_id=None, what=what))

    def is_sealed(self, data: bytes, position: int, proof: list[bytes]) -> bool:
        """True if a leaf is in the tree. Notes a problem if its proof belies a kept checkpoint."""
        size, proven = self.checkpoint.size, (merkle.leaf_hash(data), position - 1, proof)
        if not merkle.is_included(*proven, size=size, top=self.checkpoint.root):
            return False
        kept = self._unlinked
        if kept and merkle.earlier_root(*proven, size=size, old_size=kept.size) not in (
            None,
            kept.root,
        ):
            self._unlinked = None
            self._contradicts(kept)
        return True

    def report(self, trust: Trust) -> BundleReport:
        found = Findings([], None, [], [])
        if not self.problems:  # A witness's word is of no use for what the tree does not hold.
            found = check_attestations(self.checkpoint, self._manifest.timestamps, trust)
        self.problems += found.problems
        self.unchecked += found.unchecked
        if not self._manifest.statement:
            self.unchecked.insert(
                0,
                f"Completeness is unchecked, as {_NO_STATEMENT}. Later events may be left out, "
                "and it does not say when it was exported.",
            )
        covers, is_genuine = self._covers, not self.problems
        restored = is_genuine and self.checkpoint.origin != self._verifier.name
        if is_genuine and isinstance(self._manifest.statement, SignedStatement):
            self.unchecked.insert(0, NOT_RECORDED.format(self.checkpoint.size))
        if self.erased:
            self.unchecked.append(f"Items and details erased: {self.erased:,}.")
        if is_genuine and self.redacted:
            self.unchecked.append(REDACTED.format(self.redacted))
        if is_genuine and self.is_imported:
            self.unchecked.append(_IMPORTED)
        if restored:
            self.unchecked.append(RESTORED)
        if not is_genuine:
            covers = [Covered(uid=c.uid, session_id=None, version=c.version) for c in covers]
        elif self.doubt:
            self.problem(self.doubt)
        return BundleReport(
            ok=(ok := not self.problems),
            inconclusive=is_genuine and not ok,
            problems=self.problems,
            unchecked=self.unchecked,
            quarantined=[],
            sessions=len(covers),
            events=self.events,
            attestations=found.attestations,
            existed_by=found.existed_by if ok else None,
            uid=covers[0].uid,
            session_id=covers[0].session_id,
            version=covers[0].version,
            checkpoint=str(self.checkpoint),
            complete=bool(self._manifest.statement) and ok,
            covers=covers,
            exported_at=self._exported_at if is_genuine else None,
            redacted=self.redacted if is_genuine else 0,
            restored=restored,
            recorded=is_genuine and isinstance(self._manifest.statement, StatementProof),
            signed_page=is_genuine and self.is_signed_page,
        )

    def _end(self, session: "_SessionCheck") -> None:
        self._ends.append(session.end())
        self._covers.append(session.covered())

    def _check_extends(self, kept: Checkpoint) -> str | None:
        """Notes a problem if the two contradict. Returns why, if they cannot be compared."""
        ours, carried = self.checkpoint, self._manifest.consistency
        restore = _ANOTHER_ORIGIN if kept.origin != ours.origin else ""
        needs_proof = 0 < kept.size < ours.size
        # If it is from before any restore and the bundle from after one, the store has shrunk.
        is_earlier = restore and kept.origin == self._verifier.name
        if not self._verifier.has_signed(kept.note):
            self.problem(_ANOTHER_STORE)
        elif kept.size > ours.size and not is_earlier:
            return _IS_NEWER.format(restore) + _ASK_WITH_CHECKPOINT
        elif needs_proof and not (carried and carried.size == kept.size):
            self._unlinked = kept
            return _NOT_MADE_FOR_IT.format(restore) + _ASK_WITH_CHECKPOINT
        elif kept.size > ours.size or not merkle.is_consistent(
            carried.proof if needs_proof and carried else [],
            old=(kept.size, kept.root),
            new=(ours.size, ours.root),
        ):
            self._contradicts(kept)
        return None

    def _contradicts(self, kept: Checkpoint) -> None:
        restore = _ANOTHER_ORIGIN if kept.origin != self.checkpoint.origin else ""
        self.problem(f"the evidence contradicts the checkpoint that you kept.{restore}")

    def _check_completeness(self) -> None:
        stated, statement = self._manifest.sessions, self._manifest.statement
        if len(self._ends) != stated:
            self.problem(f"it holds {len(self._ends)} sessions, and its manifest says {stated}")
        if isinstance(statement, SignedStatement):
            self._check_signed_statement(statement)
        elif statement:
            self._check_sealed_statement(statement)

    def _check_signed_statement(self, statement: SignedStatement) -> None:
        said = statements.of_completeness(self.checkpoint, b"".join(self._ends), statement.time)
        self._take_time(statement.time)
        if not self.problems and not statements.is_signed(
            self._verifier, said, statement.signature
        ):
            self.problem(
                "it is not complete: the store did not sign its statement for these sessions, "
                "this checkpoint and this time"
            )

    def _check_sealed_statement(self, statement: StatementProof) -> None:
        digest = events.event_hash(self.store_id, ADMIN_UID, statement.version, statement.header)
        data = merkle.leaf_data(ADMIN_UID, statement.version, digest)
        # An earlier statement would say nothing of the events that were sealed after it.
        if not self.is_sealed(data, self.checkpoint.size, statement.proof):
            return self.problem("its statement of completeness is not its checkpoint's last event")
        header, ends = events.decode_header(statement.header), b"".join(self._ends)
        self.is_new |= header.layout >= SIGNED_SINCE
        self._take_time(header.time)
        if not self.problems and (header.kind, header.statement) != ("export", ends):
            self.problem(
                "it is not complete: its sessions do not end where the sealed statement says"
            )

    def _take_time(self, time: int) -> None:
        if 0 <= time < _END_OF_9999:
            self._exported_at = times.to_datetime(time)
        else:
            self.problem("its statement of completeness has an impossible time")


class _SessionCheck:
    def __init__(self, whole: _BundleCheck, line: SessionLine) -> None:
        self._whole, self.line, self._uid = whole, line, bytes.fromhex(line.uid)
        self.version = 0
        self._hash = b""
        self._next_id = 0
        self._digests: dict[int, bytes] = {}  # of the last event's contents that are yet to come
        self._withheld = _Withheld()
        self._redactions: dict[int, int] = {}
        self._origins: set[int] = set()  # the last event's contents that may name a source
        self._inherited: set[int] = set()  # items that a fork copied after they were redacted
        self._naming_id = details_id(1)
        self._session_id: str | None = None
        self._unbroken = True  # Each header so far names the hash of the one before it.
        self._newer: NewerFormatError | None = None

    def event(self, line: EventLine) -> None:
        self._close_event()
        self.version += 1
        self._whole.events += 1
        previous = self._hash
        self._hash = events.event_hash(self._whole.store_id, self._uid, self.version, line.header)
        if self._newer and previous in line.header:
            return  # It cannot be checked, and the end tells whether that is damage.
        if bundle.has_long_lists(line.header, self._next_id):
            return self._problem("the event's header cannot be read")
        try:
            event = StoredEvent(self.version, events.decode_header(line.header), self._hash)
            as_sealed = line == bundle.event_line(event, line.header)
        except (NewerFormatError, OverflowError) as error:
            self._unbroken &= previous in line.header
            self._newer = error if isinstance(error, NewerFormatError) else self._newer
            return self._problem("the event's header cannot be read")
        self._whole.is_new |= event.header.layout >= SIGNED_SINCE
        if event.header.previous != previous:
            self._unbroken = False
            self._problem("the event does not follow the one before it")
        if not as_sealed:
            self._problem("the event's version, kind, time or splice is not what its header says")
        if event.header.first_id != self._next_id:
            return self._problem("the event's items do not take the next free ids")
        self._digests, self._next_id = event.digests(), event.item_ids.stop
        replacing = event.item_ids if event.header.kind == "redact" else range(0)
        if len(event.header.replaced) != len(replacing):
            return self._problem("only a redaction may replace content, with one item for each")
        self._origins = {details_id(self.version)} if event.item_ids and not replacing else set()
        for old, new in zip(event.header.replaced, replacing, strict=True):
            if old < 0:
                self._origins.add(new)
            self._withheld.excuse(self._redactions.get(old, old))
            self._redactions[old] = new
            if old == details_id(1):
                self._naming_id = new
        if event.header.kind == "erase":
            self._whole.erased += sum(1 for _ in self._withheld)
            self._withheld, self._session_id = _Withheld(), None
            self._redactions, self._inherited = {}, set()

    def content(self, line: ContentLine) -> None:
        if self._newer:
            return
        digest, text = self._digests.pop(line.id, b""), line.text.encode()
        if len(line.salt) != 32 or digest[32:] != events.commitment(line.salt, text):
            self._problem(f"the text of {describe_content(line.id)} is not what was sealed")
            return
        if line.id in self._origins and not self._whole.is_imported:
            self._whole.is_imported = _names_a_source(line.text)
        if line.id == self._naming_id:
            try:
                first = items.decode(text)
                self._session_id = str(first["session_id"])
                self._inherited = {each for each in first.get("redacted", ()) if type(each) is int}
            except (ValueError, LookupError, TypeError, RecursionError):
                self._session_id = None

    def end(self) -> bytes:
        """Returns the data of its last event's leaf."""
        self._close_event()
        self._whole.redacted += len(self._inherited.union(self._redactions))
        line, data = self.line, merkle.leaf_data(self._uid, self.version, self._hash)
        if not self.version or self.version != line.version:
            self._problem(f"it holds {self.version} events, and should hold {line.version}")
        elif not self._whole.is_sealed(data, line.position, line.proof):
            self._problem("the event is not in the checkpoint's tree")
        elif self._newer and self._unbroken:  # It was sealed, so it is not damage.
            raise self._newer
        for content_id, version in self._withheld:
            self._problem(f"{describe_content(content_id)} is left out", version)
        return data

    def covered(self) -> Covered:
        return Covered(uid=self.line.uid, session_id=self._session_id, version=self.line.version)

    def _close_event(self) -> None:
        for content_id in self._digests:
            self._withheld.add(content_id, self.version)
        self._digests = {}

    def _problem(self, what: str, version: int | None = None) -> None:
        self._whole.problem(what, self.line.uid, version or self.version or None)


def _names_a_source(details: str) -> bool:
    """True if an event's details say that its items were imported or copied."""
    if not any(key in details for key in _SOURCE_KEYS):
        return False
    try:
        return any(map(items.decode(details.encode()).get, _SOURCE_KEYS))
    except (ValueError, AttributeError, RecursionError):
        return False


class _Withheld:
    """The contents that are absent and not yet accounted for, with the version that stored each.

    In an erased session that is all of them, so each takes only 8 bytes.
    """

    def __init__(self) -> None:
        self._items, self._details = array("q"), array("q")

    def add(self, content_id: int, version: int) -> None:
        versions, index = self._place(content_id)
        versions.frombytes(bytes(max(index + 1 - len(versions), 0) * versions.itemsize))
        versions[index] = version

    def excuse(self, content_id: int) -> None:
        versions, index = self._place(content_id)
        if index < len(versions):
            versions[index] = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        for sign, versions in ((1, self._items), (-1, self._details)):
            yield from ((sign * index, each) for index, each in enumerate(versions) if each)

    def _place(self, content_id: int) -> tuple["array[int]", int]:
        return self._details if content_id < 0 else self._items, abs(content_id)
