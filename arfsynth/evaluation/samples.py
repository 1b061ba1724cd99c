"""Sample the real, synthetic and held-out versions of a table, and put their columns on one scale.

A table passes through two forms. Its *plain* form has only float and text columns. Its *points* are a
(rows, columns) matrix with a rank from 0 to 1 for a number, and a whole-number code for a category.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator
from numpy.typing import ArrayLike

from arfsynth.columns.identifiers.detectors import personal_cells
from arfsynth.columns.identifiers.identifier import Identifier
from arfsynth.columns.identifiers.recognition import identifiers_in, recognise
from arfsynth.columns.scales import to_floats
from arfsynth.core.arrays import Array, Bools, Floats, Longs, Singles, value_type
from arfsynth.core.errors import DataError, listed, warn
from arfsynth.core.settings import ReadSettings
from arfsynth.evaluation.estimates import count_people, identify_people, midranks
from arfsynth.io.source import Source
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.model.arrays import hash_keys, is_quantity
from arfsynth.model.groups import Groups, draw_rows
from arfsynth.model.samples import kth_longest

Points: TypeAlias = Singles
Fold: TypeAlias = Callable[[pa.ChunkedArray], pa.ChunkedArray]  # Gives each value one spelling.

MISSING = -1  # At least 1 away from every rank and code, as two different codes are.
MOST_ROWS = 50_000
_LEAST_ROWS = 5000
_MOST_CELLS = 2_500_000
_FAR = 0.5  # In ranks.
_MOST_LEVELS = 250  # Histogram boosting takes no more than 255.


@dataclass(frozen=True)
class Ranks:
    """Encodes a number or a time as its rank among the `ordered` real values."""

    ordered: Floats

    def encode(self, column: pa.ChunkedArray) -> Floats:
        values = column.to_numpy()
        return np.where(np.isnan(values), MISSING, midranks(self.ordered, values))

    pool = encode


@dataclass(frozen=True)
class RescaledRanks(Ranks):
    """Ranks a synthetic column among its `own` values, so that a copy in another unit is still a copy."""

    own: Floats

    def encode(self, column: pa.ChunkedArray) -> Floats:
        return Ranks(self.own).encode(column)


@dataclass(frozen=True)
class LevelCodes:
    """Encodes a category as its index in `levels`, commonest first. The first `common` may be shown."""

    levels: pa.Array
    common: int

    def encode(self, column: pa.ChunkedArray) -> Floats:
        """Tell all levels apart, but not by their case: a copy in capitals is still a copy."""
        return _index_in(in_any_case(column), in_any_case(self.levels))

    def pool(self, column: pa.ChunkedArray) -> Floats:
        """Tell only the common levels apart, as they are spelled."""
        return _index_in(column, self.levels[: self.common])


def _index_in(column: pa.ChunkedArray, levels: pa.Array) -> Floats:
    codes = pc.index_in(column, levels).fill_null(len(levels)).to_numpy()
    return np.where(column.is_null().to_numpy(), MISSING, codes)


def in_any_case(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Lower and trim plain text, spell its accents one way, and take empty text for missing. Numbers stay."""
    if pa.types.is_floating(cells.type):
        return cells
    text = pc.utf8_normalize(pc.utf8_trim_whitespace(pc.utf8_lower(cells)), "NFKD")
    return pc.if_else(pc.equal(text, ""), None, text)


