"""Hands a store's anchor on to its copy."""

from contextlib import suppress

from msgspec.structs import replace

from turnlog.errors import TamperError, TurnlogError
from turnlog.log.backend import Backend
from turnlog.proof.anchor.anchor import StoreAnchor, anchor_of
from turnlog.proof.anchor.findings import behind
from turnlog.proof.anchor.setting import Setting, folder_beside, store_setting
from turnlog.proof.anchor.shelves import Shelves
from turnlog.storage.database import Database
from turnlog.storage.places import place_of
from turnlog.storage.transaction import Transaction


class Handover:
    """A backup only remembers the anchor. A store that has moved takes it over.

    A default anchor stays beside the file, as the source's folder may be deleted with the source.
    """

    def __init__(self, source: Backend, target: Database, *, backup: bool, new_keys: bool) -> None:
        self._source, self._target, self._backup = source, target, backup
        self._anchor = anchor_of(source)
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
        if old.location != self._setting().location or not self._is_same_store:
            with suppress(TurnlogError):  # The move stands.
                read = self._source.database.read_in_doubt
                found = self._anchor.reading(self._source, old, read)
                is_current = found.standing.number and not found.standing.is_behind
                if is_current and self._is_same_store and old.is_home(self._anchor.here):
                    self._anchor.send(self._source, found, is_last=True)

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
        if not self._is_same_store:
            setting = replace(setting, ledger=self._target.store_id.hex(), number=0)
        if (beside := folder_beside(there)) and (setting.is_default or setting.location is None):
            return setting.at(beside, there).owned_by(there)
        # Moving a mere copy must not give it the original's anchor.
        setting = replace(setting, is_default=False)
        return setting.owned_by(there) if is_its_own or not self._is_same_store else setting
