"""Decide which columns to compare, and sample the tables."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import Identifier, recognise
from arfsynth.columns.identifiers.cells import personal_cells
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.core.arrays import Longs
from arfsynth.core.errors import DataError, DataWarning, listed
from arfsynth.core.settings import ColumnSettings, ReadSettings
from arfsynth.evaluation.encoding import Category, RankEncoding, to_plain
from arfsynth.evaluation.samples import SampledTable, by_person, draw
from arfsynth.io import Source
from arfsynth.model.groups import UnitBatch, check_keys

MOST_ROWS = 50_000
_LEAST_ROWS = 5000
_MOST_NAMES = 12
_MOST_CELLS = 2_500_000


@dataclass(frozen=True)
class Inputs:
    """The tables on one scale. The encoding leaves out the `identifiers`."""

    real: SampledTable
    synthetic: SampledTable
    holdout: SampledTable | None
    identifiers: dict[str, Identifier]
    personal_levels: dict[str, pa.Array]
    """For each category that has some in the real rows, those of all the tables that identify someone."""
    notes: list[str]
    jobs: int
    predictors: Sequence[str] = ()
    """Those of the regression, if they were named."""
    veto: Sequence[str] = ()
    """Laws, or columns, that do not make a row impossible."""
    people: "People | None" = None

    @property
    def by_role(self) -> dict[str, SampledTable]:
        tables = {"real": self.real, "synthetic": self.synthetic, "holdout": self.holdout}
        return {role: table for role, table in tables.items() if table}


@dataclass(frozen=True)
class People:
    """The same tables by person. The dictionaries are by role."""

    unit: str
    order: str | None
    summed_up: Inputs
    """A row for each person."""
    counts: dict[str, Longs]
    """Each person's rows."""
    starts: dict[str, UnitBatch]
    """The first rows of a sample of people, in plain form."""
    constants: list[str]
    """The columns that never change within a real person."""
    changing: list[str]
    """The others, identifiers aside."""


def prepare(
    sources: Mapping[str, Source],
    settings: ReadSettings,
    k: int,
    rng: np.random.Generator,
    jobs: int,
    unit: str | None = None,
) -> Inputs:
    """Sample the sources, whose keys are "real", "synthetic" and perhaps "holdout"."""
    for source in sources.values() if unit else ():
        check_keys(source, unit or "", None)
    names, notes = _shared_columns(sources)
    size = min(max(_MOST_CELLS // len(names), _LEAST_ROWS), MOST_ROWS)
    if any(source.rows > size for source in sources.values()):
        notes.append(
            f"Tables of more than {size:,} rows were sampled. "
            "The privacy measures compare the sampled rows with every row of the other table."
        )
    drawn = {role: draw(source, size, rng).select(names) for role, source in sources.items()}
    identifiers = identifiers_in(drawn["real"], sources["real"].rows, settings)
    people: dict[str, Longs] = {}
    if unit:
        if unit not in identifiers:
            keys = drawn["real"][unit].cast(pa.string()).combine_chunks()
            identifiers[unit] = recognise(unit, keys, rows=len(keys), distinct=None, override="key")  # type: ignore[assignment]
        for role, table in drawn.items():
            drawn[role], people[role] = by_person(table, unit, k)
    compared = [name for name in names if name not in identifiers]
    if not compared:
        raise DataError(
            f"{sources['real'].name}: every column is an identifier or free text, so there is nothing to "
            "compare. Set identifier = 'none' for a column in a config file."
        )
    schema = pa.schema(f.with_type(pa.string()) if f.name in identifiers else f for f in drawn["real"].schema)
    plain = {role: to_plain(table, schema, sources[role].name) for role, table in drawn.items()}
    encoding = RankEncoding.learn(
        compared, plain["real"], plain["synthetic"], plain.get("holdout"), k, people.get("real")
    )
    sampled = {
        role: SampledTable(sources[role], schema, table, encoding, drawn[role], people.get(role))
        for role, table in plain.items()
    }
    tables = sampled["real"], sampled["synthetic"], sampled.get("holdout")
    return Inputs(*tables, identifiers, _personal_levels(plain["real"], encoding, settings), notes, jobs)


def _personal_levels(real: pa.Table, encoding: RankEncoding, settings: ReadSettings) -> dict[str, pa.Array]:
    found = {}
    for column in encoding.columns:
        own = (settings.columns or {}).get(column.name, ColumnSettings())
        if isinstance(column, Category) and own.identifier != "none":
            codes = pc.index_in(real[column.name], column.levels).drop_null().to_numpy()
            rows = np.bincount(codes, minlength=len(column.levels))
            if rows[is_personal := personal_cells(column.name, column.levels, rows, least=0)].any():
                found[column.name] = column.levels.filter(pa.array(is_personal))
    return found


def _shared_columns(sources: Mapping[str, Source]) -> tuple[list[str], list[str]]:
    """The real columns that the synthetic table has too, and notes on the rest."""
    for role, source in sources.items():
        if not source.rows:
            raise DataError(f"{source.name}: the {role} table has no rows.")
    real, synthetic = sources["real"].schema.names, sources["synthetic"].schema.names
    shared = [name for name in real if name in synthetic]
    if not shared:
        raise DataError(f"{sources['synthetic'].name} has none of the columns of {sources['real'].name}.")
    if holdout := sources.get("holdout"):
        for name in shared:
            if name not in holdout.schema.names:
                raise DataError(f"{holdout.name}: the holdout has no column {name!r}.")
    notes = [
        f"Not compared, because only the {role} table has them: {listed(map(repr, alone), _MOST_NAMES)}."
        for role, names in {"real": real, "synthetic": synthetic}.items()
        if (alone := [name for name in names if name not in shared])
    ]
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    return shared, notes
