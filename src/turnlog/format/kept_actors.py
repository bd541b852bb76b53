"""The actors that an erase event keeps on the events before it."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import Any


class KeptActors:
    """`runs` are `[first version, last version + 1, actor]`, in order."""

    def __init__(self, runs: Sequence[Sequence[Any]]) -> None:
        self._runs = runs

    def details(self, version: int) -> dict[str, Any]:
        index = bisect_right(self._runs, version, key=itemgetter(0)) - 1
        is_kept = index >= 0 and version < self._runs[index][1]
        return {"actor": self._runs[index][2]} if is_kept else {}