@dataclass(frozen=True)
class SampledTable:
    """A table of any size: a sample in memory, and the `source` of all its rows."""

    source: Source
    schema: pa.Schema  # The real table's types, with identifiers as text.
    encoders: Mapping[str, Ranks | LevelCodes]  # Of the compared columns, which leave out identifiers.
    k: Mapping[str, int]  # For each of those, how many people must have a value for it to be shown.
    typed: pa.Table  # The sample as it was read.
    sample: pa.Table  # The sample in plain form.
    people: Longs | None  # The person of each sampled row, in rising order, if people have several rows.
    persons: Longs | None  # The same, or whom its identifiers name. What is shown needs k of them.

    @cached_property
    def points(self) -> Points:
        return self.encode(self.sample)

    @cached_property
    def pooled(self) -> Points:
        """The points with each category's rare levels as one, shifted so that missing is 0."""
        columns = [encoder.pool(self.sample[name]) for name, encoder in self.encoders.items()]
        return np.stack(columns, axis=1, dtype=np.float32) - MISSING

    def encode(self, table: pa.Table) -> Points:
        """Turn a plain table into points."""
        points = np.empty((len(table), len(self.encoders)), np.float32)
        for j, (name, encoder) in enumerate(self.encoders.items()):
            points[:, j] = encoder.encode(table[name])
        return points

    def every_part(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Stream these columns of the whole table, in plain form."""
        if len(self.sample) == self.source.rows:
            yield self.sample.select(names)
        else:
            schema = pa.schema(map(self.schema.field, names))
            yield from (to_plain(part.read(), schema, self.source.name) for part in self.source.parts())

    def every_point(self) -> Iterator[Points]:
        """Stream the whole table as points."""
        return map(self.encode, self.every_part(list(self.encoders)))

    def rows_with(self, name: str, keys: pa.ChunkedArray) -> pa.Table:
        """Find the row that has each of the `keys` in a unique column."""
        parts = self.every_part(self.schema.names)
        rows = pa.concat_tables(part.filter(pc.is_in(part[name], keys.combine_chunks())) for part in parts)
        return rows.take(pc.index_in(keys, rows[name].combine_chunks()))

    def occurrences(self, *asked: pa.Table, fold: Fold = in_any_case) -> list[Longs]:
        """Count, for each row of each plain table in `asked`, the rows of this whole table that equal it."""
        wanted = row_keys(map(fold, pa.concat_tables(asked).columns))
        parts = self.every_part(asked[0].column_names)
        counts = sum(count_matches(wanted, row_keys(map(fold, part.columns))) for part in parts)
        return np.split(np.asarray(counts), np.cumsum([len(table) for table in asked[:-1]]))


@dataclass(frozen=True)
class Samples:
    """The versions of one table, on one scale."""

    identifiers: dict[str, Identifier]
    personal_levels: dict[str, pa.Array]  # The levels that identify someone, if the real column has any.
    notes: list[str]
    real: SampledTable
    synthetic: SampledTable
    holdout: SampledTable | None = None

    @property
    def by_role(self) -> dict[str, SampledTable]:
        tables = {"real": self.real, "synthetic": self.synthetic, "holdout": self.holdout}
        return {role: table for role, table in tables.items() if table}

    @property
    def names(self) -> list[str]:
        """The compared columns."""
        return list(self.real.encoders)

    @property
    def least_rows(self) -> int:
        return min(table.source.rows for table in self.by_role.values())

    @property
    def categorical(self) -> Bools:
        return np.array([isinstance(encoder, LevelCodes) for encoder in self.real.encoders.values()])


def sample_tables(
    sources: Mapping[str, Source], reading: ReadSettings, k: int, rng: Generator, unit: str | None = None
) -> Samples:
    """Sample the `sources`, whose keys are "real", "synthetic" and perhaps "holdout".

    A level is rare below `k` real people, or its column's own k. The column `unit` and the identifiers tell
    them apart, but with an empty `unit` each row is a person.
    """
    names, notes = _shared_columns(sources)
    size = min(max(_MOST_CELLS // len(names), _LEAST_ROWS), MOST_ROWS)
    if any(source.rows > size for source in sources.values()):
        scope = "The privacy measures compare the sampled rows with every row of the other table."
        notes.append(f"Tables of more than {size:,} rows were sampled. {scope}")
    typed = {role: draw_rows(source, size, rng).select(names) for role, source in sources.items()}
    identifiers = identifiers_in(typed["real"], sources["real"].rows, reading)
    identifiers.pop(getattr(reading, "weight", None) or "", None)
    people: dict[str, Longs] = {}
    if unit:
        keys = typed["real"][unit].cast(pa.string()).combine_chunks()
        if key := recognise(unit, keys, rows=len(keys), distinct=None, override="key"):
            identifiers.setdefault(unit, key)
        for role, table in typed.items():
            typed[role], people[role] = _sort_by_person(table, unit, k)
    persons: dict[str, Longs | None] = dict(people)
    kinds = {name: found.kind for name, found in identifiers.items() if unit not in ("", name)}
    persons["real"] = identify_people(typed["real"], kinds, k, people.get("real"), names * (unit is None))
    as_text = set(identifiers)
    if getattr(reading, "epsilon", None):  # A starved private fit may have given a column any type.
        as_text |= {n for n in names if len({_family(table[n].type) for table in typed.values()}) > 1}
    schema = pa.schema(f.with_type(pa.string()) if f.name in as_text else f for f in typed["real"].schema)
    plain = {role: to_plain(table, schema, sources[role].name) for role, table in typed.items()}
    least = {name: max(k, reading.column(name).k or 1) for name in names if name not in identifiers}
    encoders = {name: _learn_encoder(name, plain, least[name], persons.get("real")) for name in least}
    tables = [
        SampledTable(sources[r], schema, encoders, least, typed[r], plain[r], people.get(r), persons.get(r))
        for r in sources
    ]
    rescaled = {name: _rescaled(encoder, plain["synthetic"][name]) for name, encoder in encoders.items()}
    tables[1] = replace(tables[1], encoders=rescaled)
    return Samples(identifiers, _personal_levels(tables[0], reading), notes, *tables)


def to_plain(table: pa.Table, schema: pa.Schema, name: str) -> pa.Table:
    """Convert the schema's columns to floats and text, however the table stores them. Times are seconds."""
    columns = {}
    for field in schema:
        try:
            columns[field.name] = _plain_column(table[field.name], value_type(field.type))
        except pa.ArrowException:
            why = f"column {field.name!r} holds {table[field.name].type}, but {field.type} in the real table"
            raise DataError(f"{name}: {why}. Give it one type, or drop it, in a config file.") from None
    return pa.table(columns)


def row_keys(columns: Iterable[ArrayLike]) -> Array:
    """Hash each row of these columns to 64 bits."""
    rows = pd.DataFrame(dict(enumerate(map(np.asarray, columns))))
    return np.asarray(pd.util.hash_pandas_object(rows, index=False))


def count_matches(wanted: Array, keys: Array) -> Longs:
    """Count how often each wanted key is among the `keys`."""
    ordered = np.sort(keys)
    return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted, "left")


