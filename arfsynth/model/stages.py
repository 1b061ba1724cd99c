"""Hand each declared rule to the model that draws the last of its columns.

Which stages a child table has, and what each is told.

Fit a panel: a model of the parent table, and one for each stage of its children.

Percentiles for a panel, from units that the model which scored them never saw.
"""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.columns.learning import widen_dictionaries
from arfsynth.columns.protection import protect_layout, warn_of_losses
from arfsynth.constraints.kinds import AnyLaw, Constraint
from arfsynth.constraints.rules import Rules, Veto, parse_vetoes
from arfsynth.core.arrays import Ints, plain
from arfsynth.core.errors import DataWarning, UsageError
from arfsynth.core.executors import Progress
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.core.streams import branch
from arfsynth.density import Density
from arfsynth.density.calibration import Calibration
from arfsynth.forest.forge import Scores
from arfsynth.io import Source
from arfsynth.model.children import (
    AnyTransition,
    Children,
    Stage,
    Which,
    applies,
    context_of,
    describe,
    moves_of,
    place,
    take,
)
from arfsynth.model.choosing import RealRows, RowLaws, choose_transition, find_row_laws, is_lawful
from arfsynth.model.columns import without_rare_labels
from arfsynth.model.groups import Groups, differ, is_quantity
from arfsynth.model.history import COUNT, Arrays, History, derived, origin
from arfsynth.model.panel import Panel, count_range
from arfsynth.model.transitions import Steps, Sticky, Transition
from arfsynth.model.units import SplitTable, in_memory, split_table


def read_rules(texts: Sequence[str], schema: pa.Schema, order: str | None) -> list[Constraint]:
    rules = Rules(texts, schema, {}).all
    for rule in (rule for rule in rules if order in rule.decides):
        raise UsageError(f"In {rule.text!r}: the order is drawn first in each row, so no rule can decide it.")
    return rules


def check_rules(
    rules: Sequence[Constraint], constants: Collection[str], identifiers: Collection[str]
) -> None:
    """Refuse a rule about changing columns that reaches back to the parent, or reads an identifier."""
    for rule in rules:
        if set(rule.columns).issubset(constants):
            continue
        if fixed := set(rule.decides).intersection(constants):
            raise UsageError(
                f"In {rule.text!r}: {min(fixed)!r} never changes within a unit, so it is drawn before the "
                "columns that do. Write the rule as a comparison."
            )
        if fresh := set(rule.columns).intersection(identifiers):
            raise UsageError(
                f"In {rule.text!r}: with --unit, a rule about the identifier {min(fresh)!r} can name only "
                "columns that never change within a unit."
            )


def drawn_last(rules: Sequence[Constraint], changing: Collection[str]) -> set[str]:
    """The columns that one model must draw as they are, to keep the rules that tie them to each other."""
    tied = [set(rule.columns).intersection(changing) for rule in rules]
    return {
        name
        for rule, names in zip(rules, tied, strict=True)
        if rule.decides or len(names) > 1
        for name in names
    }


_TIES = 0.1  # From this share of the rows on, those of one moment are summed up.


class StagePlan(NamedTuple):
    """A stage that is yet to be fitted: its rows, the tracks that it draws, and those drawn after it."""

    rows: Which
    drawn: list[Transition]
    later: list[Transition]

    @property
    def sees_values(self) -> bool:
        """Whether it draws its columns as they are, rather than their moves."""
        return self.rows == "first" or not _moves(self.drawn[0])

    def tables(self, known: Arrays, own: Collection[str]) -> tuple[Arrays, Arrays]:
        """Its context and what it draws. Summaries that are empty, as in first rows, are left out."""
        unknown = {name for track in self.drawn + self.later for name in [track.name, *track.results(known)]}
        context = {
            name: values
            for name, values in context_of(self.drawn, known, self.rows).items()
            if name not in unknown and (name in own or values.null_count < len(values))
        }
        return context, moves_of(self.drawn, known, self.rows)

    def unseen(self, laws: Sequence[AnyLaw]) -> tuple[AnyLaw, ...]:
        """The exact laws whose last column it draws as a move, so that its model cannot keep them."""
        drawn, later = ({track.name for track in tracks} for tracks in (self.drawn, self.later))
        exact = [law for law in laws if not (law.exceptions or self.sees_values)]
        return tuple(law for law in exact if drawn & set(law.columns) and later.isdisjoint(law.columns))


