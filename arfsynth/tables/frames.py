"""Tables in memory: pandas DataFrames and numpy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa


def from_memory(table: Any) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    if isinstance(table, np.ndarray):
        return pa.table({str(index): column for index, column in enumerate(table.T)})
    found = pa.Table.from_pandas(table.rename(columns=str), preserve_index=False)
    return found.cast(
        pa.schema([f.with_type(pa.string()) if f.type == pa.large_string() else f for f in found.schema])
    )


def to_frame(table: pa.Table) -> Any:
    return table.to_pandas()


def keep_pandas_out() -> None:
    """Stop pyarrow from importing pandas."""
