"""Score and impute a child table's real rows, each given its parents and its earlier siblings."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.bins import RESERVE
from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Bools, Longs
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import DataWarning
from arfsynth.core.executors import Executor, Progress
from arfsynth.density.density import Calibration
from arfsynth.density.imputation import Imputation
from arfsynth.forest.forge import Scores
from arfsynth.io.keys import cast_source
from arfsynth.io.schema import ONE_TABLE, Dataset
from arfsynth.model.arrays import Arrays, as_arrays, differ, put, take
from arfsynth.model.children import RowScores
from arfsynth.model.fitting import DatasetFitter
from arfsynth.model.groups import Groups, UnitIndex, index_units, whole_units
from arfsynth.model.history import COUNT, derived, flag, origin, summarize
from arfsynth.model.laws import Aggregate, ChildRows, Copy, totals_of_owners
from arfsynth.model.model import FAMILY_SIZE, Model
from arfsynth.model.outline import hidden_columns
from arfsynth.model.parents import depths
from arfsynth.model.references import class_of_rows, feature_values
from arfsynth.model.samples import index_siblings, owners_of, read_order
from arfsynth.model.tables import NOWHERE, LinkedTables, row_name, with_columns
from arfsynth.model.units import SplitTable

_ALL = slice(None)
_FOLDS = 4
_MOST_FITS = 2  # Each one fits every stage again.
_LEAST_UNITS, _ENOUGH_UNITS = 5, 200


class Siblings(NamedTuple):
    """Whole sets of siblings, each in order, with the features of their parents."""

    table: pa.Table
    groups: Groups
    context: Arrays


def read_siblings(model: Model, dataset: Dataset, name: str) -> tuple[Longs, Iterator[Siblings]]:
    """Read a table by owner. Also returns the place of each of its rows among those that are yielded."""
    own = model.tables[name]
    source = dataset.sources[name]
    if model.unit_column:
        index = index_units(source, model.unit_column, model.settings.order)
        return _places(index), (Siblings(*batch, {}) for batch in whole_units(source, index))
    tables = LinkedTables.join(dataset)
    for pick in (pick for pick in own.picks if pick.is_tree):
        found = depths(tables.parents(name, pick.reference).whole())
        tables.hidden[name][pick.depth_name] = DiskArray([np.zeros(source.rows) if found is None else found])
    owners = owners_of(tables, name, own.plan.owner).whole().clip(NOWHERE)
    index = index_siblings(owners, read_order(source, own.order) if own.order and source.rows else None)
    rows = np.arange(source.rows)
    parents = tables.take(name, rows, [row_name(n) for n in range(len(model.schema.tables[name].references))])
    extra = parents | hidden_columns(tables, name, own, rows)
    source = with_columns(source, source.layout, source.schema.names, extra)
    features = (*own.owner_features, *own.picked_features)

    def batches() -> Iterator[Siblings]:
        for table, groups in whole_units(source, index):
            hidden = as_arrays(table.drop_columns(dataset.sources[name].schema.names), source.schema)
            hidden |= totals_of_owners(tables, own.owner_totals, own.plan.owner, hidden)
            yield Siblings(table, groups, hidden | feature_values(tables, name, hidden, features))

    return _places(index), batches()


def fill_by_laws(model: Model, dataset: Dataset, chosen: Collection[str]) -> Dataset:
    """Fill the gaps in copies, and in aggregates of rows that have none. Only in `chosen` columns, if any."""
    tables = LinkedTables.join(dataset)
    laws: list[tuple[str, Copy | Aggregate]] = []
    laws += [(name, copy) for name, own in model.tables.items() for copy in own.copies if copy.is_exact]
    laws += [(name, each) for name, own in reversed(model.tables.items()) for each in own.aggregates]
    for name, law in laws:
        source = tables.sources[name]
        if law.name not in source.schema.names or (chosen and law.name not in chosen):
            continue
        cells = tables.take(name, np.arange(source.rows), [law.name])[law.name]
        if not len(gaps := np.flatnonzero(is_missing(cells))):
            continue
        if isinstance(law, Copy):
            values = tables.read(name, gaps, [law.cell])[law.cell.label]
        else:
            children = ChildRows(tables, law.link, gaps, law.factors)
            unknown = [children.parent[is_missing(factor)] for factor in children.cells.values()]
            is_known = ~np.isin(np.arange(len(gaps)), np.concatenate([[], *unknown]))
            values = pc.if_else(is_known, law.column(children, cells.type), None)
        filled = put({law.name: cells}, gaps, {law.name: values.cast(cells.type)})
        wider = with_columns(source, source.layout, source.schema.names, filled)
        tables.sources[name] = cast_source(replace(source, parts=wider.parts), source.layout)
    return replace(dataset, sources=tables.sources)


def root_evidence(model: Model, dataset: Dataset) -> Iterator[tuple[str, Arrays]]:
    """Yield for each root the classes of its rows' parents, which its density draws beside its columns."""
    tables = LinkedTables.join(dataset)
    for name, own in model.tables.items():
        picks = [pick for pick in own.picks if own.density and pick.class_name in own.density.layout.columns]
        rows = np.arange(tables.size(name))
        yield name, {pick.class_name: class_of_rows(tables, name, pick, rows) for pick in picks}


