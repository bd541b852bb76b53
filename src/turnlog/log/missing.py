"""What a store's anchor records and its database lacks, as after a restore.

Until `record_restore` repeats those acts, everything that opens, guards or resumes a session
consults this.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turnlog.format.events import ADMIN_UID

Names = frozenset[bytes]


class Missing(NamedTuple):
    """The effect of the missing acts. Holds and subjects go by their lookups."""

    withheld: frozenset[bytes] = frozenset()  # sessions that were erased or redacted
    redacted_acts: frozenset[int] = frozenset()  # versions in the admin log
    unnamed_acts: frozenset[int] = frozenset()  # those of them that lost a subject's name
    releases: frozenset[tuple[bytes, bytes]] = frozenset()  # each a uid or a subject, and a name
    holds: Mapping[bytes, Names] = {}  # by uid
    holds_on_forks: Mapping[bytes, Names] = {}  # by uid
    holds_on_subjects: Mapping[bytes, Names] = {}
    used_pauses: frozenset[tuple[bytes, int]] = frozenset()  # each a uid and a version
    retention: dict[str, Any] | None = None  # the details of the newest change
    policy: dict[str, Any] | None = None  # likewise
    erased_ids: frozenset[bytes] = frozenset()  # of sessions that are newer than the database
    is_incomplete: bool = False  # More was done, in a ledger that the database does not know of.
    withholds_all: bool = False  # for that reason, or as the whole store was destroyed

    @property
    def withholds_any(self) -> bool:
        return bool(self.withheld or self.withholds_all)

    def withholds(self, uid: bytes) -> bool:
        return uid in self.withheld or (self.withholds_all and uid != ADMIN_UID)


NOTHING = Missing()
