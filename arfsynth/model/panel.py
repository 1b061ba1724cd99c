"""One table with several rows per unit, modelled as two: one of the units, and one of their rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.column import Column
from arfsynth.columns.likelihood import RESERVE
from arfsynth.columns.scales import CategoryScale, as_model_type, cast_exactly, encode_levels, is_missing
from arfsynth.constraints.kinds import Constraint
from arfsynth.core.arrays import Bools, Floats, plain, plain_type, require
from arfsynth.core.settings import ModelSettings
from arfsynth.density import Density, Encoding
from arfsynth.density.calibration import Calibration
from arfsynth.density.encoding import Fresh
from arfsynth.forest.forge import log_density
from arfsynth.io import Layout
from arfsynth.model.children import Children, RowScores, take
from arfsynth.model.groups import Groups, differ
from arfsynth.model.history import COUNT, Arrays, derived, origin
from arfsynth.model.samples import UnitSample
from arfsynth.model.transitions import Sticky

MOST_ROWS = 100_000
"""Of one unit. Each takes a round of drawing."""


@dataclass(frozen=True)
class Panel:
    """What the model file of a table with a unit holds."""

    settings: ModelSettings
    rows: int
    units: int
    layout: Layout
    parent: Density
    """Of the key, the columns that never change within a unit, and `COUNT`."""
    columns: tuple[Column, ...]
    """The others."""
    children: Children
    """Of those that are no identifiers, and of `flags`."""
    calibrations: tuple[Calibration, ...] = ()
    """If any, one for units' first rows and, if they have more, one for the later ones."""

    def __post_init__(self) -> None:
        names = [*self.constants, *(column.name for column in self.columns)]
        require(sorted(names) == sorted(self.layout.schema.names), "columns")
        require(
            self.settings.unit in self.parent.encoding.identifiers and 0 < self.units <= self.rows, "unit"
        )
        low, high = count_range(self.parent)
        require(1 <= low <= high <= MOST_ROWS, "rows per unit")
        for column in self.columns:
            column.check(self.layout.schema.field(column.name).type)
        drawn = {column.name for column in self.columns if not column.identifier}
        require(drawn == {track.name for track in self.children.tracks} - set(self.flags), "columns")
        require(
            [len(each.usual_surprise) == len(self.explained) for each in self.calibrations], "percentiles"
        )

    @cached_property
    def constants(self) -> list[str]:
        """The table's columns that the parent has."""
        return [name for name in self.parent.layout.schema.names if name != COUNT]

    @property
    def models(self) -> list[Density]:
        """The parent's, and then each stage's."""
        return [self.parent, *(stage.model for stage in self.children.stages)]

    @cached_property
    def laws(self) -> list[Constraint]:
        """Those about the table's columns and their previous values, unless only first rows keep them."""
        later = [stage for stage in self.children.stages if stage.rows != "first"]
        books = filter(None, [self.parent.lawbook, *(stage.model.lawbook for stage in later)])
        laws = [
            *(law for book in books for law in book.laws),
            *(law for stage in later for law in stage.laws),
        ]
        names = self.layout.columns
        known = {*names, *(derived("previous", name) for name in names), COUNT}
        named = (law for law in laws if known.issuperset(law.columns) and law.columns[0] in {*names, COUNT})
        return list({law.text: law for law in named}.values())

    @cached_property
    def flags(self) -> list[str]:
        """The children's columns that the table lacks. See `flag`."""
        return [track.name for track in self.children.tracks if track.name not in self.layout.columns]

    @cached_property
    def scored_names(self) -> list[str]:
        """The table's columns that a density reads."""
        names = [self.settings.unit, *self._context, *self._changing, *map(origin, self.flags)]
        return [name for name in self.layout.schema.names if name in names]

    @cached_property
    def explained(self) -> list[str]:
        """The columns that have a surprise."""
        return [*(name for name in self.scored_names if name != self.settings.unit), COUNT]

    def check_capacity(self, rows: int) -> None:
        """Refuse more rows than a changing identifier's format has values."""
        Encoding(self.settings, self.layout, self.columns).check_capacity(rows)

    def draw(self, parents: pa.Table, first_row: int, key: int, rng: np.random.Generator) -> pa.Table:
        """The rows of these units. Fresh identifiers depend only on their row's number and on `key`."""
        groups, schema = Groups(parents[COUNT].to_numpy()), self.layout.schema
        rows = self.children.draw({name: plain(parents[name]) for name in self._context}, rng)
        arrays = {name: parents[name].take(groups.unit).combine_chunks() for name in self.constants}
        fresh = Fresh(self.columns, self.settings.locale, first_row + np.arange(len(groups.unit)), key)
        arrays |= changing_columns(self.children, rows, groups, fresh, schema)
        for name, values in arrays.items():
            if (missing := rows.get(derived("missing", name))) is not None:
                arrays[name] = values.take(pc.if_else(missing, None, pa.array(np.arange(len(values)))))
        return pa.table({name: arrays[name] for name in schema.names})

    def score(self, sample: UnitSample) -> RowScores:
        """Each row given its unit's earlier rows. A first row's score includes its unit's own terms."""
        schema, table, groups = self.layout.schema, sample.table, sample.groups
        rows = {name: as_model_type(name, table[name], schema.field(name).type) for name in self.scored_names}
        parents = {name: groups.first_known(rows[name]) for name in self._context if name != COUNT}
        parents[COUNT] = pa.array(sample.counts)
        inherited = take(parents, groups.unit)
        flags = {name: flag(name, rows, groups) for name in self.flags}
        total, of_children = self.children.score(rows | inherited | flags, groups, sample.position)
        surprise = {name: np.zeros(len(total)) for name in self.explained}
        for name, terms in of_children.items():
            surprise[name if name in surprise else origin(name)] += terms
        own, first_rows = self._score_parents(parents), groups.first[:-1]
        total[first_rows] += own.log_density
        for name, terms in own.surprise.items():
            surprise[name][first_rows] += terms
        for name in parents.keys() - {COUNT}:  # What never changed is all but impossible where it does.
            gap = (
                is_missing(rows[name])
                & ~is_missing(inherited[name])
                & (derived("missing", name) not in flags)
            )
            penalty: Floats = (differ(rows[name], inherited[name]) | gap) * 2 * np.log(RESERVE)
            total += penalty
            surprise[name] -= penalty
        return RowScores(total, surprise)

    def culprits(self, terms: RowScores, is_first: Bools) -> list[str]:
        """For each scored row, the column that is the most surprising beyond what is usual."""
        first, later = (self.calibrations[which].usual_surprise[:, None] for which in (0, -1))
        excess = np.array([terms.surprise[name] for name in self.explained]) - np.where(
            is_first, first, later
        )
        return [self.explained[column] for column in excess.argmax(axis=0).tolist()]

    def _score_parents(self, parents: Arrays) -> RowScores:
        parent = self.parent
        observed = parent.encoding.observe(pa.table(parents))
        total, surprise = log_density(parent.space, parent.leaves, observed, by_column=True)
        assert surprise is not None
        names = [column.name for column in parent.encoding.modelled]
        return RowScores(
            total, {name: terms for name, terms in zip(names, surprise, strict=True) if name in parents}
        )

    @cached_property
    def _context(self) -> list[str]:
        """What the children are told of their parent."""
        return [
            name for name in self.parent.layout.schema.names if name not in self.parent.encoding.identifiers
        ]

    @cached_property
    def _changing(self) -> list[str]:
        return [column.name for column in self.columns if not column.identifier]


