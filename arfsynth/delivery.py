"""Where the batches of an output go. Workers `prepare` them side by side, and one thread `accept`s them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from arfsynth.settings.files import WriteSettings
from arfsynth.tables import Layout, open_writer

Prepare: TypeAlias = Callable[[pa.Table, int], Any]
"""Takes a batch, and a number that puts it in order among the others."""


class Delivery(NamedTuple):
    """The two halves of writing."""

    prepare: Prepare
    accept: Callable[[Any], None]


def as_table(table: pa.Table, _: int) -> pa.Table:
    """The `Prepare` of a caller that wants the tables themselves."""
    return table


@contextmanager
def open_delivery(
    path: str, schema: pa.Schema, layout: Layout, writing: WriteSettings, cluster: str | None
) -> Iterator[Delivery]:
    """Deliver to a file, or to standard output."""
    with open_writer(path, schema, layout, writing) as writer:
        yield Delivery(lambda table, _: writer.encode(table), writer.write)
