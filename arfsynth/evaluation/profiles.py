"""Read from a model what it knows of each column: its levels or range, and its training distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import CategoryScale, is_missing, to_floats
from arfsynth.constraints.kinds import Constraint
from arfsynth.core.arrays import Array, Floats, Longs, plain
from arfsynth.density.encoding import Encoding
from arfsynth.forest.forde.leaves import Drawn
from arfsynth.io.layout import ColumnLayout
from arfsynth.model.arrays import is_quantity

_LONGEST_TEXT = 60
_DIGITS = 3
_QUANTILES = 200
_POINTS_PER_SPAN = 16
_FEW_NUMBERS = 10  # Up to so many different numbers are levels, as codes are.


@dataclass(frozen=True)
class ColumnProfile:
    """A column. Its cells are *encoded* as floats: a number, or the index of a level; NaN if missing."""

    name: str
    layout: ColumnLayout
    values: pa.Array  # Its levels, or rising numbers that stand for its distribution. An identifier has none.
    rows: Floats  # The training rows that each value stands for.
    missing_rows: float
    total_rows: float
    ordered: bool = False
    rare_rows: float = 0  # At most how many training rows protection hid, as rare levels or extremes.
    placeholder: int | None = None  # The index of the level that stands for the rare ones.
    identifier: str | None = None  # Its kind, if it is one.
    is_estimate: bool = False  # Whether its rows are estimated from the model's own, for want of counts.
    is_discrete: bool = False  # Whether the model counted the rows of each value, and not of spans.
    is_unique: bool = False

    @property
    def is_identifier(self) -> bool:
        return self.identifier is not None

    @property
    def has_levels(self) -> bool:
        return not (self.ordered or self.is_identifier)

    @property
    def is_numeric(self) -> bool:
        """Whether its values are numbers or times, even if so few that they count as levels."""
        return is_quantity(self.values.type)

    @cached_property
    def points(self) -> Floats:
        """The `values`, encoded."""
        return to_floats(self.values) if self.ordered else np.arange(len(self.values), dtype=float)

    @cached_property
    def tops(self) -> Floats:
        """The greatest encoded value of each bucket but the first and the last."""
        if not self.ordered:
            return np.zeros(1) if self.is_identifier else self.points
        found = np.searchsorted(self.rows.cumsum(), np.arange(1, _QUANTILES) / _QUANTILES * self.rows.sum())
        return np.unique([math.nextafter(self.points[0], -math.inf), *self.points[found], self.points[-1]])

    @cached_property
    def training(self) -> Floats:
        """The training rows in each bucket."""
        counts = self.count(self.buckets(self.points), self.rows).astype(float)
        counts[0] = self.missing_rows
        counts[1] += (self.total_rows - self.missing_rows) * self.is_identifier
        return counts

    def encode(self, column: pa.Array | pa.ChunkedArray) -> Floats:
        """Encode cells. A level that the model lacks is the placeholder or else the index after the last."""
        missing = is_missing(column)
        if not len(self.values) or missing.all():
            return np.where(missing, np.nan, 0)
        if self.ordered:
            return to_floats(plain(column))
        unknown = len(self.values) if self.placeholder is None else self.placeholder
        found = pc.index_in(self._keys(plain(column)), self._keys(self.values))
        return np.where(missing, np.nan, found.fill_null(unknown).to_numpy())

    def buckets(self, cells: Floats) -> Longs:
        """Bucket encoded cells: 0 if missing, 1 if below the range, and last if above it or unseen."""
        buckets = np.where(np.isnan(cells), 0, 1 + np.searchsorted(self.tops, cells))
        return np.where(cells == self.placeholder, len(self.tops) + 1, buckets)

    def count(self, buckets: Longs, weights: Floats | None = None) -> Array:
        return np.bincount(buckets, weights, len(self.tops) + 2)

    def spell(self, cells: pa.Array) -> list[str]:
        """Write values as the model's table does, cutting long ones short."""
        if "binary" in str(cells.type):
            texts = [cell and cell.hex() for cell in cells.to_pylist()]
        else:
            texts = self.layout.spell(cells).to_pylist()
        words = ("missing" if text is None else text or "empty" for text in texts)
        return [text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT) for text in words]

    def state(self, table: pa.Table) -> list[str]:
        """Say what each row holds, as in "price is 4.50"."""
        return [f"{self.name} is {value}" for value in self.spell(plain(table[self.name]))]

    def spell_near(self, numbers: Sequence[float]) -> list[str]:
        """Write the column's values that are nearest to some encoded numbers, without needless digits."""
        after = np.searchsorted(self.points, numbers).clip(max=len(self.points) - 1)
        before = (after - 1).clip(0)
        with np.errstate(invalid="ignore"):
            is_before = numbers - self.points[before] < self.points[after] - numbers
        near = self.values.take(np.where(is_before, before, after))
        width = float(max(numbers)) - float(min(numbers))
        if pa.types.is_floating(near.type) and 0 < width < math.inf:
            decimals = max(_DIGITS - math.ceil(math.log10(width)), 0)
            near = pa.array([round(value, decimals) for value in near.to_pylist()])
        return self.spell(near)

    def _keys(self, cells: pa.Array) -> pa.Array:
        """Convert levels to one type, however a table stores them."""
        if self.is_numeric or pa.types.is_boolean(self.values.type):
            return pa.array(to_floats(cells).astype("f4" if pa.types.is_float32(self.values.type) else "f8"))
        return (cells if "binary" in str(cells.type) else cells.cast(pa.string())).cast(pa.large_binary())


