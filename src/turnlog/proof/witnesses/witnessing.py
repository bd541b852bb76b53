"""Has checkpoints cosigned and timestamped in the background, so that no seal waits."""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.errors import ClosedError, ReadOnlyError, UnavailableError, safe_to_log
from turnlog.format.checkpoints import Checkpoint, Note
from turnlog.log.backend import Backend
from turnlog.proof.witnesses import troubles
from turnlog.proof.witnesses.attesters import AnotherHistoryError, Attester
from turnlog.proof.witnesses.rows import from_row
from turnlog.results import Witnessed
from turnlog.runtime.forking import ForkAware
from turnlog.runtime.patience import Patience
from turnlog.runtime.scheduler import BackgroundTask
from turnlog.storage import attestation_queries as queries
from turnlog.storage.store_state import stored_fence
from turnlog.storage.transaction import Transaction

logger = logging.getLogger("turnlog")

WAIT_SECONDS = 10
_CLOSING_SECONDS = 2


class Attested(NamedTuple):
    checkpoint: Checkpoint  # with a line for each cosignature
    tokens: list[bytes]
    absent: list[str]
    alarms: list[str]


def attested(backend: Backend, checkpoint: Checkpoint, wait: float = WAIT_SECONDS) -> Attested:
    """Asks the store's witnesses and authority, if it has any, and waits up to `wait` seconds.

    It returns all that is then stored for this very checkpoint. Call it outside any transaction,
    and soon after the seal, as a witness cosigns nothing older than it last saw.
    """
    witnessing = backend.witnessing
    failures = witnessing.ask_and_wait(backend, checkpoint, wait) if witnessing else []
    return Attested(
        *_stored(backend, checkpoint),
        absent=[each.what for each in failures if not each.is_alarm],
        alarms=[each.what for each in failures if each.is_alarm],
    )


def witnessed(backend: Backend, checkpoint: Checkpoint, wait: float) -> Witnessed:
    if not backend.witnessing:
        raise ValueError("The store was opened with no witnesses and no tsa_url.")
    cosigned, tokens, absent, alarms = attested(backend, checkpoint, wait)
    return Witnessed(checkpoint=str(cosigned), timestamps=tokens, absent=absent, alarms=alarms)


def _stored(backend: Backend, checkpoint: Checkpoint) -> tuple[Checkpoint, list[bytes]]:
    keyring, database = backend.keyrings.latest, backend.database
    own = keyring.signer.verifier.alone_on(checkpoint).note
    lines, tokens = list(own.signatures), []
    for row in database.read(lambda tx: tx.rows(queries.AT_SIZE, size=checkpoint.size)):
        found = from_row(keyring, row)
        if found and found.checkpoint.note.body == own.body:
            lines += found.checkpoint.note.signatures
            tokens += found.tokens
        else:
            logger.error("A stored cosignature or timestamp is damaged. Run `turnlog verify`.")
    return replace(checkpoint, note=Note(own.body, list(dict.fromkeys(lines)))), tokens


class _Failure(NamedTuple):
    what: str
    is_alarm: bool = False


@dataclass
class _Question:
    witnessing: "Witnessing"
    backend: Backend
    checkpoint: Checkpoint
    is_awaited: bool
    answered: threading.Event = field(default_factory=threading.Event)
    failure: _Failure | None = None
    first_turn: float | None = None

    def awaits_key(self) -> bool:
        """True if its tenant's key service has yet to answer."""
        self.first_turn = self.first_turn or time.monotonic()
        lease = self.backend.database.lease
        return lease is not None and lease.is_pending(self.first_turn)

    def is_overdue(self) -> bool:
        return time.monotonic() - (self.first_turn or 0) > max(self.backend.database.timeout, 1)


class Line(ForkAware):
    """The questions that wait for one attester. They are asked in the background, in turn."""

    def __init__(self, attester: Attester) -> None:
        self.attester, self.task = attester, BackgroundTask(self._ask_next)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._waiting: OrderedDict[object, _Question] = OrderedDict()

    def put(self, question: _Question) -> None:
        """Queues a question.

        A store's newer checkpoint takes the place of its older one, unless that is awaited.
        """
        key = id(question if question.is_awaited else question.backend)
        with self._lock:
            self._waiting[key] = question
            if question.is_awaited:
                self._waiting.move_to_end(key, last=False)
        self.task.schedule()

    def give_up(self, question: _Question) -> None:
        """Stops waiting for a question.

        It is still asked, but as any other is, so that they do not pile up.
        """
        with self._lock:
            if self._waiting.pop(id(question), None):
                self._waiting.setdefault(id(question.backend), question)

    def _ask_next(self) -> float | None:
        with self._lock:
            if not self._waiting:
                return None
            key, question = self._waiting.popitem(last=False)
        if question.awaits_key() and not question.is_overdue():
            with self._lock:  # The other tenants go first.
                self._waiting.setdefault(key, question)
            return 0.005
        question.witnessing.answer(self.attester, question)
        question.answered.set()
        return 0 if self._waiting else None


def finish(lines: Sequence[Line], by: float = math.inf) -> None:
    """Gives the last checkpoint a moment to be answered before the store closes."""
    deadline = min(time.monotonic() + _CLOSING_SECONDS, by)
    for line in lines:
        line.task.wait(max(deadline - time.monotonic(), 0))