def plan_stages(tracks: Sequence[Transition], order: str | None, apart: bool) -> list[StagePlan]:
    """First rows share the last stage with later ones, and so learn from them, unless they are `apart`."""
    moves, rest = ([track for track in tracks if _moves(track) == side] for side in (True, False))
    clock, moving = ([track for track in moves if (track.name == order) == side] for side in (True, False))
    last: list[Which] = ["first", "later"] if apart else ["all"]
    plans = [
        StagePlan("first", moves, rest),
        StagePlan("later", clock, moving + rest),
        StagePlan("later", moving, rest),
        *(StagePlan(rows, rest, []) for rows in last),
    ]
    return [plan for plan in plans if plan.drawn]


def plan_history(tracks: Sequence[Transition], rows: Arrays, groups: Groups, order: str | None) -> History:
    """A number's mean tells of the unit's own level, and so does any earlier value of a category."""
    names = [track.name for track in tracks]
    one_way = {track.name for track in tracks if isinstance(track, Steps) and track.direction}
    has_mean = {n for n in names if is_quantity(rows[n].type) or pa.types.is_boolean(rows[n].type)} - one_way
    jumps = [derived("jump", name) for name in names if name not in one_way]
    has_ties = (
        order and np.mean(~differ(rows[order], groups.previous(rows[order])) & (groups.position > 0)) > _TIES
    )
    summed = [n for n in names if n in has_mean and not pa.types.is_temporal(rows[n].type) and n != order]
    return History(
        previous=(*names, *(derived("step", track.name) for track in tracks if isinstance(track, Steps))),
        missed=tuple(name for name in names if rows[name].null_count),
        first=tuple(name for name in names if name not in has_mean),
        mean=(*(name for name in names if name in has_mean), *jumps),
        order=order if has_ties else None,
        total=tuple(summed) if has_ties else (),
    )


def _moves(track: Transition) -> bool:
    return isinstance(track, Steps | Sticky)


Learn: TypeAlias = Callable[[Source, Settings, Collection[str], Ints | None], Density]
"""Fits a single table, given its context columns and the unit of each row."""


