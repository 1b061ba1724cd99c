"""Gather a table's declared and found laws, and choose the step that keeps each."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from graphlib import TopologicalSorter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import bin_levels, bin_numbers, tally
from arfsynth.columns.calendar import Calendar
from arfsynth.columns.column import Column
from arfsynth.columns.scales import to_floats, unpack
from arfsynth.columns.survey import Survey, count_by_unit, count_values
from arfsynth.constraints import kinds, steps, timing
from arfsynth.constraints.expressions import parse_formula, syntax
from arfsynth.constraints.expressions.evaluation import columns_of, conjuncts, invert, names_under
from arfsynth.constraints.expressions.syntax import ColumnName, Constant, Expression, Operation
from arfsynth.constraints.kinds import AnyLaw, Equation, Function, Lookup, Ordering, compute, names_in
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.rules import parse_rule, without_vetoed
from arfsynth.constraints.search import find_laws
from arfsynth.constraints.search.conditions import Reach
from arfsynth.constraints.search.equations import equation
from arfsynth.constraints.search.lookups import band_table, lookup_table
from arfsynth.constraints.search.sample import Sample, Variable
from arfsynth.constraints.steps import Gap, Refinement, Rejection, Repair, Residual, Slot, Slots, Tie
from arfsynth.constraints.timing import AnyStep
from arfsynth.core.arrays import PLACEHOLDER, Array, Longs, is_dated, plain
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.settings import ModelSettings

_NARROW = 0.1  # In deviations of a column. A wider tolerance is a bound, which few draws would break.
_JUDGED_ROWS = 8_000
_NEIGHBOURHOODS = 30  # A link tree tells about so many stretches of an input apart.
_LEAST_NEIGHBOURS = 30  # But no stretch of fewer rows, as in a column that is mostly empty.
_NEGLIGIBLE = 0.02  # A share of the rows that rejection may take.
_MANY_TIES = 0.1  # A share of the rows in which the sides of an ordering are equal, beyond chance.
_MOST_UNFITTING = 0.1  # The share of draws for which a key's bin may have no value that fits.
_TELLING = 0.01  # In nats a row: a column that says this much about another must stay in the trees' sight.
_MORE_HEAPED = 0.5  # A formula would smear the frequent values of such a column.
_MOST_COMPARED = 40
_GAP_BINS = 100


def plan_laws(
    laws: Sequence[AnyLaw],
    survey: Survey,
    columns: Sequence[Column],
    settings: ModelSettings,
    context: Collection[str],
    barred: Sequence[AnyStep],
    calendars: Mapping[str, Calendar],
) -> tuple[Lawbook | None, tuple[Column, ...]]:
    """Build the lawbook, which has yet to be calibrated, and add its residuals to the columns.

    No step will set the same column in the same way as a `barred` one.
    """
    schema = survey.schema
    slots = {c.name: Slot(-1, c, schema.field(c.name).type) for c in columns if _is_lawful(c, schema)}
    planned = Planner(survey.sample, slots, context, barred, calendars).plan(laws)
    book = Lawbook(tuple(timing.with_calendars(planned, calendars, survey.sample, slots)))
    timed = {step.column: step.calendar for step in book.steps if isinstance(step, timing.Timing)}
    own = (timing.whole_periods(slots[c.name], timed[c.name]) if c.name in timed else c for c in columns)
    residuals = (column for step in book.steps for column in _residuals(step, survey, slots, settings))
    return book if book.steps else None, (*own, *residuals)


def laws_of(
    survey: Survey, columns: Sequence[Column], settings: ModelSettings, context: Collection[str] = ()
) -> list[AnyLaw]:
    """List the laws among these columns: first the declared ones, then the found ones."""
    columns = [column for column in columns if _is_lawful(column, survey.schema)]
    k = {column.name: settings.k_for(column.name) for column in columns}
    table = pa.table({each.name: _without_personal(each, survey.sample[each.name]) for each in columns})
    rules = [parse_rule(text, survey.schema) for text in settings.rules]
    declared = list(declared_laws(rules, Sample(table, k, survey.people, context))) if rules else []
    if not settings.laws:
        return declared
    k = {name: least for name, least in k.items() if name not in settings.veto}
    known = [law for law in declared if k.keys() >= set(law.columns)]
    found = find_laws(table, k, units=survey.people, context=context, known=known)

    def subject(law: AnyLaw) -> tuple[object, ...]:
        return type(law), frozenset(law.columns), getattr(law, "column", None)

    stated = set(map(subject, declared))
    found = [law for law in found if subject(law) not in stated]
    return declared + without_vetoed(found, settings.veto, survey.schema)


def _without_personal(column: Column, values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Pool the frequent values that identify someone. The model leaves them out, so its laws must."""
    if not column.personal:
        return values
    pooled = PLACEHOLDER.decode() if values.type == pa.string() else None
    return pc.if_else(column.hides(values), pooled, values)


