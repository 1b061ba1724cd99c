"""An open table, read in parts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from arfsynth.tables.layout import Layout


@dataclass(frozen=True)
class Part:
    offset: int
    table: pa.Table

    def read(self) -> pa.Table:
        return self.table

    def read_verbatim(self) -> pa.Table:
        return self.table


@dataclass(frozen=True)
class Source:
    name: str
    layout: Layout
    rows: int
    parts: Callable[[], Iterator[Part]]

    @property
    def schema(self) -> pa.Schema:
        return self.layout.schema
