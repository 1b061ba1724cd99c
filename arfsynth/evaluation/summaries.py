"""Tables with several rows per person, summed up in tables with one, on which the attacks then run."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.core.settings import ColumnSettings, ReadSettings
from arfsynth.evaluation.encoding import to_plain
from arfsynth.evaluation.inputs import Inputs, People, prepare
from arfsynth.evaluation.samples import SampledTable
from arfsynth.io import ColumnLayout, Layout, Source
from arfsynth.io.source import LoadedPart
from arfsynth.model.groups import Groups, UnitBatch, UnitIndex, differ, index_units, read_rows, whole_units
from arfsynth.model.history import COUNT, derived

_MOST_ROWS = 50_000
_FIRST_ROWS = 50  # Of each person, so that none dominates.


def with_people(
    inputs: Inputs, unit: str, order: str | None, k: int, rng: np.random.Generator, cleanup: ExitStack
) -> Inputs:
    """Add the people. Their tables are temporary files, which `cleanup` removes."""
    tables = inputs.by_role
    indices = {role: index_units(table.source, unit, order) for role, table in tables.items()}
    starts = {role: _starts(tables[role], index, bool(order), rng) for role, index in indices.items()}
    real, groups = starts["real"]
    columns = {name: real[name].combine_chunks() for name in real.column_names}
    constants = [
        name for name, values in columns.items() if not differ(values, groups.previous(values)).any()
    ]
    identifiers = {name: found for name, found in inputs.identifiers.items() if name in constants}
    changing = [name for name in inputs.real.encoding.names if name not in constants]

    sources = {}
    for role, table in tables.items():
        batches = whole_units(table.source, indices[role])
        summaries = (_summarise(batch, table, constants, changing) for batch in batches)
        sources[role] = spooled(summaries, table.source.name, cleanup)
    kinds = dict.fromkeys(sources["real"].schema.names, "none")
    kinds |= {name: found.kind for name, found in identifiers.items()}
    settings = ReadSettings(columns={name: ColumnSettings(identifier=kind) for name, kind in kinds.items()})
    summed_up = prepare(sources, settings, k, rng, inputs.jobs)
    counts = {role: index.groups.sizes for role, index in indices.items()}
    return replace(inputs, people=People(unit, order, summed_up, counts, starts, constants, changing))


def summary_names(name: str, is_number: bool) -> Mapping[str, str]:
    """By aggregate, the columns that sum up a changing one. None of them depends on the rows' order."""
    return {how: derived(how, name) for how in ("min", "max", "mean")[: 2 + is_number]}


def _starts(table: SampledTable, index: UnitIndex, ordered: bool, rng: np.random.Generator) -> UnitBatch:
    """The first rows of a sample of people, in plain form."""
    units = rng.permutation(len(index.groups))
    sizes = index.groups.sizes[units].clip(max=_FIRST_ROWS)
    groups = Groups(sizes[np.cumsum(sizes) <= _MOST_ROWS])
    rows = index.rows[index.groups.first[units][groups.unit] + groups.position]
    if not ordered:
        rows = rows[np.lexsort((rng.random(len(rows)), groups.unit))]
    return UnitBatch(to_plain(read_rows(table.source, rows), table.schema, table.source.name), groups)


def _summarise(batch: UnitBatch, table: SampledTable, constants: list[str], changing: list[str]) -> pa.Table:
    rows, groups = to_plain(batch.table, table.schema, table.source.name), batch.groups
    columns = {name: groups.first_known(rows[name].combine_chunks()) for name in constants}
    columns[COUNT] = pa.array(groups.sizes)
    for name in changing:
        names = summary_names(name, pa.types.is_floating(rows[name].type))
        grouped = pa.table({"unit": groups.unit, "x": rows[name]}).group_by("unit", use_threads=False)
        found = grouped.aggregate([("x", how) for how in names]).sort_by("unit")
        columns |= {summary: found[f"x_{how}"] for how, summary in names.items()}
        if "mean" in names:  # In single precision, the order of the sum does not show.
            columns[names["mean"]] = found["x_mean"].cast(pa.float32(), safe=False).cast(pa.float64())
    return pa.table(columns)


def spooled(tables: Iterable[pa.Table], name: str, cleanup: ExitStack) -> Source:
    """A table in a file that only this user can read."""
    path = f"{cleanup.enter_context(tempfile.TemporaryDirectory(prefix='arfsynth-'))}/people"
    sizes = []
    for number, table in enumerate(tables):
        with pa.ipc.new_file(f"{path}{number}", table.schema) as file:
            file.write(table)
        sizes.append(len(table))

    def parts() -> Iterator[LoadedPart]:
        for number, offset in enumerate(Groups(np.array(sizes)).first[:-1].tolist()):
            with pa.OSFile(f"{path}{number}") as file:
                yield LoadedPart(pa.ipc.open_file(file).read_all(), offset)

    columns = dict.fromkeys(table.column_names, ColumnLayout("sums up a person's rows"))
    return Source(name, Layout(table.schema.serialize().to_pybytes(), columns), sum(sizes), parts)