def _places(index: UnitIndex) -> Longs:
    places = np.empty_like(index.rows)
    places[index.rows] = np.arange(len(places))
    return places


@dataclass(frozen=True)
class ChildScorer:
    """For one child table. An owner's first row also carries the terms of what all its rows share."""

    model: Model
    name: str

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns that a density reads."""
        own = self.model.tables[self.name]
        parts = [part for part in (own.parts.shared, own.parts.values) if part]
        drawn = [name for part in parts for name in part.names]
        names = {self.model.unit_column, *self._constants, *drawn, *map(origin, drawn)}
        names.update(*(part.context for part in parts))
        return [name for name in self.model.schema.tables[self.name].columns if name in names]

    @cached_property
    def explained(self) -> list[str]:
        """The columns that have a surprise."""
        return [*(name for name in self.columns if name != self.model.unit_column), COUNT]

    def score(self, rows: Siblings, position: Longs | None = None, counts: Longs | None = None) -> RowScores:
        """Score each row. If some were left out, give each row's `position` and each owner's `counts`."""
        groups = rows.groups
        parts = self.model.tables[self.name].parts
        real = self._read(rows)
        known = self._known(real, rows, groups.sizes if counts is None else counts)
        total = np.zeros(len(groups.unit))
        surprise = {name: np.zeros(len(total)) for name in self.explained}

        def add(scores: RowScores, places: Longs | slice = _ALL) -> None:
            total[places] += scores.log_density
            for name, terms in scores.surprise.items():
                if named := next((each for each in (name, origin(name)) if each in surprise), None):
                    surprise[named][places] += terms

        firsts = groups.first[:-1]
        of_owners = take(known, firsts)
        if parts.values:
            add(parts.values.score(known, groups, groups.position if position is None else position))
        if parts.shared:
            ones = np.ones(len(firsts), np.int64)
            shared = parts.shared.score(of_owners | {COUNT: pa.array(ones)}, Groups(ones), 0 * ones).surprise
            for name in shared.keys() & self._constants:  # A summary would blame the first row for any.
                add(RowScores(-shared[name], {name: shared[name]}), firsts)
        if self.model.unit_column and (root := self.model.root):
            of_people, terms = root.score(pa.table(of_owners), by_column=True)
            assert terms is not None
            names = (column.name for column in root.encoding.modelled)
            add(RowScores(of_people, dict(zip(names, terms, strict=True))), firsts)
        for name in self._constants:  # What never changed is all but impossible where it does.
            gaps = is_missing(real[name]) & ~is_missing(known[name]) & (derived("missing", name) not in known)
            penalty = (differ(real[name], known[name]) | gaps) * 2 * np.log(RESERVE)
            add(RowScores(penalty, {name: -penalty}))
        return RowScores(total, surprise)

    def culprits(self, scores: RowScores, is_first: Bools) -> list[str]:
        """Name for each scored row the column that is the most surprising beyond what is usual."""
        first, later = (self.model.tables[self.name].calibrations[i].usual_surprise[:, None] for i in (0, -1))
        usual = np.where(is_first, first, later)
        excess = np.array([scores.surprise[name] for name in self.explained]) - usual
        return [self.explained[column] for column in excess.argmax(axis=0).tolist()]

    def impute(self, rows: Siblings, chosen: Collection[str], best: bool, rng: np.random.Generator) -> Arrays:
        """Fill the missing cells of those `chosen` columns that are drawn, constants first."""
        groups = rows.groups
        part = self.model.tables[self.name].parts.values
        known = self._known(self._read(rows), rows, groups.sizes)
        filled = {name: known[name] for name in self._constants if name in chosen}
        if self.model.unit_column and self.model.root and filled:
            people = take({name: known[name] for name in (*self._constants, COUNT)}, groups.first[:-1])
            imputation = Imputation(self.model.root, pa.table(people), filled)
            imputation.fill(best, rng)
            filled = take({name: imputation.values[name] for name in filled}, groups.unit)
        if part and (own := [name for name in part.names if name in chosen]):
            filled |= part.impute(known | filled, groups, own, best, rng)
        return filled

    @cached_property
    def _constants(self) -> list[str]:
        """The columns, other than identifiers, that never change among siblings."""
        model = self.model
        own = model.tables[self.name]
        if model.unit_column and model.root:
            return [copy.name for copy in own.copies if copy.name not in model.root.encoding.identifiers]
        return [name for name in own.shared if not own.by_name[name].identifier]

    def _read(self, rows: Siblings) -> Arrays:
        return as_arrays(rows.table.select(self.columns), self.model.schema.tables[self.name].layout.schema)

    def _known(self, real: Arrays, rows: Siblings, counts: Longs) -> Arrays:
        """Add all that the parts draw, or are given, beside the rows' own columns."""
        own, groups = self.model.tables[self.name], rows.groups
        known = real | rows.context | dict.fromkeys((COUNT, FAMILY_SIZE), pa.array(counts[groups.unit]))
        flags = (derived(kind, name) for name in real for kind in ("missing", "changed"))
        known |= {name: flag(name, real, groups) for name in flags if name in own.drawn}
        summaries = [name for name in own.parts.shared.names if name not in known] if own.parts.shared else []
        of_owners = summarize(summaries, real, groups, own.order)
        of_owners |= {name: groups.first_known(real[name]) for name in self._constants}
        return known | take(of_owners, groups.unit)