@dataclass(frozen=True)
class PanelFitting:
    """How to fit a table's panel, to its sample or to a part of that."""

    source: Source
    settings: Settings
    learn: Learn

    @cached_property
    def rules(self) -> list[Constraint]:
        return read_rules(self.settings.rules, self.source.schema, self.settings.order)

    @cached_property
    def vetoes(self) -> list[Veto]:
        return parse_vetoes(self.settings.veto, {"": self.source.schema})[""]

    def split(self, seed: np.random.SeedSequence) -> SplitTable:
        if self.settings.leaves != "linked":
            raise UsageError("--unit needs linked leaves: the others cannot draw a row given earlier ones.")
        ruled = {name for rule in self.rules for name in rule.columns}
        split = split_table(self.source, self.settings, ruled, seed)
        warn_of_losses(split.columns, self.settings)
        return split

    def fit(self, split: SplitTable, seed: np.random.SeedSequence) -> Panel:
        check_rules(
            self.rules, split.constants, [column.name for column in split.columns if column.identifier]
        )
        layout = without_rare_labels(
            self.source.layout, split.rows(), split.sample.groups.unit, self.settings
        )
        parents = split.parents(layout)
        own = {name: self._overrides(split, name) for name in split.constants}
        own[COUNT] = ColumnSettings(identifier="none", rare="placeholder")
        rules = [rule for rule in self.rules if set(rule.columns).issubset(split.constants)]
        parent = self.learn(parents, self._settings(own, rules, seed), (), None)
        check_rules(self.rules, split.constants, parent.encoding.identifiers)

        constants = [name for name in split.constants if name not in parent.encoding.identifiers]
        columns = [column for column in parent.columns if column.name in split.constants]
        children = self.fit_children(split, constants, count_range(parent)[1], seed, columns)
        layout = widen_dictionaries(layout, [*columns, *split.columns])
        staged = [column for stage in children.stages for column in stage.model.columns]
        layout = protect_layout(layout, [*columns, *split.columns, *staged], self.settings)
        stored = self.settings.for_model()
        return Panel(stored, self.source.rows, split.units, layout, parent, split.columns, children)

    def fit_children(
        self,
        split: SplitTable,
        constants: Sequence[str],
        longest: int,
        seed: np.random.SeedSequence,
        parent_columns: Sequence[Column] = (),
        given: Sequence[str] = (),
    ) -> Children:
        """The children of parents that have these columns, and at most so many rows each.

        The `given` columns are context too, but may differ from row to row.
        """
        split = split._replace(sample=split.sample.filter(split.sample.position < longest))
        sample, table, groups = split.sample, split.rows(), split.sample.groups
        for column in [*parent_columns, *split.columns]:
            table[column.name] = _without_personal(column, table[column.name])
        parents = {name: groups.first_known(table[name]) for name in constants}
        columns, flags = [column for column in split.columns if not column.identifier], split.flags(table)
        rows = take(parents | {COUNT: pa.array(sample.counts.clip(max=longest))}, groups.unit)
        rows |= {name: table[name] for name in [*given, *(column.name for column in columns)]} | flags

        order = self.settings.order if self.settings.order not in split.constants else None
        placed = rows | place(sample.position, rows[COUNT].to_numpy())
        real = RealRows(placed, groups, sample.follows, (*constants, *given), order, self._k(split, COUNT))
        tracks, laws = self._choose(split, real, branch(seed, 9))
        tracks += map(Transition, flags)
        history = plan_history(tracks, rows, groups, order)
        known = describe(tracks, history, rows, groups, sample.position)

        is_whole = sample.follows | (sample.position == 0)  # Else the row before it was not sampled.
        stages, rules = [], [rule for rule in self.rules if not set(rule.columns).issubset(split.constants)]
        for number, plan in enumerate(plan_stages(tracks, order, laws.across)):
            chosen = np.flatnonzero(is_whole & applies(plan.rows, sample.position))
            context, moves = plan.tables(take(known, chosen), rows)
            arrays = context | moves
            kept = [rule for rule in rules if plan.sees_values and set(rule.columns).issubset(arrays)]
            rules = [rule for rule in rules if rule not in kept or not plan.later]
            # Identifiers and made-up levels are the panel's to fill in, once all stages have drawn.
            own = {
                n: replace(self._overrides(split, n), identifier="none", rare="placeholder") for n in arrays
            }
            idle = [name for name in arrays if not is_lawful(name, placed)]
            settings = self._settings(own, kept, branch(seed, number), context, idle)
            units = None if plan.rows == "first" else groups.unit[chosen].astype(np.int32)
            model = self.learn(in_memory(arrays, {}), settings, context, units)
            stages.append(
                Stage(model, tuple(track.name for track in plan.drawn), plan.rows, plan.unseen(laws.within))
            )
        return Children(tuple(tracks), history, tuple(stages))

    def _choose(
        self, split: SplitTable, real: RealRows, seed: np.random.SeedSequence
    ) -> tuple[list[AnyTransition], RowLaws]:
        """Each changing column's track, and the laws that had a say in that."""
        columns = {column.name: column for column in split.columns if not column.identifier}
        last = drawn_last(self.rules, columns.keys() - {real.order})
        tracks = {name: choose_transition(column, real, name in last) for name, column in columns.items()}
        if not self.settings.laws:
            return list(tracks.values()), RowLaws([], set(), across=False)
        vetoed = {veto.text for veto in self.vetoes if veto.is_column}
        k = {name: self._k(split, name) for name in [*real.parent, *columns] if name not in vetoed}
        laws = find_row_laws(real, list(tracks.values()), k, np.random.default_rng(seed))
        tracks |= {name: choose_transition(columns[name], real, as_it_is=True) for name in laws.outputs}
        stopped = {veto.columns for veto in self.vetoes}
        within = [law for law in laws.within if frozenset(law.columns) not in stopped]
        return list(tracks.values()), laws._replace(within=within)

    def _origin(self, name: str) -> str:
        """The table's column from which this one is derived, if any."""
        while name and name not in self.source.layout.columns:
            name = origin(name)
        return name

    def _overrides(self, split: SplitTable, name: str) -> ColumnSettings:
        """A derived column is protected as its origin is."""
        own = (split.settings.columns or {}).get(self._origin(name), ColumnSettings())
        return ColumnSettings(protect=own.protect, identifier=own.identifier, rare=own.rare)

    def _k(self, split: SplitTable, name: str) -> int:
        own = self._overrides(split, name).protect
        return self.settings.k if (self.settings.protect if own is None else own) else 1

    def _settings(
        self,
        columns: dict[str, ColumnSettings],
        rules: Sequence[Constraint],
        seed: np.random.SeedSequence,
        context: Collection[str] = (),
        idle: Sequence[str] = (),
    ) -> Settings:
        """For one of the single tables, whose laws are to leave out the `idle` columns."""
        vetoed = {veto.text for veto in self.vetoes if veto.is_column}
        vetoes = [*idle, *(name for name in columns if self._origin(name) in vetoed)]
        own = [veto for veto in self.vetoes if not veto.is_column and veto.columns.issubset(columns)]
        vetoes += [veto.text for veto in own if not veto.columns.issubset(context)]
        texts, own_seed = tuple(rule.text for rule in rules), int(seed.generate_state(1)[0])
        single = replace(self.settings, unit="", order=None, percentiles=False)
        return replace(single, columns=columns, rules=texts, veto=tuple(vetoes), seed=own_seed)


