"""One unchanging view of the database, for work that takes long and calls the user's functions."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Self

from turnlog.errors import ClosedError, UnavailableError
from turnlog.storage.query import Query, Row
from turnlog.storage.transaction import Transaction

_Begun = tuple[AbstractContextManager[Transaction], Transaction]

_inherited: list[_Begun] = []  # A forked child must not end its parent's transactions.


class Snapshot:
    """Between two statements it holds no thread, and holds up no `os.fork`."""

    writing = False

    def __init__(
        self,
        on_a_worker: Callable[[Callable[[], Any]], Any],
        clean_up: Callable[[Callable[[], Any]], None],
        begin: Callable[[], _Begun],
        explain: Callable[[Any], Exception],
        driver_error: type[Exception],
        drop_inherited: Callable[[Transaction], None],
        between_forks: AbstractContextManager[None],
    ) -> None:
        self.thread = threading.get_ident()
        self._on_a_worker = on_a_worker
        self._clean_up = clean_up
        self._begin = begin
        self._explain = explain
        self._driver_error = driver_error
        self._drop_inherited = drop_inherited
        self._between_forks = between_forks
        self._begun: _Begun | None = None
        self._ended = False
        self._in_use = threading.Lock()  # An interrupted caller leaves its statement running.

    @property
    def is_open(self) -> bool:
        return not self._ended

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._ended:
            self._ended = True
            with suppress(ClosedError):  # Closing the store ends it.
                self._clean_up(self.end)

    def rows(self, query: Query, **values: Any) -> list[Row]:
        rows: list[Row] = self._ask(lambda transaction: transaction.rows(query, **values))
        return rows

    def has_table(self, name: str) -> bool:
        return bool(self._ask(lambda transaction: transaction.has_table(name)))

    def is_standby(self) -> bool:
        return bool(self._ask(lambda transaction: transaction.is_standby()))

    def end(self) -> None:
        with self._in_use, self._between_forks:
            self._ended, begun, self._begun = True, self._begun, None
            if begun:
                begun[0].__exit__(None, None, None)

    def disown(self) -> None:
        self._ended, begun, self._begun = True, self._begun, None
        self._in_use = threading.Lock()
        if begun:
            _inherited.append(begun)
            self._drop_inherited(begun[1])

    def _ask(self, question: Callable[[Transaction], Any]) -> Any:
        def work() -> Any:
            with self._in_use:
                if self._ended:
                    raise UnavailableError("This read began before a fork or a close. Start again.")
                self._begun = self._begun or self._begin()
                try:
                    with self._between_forks:
                        return question(self._begun[1])
                except self._driver_error as error:
                    raise self._explain(error) from None

        return self._on_a_worker(work)