def calibrate_people(model: Model, split: SplitTable, executor: Executor, progress: Progress) -> Model:
    """Add percentiles to a model of people's rows, from fits that never saw the people they score."""
    settings, sample = split.settings, split.sample
    people = len(sample.groups)
    size = people // _FOLDS
    if size < _LEAST_UNITS or people - size < max(settings.k, settings.min_rows or 1):
        return model
    explained = ChildScorer(model, ONE_TABLE).explained
    first: list[Scores] = []
    later: list[Scores] = []
    folds = range(min(_MOST_FITS, -(-_ENOUGH_UNITS // size)))
    for fold in progress.track(folds, "Percentiles", len(folds)):
        is_held = np.arange(people) // size == fold  # They are in random order.
        held = split.filter(is_held).sample
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The whole fit gave them.
            without = DatasetFitter(split.filter(~is_held).outline(), settings, executor).fit()
        rows = Siblings(pa.table(held.known), held.groups, {})
        total, by_name = ChildScorer(without, ONE_TABLE).score(rows, held.position, held.counts)
        surprise = np.array([by_name.get(name, 0 * total) for name in explained])
        for scores, chosen in ((first, held.position == 0), (later, held.follows)):
            scores += [Scores(total[chosen], surprise[:, chosen])] * bool(chosen.any())
    calibrations = tuple(Calibration.summarise(scores) for scores in (first, later) if scores)
    own = replace(model.tables[ONE_TABLE], calibrations=calibrations)
    return replace(model, tables=model.tables | {ONE_TABLE: own})
