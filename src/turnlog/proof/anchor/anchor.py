"""Keeps one open store and its anchor in step.

`look` finds out how they stand, and tells the backend what the database is missing. `send` adds
entries. Neither takes a lock: an entry's number can be taken only once, and whoever loses it looks
again.
"""

import logging
import time
import weakref
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from turnlog.errors import ClosedError, ConflictError, ReadOnlyError, TamperError, TurnlogError
from turnlog.format import times
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID
from turnlog.format.ledger import LedgerAct, LedgerEntry
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.open import open_admin_log, open_by_uid
from turnlog.proof.anchor.acts import effect_of, sealed_acts
from turnlog.proof.anchor.looking import Lookout, Reading, Sight, checkpoint_of
from turnlog.proof.anchor.setting import Setting, store_setting, stored_setting
from turnlog.proof.anchor.shelves import AnchorAwayError, Shelves
from turnlog.proof.anchor.standing import Read, Standing, extends
from turnlog.proof.seal import seal, seal_destruction
from turnlog.proof.tree import Tree
from turnlog.storage.places import place_of
from turnlog.storage.transaction import Transaction

logger = logging.getLogger("turnlog")

CHECKPOINT_EVERY = 3600  # seconds
LOOK_EVERY = 60  # seconds, while nothing is due
_NOTE_EVERY = 16  # entries. Noting each would cost every act one more commit.
_ATTEMPTS = 50  # Each one that fails was beaten by another process's entry.


