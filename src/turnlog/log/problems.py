"""Lets a call that goes through many sessions pass a damaged one, and still not report success."""

from collections.abc import Callable, Sequence

from turnlog.errors import IncompleteError, TamperError, what_is_wrong
from turnlog.results import Problem

OnProblem = Callable[[Problem], object]

_NAMED_IN_A_MESSAGE = 5


class Problems:
    """The damaged sessions that one call has met."""

    def __init__(self, on_problem: OnProblem | None) -> None:
        self._on_problem = on_problem
        self._found: dict[bytes, Problem] = {}

    def add(self, uid: bytes, error: TamperError) -> None:
        """Names a session once. Call it outside any job, as `on_problem` is the user's code."""
        if uid not in self._found:
            what = what_is_wrong(error)
            self._found[uid] = Problem(uid=uid.hex(), version=None, session_id=None, what=what)
            if self._on_problem:
                self._on_problem(self._found[uid])

    def raise_unless_told(self, results: Sequence[object] = ()) -> None:
        """Raises IncompleteError with the rest of the answer, unless `on_problem` took them."""
        if (found := list(self._found.values())) and not self._on_problem:
            named = "; ".join(map(str, found[:_NAMED_IN_A_MESSAGE]))
            more = len(found) - _NAMED_IN_A_MESSAGE
            error = IncompleteError(
                f"The answer leaves out what is damaged: {named}"
                f"{f'; and {more:,} more' if more > 0 else ''}. All other sessions were read. "
                'Run `turnlog verify`. "After damage" in the manual says what to do next.'
            )
            error.problems, error.results = found, list(results)
            raise error
