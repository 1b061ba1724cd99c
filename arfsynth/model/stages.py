"""Plan a child table's stages, and fit a density to each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.constraints.kinds import AnyLaw, Constraint, Ordering
from arfsynth.constraints.rules import Veto
from arfsynth.core.arrays import Longs, plain
from arfsynth.core.executors import Executor
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.core.streams import branch
from arfsynth.density.fitting import fit_density, survey_table
from arfsynth.model.arrays import Arrays, differ, is_quantity, length, take
from arfsynth.model.children import AnyTransition, Children, Stage, StageColumns, Which, describe
from arfsynth.model.choosing import Changes, RowLaws, choose_transition, find_row_laws, is_lawful, with_time
from arfsynth.model.groups import Groups
from arfsynth.model.history import (
    COUNT,
    POSITION,
    REMAINING,
    History,
    RealRows,
    derived,
    kind_of,
    origin,
    place,
)
from arfsynth.model.samples import RowSample
from arfsynth.model.tables import in_memory
from arfsynth.model.transitions import ForecastSteps, Steps, Sticky, Transition

_MANY_UNITS = 200  # So many first rows get a density of their own, since they have no rows before them.
_TIMELY = ("shock", "clock", "hour", "weekday", "month")  # The kinds of column that need no earlier row.
_TIES = 0.1  # From this share of the rows on, those of one moment are summed up.


@dataclass(frozen=True)
class StageFitter:
    """Fits the model of some columns of sibling rows. `known` has their values, and those of the context."""

    sample: RowSample
    known: Arrays
    columns: Sequence[Column]
    """Those to draw."""
    rules: Sequence[Constraint]
    vetoes: Sequence[Veto]
    settings: Settings
    given_order: Column | None = None
    """The order, if it is drawn before them."""

    def fit(self, executor: Executor) -> Children:
        sample, seed = self.sample, np.random.SeedSequence(self.settings.seed)
        columns = [*filter(None, [self.given_order]), *self.columns]
        followed = sorted(columns, key=lambda column: column.name != sample.order)
        rows = {COUNT: pa.array(sample.counts[sample.groups.unit])} | self.known
        rows |= {column.name: without_personal(column, rows[column.name]) for column in self.columns}
        real = real_rows(sample, rows, [column.name for column in followed], self.settings.k_for())
        transitions, laws = self._choose(followed, real, np.random.default_rng(branch(seed, 9)))
        history = plan_history(transitions, rows, sample.groups, real.order)
        # A later row may be about other people, who must not make an earlier row's value look frequent.
        hidden = {c.name: _protected(c, rows[c.name]) for c in self.columns if sample.others}
        known = describe(transitions, history, rows | hidden, sample.groups, sample.position) | rows
        given = transitions.pop(0) if self.given_order else None
        assert given is None or isinstance(given, Steps)
        apart = laws.across or (bool(real.order) and int(np.sum(sample.groups.sizes > 1)) >= _MANY_UNITS)
        stages, rules = [], self.rules
        for number, plan in enumerate(plan_stages(transitions, real.order, apart)):
            chosen, usable = plan.select(sample, known, rows)
            seen, moves = plan.tables(usable, rows)
            seen = {name: seen[name] for name in seen if not (sample.is_series and plan.misleads(name))}
            arrays = seen | moves
            kept = [rule for rule in rules if plan.sees_values and set(rule.columns).issubset(arrays)]
            rules = [rule for rule in rules if rule not in kept or not plan.later]
            settings = replace(self._settings(arrays, seen, real.columns), rules=[rule.text for rule in kept])
            settings.seed = int(branch(seed, number).generate_state(1)[0])
            source, units = in_memory("the table", arrays), sample.people[:, chosen]
            table = survey_table(source, settings, executor, context=seen, units=units)
            density = fit_density(table, settings, executor)
            stages.append(Stage(density, plan.names, plan.rows, plan.unseen(laws.within, pa.table(arrays))))
        return Children(tuple(transitions), history, tuple(stages), given)

    def _choose(
        self, columns: Sequence[Column], real: RealRows, rng: np.random.Generator
    ) -> tuple[list[AnyTransition], RowLaws]:
        """Choose each column's transition. Also returns the laws that had a say in that."""
        changes = {column.name: Changes(column, real) for column in columns}
        last = drawn_last(self.rules, changes.keys() - {real.order})
        chosen = [choose_transition(own, name in last) for name, own in changes.items()]
        names = [*real.parent, *changes] if self.settings.laws else []
        k = {name: self.settings.k_for(name) for name in names if name not in self._vetoed}
        laws = find_row_laws(real, chosen, k, rng)
        chosen = [choose_transition(changes[t.name], True) if t.name in laws.outputs else t for t in chosen]
        within = [law for law in laws.within if not any(veto.stops(law) for veto in self.vetoes)]
        return with_time(chosen, changes, last | laws.outputs), laws._replace(within=within)

    @cached_property
    def _vetoed(self) -> set[str]:
        return {veto.text for veto in self.vetoes if veto.is_column}

    def _origin(self, name: str) -> str:
        """Name the known column from which this one is derived, if any."""
        while name and name not in self.known:
            name = origin(name)
        return name

    def _settings(self, names: Collection[str], context: Collection[str], own: Collection[str]) -> Settings:
        """Make the settings of a stage with these columns. A derived column is protected as its origin is.

        Identifiers and made-up levels are filled in later, once all stages have drawn.
        """
        plainly = ColumnSettings(identifier="none", rare="placeholder")
        origins = {name: self.settings.column(self._origin(name)) for name in names}
        columns = {name: replace(plainly, protect=own.protect, k=own.k) for name, own in origins.items()}
        vetoes = [name for name in names if not is_lawful(name, own) or self._origin(name) in self._vetoed]
        laws = (veto for veto in self.vetoes if not veto.is_column and veto.columns.issubset(names))
        vetoes += [veto.text for veto in laws if not veto.columns.issubset(context)]
        return replace(self.settings, columns=columns, veto=vetoes)


