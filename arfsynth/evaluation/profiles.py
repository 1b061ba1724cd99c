"""Each column as the model knows it: its levels or its range, and how its training rows were spread.

Read the profile of each column from a model.

A model's laws and rules, as things that a new row can break.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import CategoryScale, is_missing
from arfsynth.constraints.kinds import Constraint, Equation, Expected, Lookup
from arfsynth.core.arrays import Bools, Floats, plain, seconds
from arfsynth.density import Density, Encoding
from arfsynth.forest.forde.leaves import Drawn
from arfsynth.io import ColumnLayout
from arfsynth.model.panel import AnyModel

_LONGEST_TEXT = 60
_DIGITS = 3


@dataclass(frozen=True)
class ColumnProfile:
    """A column. Its cells are *encoded* as floats: a number, or the index of a level; NaN if missing."""

    name: str
    layout: ColumnLayout
    values: pa.Array
    """Its levels, or rising numbers that stand for its distribution. An identifier has none."""
    rows: Floats
    """The training rows that each value stands for."""
    missing_rows: float
    total_rows: float
    ordered: bool = False
    rare_rows: float = 0
    """At most how many training rows protection hid: as rare levels, or beyond the ends of the range."""
    placeholder: int | None = None
    """The index of the level that stands for the rare ones."""
    is_identifier: bool = False
    is_estimate: bool = False
    """Whether its rows are estimated from the model's own, for want of counts."""

    @cached_property
    def points(self) -> Floats:
        """The `values`, encoded."""
        return _numbers(self.values) if self.ordered else np.arange(len(self.values), dtype=float)

    def encode(self, column: pa.Array | pa.ChunkedArray) -> Floats:
        """A level that the model lacks is the placeholder or, failing one, the index after the last."""
        cells, missing = plain(column), is_missing(column)
        if not len(self.values) or missing.all():
            return np.where(missing, np.nan, 0)
        if self.ordered:
            return _numbers(cells)
        unknown = len(self.values) if self.placeholder is None else self.placeholder
        found = pc.index_in(_keys(cells, self.values.type), _keys(self.values, self.values.type))
        return np.where(missing, np.nan, found.fill_null(unknown).to_numpy())

    def spell(self, cells: pa.Array) -> list[str]:
        """Values in the words of the model's table."""
        if _is_bytes(cells.type):
            texts = [cell and cell.hex() for cell in cells.to_pylist()]
        else:
            texts = self.layout.spell(cells).to_pylist()
        return ["missing" if text is None else _shortened(text) or "empty" for text in texts]

    def state(self, table: pa.Table) -> list[str]:
        """For each row, words such as "price is 4.50"."""
        return [f"{self.name} is {value}" for value in self.spell(plain(table[self.name]))]

    def spell_near(self, numbers: Sequence[float]) -> list[str]:
        """The column's values that are nearest to some encoded numbers, without needless digits."""
        after = np.searchsorted(self.points, numbers).clip(max=len(self.points) - 1)
        before = (after - 1).clip(0)
        with np.errstate(invalid="ignore"):
            near = self.values.take(
                np.where(numbers - self.points[before] < self.points[after] - numbers, before, after)
            )
        if (
            pa.types.is_floating(near.type)
            and 0 < (width := float(max(numbers)) - float(min(numbers))) < math.inf
        ):
            decimals = max(_DIGITS - math.ceil(math.log10(width)), 0)
            near = pa.array([round(value, decimals) for value in near.to_pylist()])
        return self.spell(near)

    @property
    def has_levels(self) -> bool:
        return not (self.ordered or self.is_identifier)

    @property
    def is_numeric(self) -> bool:
        """Whether its values are numbers or times, even if so few that they count as levels."""
        return _is_number(self.values.type)


def _is_number(type: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)
    return any(is_kind(type) for is_kind in kinds)


def _is_bytes(type: pa.DataType) -> bool:
    return "binary" in str(type)


def _numbers(cells: pa.Array) -> Floats:
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # A direct cast can miss the nearest float.
    floats = seconds(cells) if pa.types.is_temporal(cells.type) else cells.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False) + 0.0)


def _keys(cells: pa.Array, like: pa.DataType) -> pa.Array:
    """Levels in one type, however a table stores them."""
    if _is_number(like) or pa.types.is_boolean(like):
        return pa.array(_numbers(cells).astype(np.float32 if pa.types.is_float32(like) else float))
    return (cells if _is_bytes(cells.type) else cells.cast(pa.string())).cast(pa.large_binary())


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


_POINTS_PER_SPAN = 16
_FEW_NUMBERS = 10  # Up to so many different numbers are levels, as codes are.


def profiles_of(model: AnyModel, names: Sequence[str], reference: pa.Table) -> list[ColumnProfile]:
    """Of these columns. `reference` holds rows drawn from the model."""
    k = model.settings.k if model.settings.protect else 1
    if isinstance(model, Density):
        learned = {name: _learned(model.encoding, name, k) for name in names}
        return [learned[name] or _estimated(model, name, reference, None) for name in names]
    # The counts of a panel's columns are of units, or are thinned by unit, so they give only the values.
    changing = Encoding(replace(model.settings, rules=()), model.layout, model.columns)
    encodings = {name: model.parent.encoding if name in model.constants else changing for name in names}
    return [_estimated(model, name, reference, _learned(encodings[name], name, k)) for name in names]


