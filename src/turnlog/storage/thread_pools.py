"""The threads that work for a store, or for all of a `Tenants`' stores, and their queues."""

import threading
import time
import weakref
from typing import NamedTuple

from turnlog.errors import closed_error
from turnlog.runtime.calls import Call
from turnlog.runtime.forking import ForkAware
from turnlog.runtime.lanes import Commit, Lanes
from turnlog.runtime.lease import Lease
from turnlog.runtime.workers import Workers, wait_until_idle
from turnlog.storage.snapshot import Snapshot


class _Pools(NamedTuple):
    """The pools, in the order in which they hand work on."""

    store_jobs: Workers  # for `Store.aio`, whose work may be long
    tasks: Workers  # async calls of several steps, which wait for reads and writes
    readers: Workers  # for async calls
    blocking_readers: Workers  # apart, so that store-wide work holds up no async call
    writers: Workers
    retriers: Workers


class ThreadPools(ForkAware):
    def __init__(self, timeout: float, *, one_writer: bool, commits_together: bool) -> None:
        self._timeout, self._one_writer = timeout, one_writer
        self._largest_group = 256 if commits_together else 1
        self._closing = self._refusing = False
        self.leases: weakref.WeakKeyDictionary[Lease, None] = weakref.WeakKeyDictionary()
        self._start()
        self.watch_forks()

    def _start(self) -> None:
        """Makes whatever a forked child cannot inherit."""
        writers = Workers(1 if self._one_writer else 6)
        retriers = writers if self._one_writer else Workers(3)
        self.pools = _Pools(Workers(32), Workers(32), Workers(4), Workers(6), writers, retriers)
        self._lanes = Lanes(writers, retriers, self._timeout, largest_group=self._largest_group)
        self.snapshots: weakref.WeakSet[Snapshot] = weakref.WeakSet()
        self._dismiss = weakref.finalize(self, _dismiss, self.pools)
        self._dismiss.atexit = False

    def after_fork_in_child(self) -> None:
        for snapshot in self.snapshots:
            snapshot.disown()
        if self._dismiss.detach():
            self._start()

    def check_open(self) -> None:
        if self._closing:
            raise closed_error()

    def submit(self, call: Call, lane: object, commit: Commit) -> None:
        if self._refusing:
            raise closed_error()
        if call.workers is self.pools.writers:
            self._lanes.submit(lane, call, commit)
        else:
            call.workers.submit(call.run)

    def wait_for_writes(self, until: float) -> None:
        """Waits until no write is under way or queued, or until that time."""
        pools = self.pools.store_jobs, self.pools.tasks, self.pools.writers, self.pools.retriers
        while any(each.unfinished for each in pools) and time.monotonic() < until:
            time.sleep(0.002)

    def close(self) -> None:
        """Ends the threads, once the calls that are under way or queued have run to their end."""
        self._closing, deadline = True, time.monotonic() + self._timeout
        if not self._dismiss.alive:
            return
        self._finish(self.pools.store_jobs, self.pools.tasks)
        while time.monotonic() < deadline and any(
            each.is_open and each.thread != threading.get_ident() for each in self.snapshots
        ):
            time.sleep(0.002)
        self._refusing = True
        self._finish(*self.pools)
        while self._lanes.in_use():  # A blocked lane that comes free goes back to the writers.
            wait_until_idle(*self.pools)
        for snapshot in list(self.snapshots):
            snapshot.end()
        self._dismiss()
        for workers in self.pools:
            workers.join()

    def _finish(self, *pools: Workers) -> None:
        """Waits for the pools' calls, also those that wait for a tenant's key."""
        wait_until_idle(*pools)
        for reference in self.leases.keyrefs():  # A WeakSet could change under the loop.
            while (lease := reference()) and lease.holds_calls():
                time.sleep(0.002)
        wait_until_idle(*pools)


def _dismiss(threads: _Pools) -> None:
    for workers in threads:
        workers.dismiss()