def real_rows(sample: RowSample, rows: Arrays, followed: Collection[str], k: int) -> RealRows:
    """Describe a sample's `rows`, of whose columns those that are not `followed` are the parent's."""
    placed = rows | place(sample.position, sample.counts[sample.groups.unit])
    parent = tuple(name for name in rows if name not in (*followed, COUNT))
    order = sample.order if sample.order in followed else None
    of_rows = placed, sample.groups, sample.follows, sample.people
    return RealRows(*of_rows, sample.is_series, parent, order, k, sample.labels)


def drawn_last(rules: Sequence[Constraint], changing: Collection[str]) -> set[str]:
    """List the columns that one stage must draw as they are, to keep the rules that tie them together."""
    tied = [set(rule.columns).intersection(changing) for rule in rules]
    kept = (names for rule, names in zip(rules, tied, strict=True) if rule.decides or len(names) > 1)
    return set().union(*kept)


@dataclass
class StagePlan(StageColumns):
    """A stage that is yet to be fitted, with the columns that are drawn after it."""

    later: Sequence[Transition]

    @property
    def sees_values(self) -> bool:
        """Whether it draws its columns as they are, rather than their moves."""
        return self.rows == "first" or not _moves(self.transitions[0])

    def misleads(self, name: str) -> bool:
        """Say whether, in a series, a column of context would lead the trees astray.

        Running summaries, and the levels from which steps are taken, only say the time again in the one
        real run. Once a draw departs from that run, they would drive it further off.
        """
        if name == POSITION or kind_of(name) in ("mean", "back", "first", "room", "due"):
            return True
        steps = (each for each in self.transitions if isinstance(each, Steps))
        levels = [each.name for each in steps if each.direction or isinstance(each, ForecastSteps)]
        levels += [each.name for each in self.later if each.forecast]
        return kind_of(name) in ("previous", "forecast") and origin(name) in levels

    def select(self, sample: RowSample, known: Arrays, own: Collection[str]) -> tuple[Longs, Arrays]:
        """Choose the real rows to learn from. A piece of a series can start at any, and has any length."""
        is_whole = sample.follows | (sample.position == 0)  # Else the row before it was not sampled.
        chosen, count = np.flatnonzero(is_whole & self.applies(sample.position)), length(known)
        if sample.is_series and self.rows == "first":
            at_start = {name: known[name] for name in known if name in own or kind_of(name) in _TIMELY}
            at_start |= dict.fromkeys((COUNT, POSITION, REMAINING), pa.repeat(0, count))
            return np.arange(count), at_start
        if sample.is_series:
            known = known | dict.fromkeys((COUNT, REMAINING), pa.repeat(1, count))
        return chosen, take(known, chosen)

    def tables(self, known: Arrays, own: Collection[str]) -> tuple[Arrays, Arrays]:
        """Select its context, and what it draws. Summaries that never vary are left out."""
        unknown = {name for t in (*self.transitions, *self.later) for name in [t.name, *t.results(known)]}
        context = {name: values for name, values in self.context(known).items() if name not in unknown}
        return {n: v for n, v in context.items() if n in own or _is_telling(n, v)}, self.moves(known)

    def unseen(self, laws: Sequence[AnyLaw], real: pa.Table) -> tuple[AnyLaw, ...]:
        """List the exact laws that its density cannot keep, since it draws their last column as a move.

        First rows may also be too few to show an ordering of the later ones, though the `real` ones keep it.
        """
        drawn, later = set(self.names), {each.name for each in self.later}
        laws = [law for law in laws if drawn.intersection(law.columns) and later.isdisjoint(law.columns)]
        laws = [law for law in laws if not law.exceptions]
        if self.rows != "first":
            return () if self.sees_values else tuple(laws)
        seen = (law for law in laws if set(law.columns) <= set(real.column_names))
        return tuple(law for law in seen if isinstance(law, Ordering) and not law.breaks(real).any())


