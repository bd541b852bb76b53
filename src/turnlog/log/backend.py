"""The parts of an open store, which all its sessions and operations share."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from types import EllipsisType
from typing import Protocol, TypeVar

from turnlog.errors import FormatError
from turnlog.format.checkpoints import Checkpoint
from turnlog.items.masks import Mask
from turnlog.log.cache import Cache, Memory
from turnlog.log.checkpoints import Checkpoints
from turnlog.log.keyrings import Keyrings, Masters
from turnlog.log.missing import NOTHING, Missing
from turnlog.log.policy import Policy
from turnlog.log.store_row import open_store_row
from turnlog.runtime.lease import Lease
from turnlog.storage import queries
from turnlog.storage.database import Database
from turnlog.storage.fence import COPYING
from turnlog.storage.query import Row
from turnlog.storage.store_state import stored_fence
from turnlog.storage.transaction import Transaction

# Whose a session has to be: a subject's, nobody's (None), or anyone's (...).
Owner = str | EllipsisType | None


class SessionRef:
    __slots__ = ("is_visible", "lookup", "owner", "seen_redactions", "seen_uid", "session_id")

    def __init__(self, lookup: bytes, session_id: str | None, owner: Owner = ...) -> None:
        self.lookup = lookup  # It finds the session in the database, and names its lock.
        self.session_id = session_id  # None for the admin log
        self.owner = owner
        # For reading only. A session whose uid fails this test reads as one that does not exist.
        self.is_visible: Callable[[Transaction, bytes], bool] | None = None
        self.seen_uid = b""  # the session that had this id when it was last used
        self.seen_redactions: int | None = None  # how many it had when its whole list was last read

    @property
    def subject(self) -> str | None:
        """The subject that a new session is given."""
        return None if self.owner is ... else self.owner


T = TypeVar("T")

RECHECK_SECONDS = 300


class WitnessFailure(Protocol):
    """Why a witness or a timestamp authority did not vouch for a checkpoint."""

    @property
    def what(self) -> str: ...

    @property
    def is_alarm(self) -> bool: ...


class Witnesses(Protocol):
    """Asks a store's witnesses and its timestamp authority to vouch for checkpoints."""

    @property
    def alarms(self) -> list[str]: ...

    @property
    def is_late(self) -> bool: ...

    def ask(self, backend: "Backend", checkpoint: Checkpoint) -> None: ...

    def ask_and_wait(
        self, backend: "Backend", checkpoint: Checkpoint, wait: float
    ) -> Sequence[WitnessFailure]: ...


class Anchor(Protocol):
    """Keeps a store's checkpoints and its ledger of acts outside the database."""

    @property
    def is_behind(self) -> bool:
        """True if the anchor has a checkpoint that the database does not extend."""

    @property
    def is_late(self) -> bool:
        """True if something could not be sent yet."""

    @property
    def may_know_more(self) -> bool:
        """True unless the last look showed that the database has every act of the anchor's."""

    def keep_up(self, backend: "Backend", *, closing: bool = False) -> None:
        """Compares the database with the anchor, and sends what is due.

        With `closing`, any new checkpoint is due. It does not raise if the anchor is away.
        """

    def send_act(self, backend: "Backend", uid: bytes) -> None:
        """Seals one log's new act and sends it, for a caller that may not seal. It never raises."""


class NoAnchor:
    """Stands for the anchor of a store that is only being made or filled."""

    is_behind = is_late = may_know_more = False

    def keep_up(self, backend: "Backend", *, closing: bool = False) -> None:
        pass

    def send_act(self, backend: "Backend", uid: bytes) -> None:
        pass


class Access:
    """What this process remembers of the reads and refusals that it has put on record."""

    def __init__(self) -> None:
        self.recent_reads: dict[object, int] = {}  # with the time of each one's record
        self.is_unrecorded = False  # A read went unrecorded, as the store is read-only.
        self.minute = self.strangers = 0  # refusals of the wrong subject in that minute
        self.records_previews = False  # A dry run that is refused counts as a refusal.
        self.missed = 0  # refusals that the next one's record has to count


class Backend:
    def __init__(
        self,
        database: Database,
        masters: Masters,
        checkpoints: Checkpoints,
        *,
        create: bool,
        memory: Memory,
        mask: Mask | None = None,
    ) -> None:
        row = open_store_row(database, masters, create=create, fresh=not checkpoints.supplied)
        fence = database.read_as_stored(stored_fence)
        if fence and fence.state == COPYING and fence != database.passes:
            raise FormatError(str(fence.refusal()))  # Its reads would be wrong.
        database.read_format()  # before a slow key service, so that no old file stays open
        self.database = database
        self.keyrings = Keyrings(row, masters, database.tenant)
        self.checkpoints = checkpoints
        self.cache = Cache(memory)
        self.policy = Policy(mask)
        self.access = Access()
        self.admin = SessionRef(self.keyrings.latest.lookup(b"admin"), None)
        self.anchor: Anchor = NoAnchor()
        self.missing = NOTHING
        self.witnessing: Witnesses | None = None
        database.store_id = self.keyrings.latest.store_id

    @property
    def is_gone(self) -> bool:
        return self.database.is_gone or self.keyrings.is_replaced

    def missing_only(self, missing: Missing) -> "Backend":
        """Returns a view for a call that has to open what is withheld. It sends no act."""
        view = copy(self)
        view.missing, view.anchor, view.cache = missing, NoAnchor(), Cache(Memory(0))
        return view

    def recheck_key_every(self, seconds: float) -> None:
        """Makes every call depend on an answer of the key service that is at most this old."""

        def prepare() -> Callable[[], None]:
            return partial(unlock, self.database.read_here(lambda tx: tx.rows(queries.STORE)))

        def unlock(rows: list[Row]) -> None:
            try:
                self.keyrings.unlock_again(rows)
            except BaseException:
                self.cache.clear()
                raise

        self.keyrings.lease = Lease(prepare, seconds)
        self.database.require(self.keyrings.lease)

    def ref(self, session_id: str, owner: Owner = ...) -> SessionRef:
        lookup = self.keyrings.latest.lookup(b"session", session_id.encode())
        return SessionRef(lookup, session_id, owner)
