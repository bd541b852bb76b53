"""The newest checkpoint that a store has seen, and handing it to the application."""

import logging
import threading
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
                self.trusted = checkpoint

    def forget(self) -> None:
        self.supplied = self.trusted = None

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