def plan_stages(transitions: Sequence[Transition], order: str | None, apart: bool) -> list[StagePlan]:
    """Plan the stages. First rows share the last one with later rows, unless they are `apart`."""
    moves, rest = ([each for each in transitions if _moves(each) == side] for side in (True, False))
    clock, moving = ([each for each in moves if (each.name == order) == side] for side in (True, False))
    last: list[Which] = ["first", "later"] if apart else ["all"]
    plans = [StagePlan("first", moves, rest), StagePlan("later", clock, moving + rest)]
    plans += [StagePlan("later", moving, rest), *(StagePlan(rows, rest, []) for rows in last)]
    return [plan for plan in plans if plan.transitions]


def plan_history(
    transitions: Sequence[Transition], rows: Arrays, groups: Groups, order: str | None
) -> History:
    """Choose the summaries. A unit's level shows in a number's mean, and a category's first value."""
    names = [each.name for each in transitions]
    steps = [each for each in transitions if isinstance(each, Steps)]
    one_way = {each.name for each in steps if each.direction}
    has_mean = {n for n in names if is_quantity(rows[n].type) or pa.types.is_boolean(rows[n].type)} - one_way
    jumps = [derived("jump", name) for name in names if name not in one_way]
    ties = ~differ(rows[order], groups.previous(rows[order])) & (groups.position > 0) if order else 0
    has_ties = np.mean(ties) > _TIES
    summed = [n for n in names if n in has_mean and not pa.types.is_temporal(rows[n].type) and n != order]
    history = History(
        previous=tuple(names),
        missed=tuple(name for name in names if rows[name].null_count),
        first=tuple(name for name in names if name not in has_mean),
        mean=(*(name for name in names if name in has_mean), *jumps),
        order=order if has_ties else None,
        total=tuple(summed) if has_ties else (),
    )
    return reduce(or_, (each.history for each in transitions), history)


def _is_telling(name: str, values: pa.Array) -> bool:
    """Say whether a derived column varies, and is more than an input of a forecast or a summary."""
    kinds = kind_of(name), kind_of(origin(name))
    is_internal = "residual" in kinds or "moment" in kinds or kinds[0].startswith("is ")
    return not is_internal and values.null_count < len(values) and len(values.drop_null().unique()) > 1


def _moves(transition: Transition) -> bool:
    return isinstance(transition, Steps | Sticky)


def without_personal(column: Column, values: pa.Array) -> pa.Array:
    """Remove the personal details found among a column's levels, since no stage looks for them."""
    return _protected(column, values) if column.personal else values


def _protected(column: Column, values: pa.Array) -> pa.Array:
    """Pool rare levels, and cap extremes."""
    positions, missing, _ = column.encode(values, values.type)
    return plain(column.decode(column.bins.clip(positions), missing, values.type))