class StoreAnchor:
    def __init__(self, backend: Backend, given: str | None, shelves: Shelves) -> None:
        """Attaches itself to the backend, and compares the two before any call is served."""
        database = backend.database
        self.here = database.read_as_stored(place_of)
        self.lookout = Lookout(self.here, given, shelves)
        self.went_over_to: str | None = None  # a location, if this process changed the anchor
        self.failure: str | None = None  # why the last entry could not be added
        self._sight: Sight | None = None
        self._number = 0  # of the newest entry that it has seen
        self._searched = 0  # No act up to this position still has to be sent.
        backend.anchor, database.is_unsure = self, True
        # A proxy, as a cycle would keep a dropped store's files open.
        database.settle_doubt = partial(self._look_if_changed, weakref.proxy(backend))
        if not database.awaits_upgrade:
            sight = self.look(backend)
            is_new = sight.stored is None and (given is not None or database.has_written)
            if sight.old or is_new:  # It has written only if it was just migrated.
                self.keep_up(backend, closing=True)

    @property
    def is_behind(self) -> bool:
        return bool(self._sight and self._sight.reading.standing.is_behind)

    @property
    def is_late(self) -> bool:
        return bool(self.failure or (self._sight and self._sight.reading.away))

    @property
    def may_know_more(self) -> bool:
        is_altered = bool(self._sight and self._sight.reading.standing.altered)
        return self.is_behind or self.is_late or is_altered

    def keep_up(self, backend: Backend, *, closing: bool = False) -> None:
        try:
            if closing or self._needs_a_look(backend):
                self._catch_up(backend, closing=closing)
            self.failure = None
        except ClosedError:
            pass
        except TurnlogError as error:
            if str(error) != self.failure:
                logger.error("The anchor is not up to date, and will be tried again: %s", error)
            self.failure = str(error)

    def send_act(self, backend: Backend, uid: bytes) -> None:
        if not self.is_behind:
            seal_destruction(backend, [uid])

    def may_add(self, backend: Backend, sight: Sight, *, even_if_read_only: bool = False) -> bool:
        """True if this database is the live store, and lacks nothing that the anchor has."""
        database, (setting, standing, _) = backend.database, sight.reading
        is_live = even_if_read_only or not (
            database.read_only or database.reads_a_copy or sight.is_standby
        )
        is_sound = not (standing.is_behind or standing.altered or standing.is_damaged)
        return is_live and is_sound and not sight.fence and setting.is_home(self.here)

    def oldest_unsent(self, backend: Backend, sight: Sight) -> int | None:
        """Returns the time of the first sealed act that the anchor lacks, if it lacks any."""

        def job(transaction: Transaction) -> int | None:
            size = sight.checkpoint.size if sight.checkpoint else 0
            for act in sealed_acts(backend, transaction, held.until if held else 0, size)[0][:1]:
                log = open_by_uid(backend, transaction, bytes.fromhex(act.log), salvage=True)
                with suppress(TamperError):
                    return log.event(act.version).header.time
            return None

        held = sight.reading.standing.held
        return backend.database.read_isolated(job)

    # Looking

    def look(self, backend: Backend, read: Read | None = None) -> Sight:
        """Compares the database with the anchor. If that is away, what was known before stands."""
        database = backend.database
        read, reconnections = read or database.read_in_doubt, database.reconnections
        sight = self.lookout.look(backend, read)
        if self._sight is None or sight.began >= self._sight.began:
            if sight.reading.away and self._sight and self.is_behind:
                earlier = self._sight.reading.standing
                sight = sight._replace(reading=sight.reading._replace(standing=earlier))
            self._take(backend, sight, read)
            # A read-only store has no upkeep that would look again.
            database.is_unsure = self.is_behind or bool(sight.reading.away and database.read_only)
            database.settled_reconnections = reconnections
        return sight

    def _take(self, backend: Backend, sight: Sight, read: Read) -> None:
        """Makes the store act on what a look found."""
        standing, trusted = sight.reading.standing, backend.checkpoints.trusted
        if standing.is_behind and not (self.is_behind or sight.fence or sight.is_standby):
            logger.error("The database is behind its anchor. `turnlog status` says what to do.")
        has_gone_on = self._sight and standing.number > self._number
        self._number = self._number if sight.reading.away else standing.number
        missing, had_missed = effect_of(standing.missing, standing.lost), backend.missing
        if standing.was_replaced:  # Nothing here says what was done under the other anchor.
            is_live = not (sight.is_standby or sight.has_moved) and sight.is_in_place(self.here)
            withholds_all = missing.withholds_all or is_live
            missing = missing._replace(is_incomplete=True, withholds_all=withholds_all)
        backend.missing, self._sight = missing, sight
        if missing != had_missed:
            backend.cache.clear()
        if has_gone_on:  # If it was another process that added, that one sent this one's acts too.
            self.failure = None
        self._searched = standing.held.until if standing.held else 0
        # After another process has put a restore on record, this one's last checkpoint is void.
        held = standing.held.signed if standing.held and not standing.lacked else None
        is_restored = has_gone_on and held and trusted and held.origin != trusted.origin
        if trusted and is_restored and read(partial(extends, backend, trusted)) is False:
            backend.checkpoints.forget()

    def _look_if_changed(self, backend: Backend) -> None:
        """Runs before a call, on the store's thread, after a lost connection or while behind."""
        database, sight = backend.database, self._sight
        read = database.read_here_in_doubt
        is_connected = database.settled_reconnections == database.reconnections
        is_recent = sight and time.monotonic() - sight.began < LOOK_EVERY
        if not (sight and is_recent and is_connected and read(checkpoint_of) == sight.checkpoint):
            self.look(backend, read)

    def _needs_a_look(self, backend: Backend) -> bool:
        """Says from the database alone whether the anchor is worth asking."""

        def has_news(transaction: Transaction) -> bool:
            assert sight
            stored = stored_setting(backend.keyrings.latest, transaction)
            if (stored and stored.location) != (sight.stored and sight.stored.location):
                return True
            if not (sight.reading.setting.location and self.may_add(backend, sight)):
                return False
            size = checkpoint.size if (checkpoint := checkpoint_of(transaction)) else 0
            if size < searched or sealed_acts(backend, transaction, searched, size)[0]:
                return True
            self._searched = size
            return bool(checkpoint and _is_due(checkpoint, sight.reading.standing.newest))

        sight, searched = self._sight, self._searched
        if not sight or self.is_late or time.monotonic() - sight.began > LOOK_EVERY:
            return True
        return backend.database.read_isolated(has_news)

    # Sending

    def _catch_up(self, backend: Backend, *, closing: bool) -> None:
        for _ in range(_ATTEMPTS):
            sight = self.look(backend)
            is_remembered = sight.stored and sight.stored.location == sight.reading.setting.location
            if not (is_remembered or self.lookout.may_adopt):
                return
            if sight.stored is None and self.lookout.given is not None and not sight.old:
                self._remember_the_first(backend, sight)
            if not self.may_add(backend, sight):
                return
            if sight.reading.away:
                raise AnchorAwayError(sight.reading.away)
            with suppress(NumberTakenError):
                if sight.old:
                    return self._go_over(backend, sight.old, sight.reading)
                sent = self.send(backend, sight.reading, closing=closing)
                return self._keep(backend, sight, sent, closing=closing)
        raise AnchorAwayError("Other processes keep adding to the anchor.")

    def _remember_the_first(self, backend: Backend, sight: Sight) -> None:
        """Stores the anchor that was named even while behind, so that other processes withhold."""
        if not sight.is_closed_to_writes(backend):
            with suppress(ReadOnlyError):
                self._remember(backend, sight.reading.setting)

    def _keep(self, backend: Backend, sight: Sight, reading: Reading, *, closing: bool) -> None:
        """Notes how far the anchor has come, so that its loss shows and the next look is short."""
        setting = replace(reading.setting, number=reading.standing.number)
        known = sight.stored.number if sight.stored else 0
        is_due = closing or not 0 < known <= setting.number < known + _NOTE_EVERY
        if is_due and setting.number not in (0, known):
            self._remember(backend, setting, sight.stored)
        self._take(backend, sight._replace(reading=reading), backend.database.read_in_doubt)

    def send(
        self, backend: Backend, reading: Reading, *, closing: bool = True, is_last: bool = False
    ) -> Reading:
        """Adds the entries that are due, and returns how the two then stand.

        It raises NumberTakenError if the anchor has gone on since `reading`.
        """

        def news(transaction: Transaction) -> tuple[Checkpoint | None, list[LedgerAct], int]:
            tree = Tree(transaction, keyring.signer.verifier)
            tree.frontier()
            if held := standing.held:
                tree.check_extends(held.signed)
            after = held.until if held else 0
            return tree.checkpoint, *sealed_acts(backend, transaction, after, tree.size)

        (setting, standing, _), keyring = reading, backend.keyrings.latest
        while setting.location:
            checkpoint, acts, until = backend.database.read_in_doubt(news)
            newest = standing.newest
            if not (checkpoint and checkpoint.size):
                break
            is_new = not newest or (newest.signed, newest.until) != (checkpoint, until)
            is_marked = is_last == bool(newest and newest.is_last)
            if is_marked and not (is_new and (acts or closing or _is_due(checkpoint, newest))):
                break
            entry = LedgerEntry(
                number=standing.number + 1,
                time=times.now(),
                checkpoint=str(checkpoint),
                until=until,
                owner=self.lookout.owner_lookup(backend, setting),
                acts=acts,
                is_last=is_last and until == checkpoint.size,
            )
            if not self.lookout.ledger(backend, setting).add(entry):
                raise NumberTakenError("Another process has added to the anchor. Try again.")
            standing = Standing(entry.number, entry)
            if until == checkpoint.size:
                break
        return Reading(setting, standing)

    def send_behind_the_fence(self, backend: Backend) -> None:
        """Adds the last acts of a store that is fenced for its destruction, or raises."""
        reading = self.look(backend).reading
        if reading.away:
            raise AnchorAwayError(f"{reading.away} The tenant is closed. Destroy it again later.")
        if not reading.standing.is_behind:
            self.send(backend, reading, closing=False)

    def _go_over(self, backend: Backend, old: Reading, new: Reading) -> None:
        """Makes `new` the store's anchor, and marks the end of the old one if that was its own."""

        def record(transaction: Transaction) -> bool:
            setting = replace(new.setting, number=new.standing.number)
            store_setting(backend.keyrings.latest, transaction, setting)
            if is_used := bool(old.setting.number or old.standing.number):
                record_act(backend, transaction, Terms(), "anchor")
            # A backup from before an upgrade remembers no anchor, and looks in the default one.
            return is_used or "upgrade" in open_admin_log(backend, transaction).head.counts

        new = self.send(backend, new)  # An anchor that takes no entry is not remembered.
        if backend.database.write([backend.admin.lookup], record):
            seal(backend, only=[ADMIN_UID])
            self.mark_the_end(backend, old)
            self.went_over_to = new.setting.location
            logger.warning("The store's anchor is now %r.", new.setting.location or "none")
        self._catch_up(backend, closing=True)

    def mark_the_end(self, backend: Backend, old: Reading) -> None:
        """Tells older backups that the store has left a ledger, if that was this database's."""
        if not old.away and old.setting.is_home(self.here):
            with suppress(TurnlogError):  # The change stands.
                self.send(backend, old, is_last=True)

    def _remember(self, backend: Backend, setting: Setting, earlier: Setting | None = None) -> None:
        """Stores the setting, unless another process has changed the anchor since `earlier`."""

        def job(transaction: Transaction) -> None:
            found = stored_setting(backend.keyrings.latest, transaction)
            if not found or (earlier and replace(found, number=earlier.number) == earlier):
                store_setting(backend.keyrings.latest, transaction, setting)

        backend.database.write([backend.admin.lookup], job)


class NumberTakenError(ConflictError):
    """Another process has added an entry first."""


def anchor_of(backend: Backend) -> StoreAnchor:
    assert isinstance(backend.anchor, StoreAnchor)
    return backend.anchor


def _is_due(checkpoint: Checkpoint, newest: LedgerEntry | None) -> bool:
    if newest is None:
        return checkpoint.size > 0
    is_old = abs(times.now() - newest.time) >= CHECKPOINT_EVERY * 1_000_000
    return is_old and newest.signed != checkpoint
