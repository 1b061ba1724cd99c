"""Tables in memory: pandas DataFrames, numpy arrays, and whatever offers an Arrow stream."""

import json
import sys
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import in_one_piece, plain
from arfsynth.core.errors import DataError, warn
from arfsynth.io.layout import check_names, with_plain_strings
from arfsynth.io.source import ReadContext, Source
from arfsynth.io.typed import as_cells, bare_text, open_arrow

if TYPE_CHECKING:
    import pandas as pd

_AS_TEXT = ("period", "interval", "boolean", "timedelta64", "date")
_INFERRED = ("object", "bool", "int64", "float64")  # The dtypes that pandas chooses by the values.
_PYARROW_BOUND = 32  # From this release on, check `keep_pandas_out` against pyarrow again.


class ArrowStream(Protocol):
    """An Arrow table, a Polars frame, a DuckDB relation, and so on."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def open_memory(table: object, context: ReadContext) -> Source:
    converted = _to_arrow(table, context)
    saved = converted.schema.pandas_metadata if context.is_private and converted is not table else None
    # One row can decide the dtypes that pandas infers, so a private fit gets those columns as text.
    columns = (saved or {}).get("columns", ())
    chosen = (c for c in columns if c["numpy_type"] in _INFERRED or c["pandas_type"] == "datetime")
    details = {column["field_name"]: {"stored_type": ""} for column in chosen}
    for name in details:
        text = plain(as_cells(converted[name]))
        converted = converted.set_column(converted.column_names.index(name), name, text)
    return open_arrow(converted, context, details)


def to_frame(table: pa.Table) -> "pd.DataFrame":
    """Convert to a DataFrame, with the index, labels and dtypes of any that the table came from."""
    import pandas as pd

    saved = table.schema.pandas_metadata or {}
    backed = {c["field_name"] for c in saved.get("columns", ()) if c["numpy_type"].endswith("[pyarrow]")}
    for column in saved["columns"] if backed else ():  # Arrow cannot parse the names of all its dtypes.
        column["numpy_type"] = "object" if column["field_name"] in backed else column["numpy_type"]
    frame = (table.replace_schema_metadata({"pandas": json.dumps(saved)}) if backed else table).to_pandas()
    names = [name for name in table.column_names if name not in saved.get("index_columns", ())]
    for position, name in enumerate(names):
        column = table[name]
        type = column.type
        if name in backed:
            frame.isetitem(position, pd.arrays.ArrowExtensionArray(column))
        elif pa.types.is_integer(type) and column.null_count:  # Floats would lose digits above 2^53.
            dtype = pd.api.types.pandas_dtype(str(type).replace("int", "Int").replace("u", "U"))
            frame.isetitem(position, dtype.__from_arrow__(column))
        elif type == pa.uuid() or pa.types.is_struct(type):
            frame.isetitem(position, np.array(column.to_pylist(), object))
        elif pa.types.is_dictionary(type) and getattr(type.value_type, "tz", None):
            levels = frame.iloc[:, position].array
            zoned = pd.to_datetime(levels.categories, utc=True).tz_convert(type.value_type.tz)
            frame.isetitem(position, levels.rename_categories(zoned))
    with suppress(KeyError, IndexError, TypeError, ValueError):  # If columns were added, labels stay text.
        for kind in saved["column_indexes"][0]["metadata"]["labels"]:
            frame.columns = _labels_from_text(frame.columns, kind).rename(frame.columns.name)
    return frame


def to_kind_of(original: object, table: pa.Table) -> Any:
    """Convert to an Arrow table or a Polars frame if `original` is one, and else to a pandas frame."""
    polars = sys.modules.get("polars")
    if polars and isinstance(original, polars.DataFrame):
        ordered = [field.name for field in table.schema if getattr(field.type, "ordered", False)]
        enums = {name: polars.Enum(in_one_piece(table[name]).dictionary.to_pylist()) for name in ordered}
        return polars.from_arrow(table).cast(enums)
    return table if isinstance(original, pa.Table) else to_frame(table)


def keep_pandas_out() -> None:
    """Stop pyarrow from importing pandas, which is slow, merely to ask whether a list is a Series.

    That saves 0.35 s. pyarrow has no setting for it, but asks once and remembers the answer, so call this
    only in a process that will not be handed DataFrames.
    """
    if int(pa.__version__.partition(".")[0]) >= _PYARROW_BOUND:
        return
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _to_arrow(table: object, context: ReadContext) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    pandas = sys.modules.get("pandas")
    if hasattr(table, "__arrow_c_stream__") and not (pandas and isinstance(table, pandas.DataFrame)):
        return pa.RecordBatchReader.from_stream(table).read_all()
    import pandas as pd

    if isinstance(table, np.ndarray) and table.ndim == 2:
        like = context.like
        names = list(like.columns) if like and len(like.columns) == table.shape[1] else None
        table = pd.DataFrame(table, columns=names).infer_objects()
    if not isinstance(table, pd.DataFrame):
        kind = type(table).__name__
        raise DataError(f"a path, a DataFrame, an Arrow stream or a 2-D array is needed, not this {kind}.")
    return _from_frame(table, context)


def _from_frame(frame: "pd.DataFrame", context: ReadContext) -> pa.Table:
    check_names([str(label) for label in frame.columns])
    # An index without a name only numbers the rows, unless it was saved with the earlier table.
    is_named = any(name is not None and name not in frame.columns for name in frame.index.names)
    keep_index = is_named or (context.like is not None and "__index_level_0__" in context.like.columns)
    frame = frame.copy(deep=False)
    if not keep_index:
        frame.index = range(len(frame))
    frame.columns, labels = _storable_labels(frame.columns)
    uuids = []
    for position, (label, column) in enumerate(frame.items()):
        cells = column.dropna() if column.dtype == object and not context.is_private else ()
        if len(cells) and all(isinstance(cell, uuid.UUID) for cell in cells):
            uuids.append(position)
            frame.isetitem(position, column.map(lambda cell: cell.bytes, na_action="ignore"))
        elif column.dtype == object and context.is_private:
            frame.isetitem(position, column.map(bare_text, na_action="ignore").astype(object))
        elif column.dtype.kind == "O" or hasattr(column, "sparse"):
            frame.isetitem(position, _storable(label, column))
    table = pa.Table.from_pandas(frame, preserve_index=keep_index or None, nthreads=1)
    for position in uuids:
        cells = table[position].cast(pa.binary(16)).cast(pa.uuid())
        table = table.set_column(position, table.column_names[position], cells)
    if labels:
        saved = table.schema.pandas_metadata
        saved["column_indexes"][0]["metadata"] = {"labels": labels}
        table = table.replace_schema_metadata({"pandas": json.dumps(saved)})
    return table.cast(with_plain_strings(table.schema))


def _storable(label: object, column: "pd.Series") -> Any:
    """Convert a column to a form that Arrow has a flat type for."""
    import pandas as pd

    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.IntervalDtype):
        return column.astype(object).map(str, na_action="ignore")
    if isinstance(column.dtype, pd.CategoricalDtype):
        is_odd = column.cat.categories.inferred_type.startswith(("interval", "period", "mixed"))
        return column.cat.rename_categories(str) if is_odd else column
    try:
        if column.dtype == object:
            pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cause = "its values have no one type"
        warn(f"column {label!r} is read as text, since {cause}. Set its type to settle it.")
        return column.map(str, na_action="ignore")
    return column


def _storable_labels(labels: "pd.Index") -> tuple["pd.Index", list[str]]:
    """Convert column labels to ones that Arrow can restore, and list the kinds that undo that."""
    if labels.nlevels > 1:
        return labels, []
    if labels.inferred_type == "categorical":
        plain, kinds = _storable_labels(labels.astype(labels.categories.dtype))
        return plain, [*kinds, "categorical"]
    if labels.inferred_type in _AS_TEXT:
        kind = str(labels.dtype) if labels.inferred_type == "period" else labels.inferred_type
        return labels.astype(object).map(str), [kind]
    return labels.map(str) if labels.inferred_type.startswith("mixed") else labels, []


def _labels_from_text(labels: "pd.Index", kind: str) -> "pd.Index":
    import pandas as pd

    match kind:
        case "categorical":
            return pd.CategoricalIndex(labels, categories=labels.rename(None))
        case "boolean":
            return pd.Index([{"True": True, "False": False}[label] for label in labels])
        case "timedelta64":
            return pd.to_timedelta(labels)
        case "date":
            return pd.Index(pd.to_datetime(labels, format="ISO8601").date)
        case "interval":
            sides = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}
            closed = sides[labels[0][0] + labels[0][-1]]
            ends = zip(*(label[1:-1].split(", ") for label in labels), strict=True)
            return pd.IntervalIndex.from_arrays(*(pd.to_numeric(list(end)) for end in ends), closed=closed)
    return pd.PeriodIndex(labels, dtype=kind)