def _plain_column(column: pa.ChunkedArray, real_type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    column = column.cast(value_type(column.type))
    if pa.types.is_boolean(real_type) or pa.types.is_float32(real_type):
        column = column.cast(real_type, safe=False)
    if is_quantity(real_type):
        if pa.types.is_temporal(real_type) != pa.types.is_temporal(column.type):
            column = column.cast(real_type)
        return pa.array(to_floats(column), from_pandas=True)
    if "binary" in str(column.type):
        return pa.array([cell and cell.hex() for cell in column.to_pylist()], pa.large_string())
    return column.cast(pa.large_string())


def _family(type: pa.DataType) -> str:
    return kind_of(type).replace("integer", "number").replace("date", "timestamp")


def _sort_by_person(sample: pa.Table, unit: str, k: int) -> tuple[pa.Table, Longs]:
    """Sort rows by person, keeping no more of each than the k-th most has. Returns their people too."""
    keys = hash_keys(sample[unit])
    order = np.argsort(keys, kind="stable")
    groups = Groups.of_sorted(keys[order])
    kept = groups.position < kth_longest(groups.sizes, k)
    return sample.take(order[kept]), groups.unit[kept]


def _learn_encoder(name: str, plain: dict[str, pa.Table], k: int, people: Longs | None) -> Ranks | LevelCodes:
    real = plain["real"][name]
    # Ranks come from training and held-out rows alike, or the scale itself would tell them apart.
    population = [chunk for role in plain if role != "synthetic" for chunk in plain[role][name].chunks]
    if pa.types.is_floating(real.type):
        return Ranks(np.sort(pa.chunked_array(population).drop_null().to_numpy()))
    levels = real.drop_null().unique()
    codes = pc.index_in(real, levels).fill_null(len(levels)).to_numpy().astype(np.int64)
    counts = count_people(codes, people, len(levels))[: len(levels)]
    counts[personal_cells(name, levels, np.bincount(codes)[: len(levels)], k)] = 0  # Never to be shown.
    by_frequency = levels.take(np.argsort(-counts, kind="stable"))
    every = pa.chunked_array([by_frequency, *population, *plain["synthetic"][name].chunks])
    return LevelCodes(every.unique().drop_null(), min(int((counts >= k).sum()), _MOST_LEVELS))


def _rescaled(encoder: Ranks | LevelCodes, column: pa.ChunkedArray) -> Ranks | LevelCodes:
    """Rank synthetic numbers among themselves if they lie far from the real ones, as an attacker would."""
    if isinstance(encoder, LevelCodes):
        return encoder
    own = np.sort(column.drop_null().to_numpy())
    is_far = np.abs(midranks(encoder.ordered, own) - midranks(own, own)).max(initial=0) > _FAR
    return RescaledRanks(encoder.ordered, own) if is_far else encoder


def _personal_levels(real: SampledTable, reading: ReadSettings) -> dict[str, pa.Array]:
    found = {}
    for name, encoder in real.encoders.items():
        if isinstance(encoder, LevelCodes) and reading.column(name).identifier != "none":
            codes = pc.index_in(real.sample[name], encoder.levels).drop_null().to_numpy()
            rows = np.bincount(codes, minlength=len(encoder.levels))
            if rows[is_personal := personal_cells(name, encoder.levels, rows, least=0)].any():
                found[name] = encoder.levels.filter(pa.array(is_personal))
    return found


def _shared_columns(sources: Mapping[str, Source]) -> tuple[list[str], list[str]]:
    """Find the real columns that the synthetic table has too. Returns also the warnings on the rest."""
    for role, source in sources.items():
        if not source.rows:
            raise DataError(f"{source.name}: the {role} table has no rows.")
    names = {role: source.schema.names for role, source in sources.items()}
    shared = [name for name in names["real"] if name in names["synthetic"]]
    if not shared:
        raise DataError(f"{sources['synthetic'].name} has none of the columns of {sources['real'].name}.")
    if absent := [name for name in shared if name not in names.get("holdout", shared)]:
        raise DataError(f"{sources['holdout'].name}: the holdout has no column {absent[0]!r}.")
    notes = []
    for role in ("real", "synthetic"):
        if alone := [repr(name) for name in names[role] if name not in shared]:
            notes.append(f"Not compared, because only the {role} table has them: {listed(alone, 12)}.")
            warn(notes[-1])
    return shared, notes
