"""Find the laws of a table: equations, lookups, orderings and implications."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import to_floats
from arfsynth.constraints import kinds
from arfsynth.constraints.expressions.operations import CLOCK_PARTS, DATE_PARTS
from arfsynth.constraints.expressions.syntax import quote_name
from arfsynth.constraints.kinds import SINGLE, AnyLaw, Constraint, Equation, Function, Lookup, names_in
from arfsynth.constraints.search import conditions, equations, lookups
from arfsynth.constraints.search.conditions import Reach
from arfsynth.constraints.search.equations import as_comparison, confirm
from arfsynth.constraints.search.sample import HEAD_ROWS, Sample, Variable
from arfsynth.core.arrays import Ints
from arfsynth.core.errors import guarded, optional

_NOISE = 0.002  # The share of rows that partial lookups may leave breaking what they imply.
_HEAPED = 5
LEAST_ROWS = 30
_WINDOW = 300  # A law's columns lie this close together, so that time grows with the width, not its square.
_MOST_LAWS_PER_COLUMN = 3  # Of each kind, on average.
_MOST_PARTED = 12  # Columns of a window whose parts are tried.
_CALENDAR = ("year(", "quarter(", "month(", "weekday(")
_PLAINER = 0.03  # How much more a law may distort its column for being plainer.


class Shuffled:
    """A table whose columns are shuffled apart, and then made to keep the laws found so far.

    A law that this table keeps already follows from the others. Its context stays whole, as it is given.
    """

    def __init__(self, sample: Sample) -> None:
        rng = np.random.default_rng(0)
        rows = min(sample.rows, HEAD_ROWS)
        self._sample = sample
        self._reach = Reach()
        self._orders = {name: rng.permutation(rows).astype(np.int16) for name in sample.columns}
        self._orders |= dict.fromkeys(sample.context, np.arange(rows, dtype=np.int16))
        self._arrays: dict[str, pa.Array] = {}
        self.derived: dict[str, Function] = {}

    def keeps(self, law: Constraint) -> bool:
        broken = law.breaks(self._table(law))
        is_tied = any(name in self.derived for name in law.columns)
        return bool(is_tied and broken.mean() <= 2 * law.exceptions / law.rows + _NOISE)

    def can_derive(self, law: Function) -> bool:
        is_free = law.column not in self.derived and law.column not in self._sample.context
        return is_free and not any(self._reach.leads(law.column, name) for name in law.columns[1:])

    def derive(self, law: Function) -> None:
        self.derived[law.column] = law
        for name in law.columns[1:]:
            self._reach.add(name, law.column)
        later = (name for name in self.derived if self._reach.leads(law.column, name))
        stale = {name: self.derived[name].columns[1:] for name in later}
        for name in filter(stale.__contains__, TopologicalSorter(stale).static_order()):
            self._arrays[name] = self._values(self.derived[name])

    def distortion(self, law: Function) -> float:
        """Measure how unlike the real column the law would make it from unrelated inputs. 0 is best.

        A total stays much the same, while a small difference of two large columns does not.
        """
        if not isinstance(law, Equation):
            return 0.0
        column = self._sample.columns[law.column]
        made, real = to_floats(self._values(law)), column.numbers
        made, real = np.sort(made[np.isfinite(made)]), np.sort(real[np.isfinite(real)])
        if not len(made):
            return 1.0
        below_real, below_made = (np.searchsorted(each, made, "right") / len(each) for each in (real, made))
        heaped = np.mean(column.counts[column.codes] >= _HEAPED)
        unseen = np.mean(~np.isin(made.round(9), real.round(9)))
        distance = np.abs(below_real - below_made).max() + heaped * unseen
        return float(distance + self._would_round(law) + 2 * self._unexplained(law))

    def _unexplained(self, law: Equation) -> float:
        """Compute the share of the column's values for which an input is missing."""
        head = self._sample.table[:HEAD_ROWS]
        present = ~np.isnan(to_floats(head[law.column]))
        return float((present & ~law.expected(head).applies).sum() / max(present.sum(), 1))

    def _would_round(self, law: Equation) -> bool:
        """Whether the column would have to be rounded, though the real rows keep the law without that."""
        column, *inputs = (self._sample.columns[name] for name in law.columns)
        if column.precision >= SINGLE or self._needs_rounding(law, self._sample.table[:HEAD_ROWS]):
            return False
        return any(each.precision == SINGLE for each in inputs) or self._needs_rounding(law, self._moved(law))

    def _needs_rounding(self, law: Equation, table: pa.Table) -> bool:
        """Whether the formula's values lie off the column's grid."""
        step = self._sample.columns[law.column].grid
        computed = to_floats(law.expected(table).values)
        ticks = computed[np.isfinite(computed)] / (step or np.inf)
        return bool(np.abs(ticks - ticks.round()).sum() > 0.12 * len(ticks))

    def _moved(self, law: Equation) -> pa.Table:
        """Move the free inputs along their grids, since draws are not confined to the real values."""
        table = self._table(law)
        for place, name in enumerate(law.columns):
            if (column := self._sample.columns[name]).kind == "number" and name not in self.derived:
                moved = to_floats(table[name]) + column.grid * (np.arange(len(table)) % 97)
                table = table.set_column(place, name, pa.array(moved, from_pandas=True))
        return table

    def _table(self, law: Constraint) -> pa.Table:
        for name in set(law.columns) - self._arrays.keys():
            self._arrays[name] = self._sample.columns[name].values.take(self._orders[name])
        return pa.table({name: self._arrays[name] for name in law.columns})

    def _values(self, law: Function) -> pa.Array:
        column = self._sample.columns[law.column]
        values, applies = law.expected(self._table(law))
        before = self._arrays[law.column]
        if isinstance(law, Equation) and column.kind in ("number", "boolean"):
            places = round(-np.log10(column.step or 1))
            computed = to_floats(values).round(places) if column.step else to_floats(values)
            if column.kind == "number":
                return pa.array(np.where(applies, computed, to_floats(before)), from_pandas=True)
            values = pa.array(computed > 0)
        return pc.if_else(applies, values.cast(before.type, safe=False), before)


