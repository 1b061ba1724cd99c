"""Fit a panel: a model of the parent table, and one for each stage of its children."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Ints
from arfsynth.arrow import plain
from arfsynth.columns.column import Column
from arfsynth.columns.layouts import protect_layout
from arfsynth.columns.learning import widen_dictionaries
from arfsynth.columns.protection import warn_of_losses
from arfsynth.errors import UsageError
from arfsynth.laws.law import Constraint
from arfsynth.model import Model
from arfsynth.relational.children import AnyTrack, Children, describe, place
from arfsynth.relational.choosing import Rows, choose_track
from arfsynth.relational.declared import check_rules, drawn_last, read_rules
from arfsynth.relational.history import COUNT, origin
from arfsynth.relational.labels import without_rare_labels
from arfsynth.relational.laws import RowLaws, find_row_laws, is_lawful
from arfsynth.relational.panel import Panel, count_range
from arfsynth.relational.planning import plan_history, plan_stages
from arfsynth.relational.splitting import Split, in_memory, split_table
from arfsynth.relational.stages import Stage, applies, take
from arfsynth.relational.tracks import Track
from arfsynth.rules.parsed import Veto, parse_vetoes
from arfsynth.runtime.streams import branch
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Source

Learn: TypeAlias = Callable[[Source, Settings, Collection[str], Ints | None], Model]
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

    def split(self, seed: np.random.SeedSequence) -> Split:
        if self.settings.leaves != "linked":
            raise UsageError("--unit needs linked leaves: the others cannot draw a row given earlier ones.")
        ruled = {name for rule in self.rules for name in rule.columns}
        split = split_table(self.source, self.settings, ruled, seed)
        warn_of_losses(split.columns, self.settings)
        return split

    def fit(self, split: Split, seed: np.random.SeedSequence) -> Panel:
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
        split: Split,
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
        real = Rows(placed, groups, sample.follows, (*constants, *given), order, self._k(split, COUNT))
        tracks, laws = self._choose(split, real, branch(seed, 9))
        tracks += map(Track, flags)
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
        self, split: Split, real: Rows, seed: np.random.SeedSequence
    ) -> tuple[list[AnyTrack], RowLaws]:
        """Each changing column's track, and the laws that had a say in that."""
        columns = {column.name: column for column in split.columns if not column.identifier}
        last = drawn_last(self.rules, columns.keys() - {real.order})
        tracks = {name: choose_track(column, real, name in last) for name, column in columns.items()}
        if not self.settings.laws:
            return list(tracks.values()), RowLaws([], set(), across=False)
        vetoed = {veto.text for veto in self.vetoes if veto.is_column}
        k = {name: self._k(split, name) for name in [*real.parent, *columns] if name not in vetoed}
        laws = find_row_laws(real, list(tracks.values()), k, np.random.default_rng(seed))
        tracks |= {name: choose_track(columns[name], real, as_it_is=True) for name in laws.outputs}
        stopped = {veto.columns for veto in self.vetoes}
        within = [law for law in laws.within if frozenset(law.columns) not in stopped]
        return list(tracks.values()), laws._replace(within=within)

    def _origin(self, name: str) -> str:
        """The table's column from which this one is derived, if any."""
        while name and name not in self.source.layout.columns:
            name = origin(name)
        return name

    def _overrides(self, split: Split, name: str) -> ColumnSettings:
        """A derived column is protected as its origin is."""
        own = (split.settings.columns or {}).get(self._origin(name), ColumnSettings())
        return ColumnSettings(protect=own.protect, identifier=own.identifier, rare=own.rare)

    def _k(self, split: Split, name: str) -> int:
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
