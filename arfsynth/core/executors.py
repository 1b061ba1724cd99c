"""Run tasks on threads or a cluster, and report progress.

A task is a module-level function of an item and of values that all tasks share.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from arfsynth.core.errors import UsageError

T = TypeVar("T")


class Progress:
    """Reports nothing. The command line shows bars instead."""

    def track(self, steps: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
        """Yield the steps of the stage called `what`, reporting each."""
        yield from steps

    @contextmanager
    def stage(self, what: str) -> Iterator[None]:
        """Report a stage that has no steps to count."""
        for _ in self.track([None], what):
            yield


SILENT = Progress()


R = TypeVar("R")
_MOST_THREADS = 1024  # Each one reads a part ahead.
_MOST_CALLERS = 4  # Each one holds a table's sample.

_NO_DASK = "--cluster needs Dask: pip install 'arfsynth[cluster]'"


class Executor(Protocol):
    """Runs tasks. What `share` and `collect` return may only be handed on to tasks."""

    callers: int
    """How many threads may hand it tasks at once."""

    def share(self, value: T) -> T:
        """Send a large value to the workers once."""

    def map(self, task: Callable[..., R], items: Iterable[Any], *shared: Any) -> Iterator[R]:
        """Yield `task(item, *shared)` for each item, in order, and never far ahead of the consumer."""

    def collect(
        self, combine: Callable[[list[R]], T], task: Callable[..., R], items: Iterable[Any], *shared: Any
    ) -> T:
        """Combine the results of `map` into a value that stays with the workers."""


class Threads:
    """The executor of one machine. Kernels and Arrow release the GIL."""

    def __init__(self, threads: ThreadPoolExecutor, ahead: int) -> None:
        self._threads, self._ahead = threads, ahead
        self.callers = min(ahead - 1, _MOST_CALLERS)

    def share(self, value: T) -> T:
        return value

    def map(self, task: Callable[..., R], items: Iterable[Any], *shared: Any) -> Iterator[R]:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(self._threads.submit(task, item, *shared))
            while running and (len(running) > self._ahead or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def collect(
        self, combine: Callable[[list[R]], T], task: Callable[..., R], items: Iterable[Any], *shared: Any
    ) -> T:
        return combine(list(self.map(task, items, *shared)))


@contextmanager
def open_executor(jobs: int | None = None, cluster: str | None = None) -> Iterator[Executor]:
    """Start threads on this machine, or connect to the Dask scheduler at the address `cluster`."""
    # BLAS's own threads would compete with ours, and their number could change the rounding.
    with threadpool_limits(1, "blas"):
        if cluster:
            try:
                from arfsynth.core.cluster import open_cluster
            except ImportError:
                raise UsageError(_NO_DASK) from None
            with open_cluster(cluster) as workers:
                yield workers
        else:
            jobs = min(jobs or usable_cores(), _MOST_THREADS)
            with _open_threads(jobs) as threads:
                yield Threads(threads, ahead=jobs + 1)


def side_by_side(work: Callable[[T], object], needs: Mapping[T, Collection[T]], most: int) -> Iterator[T]:
    """Do the work on each key once it is done on those that the key needs. Yields the keys as they end."""
    if min(most, len(needs)) < 2:
        for key in needs:
            work(key)
            yield key
        return
    (order := TopologicalSorter(needs)).prepare()
    running: dict[Future[object], T] = {}
    with _open_threads(most) as threads:
        while order.is_active():
            running |= {threads.submit(work, key): key for key in order.get_ready()}
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                ended.result()
                order.done(running[ended])
                yield running.pop(ended)


def on_threads(work: Callable[[T], R], items: Iterable[T], most: int) -> list[R]:
    """Map within a task, where the other workers would wait for it."""
    with _open_threads(most) as threads:
        return list(threads.map(work, items))


def read_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, fetching each on another thread while the last is in use. None ends them."""
    remaining = iter(items)
    with _open_threads(1) as reader:
        coming = reader.submit(next, remaining, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, remaining, None)
            yield item


def on_long_stack(function: Callable[..., R], *arguments: Any) -> R:
    """Call a function that recurses deeply, as imports and the compiler do, below one very large frame.

    CPython maps its stack in chunks of 16 KiB, and maps and unmaps one at each call that crosses an end.
    A large frame gets a chunk of twice its size, so the calls below it never do.
    """
    return function(*arguments)


on_long_stack.__code__ = on_long_stack.__code__.replace(co_stacksize=1 << 16)


def usable_cores() -> int:
    """Count the cores that this process may use, under its affinity and its control group's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # There is no such file, or the quota is "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@contextmanager
def _open_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Start threads that a failure or a signal does not wait for."""
    threads = ThreadPoolExecutor(count)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
