"""Decides which ledger is a store's, and reads how the database stands to it."""

import os
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.errors import TamperError
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.ledger import LedgerEntry
from turnlog.log.backend import Backend
from turnlog.proof.anchor.ledger import Ledger
from turnlog.proof.anchor.setting import Setting, folder_beside, in_force, stored_setting
from turnlog.proof.anchor.shelves import NONE, AnchorAwayError, Consulted, Shelves, is_one_folder
from turnlog.proof.anchor.standing import Read, Standing, compare, with_acts
from turnlog.proof.tree import unchecked_checkpoint
from turnlog.storage.fence import MOVED, Fence
from turnlog.storage.places import DatabasePlace
from turnlog.storage.store_state import stored_fence
from turnlog.storage.transaction import Transaction


class Reading(NamedTuple):
    """What was found at one location."""

    setting: Setting
    standing: Standing = Standing()
    away: str | None = None  # why it could not be read


class Sight(NamedTuple):
    """What one look at the database and its anchor found."""

    began: float
    stored: Setting | None
    checkpoint: Checkpoint | None  # the database's, as the look began
    fence: Fence | None
    is_standby: bool
    reading: Reading
    old: Reading | None = None  # the anchor that the store remembers, if it was given another
    wanted: str | None = None  # the location that it was given, and cannot go over to yet

    @property
    def has_moved(self) -> bool:
        return bool(self.fence and self.fence.state == MOVED)

    def is_closed_to_writes(self, backend: Backend) -> bool:
        return bool(backend.database.read_only or self.fence or self.is_standby)

    def is_in_place(self, here: DatabasePlace) -> bool:
        """True if the database is where the live store was, or cannot remember where that was."""
        return self.stored is None or self.stored.place == here.name

    def lacks_an_anchor(self, backend: Backend) -> bool:
        """True if the store has no anchor, and nobody has said that it is to have none."""
        return self.reading.setting.location is None and not backend.database.in_memory