def _is_lawful(column: Column, schema: pa.Schema) -> bool:
    """Whether the model draws the column's own values."""
    return schema.get_field_index(column.name) >= 0 and not column.identifier and len(column.bins.low) > 0


def _residuals(step: AnyStep, survey: Survey, slots: Slots, settings: ModelSettings) -> Iterator[Column]:
    """Bin a step's residuals like any other columns, with caps of their own."""
    least, people = settings.k_for(*step.columns), survey.people
    for name, values in step.residual_columns(survey.sample, slots[step.columns[0]]).items():
        counts = count_values(values) if people is None else count_by_unit(values, people, least)
        counted, present = counts.rows > 0, max(len(values) - values.null_count, 1)
        nulls = math.ceil(values.null_count * max(counts.rows.sum(), 1) / present)
        scale = steps.residual_scale(slots[step.changes].column.scale)
        is_hidden = counts.rows.sum() >= least  # Any summary of fewer would give them away, so they become 0.
        positions, rows = tally(counts.values.to_numpy()[counted] * is_hidden, counts.rows[counted])
        if timing.is_level(name) and (rows >= least).any():
            bins = bin_levels(positions[rows >= least], rows[rows >= least], nulls)
            yield Column(name, scale, replace(bins, role="calendar"))
        else:
            yield Column(name, scale, bin_numbers(positions, rows, nulls, scale.gridded, least))


def declared_laws(rules: Sequence[kinds.Constraint], sample: Sample) -> Iterator[AnyLaw]:
    """Turn each declared lookup, and each part of a condition on several columns, into a law."""
    for rule in rules:
        if isinstance(rule, Lookup):
            yield replace(_lookup(rule, sample), declared=True)
        for part in conjuncts(rule.expression) if type(rule) is kinds.Condition else ():
            if len(names := columns_of(part)) > 1 and set(names) <= sample.columns.keys():
                yield sample.checked(replace(_law(part, sample), declared=True))


def _lookup(rule: Lookup, sample: Sample) -> AnyLaw:
    """Learn the entries of a declared lookup."""
    if unmodelled := set(rule.columns) - sample.columns.keys():
        raise UsageError(
            f"In {rule.text!r}: {min(unmodelled)!r} is derived or in together(...), so no lookup can use it."
        )
    keys = [Variable(key, names_in(key)[0], compute(key, sample.table)) for key in rule.keys]
    column = sample.columns[rule.column]
    if rule.banded:
        law = band_table(sample, column, keys[0])
    else:
        law = found[0] if (found := lookup_table(sample, column, keys)) else None
    if law is None:
        raise DataError(
            f"the rule {rule.text!r} has no entry on which k = {sample.k[column.name]} rows agree."
        )
    if law.exceptions:
        warn(f"{law.exceptions:,} of {law.rows:,} rows break the rule {rule.text!r}. No synthetic row will.")
    return replace(law, text=rule.text)


