"""Reads and changes the policy that is kept in the store, and expires what it says."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache, partial
from itertools import takewhile
from types import EllipsisType
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from turnlog import arguments
from turnlog.compliance.guards import Act, retention
from turnlog.errors import ConflictError, HoldError, TamperError
from turnlog.format import paging, times
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.kinds import RECORD_KINDS
from turnlog.items.masks import NAMED_MASKS
from turnlog.log import clock, state
from turnlog.log.admin import record_act
from turnlog.log.append import Terms, later_time_in
from turnlog.log.backend import Backend
from turnlog.log.clock import Clock
from turnlog.log.log import Log
from turnlog.log.open import open_admin_log
from turnlog.log.policy import Masking, Rules
from turnlog.log.stored_policy import stored_rules, with_missing
from turnlog.proof.seal import seal_act
from turnlog.proof.tree import check_not_cut
from turnlog.results import Erasure, PolicyChange, StoredPolicy
from turnlog.storage import policy_queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction

logger = logging.getLogger("turnlog")

# In microseconds
DELAY = times.DAY  # before a new or shorter `expire_after` takes effect
OVERDUE_AFTER = times.DAY  # so that a daily job is enough
_LOOK_AGAIN_AFTER = 20 * times.HOUR  # at the sessions that had to be kept
_READING_LASTS = times.HOUR

_EXAMINED_IN_A_CALL = 1000  # if the call has a limit
_EXAMINED_FOR_A_COUNT = 50
SWEEP_ROW = "expiry"
_EXPIRY = Act("expire", Terms(reason="The store's policy expired it."), dry_run=False)

_Place = tuple[int, bytes]  # a session's time and uid, by which the list of sessions is ordered
_START: _Place = -(2**62), b""


# Reading and changing the policy


def stored_policy(backend: Backend) -> StoredPolicy:
    """Returns the policy. Its masks and `require_subject` are those that writes obey."""

    def job(transaction: Transaction) -> StoredPolicy:
        rules = with_missing(backend, stored_rules(backend, transaction))
        now = _clock(backend, transaction, rules)
        left = 0 if rules.expire_after is None else max(rules.delay_from - now.ago(DELAY), 0)
        return StoredPolicy(
            masks=list(rules.masks),
            require_subject=rules.require_subject,
            expire_after=_age(rules.expire_after),
            takes_effect=times.to_datetime(now.now + left) if left else None,
            until_then=_age(rules.until_then) if left else None,
        )

    return backend.database.read(job)


def checked_fields(
    masks: Iterable[str] | EllipsisType,
    require_subject: bool | EllipsisType,
    expire_after: timedelta | EllipsisType | None,
) -> dict[str, Any]:
    """Checks the arguments of `set_policy`, and returns those that were given."""
    fields: dict[str, Any] = {}
    if masks is not ...:
        if isinstance(masks, str | bytes) or not isinstance(masks, Iterable):
            raise TypeError("masks must be a list of names, such as ['cards'], or [] for none.")
        names = {arguments.name(each, "Each of masks") for each in masks}
        if unknown := names.difference(NAMED_MASKS):
            raise ValueError(
                f"masks has {min(unknown)!r}, which is not one of {', '.join(NAMED_MASKS)}."
            )
        fields["masks"] = tuple(sorted(names))
    if require_subject is not ...:
        fields["require_subject"] = arguments.flag(require_subject, "require_subject")
    if expire_after is None:
        fields["expire_after"] = None
    elif expire_after is not ...:
        if isinstance(expire_after, timedelta) and expire_after <= timedelta(0):
            raise ValueError("expire_after must be more than zero. To expire nothing, pass None.")
        fields["expire_after"] = arguments.age(expire_after, "expire_after").total_seconds()
    return fields


def set_policy(
    backend: Backend, terms: Terms, fields: dict[str, Any], *, force: bool
) -> PolicyChange:
    """Records and seals a change of some fields. One that may lose something needs `force`."""

    def plan(transaction: Transaction) -> tuple[list[str], bool, Rules]:
        """Returns the protections that would go, whether a delay would begin, and the rules."""
        if backend.missing.policy:
            raise ConflictError(
                "The store's anchor has a newer policy than its database, as after a restore. "
                "Nothing was changed; call record_restore() first."
            )
        old = _sealed_rules(backend, transaction)
        new = _changed(backend, transaction, old, fields)
        lost = [f"the mask {name}" for name in old.masks if name not in new.masks]
        lost += ["require_subject"] * (old.require_subject > new.require_subject)
        lost += ["expire_after"] * (old.expire_after is not None and new.expire_after is None)
        return lost, new.delay_from not in (0, old.delay_from), new

    def job(transaction: Transaction) -> None:
        *needs_force, new = plan(transaction)
        if needs_force != [lost, is_delayed] and not force:
            raise ConflictError("Someone else has just changed the policy. Read it and try again.")
        _record(backend, transaction, terms, new)

    backend.database.check_writable()
    lost, is_delayed, wanted = backend.database.read(plan)
    count = _would_erase(backend, wanted) if is_delayed else None
    if (lost or is_delayed) and not force:
        causes = [f"This takes a protection away: {', '.join(lost)}."] * bool(lost)
        if is_delayed:
            causes.append(
                f"This expire_after would erase {count} session(s) when it takes effect, in a day."
            )
        raise HoldError(f"{' '.join(causes)} Nothing was changed. To go ahead, pass force=True.")
    backend.database.write([backend.admin.lookup], job)
    checkpoint = seal_act(backend, ADMIN_UID)
    return PolicyChange(**asdict(stored_policy(backend)), would_erase=count, checkpoint=checkpoint)


def repeat_policy(backend: Backend, terms: Terms, details: dict[str, Any]) -> None:
    """Records a policy that a restore lost, with its delay begun afresh. The caller seals it."""
    rules = Rules.of(details)
    fields = {name: getattr(rules, name) for name in ("masks", "require_subject", "expire_after")}

    def job(transaction: Transaction) -> None:
        old = stored_rules(backend, transaction)
        new, now = _changed(backend, transaction, old, fields), _clock(backend, transaction, old)
        if rules.expire_after is not None and rules.delay_from > now.ago(DELAY):
            # It was still waiting, and the backup may lack the age that held meanwhile.
            ages = [rules.until_then, _in_effect(new, now)]
            longest = None if None in ages else max(filter(None, ages))
            new = new._replace(delay_from=max(new.delay_from, rules.delay_from), until_then=longest)
        _record(backend, transaction, terms, new)

    backend.database.write([backend.admin.lookup], job)


def _changed(
    backend: Backend, transaction: Transaction, old: Rules, fields: dict[str, Any]
) -> Rules:
    """Returns the rules after a change. A shorter `expire_after` waits, and a longer does not."""
    new = old._replace(**fields)
    if "expire_after" not in fields:
        return new
    if new.expire_after is None:
        return new._replace(delay_from=0, until_then=None)
    now = max(times.now(), clock.server_time(transaction) or 0)
    was_set_ahead = old.delay_from > now + times.TOLERANCE  # so its delay would last too long
    if old.expire_after is None or new.expire_after < old.expire_after or was_set_ahead:
        until_then = _in_effect(old, _clock(backend, transaction, old))
        new = new._replace(delay_from=now, until_then=until_then)
    return new._replace(until_then=new.until_then and max(new.until_then, new.expire_after or 0))


def _record(backend: Backend, transaction: Transaction, terms: Terms, new: Rules) -> None:
    """Appends the `policy` event unless nothing changes, and signals it to every writer."""
    old = stored_rules(backend, transaction)
    if new[:4] == old[:4]:
        return
    if mask := Masking(None, new.masks).named:
        terms = replace(terms, reason=mask.data(terms.reason))
    details = new._asdict() | {"masks": list(new.masks)}
    record_act(backend, transaction, terms, "policy", details)
    clock.keep_reading(backend.keyrings.latest, transaction, _clock(backend, transaction, old))


def _sealed_rules(backend: Backend, transaction: Transaction) -> Rules:
    """Reads the policy from an admin log that is sound, and has lost none of its sealed events."""
    check_not_cut(open_admin_log(backend, transaction), ADMIN_UID)
    return stored_rules(backend, transaction)


def _would_erase(backend: Backend, rules: Rules) -> int:
    """Counts the sessions that would be due at the end of the delay, if none changed."""
    span = backend.database.read(partial(_span, backend, rules.expire_after or 0))
    latest, count = rules.delay_from + DELAY - span, 0
    for rows in _idle(backend, _START, latest, paging.SESSIONS):
        preview = _erase(backend, rows, lambda _: latest, dry_run=True)
        # The minimum retention of these ends within the delay.
        count += len(preview.erased) + sum(each.cause == "retention" for each in preview.kept)
    return count


# Expiring


class _Sweep(NamedTuple):
    """How far expiry has come, so that it does not meet the sessions that it kept at every call."""

    place: _Place = _START  # It goes on after this.
    farthest: _Place = _START  # It has examined every session up to this at some time.
    began: int = 0  # when it last started from the oldest session
    lifted: int = 0  # how many holds had been lifted by then


def expire_due(backend: Backend, limit: int | None = None) -> Erasure | None:
    """Erases up to `limit` of the sessions that the policy in effect has expired, oldest first.

    It returns None if there was nothing to examine. With a `limit`, a call that meets only held
    sessions may erase none and leave some, so call it until it returns None. The audit index
    tells it that a hold was lifted, so fill that first.
    """
    from turnlog.compliance.erase import together  # Every store loads this module.

    database = backend.database
    # While the anchor is away or altered, nothing shows that a restore has not dropped a hold.
    if backend.anchor.may_know_more or (latest := _cutoff_now(backend)) is None:
        return None
    stored, lifted = database.read(partial(_last_sweep, backend))
    sweep, now = stored, times.now()
    is_stale = lifted != sweep.lifted or not 0 <= now - sweep.began < _LOOK_AGAIN_AFTER
    if is_stale and sweep.place == sweep.farthest:
        sweep = _Sweep(_START, sweep.farthest, now, lifted)

    # The policy is read again under the lock, as it may have been lengthened meanwhile.
    cutoff = lru_cache(maxsize=1)(partial(_cutoff, backend))
    parts: list[Erasure] = []
    erased = examined = 0
    for rows in _idle(backend, sweep.place, latest, paging.SESSIONS):
        preview = _erase(backend, rows, lambda _: latest, dry_run=True)
        uids = {each.uid for each in preview.erased}
        due = [row for row in rows if row[1].hex() in uids][: limit and limit - erased]
        done = _erase(backend, due, cutoff, dry_run=False)
        parts.append(replace(done, kept=preview.kept + done.kept))
        erased, examined = erased + len(done.erased), examined + len(rows)
        seen = rows[: rows.index(due[-1]) + 1] if len(due) < len(uids) and due else rows
        if len(done.erased) < len(seen):  # An erased session has left the list by itself.
            place = seen[-1][:2]
            sweep = sweep._replace(place=place, farthest=max(place, sweep.farthest))
        if limit is not None and (erased >= limit or examined >= _EXAMINED_IN_A_CALL):
            break
    else:
        sweep = sweep._replace(place=sweep.farthest)
    if sweep.farthest != _START and (parts or sweep.place != stored.place):
        database.write([backend.admin.lookup], partial(_keep_sweep, backend, sweep))
    return together(backend, parts, _EXPIRY) if parts else None


def overdue(backend: Backend) -> int:
    """Counts the sessions that the policy expired over a day ago, and that nothing keeps.

    If a hold or the minimum retention kept a session, the day counts from when that ended.
    It opens only a few. Past those it counts all that `expire_due` has not examined yet.
    """

    def look(transaction: Transaction) -> tuple[int, _Place, _Released] | None:
        # With no gaps, as a person has to decide whether the clock is right.
        then = clock.read_clock(transaction, None).now - OVERDUE_AFTER
        if (latest := _cutoff(backend, transaction, Clock(then))) is None:
            return None
        admin = open_admin_log(backend, transaction)
        latest = min(latest, then - _longest_retention_since(admin, then))
        return latest, _last_sweep(backend, transaction)[0].farthest, _Released(admin, then)

    # Where the holds are not known, neither is what they keep.
    if backend.missing.is_incomplete or (found := backend.database.read(look)) is None:
        return 0
    latest, farthest, released = found
    old, new = (
        next(_idle(backend, place, latest, _EXAMINED_FOR_A_COUNT), [])
        for place in (_START, farthest)
    )
    rows = [*(row for row in old if row[:2] <= farthest), *new]
    count = len(_erase(backend, rows, lambda _: latest, dry_run=True, spares=released.has).erased)
    if len(new) == _EXAMINED_FOR_A_COUNT:
        bounds = {"time": new[-1][0], "uid": new[-1][1], "latest": latest}
        [(more,)] = backend.database.read(lambda tx: tx.rows(policy_queries.IDLE_COUNT, **bounds))
        count += more
    return count


def lifted_holds(backend: Backend) -> int:
    """Returns a number that changes once the audit index has a release or a new retention."""
    [(count,)] = backend.database.read(lambda tx: tx.rows(policy_queries.LIFTED_COUNT))
    return int(count)


class _Released:
    """The sessions that were under a hold at some time since `then`, and no longer are."""

    def __init__(self, admin: Log, then: int) -> None:
        self._then = then
        lifted = admin.details(_since(admin, "release_subject", then))
        self._subjects = {details.get("subject") for details in lifted} - {None}
        self._forks = bool(_since(admin, "release_forks", then))  # It stands for every fork.

    def has(self, log: Log) -> bool:
        return (
            bool(_since(log, "release", self._then))
            or (self._forks and "fork" in log.head.counts)
            or (bool(self._subjects) and log.description().get("subject") in self._subjects)
        )


def _since(log: Log, kind: str, then: int) -> list[StoredEvent]:
    """Returns the events of a kind after a time, apart from those of a clock that was ahead."""
    events = log.events(kinds=[kind], newest_first=True)
    later = takewhile(lambda event: event.header.time > then, events)
    return [event for event in later if not times.is_future(event.header.time)]


def _longest_retention_since(admin: Log, then: int) -> int:
    """Returns the longest minimum retention that was in force since a time, in microseconds."""
    count = len(_since(admin, "retention", then)) + 1
    events = list(admin.events(kinds=["retention"], newest_first=True, limit=count))
    return int(max((details["seconds"] for details in admin.details(events)), default=0) * 1e6)


def uncounted_time(backend: Backend) -> timedelta:
    """Returns by how much expiry waits because the host's clock made a step that nothing confirms.

    Sessions can then be overdue although upkeep runs. `expire` erases them if the clock is right.
    """

    def job(transaction: Transaction) -> timedelta:
        rules = stored_rules(backend, transaction)
        now = _clock(backend, transaction, rules)
        span = max(_span(backend, rules.expire_after or 0, transaction), DELAY)
        return timedelta(microseconds=now.now - span - now.ago(span))

    return backend.database.read(job)


def _cutoff_now(backend: Backend) -> int | None:
    """Returns what `_cutoff` does. On SQLite it also stores a reading of the clock hourly."""
    keyring = backend.keyrings.latest

    def look(transaction: Transaction) -> tuple[int | None, bool]:
        rules = stored_rules(backend, transaction)
        if rules.expire_after is None:
            return None, False
        last, now = clock.last_reading(keyring, transaction), _clock(backend, transaction, rules)
        is_recent = last and abs(now.now - last.now) < _READING_LASTS and last.gaps == now.gaps
        return _cutoff(backend, transaction), bool(now.boot) and not is_recent

    def keep_reading(transaction: Transaction) -> None:
        last = clock.last_reading(keyring, transaction)
        now = _clock(backend, transaction, stored_rules(backend, transaction))
        if now.gaps and now.gaps[-1][1] == now.now and (not last or last.now < now.now):
            logger.warning(
                "The clock has moved on by %s, and nothing confirms that so much time has passed. "
                "Expiry does not count it.",
                timedelta(seconds=(now.now - now.gaps[-1][0]) // 1_000_000),
            )
        clock.keep_reading(keyring, transaction, now)

    latest, is_due = backend.database.read(look)
    if is_due:
        backend.database.write([backend.admin.lookup], keep_reading)
    return latest


def _cutoff(backend: Backend, transaction: Transaction, now: Clock | None = None) -> int | None:
    """Returns the time up to which a last change is old enough. None if no expiry is in effect."""
    rules = stored_rules(backend, transaction)
    now = now or _clock(backend, transaction, rules)
    seconds = _in_effect(rules, now)
    return None if seconds is None else now.ago(_span(backend, seconds, transaction))


def _clock(backend: Backend, transaction: Transaction, rules: Rules) -> Clock:
    """Reads the clock. Readings are kept only while there is an expiry, which began with one."""
    if rules.expire_after is None:
        return clock.read_clock(transaction, None)
    last = clock.last_reading(backend.keyrings.latest, transaction)
    return clock.read_clock(transaction, last or Clock(rules.delay_from))


def _in_effect(rules: Rules, now: Clock) -> float | None:
    return rules.expire_after if rules.delay_from <= now.ago(DELAY) else rules.until_then


def _span(backend: Backend, seconds: float, transaction: Transaction) -> int:
    """Returns the age in microseconds at which sessions expire. It never passes the retention."""
    age = max(timedelta(seconds=seconds), retention(backend, transaction).minimum or timedelta(0))
    return age // timedelta(microseconds=1)


def _idle(backend: Backend, start: _Place, latest: int, size: int) -> Iterator[Sequence[Row]]:
    """Yields pages of the time, uid and lookup of each session that the index has as old enough."""

    def fetch(after: _Place, limit: int) -> list[Row]:
        bounds = {"time": after[0], "uid": after[1], "latest": latest, "limit": limit}
        return backend.database.read(lambda tx: tx.rows(policy_queries.IDLE, **bounds))

    return paging.keyset(fetch, start, size, lambda row: row[:2])


def _erase(
    backend: Backend,
    rows: Sequence[Row],
    cutoff: Callable[[Transaction], int | None],
    *,
    dry_run: bool,
    spares: Callable[[Log], bool] = lambda _: False,
) -> Erasure:
    """Erases those of the sessions whose own logs show that they are old enough."""
    from turnlog.compliance.erase import expire_chosen  # Every store loads this module.

    def is_due(log: Log) -> bool:
        latest = cutoff(log.transaction)
        return latest is not None and _last_use(log) <= latest and not spares(log)

    sessions = [(uid, lookup) for _, uid, lookup in rows]
    return expire_chosen(backend, _EXPIRY._replace(dry_run=dry_run), sessions, is_due)


def _last_use(log: Log) -> int:
    """Returns when the list, the description or a run last changed, by the later of two clocks."""
    head = log.head
    # Not as the head has them, where a later hold under a slow clock would make them earlier.
    used = (time for time in (head.changed_time, head.listed_time) if not times.is_future(time))
    latest = max(head.last_change, head.updated, *used)
    for event in log.events(newest_first=True):
        latest = max(latest, later_time_in(log.details([event])[0]))
        if event.header.splice or event.header.describes or event.header.kind in RECORD_KINDS:
            break
    return latest


def _last_sweep(backend: Backend, transaction: Transaction) -> tuple[_Sweep, int]:
    """Returns how far expiry has come, and how many holds have been lifted."""
    [(lifted,)] = transaction.rows(policy_queries.LIFTED_COUNT)
    with suppress(TamperError):  # `verify` reports it, and starting again is safe.
        if stored := state.get(backend.keyrings.latest, transaction, SWEEP_ROW):
            place, farthest = ((time, bytes.fromhex(uid)) for time, uid in stored["places"])
            return _Sweep(place, farthest, stored["began"], stored["lifted"]), lifted
    return _Sweep(), lifted


def _keep_sweep(backend: Backend, sweep: _Sweep, transaction: Transaction) -> None:
    places = [[time, uid.hex()] for time, uid in (sweep.place, sweep.farthest)]
    stored = {"places": places, "began": sweep.began, "lifted": sweep.lifted}
    state.put(backend.keyrings.latest, transaction, SWEEP_ROW, stored)


def _age(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)