class Witnessing:
    """Where one store stands with each attester. Tenants share the lines."""

    def __init__(
        self, backend: Backend, lines: Sequence[Line], on_alarm: Callable[[str], object] | None
    ) -> None:
        self.lines, self._on_alarm = lines, on_alarm
        self._reached: dict[tuple[Attester, str], int] = {}  # by attester and origin
        self._failures: dict[Attester, _Failure] = {}
        self._alarms: dict[tuple[Attester, str], str] = {}  # until that witness cosigns again
        self._origin, self._size = "", -1  # of the last seal

    @property
    def alarms(self) -> list[str]:
        """A recorded restore starts a new origin, and so answers the alarms of the old one."""
        return [what for (_, origin), what in self._alarms.copy().items() if origin == self._origin]

    @property
    def is_late(self) -> bool:
        """True until every attester has vouched for the last seal."""
        reached = (self._reached.get((line.attester, self._origin), -1) for line in self.lines)
        return min(reached) < self._size

    def ask(self, backend: Backend, checkpoint: Checkpoint) -> None:
        """Queues a new checkpoint for each attester. Every seal calls this."""
        self._origin, self._size = checkpoint.origin, checkpoint.size
        for line in self.lines:
            if self._reached.get((line.attester, checkpoint.origin), -1) < checkpoint.size:
                line.put(_Question(self, backend, checkpoint, is_awaited=False))

    def ask_and_wait(self, backend: Backend, checkpoint: Checkpoint, wait: float) -> list[_Failure]:
        deadline, failures = time.monotonic() + wait, []
        questions = {
            line: _Question(self, backend, checkpoint, is_awaited=True) for line in self.lines
        }
        for line, question in questions.items():
            line.put(question)
        for line, question in questions.items():
            if not question.answered.wait(max(deadline - time.monotonic(), 0)):
                line.give_up(question)
                failures.append(_absent(line.attester, f"it did not answer within {wait:g} s"))
                logger.warning("%s", failures[-1].what)
            elif question.failure:
                failures.append(question.failure)
        return failures

    def answer(self, attester: Attester, question: _Question) -> None:
        """Asks one attester in the background, and notes the outcome. It never raises."""
        backend, size = question.backend, question.checkpoint.size
        place = attester, question.checkpoint.origin
        reached = self._reached.get(place, -1)
        if reached >= size and not question.is_awaited:
            return
        try:
            if question.awaits_key():
                raise UnavailableError("it was not asked, as the key service has not answered")
            backend.database.read(_check_is_live)
            verifier = backend.keyrings.latest.signer.verifier
            attester.ask(backend, verifier.alone_on(question.checkpoint))
        except ClosedError:
            question.failure = _absent(attester, "the store was closed")
            return
        except AnotherHistoryError as error:
            question.failure = _alarm(attester, error)
        except Exception as error:  # A tenant's key function may raise anything.
            question.failure = _absent(attester, safe_to_log(error))
        else:
            self._reached[place] = max(size, reached)
            self._failures.pop(attester, None)
            self._alarms.pop(place, None)
        if question.failure:
            self._report(*place, question.failure)
        if not question.awaits_key():
            _note(attester, question)

    def _report(self, attester: Attester, origin: str, failure: _Failure) -> None:
        """Logs a failure or raises the alarm, once and not again at each seal."""
        is_news = self._failures.get(attester) != failure
        self._failures[attester] = failure
        if not failure.is_alarm:
            logger.log(logging.WARNING if is_news else logging.DEBUG, "%s", failure.what)
        elif (attester, origin) not in self._alarms:
            self._alarms[attester, origin] = failure.what
            logger.critical("%s", failure.what)
            try:
                if self._on_alarm:
                    self._on_alarm(failure.what)
            except Exception:
                logger.exception("on_alarm failed.")


def _note(attester: Attester, question: _Question) -> None:
    """Keeps the outcome for `status`, if the database takes it at once."""
    backend, origin = question.backend, question.checkpoint.origin
    try:
        with Patience(_CLOSING_SECONDS).applied():
            backend.database.read(_check_is_live)
            troubles.note(backend, attester.lookup(backend), origin, question.failure)
    except Exception as error:  # A tenant's key function may raise anything.
        logger.debug("A witness's answer was not noted: %s", safe_to_log(error))


def _check_is_live(transaction: Transaction) -> None:
    """Raises unless this is the live store.

    A backup or a standby lags behind what the witnesses saw, which is no cause for alarm.
    """
    if stored_fence(transaction) or transaction.is_standby():
        raise ReadOnlyError("it was not asked, as this database is not the live store")


def _absent(attester: Attester, cause: object) -> _Failure:
    why = str(cause).rstrip(".")
    return _Failure(f"Nothing came from {attester.name}: {why}. The next seal asks again.")


def _alarm(witness: Attester, cause: object) -> _Failure:
    return _Failure(
        f"The witness {witness.name} has cosigned another history: {cause}. The store was put "
        "back to an older copy or rewritten, or a second copy of it is taking writes. If you "
        "restored it on purpose, call record_restore().",
        is_alarm=True,
    )
