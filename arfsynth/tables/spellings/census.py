"""What a column of text holds, summed over its batches in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.tables.spellings.durations import count_over_59
from arfsynth.tables.spellings.levels import Levels
from arfsynth.tables.spellings.moments import FormatCounts
from arfsynth.tables.spellings.number_matching import Extremes
from arfsynth.tables.spellings.shapes import MAX_SHAPES, Shapes, count_shapes
from arfsynth.tables.spellings.strings import narrow

# Among typed values these mean missing. Among text they are values: NA is Namibia.
PROGRAM_MARKERS = ("NA", "NaN", "nan", "NaT", "<NA>", "NULL", "null", "\\N")  # Too usual to warn of.
OTHER_MARKERS = (
    *("N/A", "n/a", "N/a", "n.a.", "N.A.", "na", "NAN", "Null", "None", "none", "nil", "missing"),
    *("-", "--", "–", "—", ".", "..", "?"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)


class Census:
    """Counts of a column's missing markers, shapes and date formats. Batch boundaries never change them."""

    def __init__(self, missing: Sequence[str], formats: FormatCounts) -> None:
        self.missing = ("", *missing)
        self.markers: Counter[str] = Counter()  # Cells that are missing, or may be.
        self.shapes: Shapes | None = Counter()  # Of the other cells. None once they can only be text.
        self.extremes = Extremes()
        self.formats = formats
        self.levels = Levels()
        self.over_59 = 0  # Cells such as 1:75.
        self._markers = pa.array([*self.missing, *PROGRAM_MARKERS, *OTHER_MARKERS])

    def add(self, cells: pa.DictionaryArray) -> None:
        """Count a batch of trimmed cells."""
        counts = np.bincount(cells.indices.drop_null().to_numpy(), minlength=len(cells.dictionary))
        if cells.null_count:
            self.markers[""] += cells.null_count
        is_marker = pc.is_in(cells.dictionary, self._markers).to_numpy(zero_copy_only=False)
        for index in np.flatnonzero(is_marker & (counts > 0)):
            self.markers[cells.dictionary[index].as_py()] += int(counts[index])
        is_value = ~is_marker & (counts > 0)
        if self.shapes is None or not is_value.any():
            return
        values, counts = narrow(cells.dictionary.filter(is_value)), counts[is_value]
        shapes = count_shapes(values, counts)
        if shapes is None or len(self.shapes.keys() | shapes) > MAX_SHAPES:
            self.shapes = None
            return
        self.shapes.update(shapes)
        self.extremes.add(values, shapes)
        self.levels.add(values, counts)
        self.over_59 += count_over_59(values, counts, shapes)
        self.formats.add(values, counts, shapes)