class Lookout:
    """Looks for one open store. It writes nothing."""

    def __init__(self, here: DatabasePlace, given: str | None, shelves: Shelves) -> None:
        self.here, self._shelves = here, shelves
        self.given = None if given is None else str(given)
        self.may_adopt = not isinstance(given, Consulted)
        self._was_obeyed = False  # Once `given` has been, another process's later change stands.

    def look(self, backend: Backend, read: Read) -> Sight:
        def facts(transaction: Transaction) -> Sight:
            stored, fence = stored_setting(keyring, transaction), stored_fence(transaction)
            has_moved = bool(fence and fence.state == MOVED)
            reading = Reading(in_force(stored, keyring, self.here, has_moved=has_moved))
            checkpoint = checkpoint_of(transaction)
            return Sight(began, stored, checkpoint, fence, transaction.is_standby(), reading)

        keyring, began = backend.keyrings.latest, time.monotonic()
        sight: Sight = read(facts)
        setting = sight.reading.setting
        sight = sight._replace(reading=self.reading(backend, setting, read))
        self._was_obeyed |= bool(sight.stored and self.given == setting.location)
        is_settled = sight.has_moved and not sight.reading.standing.was_replaced
        if self.given in (None, setting.location, setting.left) or is_settled:
            return sight
        return self._choose(backend, sight, read)

    def reading(self, backend: Backend, setting: Setting, read: Read) -> Reading:
        """Compares the database with a ledger, and with any that went on from a backup of it."""
        if not setting.location:
            return Reading(setting)
        try:
            number = (ledger := self.ledger(backend, setting)).end(setting.number)
            if setting.number and not number:
                raise AnchorAwayError(
                    f"The anchor {setting.location!r} does not have this store's entries."
                )
            standing, foreign = compare(backend, ledger, number, read), list[LedgerEntry]()
            own, is_home = list(standing.lacked), setting.is_home(self.here)
            if own and is_home and own[0].owner != self.owner_lookup(backend, setting):
                own, foreign = [], own  # It has lost nothing, and another database has gone on.
            if own or not is_home:  # It is a backup, so a branch may be the live store.
                for branch in self._branches(backend, setting)[:-1]:
                    ledger = self.ledger(backend, branch)
                    foreign += compare(backend, ledger, ledger.end(0), read).lacked
            return Reading(setting, with_acts(backend, standing, own, foreign, read))
        except AnchorAwayError as error:
            return Reading(setting, away=str(error))

    def after_a_restore(self, backend: Backend, sight: Sight, *, detach: bool) -> Reading:
        """Returns the ledger that the store is to go on with, as it stands now."""
        old, beside = sight.reading.setting, folder_beside(self.here)
        setting = old.owned_by(self.here)
        if detach:
            original = (sight.old or sight.reading).setting.location
            is_apart = "-" in old.ledger and old.is_home(self.here) and self.given == old.location
            named = sight.wanted or (old.location if sight.old or is_apart else None)
            setting = self._apart(backend, setting.at(named or beside or NONE, self.here))
            return Reading(
                replace(setting, left=None if original == setting.location else original)
            )
        if sight.wanted is not None:
            setting = setting.at(sight.wanted, self.here)
        elif old.is_default and beside and (sight.has_moved or sight.reading.away):
            setting = setting.at(beside, self.here)
        elif sight.reading.away:
            setting = setting.at(old.location, self.here)
        has_rival = sight.has_moved or (old.is_default and not old.is_home(self.here))
        if setting.location and setting.location == old.location and not sight.reading.away:
            if has_rival:  # That one may be live, so its ledger is left to it.
                return Reading(self._branches(backend, setting)[-1])
            return sight.reading._replace(setting=setting)
        return self.reading(backend, setting, backend.database.read_in_doubt)

    def is_untried(self, sight: Sight) -> bool:
        """True if nothing shows that the anchor which was named is this store's, and no slip."""
        is_new = bool(self.given) and (sight.stored is None or sight.old is not None)
        return is_new and not any(
            each.standing.number for each in (sight.reading, sight.old) if each
        )

    def ledger(self, backend: Backend, setting: Setting) -> Ledger:
        shelf = self._shelves.at(str(setting.location))
        return Ledger(shelf, setting.ledger, backend.keyrings.latest)

    def owner_lookup(self, backend: Backend, setting: Setting) -> str:
        owner = setting.owner.encode(errors="backslashreplace")
        return backend.keyrings.latest.lookup(b"owner", owner).hex()

    def _choose(self, backend: Backend, sight: Sight, read: Read) -> Sight:
        """Decides between the anchor that the store remembers and another that it was given."""
        old = sight.reading
        given = self.reading(backend, old.setting.at(self.given, self.here), read)
        if (newest := given.standing.newest) and not newest.is_last:
            if old.standing.was_replaced:  # The old one may know of sessions that the new does not.
                entries = [*old.standing.lacked, *given.standing.lacked]
                standing = with_acts(backend, given.standing, entries, [], read)
                return sight._replace(reading=given._replace(standing=standing))
            # Hosts' paths may differ. A copy of the ledger is another anchor, as the old one stays.
            is_same = old.standing.newest == newest and is_one_folder(
                old.setting.location, self.given
            )
            if old.away or old.standing.newest is None or is_same:
                return sight._replace(reading=given)
        if self._was_obeyed:
            return sight
        is_read_only = sight.is_closed_to_writes(backend) or not self.may_adopt
        is_enough = old.standing.number and not given.standing.is_behind
        # It may be behind the old one, and nothing would ever say so.
        is_blind = old.away and self.given != NONE
        if old.standing.is_behind or is_blind or (is_read_only and is_enough):
            return sight._replace(wanted=self.given)
        if not (given.standing.number or given.away or old.setting.is_home(self.here)):
            given = Reading(self._apart(backend, given.setting.owned_by(self.here)))
        return sight._replace(reading=given, old=old)

    def _branches(self, backend: Backend, setting: Setting) -> list[Setting]:
        """Returns the ledgers that began after this one, and then the first free name for one."""
        root, _, own = setting.ledger.partition("+")
        found = []
        for number in count(int(own or 0) + 1):
            found.append(replace(setting, ledger=f"{root}+{number}", number=0))
            if not self.ledger(backend, found[-1]).has_entries():
                break
        return found

    def _apart(self, backend: Backend, setting: Setting) -> Setting:
        """Gives a copy a ledger that neither the original nor its backups will ever read."""
        return replace(setting, ledger=f"{backend.database.store_id.hex()}-{os.urandom(4).hex()}")


def checkpoint_of(transaction: Transaction) -> Checkpoint | None:
    """Returns the stored checkpoint, unchecked, or None if it cannot be read."""
    with suppress(TamperError):
        return unchecked_checkpoint(transaction)
    return None
