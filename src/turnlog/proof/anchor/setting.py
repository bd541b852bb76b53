"""What a store remembers of its anchor, and whether a database is the one that may add to it."""

import os
from contextlib import suppress
from typing import Self

import msgspec
from msgspec.structs import asdict, replace

from turnlog.errors import TamperError
from turnlog.keys.keyring import Keyring
from turnlog.log import state
from turnlog.storage.places import DatabasePlace
from turnlog.storage.tenancy import PREFIX
from turnlog.storage.transaction import Transaction

_ROW = "anchor"


class Setting(msgspec.Struct, frozen=True):
    location: str | None  # None if nobody has said, and NONE if there is no anchor
    ledger: str  # the name of the store's entries there
    place: str  # of the database that writes them
    owner: str  # the place that it had when it began to, which names it in its entries
    inode: int = 0  # of that file, which keeps it when it is renamed
    is_default: bool = False  # The anchor is the folder beside a SQLite file.
    number: int = 0  # of an entry that is known to be there
    left: str | None = None  # the original's anchor, if this store was detached from it

    @classmethod
    def first(cls, ledger: str, here: DatabasePlace) -> Self:
        """Returns the setting of a store that has been told nothing."""
        beside = folder_beside(here)
        return cls(beside, ledger, here.name, here.name, here.inode, is_default=beside is not None)

    def at(self, location: str | None, here: DatabasePlace) -> Self:
        """Returns the setting for another location, of which nothing is known yet."""
        is_default = location is not None and location == folder_beside(here)
        return replace(self, location=location, is_default=is_default, number=0)

    def owned_by(self, here: DatabasePlace) -> Self:
        return replace(self, place=here.name, owner=here.name, inode=here.inode)

    def followed_to(self, here: DatabasePlace) -> Self:
        """Returns the setting with the present name and inode of the file that it belongs to."""
        return replace(self, place=here.name, inode=here.inode) if self.is_home(here) else self

    def is_home(self, here: DatabasePlace) -> bool:
        """True unless this database is a copy of the one that the anchor belongs to."""
        if self.place == here.name:
            return True
        # A freed inode is soon used again, so it counts only once the file has left its place.
        is_renamed = self.is_default or self.inode == here.inode != 0
        return is_renamed and not os.path.exists(self.place)


def folder_beside(here: DatabasePlace) -> str | None:
    """Returns the default anchor. Tenants share one, as it must not keep a destroyed one's name."""
    folder, name = os.path.split(here.name)
    stem = "turnlog" if name.startswith(PREFIX) else name
    return os.path.join(folder, f"{stem}.anchor") if here.is_file else None


def stored_setting(keyring: Keyring, transaction: Transaction) -> Setting | None:
    """Returns what the store remembers. An altered row counts as none, and `verify` reports it."""
    with suppress(TamperError):
        if row := state.get(keyring, transaction, _ROW):
            return Setting(**row)
    return None


def store_setting(keyring: Keyring, transaction: Transaction, setting: Setting) -> None:
    """Stores the setting. The caller holds the admin log's lock."""
    state.put(keyring, transaction, _ROW, asdict(setting))


def in_force(
    stored: Setting | None, keyring: Keyring, here: DatabasePlace, *, has_moved: bool
) -> Setting:
    """Returns the setting for this database. A default anchor may have come along with the file."""
    setting, beside = stored or Setting.first(keyring.store_id.hex(), here), folder_beside(here)
    came_along = beside and setting.is_default and setting.location != beside and not has_moved
    if came_along and os.path.isdir(f"{beside}/{setting.ledger}"):
        return replace(setting, location=beside, place=here.name, inode=here.inode)
    return setting.followed_to(here)