def counted_profile(encoding: Encoding, name: str) -> ColumnProfile | None:
    """Profile a column from the model's counts of its training rows. A derived column has none."""
    if (role := encoding.role(name)) == "derived":
        return None
    layout = encoding.layout.columns[name]
    column = encoding.columns[encoding.index_of[name]]
    bins = column.bins
    if column.identifier:
        empty = ColumnProfile(name, layout, pa.nulls(0), np.zeros(0), bins.missing_rows, bins.rows.sum())
        return replace(empty, identifier=column.identifier.kind, is_unique=column.identifier.unique)
    values, rows = _weighted_values(encoding, name)
    profile = replace(_tally(name, layout, values, rows), is_discrete=not len(bins.span_rows))
    if isinstance(column.scale, CategoryScale) and column.scale.pooled:
        rare = 1 + int(np.searchsorted(bins.atoms, column.scale.positions[-1]))
        if role == "grouped":  # Its rare combinations have no values, and are not missing cells.
            return replace(profile, missing_rows=profile.missing_rows - rows[rare], rare_rows=rows[rare])
        return replace(profile, rare_rows=rows[rare], placeholder=profile.values.index(values[rare]).as_py())
    is_range = column.capped or len(bins.span_rows) > 0 or len(profile.values) > _FEW_NUMBERS
    rare_rows = 2 * (encoding.settings.k_for(name) - 1) * column.capped
    return replace(profile, ordered=profile.ordered and is_range, rare_rows=rare_rows)


def estimated_profile(
    name: str, layout: ColumnLayout, drawn: pa.Array, size: int, k: int, known: ColumnProfile | None
) -> ColumnProfile:
    """Profile a column from cells `drawn` from a model of `size` independent rows, and any `known` values."""
    rows = np.full(len(drawn), min(size / len(drawn), 1))
    if known and known.is_identifier:
        missing_rows = rows[is_missing(drawn)].sum()
        is_unique = known.is_unique and len(drawn.drop_null().unique()) == len(drawn.drop_null())
        known = replace(known, is_unique=is_unique)  # A person's own key is in each of their rows.
        return replace(known, missing_rows=missing_rows, total_rows=rows.sum(), is_estimate=True)
    others = known.values if known and len(known.values) else drawn[:0]
    found = _tally(name, layout, pa.concat_arrays([drawn, others]), np.pad(rows, (0, len(others))))
    if known and known.placeholder is not None:
        placeholder = found.values.index(known.values[known.placeholder]).as_py()
        return replace(found, rare_rows=found.rows[placeholder], placeholder=placeholder, is_estimate=True)
    ordered = found.ordered and (not known or known.ordered)
    return replace(found, ordered=ordered, rare_rows=known.rare_rows if known else k, is_estimate=True)


def exception_share(law: Constraint) -> float:
    """The share of the training rows that break a law or a rule."""
    return law.exceptions / max(law.rows, 1)


def law_title(law: Constraint) -> str:
    return f"the {law.kind_name} {law.text}"


def _weighted_values(encoding: Encoding, name: str) -> tuple[pa.Array, Floats]:
    """List null, each atom, points spread over each span and the range's ends, with their training rows."""
    index = encoding.index_of[name]
    bins = encoding.columns[index].bins
    spans = np.repeat(np.arange(len(bins.span_rows)), _POINTS_PER_SPAN)
    inside = bins.draw_between(bins.span_low[spans], bins.span_high[spans], np.random.default_rng(0))
    ends = bins.extent if bins.ordered else ()
    positions = np.concatenate([np.zeros(1, bins.low.dtype), bins.atoms, inside, *ends])
    rows = np.concatenate([[bins.missing_rows], bins.atom_rows, bins.span_rows[spans] / _POINTS_PER_SPAN])
    present = (np.arange(len(positions)) > 0).astype(np.uint8)
    drawn = Drawn(np.broadcast_to(present, (len(encoding.columns), len(positions))), {index: positions})
    values = plain(encoding.values(drawn, np.zeros(0, np.int64), 0, [name])[name])
    return values, np.pad(rows, (0, len(positions) - len(rows)))


def _tally(name: str, layout: ColumnLayout, values: pa.Array, rows: Floats) -> ColumnProfile:
    missing = is_missing(values)
    if missing.all():
        return ColumnProfile(name, layout, values[:0], np.zeros(0), rows.sum(), rows.sum())
    present = values.filter(pa.array(~missing))
    distinct = present.unique().sort()
    counts = np.bincount(pc.index_in(present, distinct).to_numpy(), rows[~missing]).astype(float)
    profile = ColumnProfile(name, layout, distinct, counts, rows[missing].sum(), rows.sum())
    return replace(profile, ordered=profile.is_numeric)