def find_laws(
    table: pa.Table,
    k: int | Mapping[str, int],
    *,
    units: Ints | None = None,
    context: Collection[str] = (),
    known: Sequence[AnyLaw] = (),
) -> list[AnyLaw]:
    """Find the laws that shuffled rows keep, less those that follow from the others or the `known`.

    Nothing in a law rests on fewer than `k` rows or, with `units` as `count_by_unit` takes them, people.
    If `k` is given by column, only those columns are searched. A `context` column is never the one that a law
    gives.
    """
    if len(table) < LEAST_ROWS:
        return []
    by_column = k if isinstance(k, Mapping) else dict.fromkeys(table.column_names, k)
    sample = Sample(table, by_column, units, context)
    columns = [column for column in sample.columns.values() if column.distinct + bool(column.counts[0]) > 1]
    width = min(_WINDOW, sample.rows // 3)
    shuffled = Shuffled(sample)
    for law in known:
        if isinstance(law, Lookup) and shuffled.can_derive(law):
            shuffled.derive(law)
    found: dict[str, AnyLaw] = {law.text: law for law in guarded("a date", conditions.valid_dates(sample))}
    dates = [text.partition(" is not missing")[0] for text in found]
    with np.errstate(all="ignore"):
        for start in range(0, max(len(columns) - width // 2, 1), width // 2):
            window = columns[start : start + width]
            found |= {law.text: law for law in guarded("a law", _functions(sample, window, dates, shuffled))}
            found |= {law.text: law for law in guarded("a law", _conditions(sample, window, shuffled))}
    laws = [law for law in found.values() if not set(law.columns) <= set(context)]
    return _as_rules(sample, laws, shuffled.derived)


def _as_rules(sample: Sample, laws: list[AnyLaw], derived: Mapping[str, Function]) -> list[AnyLaw]:
    """Reword the laws to work together in a config, where no step can use a column that a rule derives."""
    modelled = {name for law in laws if isinstance(law, Lookup) for name in law.columns}
    modelled |= {name for name, law in derived.items() if not law.text.startswith(f"{quote_name(name)} = ")}
    while inputs := {each for name in modelled & derived.keys() for each in derived[name].columns} - modelled:
        modelled |= inputs
    return [
        as_comparison(sample, law) if isinstance(law, Equation) and law.column in modelled else law
        for law in laws
    ]


def _functions(
    sample: Sample, columns: list[Variable], dates: Sequence[str], shuffled: Shuffled
) -> Iterator[Function]:
    """Choose one law to give each column: a formula of several drawn inputs, or else preferably an exact law.

    An exact law whose columns are all given already remains as a check.
    """
    inexact, checks = [], []
    varying = [column for column in columns if column.distinct > 1]
    for forms in _candidates(sample, varying, dates, shuffled):
        own = set(forms[0].columns).difference(sample.context)
        if forms[0].exceptions and (isinstance(forms[0], Lookup) or len(own) <= 2):
            inexact.append(forms)
        elif law := _adopt(forms, shuffled):
            yield law
        elif not forms[0].exceptions:
            checks.append(forms[0])
    yield from filter(None, (_adopt(forms, shuffled) for forms in inexact))
    tied = {frozenset(law.columns) for law in shuffled.derived.values()}
    # Such a sum implies those of the terms that some rows have, though shuffled rows have others too.
    sums = (law for law in shuffled.derived.values() if isinstance(law, Equation))
    whole = [set(law.columns) for law in sums if law.zeroed]
    for law in (law for law in checks if not any(each.issuperset(law.columns) for each in whole)):
        if frozenset(law.columns) not in tied and not shuffled.keeps(law):
            tied.add(frozenset(law.columns))
            yield as_comparison(sample, law) if isinstance(law, Equation) else law


@optional("a law")
def _adopt(forms: Sequence[Function], shuffled: Shuffled) -> Function | None:
    """Adopt the form of a new law that distorts its column least, if any of its columns is still free."""
    if not (free := list(filter(shuffled.can_derive, forms))) or shuffled.keeps(forms[0]):
        return None
    distortions = np.array([shuffled.distortion(law) if len(free) > 1 else 0 for law in free])
    shuffled.derive(law := free[np.argmax(distortions <= distortions.min() + _PLAINER)])
    return law


def _candidates(
    sample: Sample, columns: list[Variable], dates: Sequence[str], shuffled: Shuffled
) -> Iterator[Sequence[Function]]:
    """Yield each law's forms: strict before loose, one input before several, formulas before lookups."""
    parted = islice(filter(_has_parts, columns), _MOST_PARTED)
    parts = [part for column in parted for part in _parts(sample, column)]
    # Those of a date in three columns count as parts of the day's column.
    texts = [f"{name}({date})" for date in dates for name in ("weekday", "week", "day_of_year")]
    of_dates = [Variable(text, names_in(text)[-1], kinds.compute(text, sample.table)) for text in texts]
    of_dates = [each for each in of_dates if not any(each.values.equals(part.values) for part in parts)]
    searches = (
        equations.parts(columns, parts + of_dates),
        equations.intervals(columns, parts),
        equations.logarithms(columns),
        equations.products(sample, columns),
        equations.sums_with_blanks(sample, columns),
        equations.sums(columns),
    )
    proposals = chain.from_iterable(guarded("an equation", each) for each in searches)
    confirmed = [forms for proposal in proposals if (forms := confirm(sample, proposal))]
    confirmed = [forms for forms in confirmed if not all(_mimics_calendar(sample, f, dates) for f in forms)]

    def rank(forms: Sequence[Equation]) -> tuple[bool, ...]:
        """A number such as 20240131 is best made from a date's columns, since few others spell a date."""
        spells_date = any(set(names_in(date)) < set(forms[0].columns) for date in dates)
        return forms[0].slack > 0, len(forms[0].columns) > 2 and not spells_date, not spells_date

    yield from sorted(confirmed, key=rank)

    derived = shuffled.derived

    def is_open(column: Variable, keys: Sequence[Variable]) -> bool:
        """Whether to try these keys. A column with a law gains only from a free key, drawn to suit it."""
        is_given = all(each.name in sample.context for each in (column, *keys))
        has_free_key = len(keys) == 1 and keys[0].name not in derived
        return not is_given and (column.name not in derived or has_free_key)

    sums = {name for name, law in derived.items() if isinstance(law, Equation) and len(law.columns) > 2}
    # The finest keys are tried first. Of two that fix each other, that is the one without gaps.
    ranked = sorted(columns, key=lambda each: (-each.distinct - bool(each.counts[0]), bool(each.counts[0])))
    keys = [column for column in ranked if column.name not in sums]
    most = _MOST_LAWS_PER_COLUMN * len(columns) + 50
    # The calendar tells exactly where a month ends, while bands of the date could only guess.
    stated = {law.formula for law in derived.values() if isinstance(law, Equation)}
    calendar = [part for part in parts + of_dates if part.text.startswith(_CALENDAR)]
    calendar = [part for part in calendar if part.text not in stated]
    for law in islice(lookups.lookups(sample, calendar, columns, is_open), most):
        if not law.exceptions and len({names_in(key) for key in law.keys}) == 1:
            yield [law]
    free = [column for column in columns if column.name not in derived]
    banded = lookups.bands(sample, sorted(ranked, key=lambda column: column.name in sums), free)
    tables = chain(guarded("a lookup", banded), lookups.lookups(sample, keys + parts, columns, is_open))
    yield from ([law] for law in islice(tables, most))


def _mimics_calendar(sample: Sample, law: Equation, dates: Sequence[str]) -> bool:
    """Whether it gives a part of a date by rounding, as `(day_of_year - day) / 30.4 + 1` does the month.

    Such a law would stand in the way of the exact ones.
    """
    is_part = any(law.column in names_in(date) for date in dates)
    return is_part and bool(np.nanmedian(law.excess(sample.table)) + law.rounding > 1e-6)


def _conditions(sample: Sample, columns: list[Variable], shuffled: Shuffled) -> Iterator[AnyLaw]:
    """Find the orderings and implications that do not follow from the equations and lookups."""
    unary = [law for law in shuffled.derived.values() if isinstance(law, Equation) and len(law.columns) == 2]
    copies = set()  # These repeat another column, gaps and all.
    for law in unary:
        own, source = (sample.columns[name] for name in law.columns)
        if law.formula == source.text and np.array_equal(own.codes == 0, source.codes == 0):
            copies.add(law.column)
    most = _MOST_LAWS_PER_COLUMN * len(columns)
    columns = [column for column in columns if column.name not in copies]
    echoes = {law.column for law in unary if "(" not in law.formula}
    orderings = guarded("an ordering", conditions.orderings(sample, columns))
    ordered = [law for law in islice(orderings, most) if not shuffled.keeps(law)]
    yield from ordered
    free = [column for column in columns if column.name not in shuffled.derived]
    yield from islice(conditions.inequalities(sample, free), most)
    yield from islice(conditions.ranges(sample, free), most + 32)
    implied = {f"if {law.high} == 0 then {law.low} == 0" for law in ordered if not law.exceptions}
    for found in islice(conditions.implications(sample, columns, echoes), most):
        is_about_gaps = " is missing" in found.text  # The shuffled table fills every cell that it can.
        if found.text not in implied and (is_about_gaps or not shuffled.keeps(found)):
            yield found


def _has_parts(column: Variable) -> bool:
    if column.kind != "number":
        return column.kind in ("moment", "time")
    values = column.numbers[:HEAD_ROWS]
    return bool(column.step == 1 and np.nanmax(values, initial=0) > 100 and not (values % 100 >= 60).any())


def _parts(sample: Sample, column: Variable) -> list[Variable]:
    """List the parts of a date or a time, or of a number such as 1430 that is hours and minutes."""
    if column.kind == "number":
        templates = ["floor({} / 100)", "mod({}, 100)"]
    else:
        has_clock = column.step < 86_400 or getattr(column.values.type, "tz", None)
        names = [*DATE_PARTS, *["date"] * bool(has_clock)] if column.kind == "moment" else []
        templates = [f"{name}({{}})" for name in [*names, *(CLOCK_PARTS if has_clock else ())]]
    return [part for template in templates if (part := sample.part(column, template)).distinct > 1]
