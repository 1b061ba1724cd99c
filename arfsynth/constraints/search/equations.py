"""Propose equations from the first rows, and confirm them on all.

A proposal lists one law solved for each column that it could give, the plainest first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, permutations
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import to_floats
from arfsynth.constraints.kinds import SINGLE, Equation, compute, is_true
from arfsynth.constraints.search import relations
from arfsynth.constraints.search.relations import plain_relations, refine, shortest_within, standardise
from arfsynth.constraints.search.sample import HEAD_ROWS, MOST_EXCEPTIONS, Sample, Variable, shifted
from arfsynth.core.arrays import Floats, unique
from arfsynth.core.errors import UsageError, optional

Proposal: TypeAlias = list[tuple[Variable, str]]

_FIRST_ROWS = 200
_FEWEST_FITTED, _MOST_FITTED, _FITTED_CELLS = 1_000, 2_000, 300_000
_MOST_SOLVED = 6  # Of a long sum, only the terms that vary most are tried as its result.
_MOST_SHIFTED = 30  # Columns, for which `1 - x` and its kin are tried as factors.
_MOST_TIMES = 12
_UNITS = {"1 day": 86_400, "1 h": 3600, "1 min": 60, "1 s": 1, "1 week": 604_800, "1 ms": 0.001}
_COMPLETED = {"365.25 days": 31_557_600} | _UNITS  # An age counts only the years that are over.


def sums(columns: Sequence[Variable]) -> Iterator[Proposal]:
    """Propose sums and differences with any constant factors: totals, means, changes of unit, dummies."""
    terms = [column for column in columns if column.kind in ("number", "boolean")]
    for relation in plain_relations(_head(terms)) if terms else ():
        yield _solved(terms, relation)


def sums_with_blanks(sample: Sample, columns: Sequence[Variable]) -> Iterator[Proposal]:
    """Propose sums in which a missing term counts as 0, as a statement's blank debit does."""
    terms = [column for column in columns if column.kind == "number"]
    blanks = np.isnan(_head(terms))
    has_blanks = blanks.sum(axis=1) >= relations.LEAST_ROWS
    if len(terms) < 3 or not has_blanks.any():
        return
    filled = [
        sample.part(t, "coalesce({}, 0)") if has else t for t, has in zip(terms, has_blanks, strict=True)
    ]
    for relation in plain_relations(values := _head(filled)):
        used, weights = list(relation.weights), np.array(list(relation.weights.values()))
        rows = blanks[used].any(axis=0) & values[used].any(axis=0)  # Those that test the zeros.
        misses = (weights @ values[used] + relation.constant)[rows]
        is_sum = len(used) > 2 and (np.abs(weights) == 1).all() and rows.sum() >= relations.LEAST_ROWS
        if is_sum and _agree(misses, 0 * misses, terms[relation.target].step / 2):
            fewest = blanks[used].sum(axis=1).min()
            results = {terms[at].name: terms[at] for at in used if blanks[at].sum() == fewest}
            yield [(results[t.name], text) for t, text in _solved(filled, relation) if t.name in results]


def _solved(terms: Sequence[Variable], relation: relations.Relation) -> Proposal:
    used = [terms[index] for index in (relation.target, *relation.inputs)]
    weights = np.append(-1, relation.slopes)
    constant = relation.constant
    # Rounding halves up shifts the mean, which is no constant of the law.
    constants = [0.0] * (0 < abs(constant) <= used[0].step / 2) + [constant]
    sizes = np.abs(weights) * [np.nanstd(term.numbers[:HEAD_ROWS]) for term in used]
    is_total = [(weights * weight > 0).sum() == 1 for weight in weights]
    results = np.lexsort([-(sizes / sizes.max()).round(9), np.logical_not(is_total)])[:_MOST_SOLVED]
    return [
        (used[result], _sum(used, -weights / weights[result], -each / weights[result], result))
        for result in results
        for each in constants
    ]