def _without_personal(column: Column, values: pa.Array) -> pa.Array:
    """The stages look for no personal details among the levels, so those that were found are taken out."""
    if not column.personal:
        return values
    positions, missing, _ = column.encode(values, values.type)
    return plain(column.decode(column.bins.clip(positions), missing, values.type))


_FOLDS = 4
_MOST_FITS = 2  # Each one fits every stage again.
_LEAST_UNITS, _ENOUGH_UNITS = 5, 200


def calibrate_panel(
    panel: Panel, fitting: PanelFitting, split: SplitTable, seed: np.random.SeedSequence, progress: Progress
) -> tuple[Calibration, ...]:
    """For first rows, which carry their unit's own terms, and for later ones. Nothing if units are few."""
    sample, settings = split.sample, fitting.settings
    size = len(sample.groups) // _FOLDS
    if size < _LEAST_UNITS or len(sample.groups) - size < max(settings.k, settings.min_rows or 1):
        return ()
    folds = range(min(_MOST_FITS, -(-_ENOUGH_UNITS // size)))
    first, later = list[Scores](), list[Scores]()
    for fold in progress.track(folds, "Percentiles", len(folds)):
        is_held = sample.groups.unit // size == fold  # The units are in random order.
        held_out = sample.filter(is_held)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The whole fit gave them.
            without = fitting.fit(split._replace(sample=sample.filter(~is_held)), branch(seed, fold))
        total, by_name = without.score(held_out)
        surprise = np.array([by_name.get(name, 0 * total) for name in panel.explained])
        for scores, rows in ((first, held_out.position == 0), (later, held_out.follows)):
            scores += [Scores(total[rows], surprise[:, rows])] * bool(rows.any())
    return tuple(Calibration.summarise(scores) for scores in (first, later) if scores)