def _law(part: Expression, sample: Sample) -> AnyLaw:
    """Classify part of a declared condition by the kind of law that it is."""
    text = part.spelled
    match part.root:
        case Operation("<=", [Operation("abs", [Operation("-", [ColumnName(name), other])]), tolerance]):
            if near := _near_equation(part, sample.columns[name], part.part(other), tolerance, sample.table):
                return replace(near, text=text)
    match part.root:
        case Operation("<" | "<=" | ">" | ">=" as sign, sides) if all(map(names_under, sides)):
            low, high = (part.part(side).spelled for side in (sides if "<" in sign else sides[::-1]))
            return Ordering(text=text, condition=text, low=low, high=high)
        case Operation("==", sides):
            for side, other in (sides, sides[::-1]):
                formula = part.part(other).spelled
                if isinstance(side, ColumnName) and side.name not in names_in(formula):
                    column = sample.columns[side.name]
                    if column.kind != "level" and column.is_like(compute(formula, sample.table[:0]).type):
                        return replace(equation(column, formula), text=text)
        case Operation("or", [Operation("not", [premise]), conclusion]):
            return _conditional(part.text, part.part(premise), part.part(conclusion), sample)
    return kinds.Condition(text=text, condition=text)


def _near_equation(
    part: Expression, column: Variable, formula: Expression, tolerance: syntax.Node, table: pa.Table
) -> Equation | None:
    """Read `abs(column - formula) <= tolerance` as an equation, if that is small beside its spread."""
    if column.kind != "number" or column.name in columns_of(formula) or not columns_of(formula):
        return None
    law = equation(column, formula.spelled)
    if isinstance(tolerance, Constant) and isinstance(tolerance.value, Fraction):
        law = replace(law, slack=max(float(tolerance.value) - law.rounding, 0))
    # Any other tolerance must be one that the rounding accounts for.
    is_same = not (law.breaks(table) & kinds.is_true(part.spelled, table)).any()
    return law if is_same and law.slack <= _NARROW * np.std(column.numbers[column.codes > 0]) else None


def _conditional(text: str, premise: Expression, conclusion: Expression, sample: Sample) -> kinds.Condition:
    """Read `if premise then conclusion`, as an implication if that makes another column missing or zero."""
    law = kinds.Condition(text=text, condition=text)
    match conclusion.root:
        case Operation("is missing", [ColumnName(name)]) | Operation("==", [ColumnName(name), Constant(0)]):
            missing = conclusion.root.operator == "is missing"
            if name not in columns_of(premise) and (missing or sample.columns[name].kind == "number"):
                return kinds.Implication(**vars(law), premise=premise.spelled, column=name, missing=missing)
    return law


