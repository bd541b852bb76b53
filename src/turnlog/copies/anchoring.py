"""Hands a store's anchor on to its copy."""

from msgspec.structs import replace

from turnlog.errors import TamperError
from turnlog.log.backend import Backend
from turnlog.proof.anchor.anchor import StoreAnchor, anchor_of
from turnlog.proof.anchor.findings import behind
from turnlog.proof.anchor.setting import Setting, folder_beside, store_setting
from turnlog.proof.anchor.shelves import Shelves
from turnlog.storage.database import Database
from turnlog.storage.places import DatabasePlace, place_of
from turnlog.storage.transaction import Transaction


class Handover:
    """A backup only remembers the anchor. A store that has moved takes it over.

    A default anchor stays beside the file, as the source's folder may be deleted with the source.
    """

    def __init__(self, source: Backend, target: Database, *, backup: bool, new_keys: bool) -> None:
        self._source, self._target, self._backup = source, target, backup
        self._anchor, self._there = anchor_of(source), DatabasePlace("")
        self._anchor.keep_up(source, closing=True)
        self._sight = self._anchor.look(source)
        standing = self._sight.reading.standing
        is_moving = not (backup or self._sight.fence)
        if (standing.is_behind and is_moving) or (standing.missing and new_keys):
            raise TamperError(
                f"The source does not verify, so nothing was copied. {behind(standing)} If it was "
                "restored, first call record_restore()."
            )

    def give(self, target: Backend, transaction: Transaction) -> None:
        """Tells the finished copy of its anchor."""
        if (setting := self._setting()).location is not None:
            store_setting(target.keyrings.latest, transaction, setting)

    def point_source_at_copy(self, transaction: Transaction) -> None:
        """Has the source withhold whatever is later erased in the store that it has moved to."""
        if self._is_same_store and (setting := self._setting()).is_default:
            store_setting(self._source.keyrings.latest, transaction, setting)

    def end(self, target: Backend) -> None:
        """Adds the copy's first entry, and marks the end of an anchor that it does not use."""
        if self._backup:
            return
        StoreAnchor(target, None, Shelves()).keep_up(target, closing=True)
        old = self._sight.reading.setting
        if not self._is_same_store or old.location != self._setting().location:
            found = self._anchor.lookout.reading(
                self._source, old, self._source.database.read_in_doubt
            )
            if not found.standing.is_behind:
                self._anchor.mark_the_end(self._source, found)

    @property
    def _is_same_store(self) -> bool:
        return self._target.store_id == self._source.database.store_id

    def prepare(self) -> None:
        """Finds out where the copy is, once it has tables."""
        self._there = self._target.read_as_stored(place_of)

    def _setting(self) -> Setting:
        setting, there = self._sight.reading.setting, self._there
        if self._backup and self._is_same_store:
            return setting
        is_its_own = self._sight.fence or setting.is_home(self._anchor.here)
        # The same history goes on, so its entries keep their owner.
        moved = replace(setting, place=there.name, inode=there.inode)
        if not self._is_same_store:
            moved = replace(moved, ledger=self._target.store_id.hex(), number=0)
        if (beside := folder_beside(there)) and (setting.is_default or setting.location is None):
            return moved.at(beside, there)
        # Moving a mere copy must not give it the original's anchor.
        return replace(
            moved if is_its_own or not self._is_same_store else setting, is_default=False
        )