def _learned(encoding: Encoding, name: str, k: int) -> ColumnProfile | None:
    """From the counts of the column's training rows, if the model has them."""
    layout, role = encoding.layout.columns[name], encoding.role(name)
    if role == "derived":
        return None
    column = encoding.columns[encoding.index_of[name]]
    bins = column.bins
    if role == "identifier":
        return ColumnProfile(
            name, layout, pa.nulls(0), np.zeros(0), bins.missing_rows, bins.rows.sum(), is_identifier=True
        )
    values, rows = _counted(encoding, name)
    profile = _tallied(name, layout, values, rows)
    if isinstance(column.scale, CategoryScale) and column.scale.pooled:
        rare = 1 + int(np.searchsorted(bins.atoms, column.scale.positions[-1]))
        if role == "grouped":  # Its rare combinations have no values, and are not missing cells.
            return replace(profile, missing_rows=profile.missing_rows - rows[rare], rare_rows=rows[rare])
        return replace(profile, rare_rows=rows[rare], placeholder=profile.values.index(values[rare]).as_py())
    ordered = profile.ordered and (
        column.capped or len(bins.span_rows) > 0 or len(profile.values) > _FEW_NUMBERS
    )
    return replace(profile, ordered=ordered, rare_rows=2 * (k - 1) * column.capped)


def _estimated(model: AnyModel, name: str, reference: pa.Table, known: ColumnProfile | None) -> ColumnProfile:
    """From the model's own rows, which stand for as many independent ones as it learned."""
    size, drawn = model.rows if isinstance(model, Density) else model.units, plain(reference[name])
    rows = np.full(len(drawn), min(size / len(drawn), 1))
    if known and known.is_identifier:
        return replace(
            known, missing_rows=rows[is_missing(drawn)].sum(), total_rows=rows.sum(), is_estimate=True
        )
    others = known.values if known and len(known.values) else drawn[:0]
    found = _tallied(
        name, model.layout.columns[name], pa.concat_arrays([drawn, others]), np.pad(rows, (0, len(others)))
    )
    if known and known.placeholder is not None:
        placeholder = found.values.index(known.values[known.placeholder]).as_py()
        return replace(found, rare_rows=found.rows[placeholder], placeholder=placeholder, is_estimate=True)
    ordered = found.ordered and (not known or known.ordered)
    return replace(
        found, ordered=ordered, rare_rows=known.rare_rows if known else model.settings.k, is_estimate=True
    )


def _counted(encoding: Encoding, name: str) -> tuple[pa.Array, Floats]:
    """Values and their training rows: null, each atom, points spread over each span, and the range's ends."""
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


def _tallied(name: str, layout: ColumnLayout, values: pa.Array, rows: Floats) -> ColumnProfile:
    missing = is_missing(values)
    if missing.all():
        return ColumnProfile(name, layout, values[:0], np.zeros(0), rows.sum(), rows.sum())
    present = values.filter(pa.array(~missing))
    distinct = present.unique().sort()
    counts = np.bincount(pc.index_in(present, distinct).to_numpy(), rows[~missing]).astype(float)
    profile = ColumnProfile(name, layout, distinct, counts, rows[missing].sum(), rows.sum())
    return replace(profile, ordered=profile.is_numeric)


_MOST_VALUES = 6
_VALUE_DIGITS = 10


@dataclass(frozen=True)
class Requirement:
    """A law that was found, or a rule that was declared."""

    title: str
    """Such as "the rule start <= end"."""
    columns: tuple[str, ...]
    usual: float
    """The share of the training rows that break it."""
    breaks: Callable[[pa.Table], Bools]
    expected: Callable[[pa.Table], Expected] | None = None
    """The value that it gives its first column, if it gives one."""

    def sentences(self, table: pa.Table, profiles: Mapping[str, ColumnProfile]) -> list[str]:
        """For each of these rows, which break it: their values, the law, and what it gives."""
        seen = zip(
            *(profiles[name].state(table) for name in self.columns if not profiles[name].is_identifier),
            strict=True,
        )
        starts = [f"{', '.join(cells[:_MOST_VALUES])}; that" for cells in seen] or ["this row"] * len(table)
        ends = [""] * len(table)
        if self.expected and len(table):
            values = plain(self.expected(table).values)
            if pa.types.is_floating(values.type):
                values = pa.array(
                    [v and float(f"{v:.{_VALUE_DIGITS}g}") for v in values.to_pylist()], pa.float64()
                )
            ends = [f", which gives {value}" for value in profiles[self.columns[0]].spell(values)]
        return [f"{start} breaks {self.title}{end}" for start, end in zip(starts, ends, strict=True)]


def laws_of(model: AnyModel, names: Collection[str]) -> list[Requirement]:
    """Those that read only these columns."""
    models = [model] if isinstance(model, Density) else model.models
    found = (model.lawbook.laws if model.lawbook else ()) if isinstance(model, Density) else model.laws
    laws = {law.title: law for law in [*(rule for each in models for rule in _rules(each)), *_found(found)]}
    return [law for law in laws.values() if set(law.columns) <= set(names)]


def _found(laws: Iterable[Constraint]) -> Iterator[Requirement]:
    for law in laws:
        if not law.declared:
            usual = law.exceptions / max(law.rows, 1)
            expected = law.expected if isinstance(law, Equation | Lookup) else None
            yield Requirement(f"the law {law.text}", law.columns, usual, law.breaks, expected)


def _rules(model: Density) -> Iterator[Requirement]:
    rules = (
        model.rulebook.constraints(model.encoding.rules, model.rows, model.columns) if model.rulebook else ()
    )
    for rule in rules:
        yield Requirement(
            f"the rule {rule.text}", rule.columns, rule.exceptions / max(rule.rows, 1), rule.breaks
        )