@dataclass
class Planner:
    """Chooses steps, so that one sets each column and they form no cycle."""

    table: pa.Table
    """Shuffled real rows."""
    slots: Slots
    context: Collection[str]
    barred: Sequence[AnyStep]
    timed: Collection[str]
    """The columns that have calendars. Those show the trees their parts, and mostly count gaps forward."""

    def __post_init__(self) -> None:
        self._barred = {(type(s), s.changes) for s in self.barred} | {(Refinement, n) for n in self.timed}
        self._head = self.table[:_JUDGED_ROWS]
        self._taken = set(self.context)
        self._reach = Reach()
        self._steps: list[AnyStep] = []

    def plan(self, laws: Sequence[AnyLaw]) -> tuple[AnyStep, ...]:
        outputs = {law.column for law in laws if isinstance(law, Equation | Lookup)} | self._taken
        laws = [self._rearranged(law, outputs) if isinstance(law, Equation) else law for law in laws]
        functions = [law for law in laws if isinstance(law, Equation | Lookup)]
        orderings = [law for law in laws if isinstance(law, Ordering)]
        for law in self._to_refine(functions):
            self._add(Refinement(law=law))
        for law in functions:
            if not self._has(law) and not self._is_telling_weekday(law):
                self._add(self._constructing(law))
        for ordering in orderings:
            self._widen_gap(ordering, orderings)
        for ordering in orderings:
            self._keep_ties(ordering)
        # Of columns that are missing together, one must be left to decide for all.
        implications = [law for law in laws if isinstance(law, kinds.Implication)]
        premises = Counter(law.premise for law in implications)
        for implication in sorted(implications, key=lambda law: (law.exceptions > 0, -premises[law.premise])):
            self._add(Repair(law=implication))
        rest = [Rejection(law=law) for law in laws if not self._has(law)]
        return *_inputs_first(self._steps), *rest

    def _rearranged(self, law: Equation, outputs: Collection[str]) -> Equation:
        """If an equation may not give its column, solve it for a free input that it fits as well."""
        barred = [name for name in law.columns if (Residual, name) in self._barred]
        for name in law.columns[1:] if barred == [law.column] else ():  # One other form is worth a fit.
            column = Variable(syntax.quote_name(name), name, plain(self.table[name]))
            is_heaped = self._heaped(name) > self._heaped(law.column) + _MORE_HEAPED
            is_free = name not in outputs and column.kind == "number" and not is_heaped
            if is_free and (formula := invert(law.column, parse_formula(law.formula), name)):
                with suppress(UsageError, DataError):  # The types do not allow the inverse.
                    if (other := equation(column, formula)).breaks(self.table).sum() <= law.exceptions:
                        return replace(other, rows=law.rows, exceptions=law.exceptions)
        return law

    def _heaped(self, name: str) -> float:
        """Compute the share of a column's rows that have a frequent value, as round amounts do."""
        bins = self.slots[name].column.bins
        return float(bins.atom_rows.sum() / bins.rows[1:].sum())

    def _has(self, law: AnyLaw) -> bool:
        return any(step.kept is law for step in self._steps)

    def _can_set(self, step: AnyStep, *, again: bool = False) -> bool:
        """Say whether the step may set its column. With `again`, even if an earlier one does."""
        name = step.changes
        taken = self.context if isinstance(step, Repair) else self._taken
        is_cyclic = any(self._reach.leads(name, other) for other in step.columns if other != name)
        return (again or name not in taken) and (type(step), name) not in self._barred and not is_cyclic

    def _add(self, step: AnyStep, *, again: bool = False) -> None:
        if self._can_set(step, again=again):
            self._steps.append(step)
            self._taken.add(step.changes)
            for name in set(step.columns) - {step.changes}:
                self._reach.add(name, step.changes)

    def _constructing(self, law: Function) -> AnyStep:
        table, residual = self.table, self._residual_name(law.column)
        if isinstance(law, Lookup):
            step = steps.Substitution(law=law)
            return replace(step, residual=residual) if step.gaps(table).any() else step
        # A running total follows from its previous value, and never falls.
        follows = (previous := f"previous({law.column})") in law.columns
        is_total = follows and not (to_floats(table[law.column]) < to_floats(table[previous])).any()
        is_copy = law.formula == syntax.quote_name(law.columns[-1]) and not (law.exceptions or law.slack)
        is_copy &= table[law.column].null_count > table[law.columns[-1]].null_count
        return Residual(law=law, residual=residual, is_uncapped=is_total, is_copy=is_copy)

    def _is_telling_weekday(self, law: Function) -> bool:
        """Whether a weekday of three columns informs others. Rejection then lets the trees see it."""
        keys = law.keys if isinstance(law, Lookup) else (law.formula,)
        is_of_three = keys[0].startswith("weekday(date(") and len(law.columns) > 2
        return is_of_three and self._telling(law.column, law.columns) > _TELLING

    def _residual_name(self, column: str) -> str:
        name = f"residual({column})"
        while name in self.table.column_names:
            name += "'"
        return name

    def _to_refine(self, laws: Sequence[Function]) -> list[Function]:
        """Choose for each key the law whose column the trees most need to see, or no other step can keep."""
        best: dict[str, tuple[float, Function]] = {}
        for place, law in enumerate(laws):
            if len(law.columns) == 2 and law.column not in self.context and self._can_refine(law):
                is_spare = any(other.column == law.column for other in laws[:place])
                tied = (other.columns for other in laws if set(law.columns) & set(other.columns))
                related = set[str]().union(*tied)
                need = np.inf if is_spare else self._telling(law.column, related)
                if need > best.get(law.columns[1], (_TELLING,))[0]:
                    best[law.columns[1]] = need, law
        outputs = {law.column for law in laws}
        return [law for key, (_, law) in best.items() if key not in outputs]

    def _can_refine(self, law: Function) -> bool:
        """Whether the key's bins hide the column, yet each has a key for nearly every value of it."""
        (_, own, _), (_, key, _) = (self.slots[name] for name in law.columns)
        has_own_codes = not len(own.bins.span_rows) and len(own.bins.atoms) == len(own.bins.low)
        if not (has_own_codes and key.bins.gridded and len(key.bins.low)):
            return False
        codes, keys = (column.codes(self._head[column.name]) for column in (own, key))
        order = np.argsort(keys, kind="stable")
        if np.mean(codes[order[1:]] == codes[order[:-1]]) > 0.7:
            return False
        step = Refinement(law=law)
        swapped = self._head[own.name].take(_neighbours(keys))
        mixed = self._head.set_column(self._head.column_names.index(own.name), own.name, swapped)
        cell = step.cell_of(mixed, self.slots)
        unfitting = (step.cells(self.slots).weight(cell) == 0) & law.breaks(mixed)
        return bool(unfitting.mean() < _MOST_UNFITTING)

    def _telling(self, name: str, related: Collection[str], own: Array | None = None) -> float:
        """Estimate the most mutual information, beyond chance, of a column with any that is not `related`."""
        own = self.slots[name].column.codes(self._head[name]) if own is None else own
        others = [slot.column for other, slot in self.slots.items() if other not in related][:_MOST_COMPARED]
        codes = ((column.codes(self._head[column.name]).astype(np.int64), column.bins) for column in others)
        return max((_information(own, each * 8 // max(bins.size, 8)) for each, bins in codes), default=0.0)

    def _gaps_of(self, law: Ordering) -> Iterator[Gap]:
        """Yield a gap for each side that is a bare column."""
        counts_back = self._counts_back(law)
        for side, bound, below in ((law.high, law.low, False), (law.low, law.high, True)):
            name = names_in(side)[0]
            is_bare = side == syntax.quote_name(name) and name not in names_in(bound)
            is_apt = below if counts_back else not (below and name in self.timed)
            if is_bare and self.slots[name].column.bins.ordered and is_apt:
                yield Gap(column=name, bounds=(bound,), below=below, residual=self._residual_name(name))

    def _counts_back(self, law: Ordering) -> bool:
        """Whether the later of two times must stay in the trees' sight, as a stay does beside its booking."""
        earlier, later = (names_in(side)[0] for side in (law.low, law.high))
        times = {name for name, slot in self.slots.items() if is_dated(slot.type)}
        if not {earlier, later} <= times or earlier in self._taken or law.low != syntax.quote_name(earlier):
            return False

        def telling(name: str, part: str) -> float:
            values = compute(f"{part}({syntax.quote_name(name)})", self._head)
            return self._telling(name, times, values.fill_null(0).to_numpy())

        return sum(telling(later, p) - telling(earlier, p) for p in ("month", "weekday")) > 2 * _TELLING

    def _widen_gap(self, law: Ordering, orderings: Sequence[Ordering]) -> None:
        """Model one side as a gap from the other, unless rejection would distort the rows less."""
        options = []
        for step in self._gaps_of(law):
            name, below = step.column, step.below
            gaps = (each for each in self._steps if isinstance(each, Gap))
            earlier = next((gap for gap in gaps if (gap.column, gap.below) == (name, below)), None)
            if self._can_set(step, again=bool(earlier)):
                side = syntax.quote_name(name)
                sides = sum(side == (other.low if below else other.high) for other in orderings)
                with suppress(DataError, UsageError):  # The bound is of another type.
                    leak, distortion, _ = self._costs(step)
                    if leak > max(distortion, _NEGLIGIBLE):
                        options.append((distortion - _NEGLIGIBLE * sides, step, earlier))
        if options:
            _, step, earlier = min(options, key=lambda option: option[0])
            if earlier:
                self._steps.remove(earlier)
                step = replace(step, bounds=(*earlier.bounds, *step.bounds))
            self._add(step, again=True)

    def _keep_ties(self, law: Ordering) -> None:
        """Where no gap keeps an ordering, keep at least the rows in which its sides are equal."""
        for gap in self._gaps_of(law):
            step = Tie(column=gap.column, bounds=gap.bounds, below=gap.below, residual=gap.residual)
            with suppress(DataError, UsageError):  # The bound is of another type.
                if self._can_set(step) and gap.column not in self.timed and self._costs(gap)[2] > _MANY_TIES:
                    self._add(step)

    def _costs(self, step: Gap) -> tuple[float, float, float]:
        """Estimate the shares of draws that would break an ordering, be spoiled by a gap, or lose a tie.

        All are judged by swapping cells between rows that have much the same bound.
        """
        slot, table = self.slots[step.column], self._head
        gaps, missing = unpack(step.residuals(table, slot))
        rows = np.flatnonzero(~missing & ~np.isnan(to_floats(compute(step.bounds[0], table))))
        if not len(rows):
            return 0.0, 0.0, 0.0
        sign = -1 if step.below else 1
        base, real = step.base(table, slot)[rows], slot.encode(table[step.column]).values[rows]
        gaps, other = gaps[rows], _neighbours(base)
        leak = np.mean(sign * (real[other] - base) < 0) - np.mean(gaps < 0)
        blurred = np.empty_like(gaps)  # The trees draw only a gap's bin.
        for alike in np.array_split(np.argsort(gaps, kind="stable"), _GAP_BINS):
            blurred[alike] = gaps[np.roll(alike, len(alike) // 2)]
        made = base + (sign * blurred[other]).astype(base.dtype)
        made_beyond, real_beyond = (np.mean(~steps.in_range(slot.column.bins, each)) for each in (made, real))
        ties = np.mean(gaps == 0) - np.mean(real[other] == base)
        return float(leak), float(made_beyond - real_beyond + _lost_heaps(real, made)), float(ties)


def _inputs_first(planned: Sequence[AnyStep]) -> list[AnyStep]:
    """Sort steps so that each follows those that set its inputs."""
    graph: dict[str, set[str]] = {}
    for step in planned:
        graph.setdefault(step.changes, set()).update(set(step.columns) - {step.changes})
    order = TopologicalSorter({name: sorted(inputs) for name, inputs in graph.items()}).static_order()
    rank = {name: place for place, name in enumerate(order)}
    return sorted(planned, key=lambda step: rank[step.changes])


def _neighbours(keys: Array) -> Longs:
    """Pair each row with another whose key is about the same."""
    order, neighbour = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    stretches = np.array_split(order, np.clip(len(keys) // _LEAST_NEIGHBOURS, 1, _NEIGHBOURHOODS))
    # A key that is frequent enough is one that a tree would tell from all others.
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    frequent = np.flatnonzero(counts >= max(len(keys) // (4 * _NEIGHBOURHOODS), 20))
    for rows in [*map(np.sort, stretches), *(order[starts[n] :][: counts[n]] for n in frequent)]:
        neighbour[rows] = np.roll(rows, 1)
    return neighbour


def _lost_heaps(real: Array, made: Array) -> float:
    """Estimate the share of rows that frequent values would lose, beyond chance."""
    values, counts = np.unique(real, return_counts=True)
    made = np.sort(made)
    kept = np.searchsorted(made, values, "right") - np.searchsorted(made, values)
    return float(np.maximum(counts - kept - 2 * np.sqrt(counts), 0).sum() / len(real))


def _information(a: Array, b: Array) -> float:
    """Estimate the mutual information of codes `a` (< 256) and `b` (< 8), less its bias."""
    joint = np.bincount(a.astype(np.int64) * 8 + b, minlength=256 * 8).reshape(256, 8) / len(a)
    rows, columns = joint.sum(axis=1, keepdims=True), joint.sum(axis=0, keepdims=True)
    by_chance = (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1) / len(a)
    ratios = np.where(joint > 0, joint / np.maximum(rows * columns, 1e-300), 1)
    return float(np.sum(joint * np.log(ratios)) - by_chance)
