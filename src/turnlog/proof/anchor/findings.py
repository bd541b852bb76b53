"""Says how a store stands to its anchor, for `status` and for `verify`."""

import os
from collections import Counter
from typing import Literal, NamedTuple

from msgspec.structs import replace

from turnlog.errors import TamperError
from turnlog.format import times
from turnlog.format.checkpoints import Checkpoint
from turnlog.log.backend import Backend
from turnlog.proof.anchor.acts import condensed
from turnlog.proof.anchor.anchor import StoreAnchor, anchor_of
from turnlog.proof.anchor.looking import Sight
from turnlog.proof.anchor.shelves import AnchorAwayError
from turnlog.proof.anchor.standing import Standing
from turnlog.results import Finding, Problem, Report, store_problem
from turnlog.storage.fence import BACKUP

_SECONDS_TO_ARRIVE = 5  # An act that is younger may be on its way from another process.

NAME_ONE = (
    "Name a folder or an s3:// prefix with --anchor, TURNLOG_ANCHOR or anchor=. If there is to be "
    "none, say `--anchor none` or anchor=False."
)
WENT_ON_ELSEWHERE = (
    "The store later went on with another anchor, or with none, or under new keys. If it has "
    "another anchor, name that one."
)
_AFTER_A_RESTORE = (
    "If it was restored or has failed over, run `turnlog record-restore --dry-run` to see what is "
    "missing, and then run it without --dry-run."
)
_FOR_A_COPY = (
    "It is not in the place of the live store. If it is a backup that you are testing, being older "
    "is no fault. To use it beside the live store, run `turnlog record-restore --detach`. Leave "
    "--detach out only if it is to replace the live store."
)
_IF_LATE = "Check that it can be written to, and run `turnlog upkeep`."
_IF_UNTRIED = "Check the name. To make it the store's anchor, run `turnlog init` with it."
_WORDS = {
    "erase": "erasure",
    "redact": "redaction",
    "hold": "hold",
    "hold_subject": "hold",
    "release": "release",
    "release_subject": "release",
    "resume": "used approval",
    "policy": "change of policy",
    "retention": "change of retention",
    "destroy": "destruction of the whole store",
}


class Verdict(NamedTuple):
    """What the anchor adds to a verification."""

    checkpoint: Checkpoint | None
    problems: list[Problem]
    unchecked: list[str]
    is_older: bool
    is_away: bool

    def added_to(self, report: Report) -> Report:
        assert report.basis
        return replace(
            report,
            ok=report.ok and not self.problems,
            problems=[*self.problems, *report.problems],
            unchecked=[*self.unchecked, *report.unchecked],
            existed_by=None if self.problems else report.existed_by,
            basis=replace(report.basis, is_older=self.is_older, anchor_is_away=self.is_away),
        )


def findings(backend: Backend) -> list[Finding]:
    """Looks at the anchor, and says what is wrong with it. It changes nothing."""

    def found(
        level: Literal["ok", "note", "problem"], kind: str, what: str, remedy: str | None = None
    ) -> list[Finding]:
        return [Finding(part="anchor", level=level, what=what, remedy=remedy, kind=kind)]

    anchor = anchor_of(backend)
    sight = anchor.look(backend)
    setting, standing, away = sight.reading
    if sight.lacks_an_anchor(backend):
        what = "The store has no anchor, so a restore would undo erasures and holds unseen."
        return found("problem", "none", what, NAME_ONE)
    if not setting.location:
        what = "The store has no anchor, as it was told. A restore would undo erasures and holds."
        return found("note", "none", what, "To protect them, name one with --anchor or anchor=.")
    if away:
        remedy = (
            "Make it reachable, and upkeep catches up. If it has moved, name its new place with "
            "--anchor or anchor=. If it is lost for good, run `turnlog record-restore --force`; if "
            "the database was restored, you then have to repeat its lost erasures and holds."
        )
        return found("problem", "away", away, remedy)
    if standing.altered:
        remedy = "Find out who can write there. Then name a new anchor, which upkeep fills."
        return found("problem", "altered", standing.altered, remedy)
    is_a_backup = sight.fence and sight.fence.state == BACKUP
    if is_a_backup and sight.stored and sight.is_in_place(anchor.here):
        what = "A backup has been put in the live store's place, and takes no writes yet."
        return found("problem", "rollback", what, "Run `turnlog record-restore`.")
    if standing.is_behind:
        if sight.fence or sight.is_standby:
            return found("note", "copy", _is_older(sight), "Use the live store for what is newer.")
        return found("problem", "rollback", behind(standing), _remedy(anchor, sight))
    if not setting.is_home(anchor.here) and not sight.fence:
        what = "This database is a copy of the one that the anchor belongs to, so it adds nothing."
        remedy = (
            "Run `turnlog record-restore` to make it the live store, or add --detach to make it "
            "independent."
        )
        return found("problem", "copy", what, remedy)
    if anchor.may_add(backend, sight, even_if_read_only=True):
        if anchor.failure:
            return found("problem", "late", anchor.failure, _IF_LATE)
        if anchor.lookout.is_untried(sight) and sight.checkpoint and sight.checkpoint.size:
            what = f"The store does not use {setting.location!r}, which has none of its entries."
            return found("problem", "unused", what, _IF_UNTRIED)
        if (since := anchor.oldest_unsent(backend, sight)) is not None:
            what = "The anchor lacks an erasure, a hold or another act, which a restore would undo."
            is_late = abs(times.now() - since) > _SECONDS_TO_ARRIVE * 1_000_000
            return found("problem" if is_late else "note", "late", what, _IF_LATE)
    what = f"The anchor {setting.location!r} has no checkpoint yet, and no act awaits it."
    if newest := standing.newest:
        time = f"{times.to_datetime(newest.time):%Y-%m-%d %H:%M} UTC"
        what = (
            f"The anchor {setting.location!r} has every act, and a checkpoint of "
            f"{newest.signed.size:,} event{'s' * (newest.signed.size != 1)} from {time}."
        )
    result = found("ok", "current", what)
    if sight.wanted is not None:
        what = f"That is the anchor which the store remembers, and not {sight.wanted or 'none'!r}."
        result += found("note", "unused", what, _IF_UNTRIED)
    if _shares_the_disk(anchor, setting.location):
        what = "The anchor shares the database's disk, so restoring that disk restores both."
        remedy = "Name one on another disk or in a bucket, with --anchor or anchor=."
        result += found("note", "same_disk", what, remedy)
    return result