def products(sample: Sample, columns: Sequence[Variable]) -> Iterator[Proposal]:
    """Propose products, ratios, percentages and powers, which are sums of logarithms."""
    factors = [column for column in columns if column.kind == "number" and _is_factor(column)]
    yield from _products(factors)
    if len(factors) <= _MOST_SHIFTED and sample.rows >= 9 * len(factors):
        complements = []  # A rate or a percentage is seldom a factor itself, but `1 - rate` is.
        for factor in factors:
            largest = np.nanmax(np.abs(factor.numbers[:HEAD_ROWS]), initial=0)
            is_count = factor.step == 1 and largest <= factor.distinct + 1 < 20  # Or a code.
            if largest <= 100 and not is_count:
                whole = 1 if largest <= 1 else 100
                complements += [sample.part(factor, f"({whole} {sign} {{}})") for sign in "-+"]
        yield from _products(factors + complements) if complements else ()


def _is_factor(column: Variable) -> bool:
    """Whether its logarithm varies, as that of a flag does not."""
    return column.distinct > 2 or (column.distinct == 2 and bool(column.numbers.all()))


def _products(factors: Sequence[Variable]) -> Iterator[Proposal]:
    with np.errstate(divide="ignore"):
        logs = np.log(np.abs(_head(factors)))
    for relation in plain_relations(logs) if factors else ():
        indices = np.array(list(relation.weights))
        powers = _snapped(np.append(-1, relation.slopes))
        used = [factors[index] for index in indices[powers != 0]]
        powers = powers[powers != 0]
        if len({factor.name for factor in used}) == len(used) > 1 and _are_short(powers):
            solved = [(factor, _product(used, -powers / powers[at], at)) for at, factor in enumerate(used)]
            yield sorted(((factor, text) for factor, text in solved if text), key=lambda pair: len(pair[1]))


def _are_short(powers: Floats) -> bool:
    """Whether the powers have few digits. With many, a product can mimic almost any smooth formula."""
    solved = (powers / unit for unit in powers)
    return len(powers) == 2 or any(np.allclose(each, each.round(3), rtol=0, atol=1e-9) for each in solved)


def _snapped(powers: Floats) -> Floats:
    """Snap powers to wholes or halves, off which the rounding of small values pulls them."""
    for unit in np.abs(powers[np.abs(powers) > 0.1]):
        halves = np.round(2 * powers / unit) / 2
        if np.abs(powers / unit - halves).max() < 0.005:
            return np.asarray(halves)
    return powers


def logarithms(columns: Sequence[Variable]) -> Iterator[Proposal]:
    """Propose columns that are the logarithm of another, or of one more than that, to any base."""
    terms = [column for column in columns if column.kind == "number" and column.distinct > 4]
    if not terms:
        return
    values = _head(terms)
    scores = standardise(values)[0]
    straight = np.abs(scores @ scores.T) / values.shape[1]
    for shift, text in ((0, "{}"), (1, "{} + 1")):
        with np.errstate(all="ignore"):
            logs = np.log(values + shift)
        likeness = np.abs(scores @ standardise(logs)[0].T) / values.shape[1]
        for result, source in np.argwhere((likeness > 0.5) & (likeness > straight + 1e-7)).tolist():
            pair = np.array([values[result], logs[source]])
            if result != source and (relation := refine(pair, 0, np.array([1]))):
                yield _logarithm(terms[result], terms[source], text, relation)


def parts(columns: Sequence[Variable], of_columns: Sequence[Variable]) -> Iterator[Proposal]:
    """Propose columns that are a part of another: the year of a date, or the minutes of a clock time."""
    for part in of_columns:
        for column in columns:
            if column.kind == part.kind and column.name != part.name and _agree(column.numbers, part.numbers):
                yield [(column, part.text)]


def intervals(columns: Sequence[Variable], of_columns: Sequence[Variable]) -> Iterator[Proposal]:
    """Propose times that follow another by a constant, or by the duration in a third column."""
    times = [column for column in columns if column.kind in ("moment", "time")][:_MOST_TIMES]
    if any(pa.types.is_date(column.values.type) for column in times):
        times += [part for part in of_columns if part.kind == "moment"]
    lengths = [column for column in columns if column.kind in ("number", "duration")]
    for start, end in permutations(times, 2):
        between = (end.numbers - start.numbers)[:HEAD_ROWS]
        are_alike = start.is_like(end.values.type) and start.name != end.name
        if not (are_alike and np.isfinite(between).any()) or (usual := np.nanmedian(between)) < 0:
            continue
        if _agree(between, np.full(len(between), usual)):
            later = f' + "{usual:.15g} s"' if usual % 86_400 else f" + {usual / 86_400:.0f}" * bool(usual)
            yield [(end, start.text + later), (start, end.text + later.replace("+", "-"))]
            continue
        for length in _may_measure(lengths, between[:_FIRST_ROWS]):
            yield from _interval(start, end, length, between)


