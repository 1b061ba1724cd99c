"""Vectors that have a number for each row of a table, and so may be too long for memory."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from arfsynth.core.arrays import Array, Bools, Longs, offsets

_WINDOW = 1 << 20
_WINDOWS_PER_PARTITION = 2


class DiskArray:
    """A vector in a temporary file, which is mapped one window at a time. Its last window stays in memory."""

    def __init__(self, blocks: Iterable[Array] = (), dtype: DTypeLike = np.int32) -> None:
        self._stored, self._last = 0, np.zeros(0, dtype)
        for block in blocks:
            self.extend(block)

    def __len__(self) -> int:
        return self._stored + len(self._last)

    def __getitem__(self, rows: Array) -> Array:
        """Take these rows, none of which is negative."""
        if not self._stored:
            return np.asarray(self._last[rows])
        numbers = (rows // _WINDOW).astype(np.min_scalar_type(len(self) // _WINDOW))  # For a radix sort.
        order, ends = np.argsort(numbers, kind="stable"), offsets(np.bincount(numbers))
        taken = np.empty(len(rows), self._last.dtype)
        for number in np.flatnonzero(np.diff(ends)).tolist():
            own = order[ends[number] : ends[number + 1]]
            taken[own] = self._window(number * _WINDOW)[rows[own] - number * _WINDOW]
        return taken

    def extend(self, values: Array) -> None:
        joined = np.concatenate([self._last, values], dtype=self._last.dtype, casting="unsafe")
        if full := len(joined) // _WINDOW * _WINDOW:
            self._file.write(joined[:full].data)
            self._file.flush()
        self._stored, self._last = self._stored + full, joined[full:].copy()

    def windows(self, row: int = 0) -> Iterator[Array]:
        """Yield writable views, from the one with this row on. Those of two vectors of one length line up."""
        return map(self._window, range(row - row % _WINDOW, self._stored + 1, _WINDOW))

    def whole(self) -> Array:
        return np.concatenate(list(self.windows()))

    def sum(self, of: Callable[[Array], Array] = np.asarray) -> int:
        """Add up the values, or a function of them."""
        return sum(int(of(window).sum()) for window in self.windows())

    def where(self, test: Callable[[Array], Bools]) -> Longs:
        """List the rows whose values pass a test."""
        found = (np.flatnonzero(test(window)) + n * _WINDOW for n, window in enumerate(self.windows()))
        return np.concatenate(list(found))

    def partitions(self) -> Iterator[Callable[[Array], Bools]]:
        """Yield tests that split a vector of hashes into parts, each small enough to sort in memory."""
        mask = 2 ** (len(self) // (_WINDOW * _WINDOWS_PER_PARTITION)).bit_length() - 1
        for part in range(mask + 1):
            yield lambda hashes, part=part: hashes & mask == part  # type: ignore[misc]

    def bincount(self, size: int) -> "DiskArray":
        """Count how often each number from 0 to `size - 1` occurs."""
        counts, step = DiskArray(), 8 * _WINDOW
        for start in range(0, size, step):
            own = np.zeros(min(step, size - start), np.int32)
            for window in self.windows():
                np.add.at(own, window[(window >= start) & (window < start + step)] - start, np.int32(1))
            counts.extend(own)
        return counts

    def _window(self, start: int) -> Array:
        if start == self._stored:
            return self._last
        dtype = self._last.dtype
        return np.asarray(np.memmap(self._file, dtype, "r+", start * dtype.itemsize, _WINDOW))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="arfsynth-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