def verdict(backend: Backend, *, may_be_older: bool, reads_all: bool) -> Verdict:
    """Gives the checkpoint to verify against. Call it before the snapshot begins.

    A store that is known to be older, as a backup is, is held to the newest one that it has. So is
    one that the caller says `may_be_older`.
    """
    anchor = anchor_of(backend)
    sight = anchor.look(backend)
    setting, standing, away = sight.reading
    problems = [store_problem(standing.altered, "anchor")] if standing.altered else []
    unchecked = []
    if reads_all and standing.number and not (away or problems):
        try:
            anchor.lookout.ledger(backend, setting).check(standing.number)
        except TamperError as error:
            problems.append(store_problem(str(error), "anchor"))
        except AnchorAwayError as error:
            away = str(error)
    if away:
        unchecked.append(f"{away} So its entries were not checked.")
    is_a_spare_file = setting.is_default and not setting.is_home(anchor.here)
    if standing.is_behind:
        if sight.fence or sight.is_standby or is_a_spare_file:
            unchecked.append(_is_older(sight))
        elif may_be_older:
            unchecked.append(f"{behind(standing)} {_remedy(anchor, sight)}")
        else:
            problems.append(
                store_problem(f"{behind(standing)} {_remedy(anchor, sight)}", "rollback")
            )
    entry = standing.held if standing.is_behind else standing.newest
    return Verdict(
        entry.signed if entry else None, problems, unchecked, standing.is_behind, bool(away)
    )


def behind(standing: Standing) -> str:
    """Says in a sentence what a database lacks."""
    counts = Counter(_WORDS[act.kind] for act in condensed(standing.missing) if act.kind in _WORDS)
    acts = ", ".join(
        f"{number:,} {word}" if number == 1 else f"{number:,} {_plural(word)}"
        for word, number in counts.items()
    )
    what = (
        "The database is behind its anchor: it was put back to an older copy, or has lost commits."
    )
    if standing.foreign:
        what = "The database is behind its anchor, to which another database has added."
    if standing.lacked:
        size = standing.lacked[-1].signed.size
        what += f" It does not hold the anchor's checkpoint of {size:,} events."
    return what + (f" It lacks these acts: {acts}." if acts else "")


def _plural(words: str) -> str:
    noun, of, rest = words.partition(" of ")
    return f"{noun}s{of}{rest}"


def _remedy(anchor: StoreAnchor, sight: Sight) -> str:
    setting, standing, _ = sight.reading
    remedy = _AFTER_A_RESTORE if setting.is_home(anchor.here) else _FOR_A_COPY
    if standing.was_replaced:
        return f"{WENT_ON_ELSEWHERE} {remedy}"
    return remedy


def _is_older(sight: Sight) -> str:
    what = "a standby" if sight.is_standby else "a copy"
    if sight.reading.standing.was_replaced:
        return (
            f"This is {what}, and the store has gone on with another anchor. Unless that one is "
            "named, it serves the sessions that were erased or redacted there."
        )
    return (
        f"This is {what}, and the anchor has gone on past it. It withholds the sessions that have "
        "since been erased or redacted."
    )


def _shares_the_disk(anchor: StoreAnchor, location: str) -> bool:
    if not (anchor.here.is_file and os.path.isabs(location)):
        return False
    folder = location if os.path.isdir(location) else os.path.dirname(location)
    paths = folder, anchor.here.name
    return all(map(os.path.exists, paths)) and len({os.stat(e).st_dev for e in paths}) == 1