def _may_measure(lengths: Sequence[Variable], between: Floats) -> Iterator[Variable]:
    """Rule out, all at once, the columns that are not within a step or so of these seconds in any unit."""
    numbers = np.array([each.numbers[:_FIRST_ROWS] for each in lengths]).reshape(-1, len(between))
    margins = np.array([1.001 + each.step / 2 for each in lengths])[:, None]
    sizes = np.array(list(_COMPLETED.values()))[:, None, None]
    misses = np.abs(between / sizes - numbers)
    is_near = (misses > margins).sum(axis=2) < 2 * MOST_EXCEPTIONS * np.isfinite(misses).sum(axis=2)
    return compress(lengths, is_near.any(axis=0))


def _interval(start: Variable, end: Variable, length: Variable, between: Floats) -> Iterator[Proposal]:
    span = f"{end.text} - {start.text}"
    if length.kind == "duration" and _agree(between, length.numbers):
        yield [(end, f"{start.text} + {length.text}"), (length, span)]
    for unit, size in _UNITS.items() if length.kind == "number" else ():
        for extra in (0, 1):  # A stay from Monday to Tuesday may count as two days.
            if _agree(between / size + extra, length.numbers, length.step / 2):
                count = f"({length.text} - 1)" if extra else length.text
                measured = f'({span}) / "{unit}"' + " + 1" * extra
                later = f"{start.text} + {count}" + f' * "{unit}"' * (size != 86_400)
                yield [(end, later), (length, measured)]
    for unit, size in _COMPLETED.items() if length.kind == "number" and length.step == 1 else ():
        if _agree(between // size, length.numbers) and not _agree(between / size, length.numbers):
            yield [(length, f'floor(({span}) / "{unit}")')]


def _agree(a: Floats, b: Floats, tolerance: float = 0.0) -> bool:
    """Whether the first rows are nearly all equal."""
    misses = np.abs(a[:_FIRST_ROWS] - b[:_FIRST_ROWS])
    return bool((misses > tolerance + 1e-6).sum() < 2 * MOST_EXCEPTIONS * np.isfinite(misses).sum())


def _head(variables: Sequence[Variable]) -> Floats:
    """Stack the first rows of some columns as (columns, rows)."""
    rows = min(max(_FITTED_CELLS // max(len(variables), 1), _FEWEST_FITTED), _MOST_FITTED)
    return np.array([variable.numbers[:rows] for variable in variables], ndmin=2)


def _logarithm(result: Variable, source: Variable, text: str, relation: relations.Relation) -> Proposal:
    slope = relation.slopes[0]
    constant = relation.constant if abs(relation.constant) > result.step else 0.0
    argument = text.format(source.text)
    term = _scaled(f"log({argument})", slope)
    if _is_whole(decimal := slope * np.log(10)):
        term = _scaled(f"log10({argument})", round(decimal))
    elif _is_whole(binary := slope * np.log(2)):
        term = _scaled(f"log({argument})", round(binary) / np.log(2))
    undone = [(source, f"exp({result.text})" + " - 1" * ("+" in text))] if (slope, constant) == (1, 0) else []
    return [(result, _signed([(slope, term), (constant, _number(constant))])), *undone]


def _is_whole(factor: float) -> bool:
    return bool(abs(factor - round(factor)) < 5e-4 * abs(factor) and abs(factor) <= 20)


def _sum(terms: Sequence[Variable], weights: Floats, constant: float, result: int) -> str:
    others = [(weights[index], term.text) for index, term in enumerate(terms) if index != result]
    sizes = {round(abs(weight), 12) for weight, _ in others}
    if len(others) > 1 and len(sizes) == 1 and sizes != {1}:
        scaled = [(1.0, _scaled(f"({_signed(others)})", others[0][0]))]
    else:
        scaled = [(weight, _scaled(text, weight)) for weight, text in others]
    return _signed([*scaled, (constant, _number(constant))])


def _signed(terms: Sequence[tuple[float, str]]) -> str:
    """Join terms by their signs, the added ones first. One of weight 0 is left out."""
    ordered = sorted((term for term in terms if term[0]), key=lambda term: term[0] < 0)
    text = "".join(f" {'+' if weight > 0 else '-'} {term}" for weight, term in ordered)
    return text.removeprefix(" + ") if text.startswith(" +") else "-" + text.removeprefix(" - ")


def _product(factors: Sequence[Variable], powers: Floats, result: int) -> str | None:
    """Spell one factor as a product of the others, to these powers. None if no constant fits."""
    above = list[str]()
    below = list[str]()
    product = np.ones(1)
    for index, (factor, power) in enumerate(zip(factors, powers, strict=True)):
        if index != result:
            size = _number(power)
            (above if power > 0 else below).append(factor.text if size == "1" else f"{factor.text} ^ {size}")
            product = product * factor.numbers[:HEAD_ROWS] ** power
    if not (constant := scale_between(factors[result], product)):
        return None
    if above:
        text = _scaled(" / ".join([" * ".join(above), *below]), constant)
    else:
        text = " / ".join([_scaled("1", constant).removesuffix(" * 1"), *below])
    return f"-{text}" if constant < 0 else text


def scale_between(column: Variable, product: Floats) -> float:
    """Find the shortest factor that turns `product` (first rows,) into the column, or else 0.

    Each row allows an interval of factors. Where nearly all of them overlap, they fix it far better than a
    mean does, whose error would put a few rows in a hundred on the wrong side of a rounding.
    """
    values = column.numbers[: len(product)]
    usable = np.isfinite(values * product) & (product != 0)
    if usable.sum() < relations.LEAST_ROWS:
        return 0.0
    ratios = values[usable] / product[usable]
    margins = column.step / 2 * (1 + 1e-6) / np.abs(product[usable]) + column.precision * np.abs(ratios)
    lows, highs = np.sort(ratios - margins), np.sort(ratios + margins)

    def allowing(factors: Floats | float) -> Floats:
        return np.asarray(np.searchsorted(lows, factors, "right") - np.searchsorted(highs, factors), float)

    first, middle, third = np.quantile(ratios, [0.25, 0.5, 0.75])
    spread = third - first + 1e-12 * abs(middle)
    usual = shortest_within(middle, spread * max(5 / np.sqrt(len(unique(ratios))), 0.25))
    counts = allowing(lows)
    most = counts.max()
    low = lows[counts.argmax()]
    # A factor far from the usual ratio would only be passing exceptions off as rounding.
    is_sharp = most >= (1 - MOST_EXCEPTIONS) * len(ratios) and abs(low - middle) <= spread
    if not is_sharp or len(ratios) - allowing(usual) <= 2 * (len(ratios) - most):
        return usual
    high = highs[np.searchsorted(highs, low)]
    return shortest_within((low + high) / 2, (high - low) / 2)


def _scaled(text: str, factor: float) -> str:
    """Spell a product with the factor's size, or a quotient by its reciprocal if that is shorter."""
    times, over = _number(factor), _number(1 / factor)
    return text if times == "1" else f"{text} / {over}" if len(over) < len(times) else f"{times} * {text}"


def _number(value: float) -> str:
    return f"{abs(value):.12g}"


@optional("an equation")
def confirm(sample: Sample, proposal: Proposal) -> list[Equation]:
    """Test a proposal, and return its forms that are significant and fit best."""
    solved = [(column, formula) for column, formula in proposal if column is sample.columns[column.name]]
    forms = [law for column, formula in solved if (law := _confirmed(sample, column, formula))]
    strict = [law for law in forms if not law.slack]
    if any(all(law.exceptions <= other.exceptions for other in forms) for law in strict):
        forms = strict
    if len(forms) < 2 or not any(law.exceptions for law in forms):
        return forms
    misses = [_misses(sample, law) for law in forms]
    return [law for law, count in zip(forms, misses, strict=True) if count <= 1.2 * min(misses)]


def _misses(sample: Sample, law: Equation) -> int:
    """Count the exceptions, and the rows that pass only by a rounding which nearly no row needs.

    `quantity = total / price` must not seem the better form for hiding small errors in the total.
    """
    off = law.excess(sample.table) + law.rounding
    usual = max(np.nanquantile(off, 1 - MOST_EXCEPTIONS), law.rounding * 1e-6)
    return int((off > min(10 * usual, law.rounding + law.slack)).sum())


def equation(column: Variable, formula: str) -> Equation:
    rounding = column.step / 2 * (1 + 1e-6)
    text = f"{column.text} = {formula}"
    return Equation(
        text=text, column=column.name, formula=formula, rounding=rounding, relative=column.precision
    )


def as_comparison(sample: Sample, law: Equation) -> Equation:
    """Reword a law so that, as a rule, it checks its column and does not derive it."""
    column = sample.columns[law.column]
    if law.text != f"{column.text} = {law.formula}":
        return law
    text = f"{column.text} == {law.formula}"
    if column.kind == "number" and is_true(f"not ({text})", sample.table).sum() > law.exceptions:
        allowances = [f"{column.step / 2:g}"] if column.step else []
        allowances += [f"{SINGLE:g} * abs({column.text})"] if law.relative >= SINGLE else []
        text = _within(column, law.formula, " + ".join(allowances))
    return replace(law, text=text)


def _within(column: Variable, formula: str, tolerance: str) -> str:
    return f"abs({column.text} - ({formula})) <= {tolerance}"


def _confirmed(sample: Sample, column: Variable, formula: str) -> Equation | None:
    law = equation(column, formula)
    head = sample.table[:HEAD_ROWS]
    try:
        excess = law.excess(head)
    except UsageError:  # Its types do not go together, or it is too long for the language.
        return None
    if (excess > 0).any():
        law = _with_slack(sample, law, excess)
    if (excess > law.slack).sum() > 2 * MOST_EXCEPTIONS * np.isfinite(excess).sum():
        return None
    excess = law.excess(sample.table)
    law = replace(law, rows=sample.rows, exceptions=int((excess > law.slack).sum()))
    stated = column.numbers[np.isfinite(excess)]
    apart = np.abs(stated - shifted(stated)) > 2 * (law.rounding + law.slack) - column.step / 2
    chance = float(apart.sum() / max(len(stated), 1))
    # Two flags that mostly agree are related, and no more than that.
    are_flags = len(law.columns) == 2 and column.distinct <= 2
    evident = sample.is_evident(len(stated) - len(law.columns), law.exceptions, chance, len(law.columns))
    if not evident or (are_flags and law.exceptions):
        return None
    # As a rule, `=` derives the column, which would then be missing just where its inputs are.
    has_own_gaps = (law.expected(sample.table).applies == np.isnan(column.numbers)).any()
    return as_comparison(sample, law) if has_own_gaps else law


def _with_slack(sample: Sample, law: Equation, excess: Floats) -> Equation:
    """Widen a law's tolerance for its inputs' rounding, if that accounts for most of its exceptions."""
    head = sample.table[:HEAD_ROWS].select(law.columns)
    computed = to_floats(compute(law.formula, head))
    reach = np.zeros(len(head))
    for place, name in enumerate(law.columns[1:], 1):
        column = sample.columns[name]
        if column.kind == "number" and column.step < 1:  # Whole numbers are taken to be exact.
            values = column.numbers[:HEAD_ROWS]
            margins = column.step / 2 + np.abs(values) * column.precision
            moved = head.set_column(place, name, pa.array(values + margins))
            reach += np.abs(to_floats(compute(law.formula, moved)) - computed)
    explained = (excess > 0) & (excess <= reach)
    if 2 * explained.sum() <= (excess > 0).sum():
        return law
    # A round figure gives no row away, and leaves room for the rows further down.
    tolerance = law.rounding + min(reach[explained].max(), 2 * excess[explained].max())
    unit = 10.0 ** np.floor(np.log10(tolerance))
    tolerance = float(f"{np.ceil(tolerance / unit) * unit:.1g}")
    text = _within(sample.columns[law.column], law.formula, f"{tolerance:g}")
    return replace(law, text=text, slack=tolerance - law.rounding)
