"""The executor of a Dask cluster.

Nothing is scattered. Every value is the result of a task that the scheduler remembers, so whatever is
lost with a worker is computed again.
"""

import importlib.metadata
import pickle
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

import dask
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError
from threadpoolctl import threadpool_limits

from arfsynth.core import __version__
from arfsynth.core.errors import ArfsynthError, DataWarning

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 1.0
_HEAVY_BYTES = 1 << 20  # A task this large carries rows, as those of a CSV file do.
_LOST_CONTACT = (CancelledError, CommClosedError, ConnectionError, TimeoutError)
_warned = threading.local()


@dataclass
class _Outcome:
    value: Any
    warnings: list[str]


class Cluster:
    """Runs tasks on the workers of one scheduler."""

    callers = 1

    def __init__(self, client: Client, address: str, timeout: float) -> None:
        self._client, self._address, self._timeout = client, address, timeout
        self._count_threads()

    def share(self, value: T) -> T:
        return cast(T, self._submit(pickle.dumps((_itself, value)), []))

    def map(self, task: Callable[..., R], items: Iterable[Any], *shared: Any) -> Iterator[R]:
        return (self._fetch(future) for future, _ in self._finished(task, items, shared))

    def collect(
        self, combine: Callable[[list[R]], T], task: Callable[..., R], items: Iterable[Any], *shared: Any
    ) -> T:
        # The scheduler would otherwise remember every row, rather than the little that is kept of them.
        results = [
            self.share(self._fetch(future)) if size > _HEAVY_BYTES else future
            for future, size in self._finished(task, items, shared)
        ]
        return cast(T, self._submit(pickle.dumps((_combine, combine)), results))

    def _finished(
        self, task: Callable[..., Any], items: Iterable[Any], shared: Iterable[Any]
    ) -> Iterator[tuple[Future, int]]:
        """Run the tasks, and yield each finished future in order, with the bytes that were sent for it."""
        arguments = [value if isinstance(value, Future) else self.share(value) for value in shared]
        running: deque[tuple[Future, int]] = deque()
        for item in items:
            call = pickle.dumps((task, item))
            running.append((self._submit(call, arguments), len(call)))
            while running and (len(running) > 2 * self._threads or running[0][0].done()):
                self._wait(running[0][0])
                yield running.popleft()
        while running:
            self._wait(running[0][0])
            yield running.popleft()

    def _submit(self, call: bytes, arguments: list[Future]) -> Future:
        """Submit a call, which is pickled so that Dask neither looks inside it nor logs it."""
        with self._explaining_errors():
            return self._client.submit(_run, _Opaque(call), *arguments, pure=False)

    def _wait(self, future: Future) -> None:
        with self._explaining_errors():
            while True:
                if time.monotonic() - self._counted > _POLL_SECONDS:
                    self._count_threads()
                with suppress(TimeoutError):
                    failure = future.exception(_POLL_SECONDS)
                    break
            if failure:
                raise failure

    def _fetch(self, future: Future) -> Any:
        while True:
            with self._explaining_errors(), suppress(TimeoutError):
                outcome = future.result(self._timeout)
                break
            self._count_threads()  # The result went with its worker, which may have been the last.
        for message in outcome.warnings:
            warnings.warn(message, DataWarning, stacklevel=2)
        return outcome.value

    def _count_threads(self) -> None:
        """Count the workers' threads. Raise if no task can run for long, where Dask would wait for ever."""
        deadline = time.monotonic() + self._timeout
        with self._explaining_errors():
            while obstacle := self._obstacle(workers := self._ask("identity")["workers"]):
                if time.monotonic() > deadline:
                    raise ArfsynthError(obstacle)
                time.sleep(_POLL_SECONDS / 10)
        self._threads = sum(each["nthreads"] for each in workers.values())
        self._counted = time.monotonic()

    def _obstacle(self, workers: dict[str, Any]) -> str | None:
        """Describe what keeps our tasks from running, if anything. A worker short of memory pauses."""
        if not workers:
            return (
                f"the scheduler at {self._address} has had no workers for {self._timeout:g} s. "
                f"Start one with `dask worker {self._address}`."
            )
        # One that still runs a task may free its memory afterwards.
        stuck = [
            address
            for address, worker in workers.items()
            if worker["status"] == "paused" and not worker["metrics"].get("task_counts", {}).get("executing")
        ]
        if stuck and len(stuck) < len(workers):
            assigned = self._ask("processing", workers=stuck)
            stuck = [each for each, keys in assigned.items() if any(_run.__name__ in key for key in keys)]
        if not stuck:
            return None
        return (
            f"the worker at {stuck[0]} has been paused for {self._timeout:g} s, as it is short of memory. "
            "Restart it with a higher --memory-limit, or with fewer --nthreads."
        )

    def _ask(self, question: str, **details: Any) -> Any:
        ask = getattr(self._client.scheduler, question)
        return self._client.sync(ask, callback_timeout=self._timeout, **details)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker:
            raise ArfsynthError("several workers died on one task. Give each thread more memory.") from None
        except ArfsynthError:
            raise
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, _LOST_CONTACT):
                raise
            raise ArfsynthError(f"lost the scheduler at {self._address}.") from None


@contextmanager
def open_cluster(address: str) -> Iterator[Cluster]:
    """Connect with Dask's own settings for TLS and for how long to wait."""
    timeout = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    try:
        client = Client(address, timeout=timeout, set_as_default=False, name="arfsynth")
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise ArfsynthError(
            f"cannot reach a Dask scheduler at {address} ({cause}). Check the address, and TLS if it is used."
        ) from None
    try:
        cluster = Cluster(client, address, timeout)
        _check_versions(client)
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            yield cluster
    finally:
        with suppress(Exception):  # The scheduler may be gone.
            client.close(_POLL_SECONDS)


def _check_versions(client: Client) -> None:
    for worker, version in client.run(importlib.metadata.version, "arfsynth", on_error="return").items():
        if version != __version__ and not isinstance(version, OSError):  # That one has just died.
            raise ArfsynthError(f"the worker at {worker} lacks arfsynth {__version__}. Install it there.")


@dataclass(repr=False)
class _Opaque:
    call: bytes


def _run(opaque: _Opaque, *arguments: _Outcome) -> _Outcome:
    task, item = pickle.loads(opaque.call)
    _prepare_worker()
    _warned.messages = []
    value = task(item, *(argument.value for argument in arguments))
    return _Outcome(value, _warned.messages)


@cache
def _prepare_worker() -> None:
    """Give BLAS one thread, as on one machine, and keep each task's warnings for the client."""
    threadpool_limits(1, "blas")
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is DataWarning and hasattr(_warned, "messages"):
            _warned.messages.append(str(message))
        else:
            show(message, category, *place)

    warnings.simplefilter("always", DataWarning)
    warnings.showwarning = cast(Any, keep)


def _itself(value: T) -> T:
    return value


def _combine(combine: Callable[[list[R]], T], *results: R) -> T:
    return combine(list(results))
