"""Keep out of a model the value labels, as Stata and SPSS have them, that belong to only a few units."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array
from arfsynth.relational.history import Known
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Layout
from arfsynth.tables.codebook import Codebook


def without_rare_labels(layout: Layout, rows: Known, units: Array, settings: Settings) -> Layout:
    """The layout with the labels that k of these rows' `units` have. A column not in `rows` keeps none."""
    columns = dict(layout.columns)
    for name, column in layout.columns.items():
        own = (settings.columns or {}).get(name, ColumnSettings())
        if column.codebook and (settings.protect if own.protect is None else own.protect):
            common = _common_values(rows[name], units, settings.k) if name in rows else set()
            columns[name] = replace(column, codebook=_keeping(column.codebook, common))
    return replace(layout, columns=columns)


def _common_values(values: pa.Array, units: Array, k: int) -> set[object]:
    """Those that k units have. None stands for the missing cell."""
    cells = pa.table({"value": values, "unit": units})
    counts = cells.group_by("value").aggregate([("unit", "count_distinct")])
    return set(counts["value"].filter(np.asarray(counts["unit_count_distinct"]) >= k).to_pylist())


def _keeping(codebook: Codebook, common: set[object]) -> Codebook:
    """A cell holds its code's value or its label, and nothing if the code means missing."""
    return codebook.keeping(
        lambda code: bool(common & ({None} if code.is_missing else {code.value, code.label}))
    )
