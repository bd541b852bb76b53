"""The newest checkpoint that a store has seen, and handing it to the application."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from turnlog.format.checkpoints import Checkpoint
from turnlog.runtime.forking import ForkAware

logger = logging.getLogger("turnlog")


class Checkpoints(ForkAware):
    def __init__(
        self,
        supplied: Checkpoint | None,
        on_checkpoint: Callable[[str], object] | None,
        timeout: float,
    ) -> None:
        self.supplied = supplied
        self.trusted = supplied  # Nothing that contradicts it is signed or destroyed.
        self._replaced: deque[tuple[float, Checkpoint | None]] = deque(maxlen=64)
        self._on_checkpoint = on_checkpoint
        self._handed_over: Checkpoint | None = None
        self._timeout = timeout
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._trusting, self._handing_over = threading.Lock(), threading.RLock()

    def trust(self, checkpoint: Checkpoint) -> None:
        with self._trusting:  # Sealers on two threads can finish out of order.
            if self.trusted is None or checkpoint.size >= self.trusted.size:
                if checkpoint != self.trusted:
                    self._replaced.append((time.monotonic(), self.trusted))
                self.trusted = checkpoint

    def trusted_at(self, moment: float) -> Checkpoint | None:
        """Returns what was trusted at a recent time, as a snapshot from then lacks later seals."""
        with self._trusting:
            return next((old for when, old in self._replaced if when > moment), self.trusted)

    def forget(self) -> None:
        with self._trusting:
            self.supplied = self.trusted = None
            self._replaced.clear()

    def hand_over(self) -> None:
        """Gives the newest checkpoint to `on_checkpoint`, one call at a time, so that an older one
        never replaces it.
        """
        if self._on_checkpoint is None:
            return
        try:
            if not self._handing_over.acquire(timeout=self._timeout):
                logger.error("on_checkpoint has not returned. The next seal will call it again.")
            elif self.trusted not in (None, self._handed_over):
                earlier, self._handed_over = self._handed_over, self.trusted
                try:
                    self._on_checkpoint(str(self._handed_over))
                except Exception:
                    self._handed_over = earlier
                    logger.exception("on_checkpoint failed. The next seal will call it again.")
        finally:
            with suppress(RuntimeError):  # It was not acquired.
                self._handing_over.release()