AnyModel: TypeAlias = Density | Panel
"""What a model file holds."""


def count_range(parent: Density) -> tuple[int, int]:
    """The fewest and the most rows that a unit is given."""
    column = parent.columns[parent.encoding.index_of[COUNT]]
    low, high = column.decode(np.concatenate(column.bins.extent), np.zeros(2, bool), pa.int64()).to_pylist()
    return low, high


def flag(name: str, rows: Arrays, groups: Groups) -> pa.Array:
    """`missing(x)` or `changed(x)`: all that is learned of an identifier, or of the gaps in a constant."""
    values = rows[origin(name)]
    if name == derived("missing", origin(name)):
        return values.is_null()
    previous = groups.previous(values)
    return pa.array(differ(values, previous) | (is_missing(previous) & ~is_missing(values)))


def changing_columns(
    children: Children, rows: Arrays, groups: Groups, fresh: Fresh, schema: pa.Schema
) -> Arrays:
    """Drawn children as the table's columns. A made-up cell lasts for as long as its value stays."""
    arrays, sticky = {}, {track.name for track in children.tracks if isinstance(track, Sticky)}
    for index, column in enumerate(fresh.columns):
        name, type, is_new = column.name, schema.field(column.name).type, np.ones(len(fresh.rows), bool)
        if (changed := rows.get(derived("changed", name))) is not None:
            is_new = np.asarray(changed.fill_null(False))
        elif column.substitute and name in sticky:
            is_new = differ(rows[name], groups.previous(rows[name]))
        starts = np.maximum.accumulate(np.arange(len(is_new)) * (is_new | (groups.position == 0)))
        own = fresh._replace(rows=fresh.rows[starts])
        if column.identifier:
            missing = rows.get(derived("missing", name), np.zeros(len(starts), bool))
            arrays[name] = own.identifiers(index, np.asarray(missing, bool), type)
        else:
            arrays[name] = _stored(own.substitute({name: rows[name]})[name], column, type)
    return arrays


def _stored(values: pa.Array, column: Column, type: pa.DataType) -> pa.Array:
    """Plain values in their column's type. A dictionary keeps the order of its levels."""
    if not (pa.types.is_dictionary(type) and isinstance(column.scale, CategoryScale)):
        return cast_exactly(values, type)
    levels = pa.array(column.scale.levels, pa.large_binary()).cast(plain_type(type))
    levels = pa.concat_arrays([levels, values.drop_null()]).unique()
    return encode_levels(values.cast(type.value_type), levels.cast(type.value_type), type)
