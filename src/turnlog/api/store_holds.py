"""A Store's methods for what keeps data from being destroyed: holds and the minimum retention."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from turnlog import arguments
from turnlog.api.store_base import StoreBase
from turnlog.api.telemetry import all_observed
from turnlog.compliance import guards
from turnlog.compliance.holds import all_holds, set_hold, set_subject_hold
from turnlog.log.scan import OnProblem
from turnlog.results import Hold, Progress


@all_observed
class HoldMethods(StoreBase):
    def hold(
        self,
        session_id: str | int,
        name: str = "default",
        *,
        forks: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Places a legal hold, seals it, and returns the checkpoint.

        With `forks`, it also covers the session's forks and theirs, those made later too.
        """
        terms, name = self._terms(actor, reason), arguments.name(name, "name")
        forks = arguments.flag(forks, "forks")
        return set_hold(self._open(), self._ref(session_id), terms, name, held=True, forks=forks)

    def release(
        self,
        session_id: str | int,
        name: str = "default",
        *,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Lifts one hold, seals that, and returns the checkpoint."""
        terms, name = self._terms(actor, reason), arguments.name(name, "name")
        return set_hold(self._open(), self._ref(session_id), terms, name, held=False)

    def hold_subject(
        self,
        subject: str,
        name: str = "default",
        *,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Places a legal hold on all of a subject's sessions, those begun later too."""
        names = arguments.name(subject, "subject"), arguments.name(name, "name")
        return set_subject_hold(self._open(), self._terms(actor, reason), *names, held=True)

    def release_subject(
        self,
        subject: str,
        name: str = "default",
        *,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Lifts one hold on a subject, seals that, and returns the checkpoint."""
        names = arguments.name(subject, "subject"), arguments.name(name, "name")
        return set_subject_hold(self._open(), self._terms(actor, reason), *names, held=False)

    def holds(
        self, *, progress: Progress | None = None, on_problem: OnProblem | None = None
    ) -> Iterator[Hold]:
        """Yields every hold that is in force: first those on subjects, then those on sessions.

        If it met a damaged session, it then raises IncompleteError, unless `on_problem` is told.
        """
        return all_holds(self._open(), progress, on_problem)

    def set_retention(
        self,
        minimum: timedelta,
        *,
        allow: Iterable[str] = (),
        force: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> str:
        """Sets the age below which nothing is destroyed, seals it, and returns the checkpoint.

        `allow` names the calls that may pass it, if they are given a reason.
        """
        if isinstance(allow, str):
            raise TypeError(f"allow must be a list of names, such as [{allow!r}].")
        calls = [arguments.text(each, "Each of allow") for each in allow]
        terms, minimum = self._terms(actor, reason), arguments.age(minimum, "minimum")
        return guards.set_retention(self._open(), terms, minimum, calls, force=force)

    def retention(self) -> timedelta | None:
        """Returns the minimum retention, if one was ever set."""
        return (
            self._open()
            .database.read(partial(guards.trusted_policy, self._backend))
            .minimum_retention
        )

    def retention_allows(self) -> list[str]:
        """Returns the calls that may pass the minimum retention."""
        return (
            self._open()
            .database.read(partial(guards.trusted_policy, self._backend))
            .may_pass_retention
        )
