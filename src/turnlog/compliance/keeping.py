"""Works out which actors an erasure keeps on a session's events."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from turnlog import arguments
from turnlog.arguments import KeepActors
from turnlog.errors import TamperError
from turnlog.format.events import StoredEvent
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.pinned import ChangedError, pin

Runs = list[list[Any]]  # as `KeptActors` takes them


class UnjudgedActorError(Exception):
    """Someone new has written since the sessions were scanned."""


class Keeper:
    """Applies `keep_actors` to the actors of the sessions that are about to be erased."""

    def __init__(self, keep: KeepActors | None) -> None:
        if isinstance(keep, str | bytes) or not (
            keep is None or callable(keep) or isinstance(keep, Iterable)
        ):
            raise TypeError("keep_actors must be a list of names, or a function that takes a name.")
        if keep is not None and not callable(keep):
            keep = {arguments.text(name, "Each of keep_actors") for name in keep}.__contains__
        self._judge = keep and arguments.blocking_function(keep, "keep_actors")
        self._verdicts: dict[str, bool] = {}
        self._scanned: dict[bytes, tuple[int, Runs]] = {}

    def scan(self, backend: Backend, uids: Iterable[bytes]) -> None:
        """Reads the actors and asks the user's function about each, before any lock is taken."""
        if not (judge := self._judge):
            return
        self._scanned, self._verdicts = {}, {}
        for uid in uids:
            done, runs = 0, Runs()
            # The erasure itself reports damage, and reads what is left under its lock.
            with suppress(TamperError, ChangedError):
                pinned = pin(backend, uid)
                for page in pinned.event_pages():
                    actors = pinned.read(partial(_actors, page))
                    for name in {each for each in actors if each is not None}:
                        if name not in self._verdicts:
                            self._verdicts[name] = bool(judge(name))
                    self._extend(runs, done, actors)
                    done += len(actors)
            self._scanned[uid] = done, runs

    def runs(self, log: Log) -> Runs:
        """Returns the versions and actors to keep. The session's own subject is never kept."""
        if not self._judge:
            return []
        done, scanned = self._scanned.get(log.uid, (0, []))
        runs, subject = [list(run) for run in scanned], log.description().get("subject")
        self._extend(runs, done, _actors([*log.events(done)], log))
        return [run for run in runs if run[2] != subject]

    def _extend(self, runs: Runs, after: int, actors: Iterable[str | None]) -> None:
        for version, actor in enumerate(actors, after + 1):
            if actor is not None and actor not in self._verdicts:
                raise UnjudgedActorError
            if actor is None or not self._verdicts[actor]:
                continue
            if runs and runs[-1][1:] == [version, actor]:
                runs[-1][1] += 1
            else:
                runs.append([version, version + 1, actor])


def _actors(events: Sequence[StoredEvent], log: Log) -> list[str | None]:
    return [each.get("actor") for each in log.details(events)]
