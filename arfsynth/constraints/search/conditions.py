"""Find orderings, inequalities, what is missing or zero together, and dates in three columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.headers import Header
from arfsynth.constraints.expressions.syntax import quote_text
from arfsynth.constraints.kinds import Condition, Implication, Ordering
from arfsynth.constraints.search.sample import HEAD_ROWS, MOST_EXCEPTIONS, Sample, Variable, shifted
from arfsynth.core.arrays import PLACEHOLDER, Array, Bools, Longs
from arfsynth.core.errors import UsageError, optional
from arfsynth.io.compound import is_slot

_SCREENED_ROWS = 256
_LEAST_CHANCE = 0.02  # An ordering that unrelated columns would keep as well is one of their ranges.
_CLEAR_CHANCE = 0.2  # Below this, one with exceptions is a mere correlation.
_MOST_LEVELS = 12  # Of a column whose levels are tried as premises.
_MOST_CODES = 128  # Of a number whose ranges are.
_MOST_SKIPPED = 40  # Columns with gaps, for which those ranges are tried.
_MOST_KINDS = 32
_MOST_SIDES = 500
_SEPARATE = 0.9  # The share of the variance of a number's ranks that lies between kinds.
_INVALID_DATES = 6.75 / 372  # Of twelve months with 31 days each.


class Reach:
    """A directed graph, to find cycles and the laws that follow from others."""

    def __init__(self) -> None:
        self._next: dict[Hashable, set[Hashable]] = defaultdict(set)

    def add(self, start: Hashable, end: Hashable) -> None:
        self._next[start].add(end)

    def leads(self, start: Hashable, end: Hashable, avoided: Collection[Hashable] = ()) -> bool:
        seen = {start, *avoided}
        waiting = [start]
        while waiting and end not in seen:
            found = self._next[waiting.pop()] - seen
            seen |= found
            waiting += found
        return end in seen


def orderings(sample: Sample, columns: Sequence[Variable]) -> Iterator[Ordering]:
    """Find pairs of which one is at most the other: the closest first, and none that a chain implies."""
    columns = [each for each in columns if each.kind not in ("level", "boolean") and each.distinct > 2]
    head = np.array([column.numbers[:_SCREENED_ROWS] for column in columns])
    reach = Reach()
    pairs = list[tuple[float, Ordering]]()
    known = ~np.isnan(head)
    others = shifted(head)
    for low, values, present in zip(columns, head, known, strict=True):
        broken = (values > head).sum(1, np.int16)
        few = np.flatnonzero(10 * broken <= len(values))
        by_chance, trials = (values > others[few]).sum(1), (present & known[few]).sum(1)
        for index in few[(10 * broken[few] <= by_chance) & ((by_chance > 0) | (trials < 50))].tolist():
            if columns[index].kind == low.kind and columns[index] is not low:
                pairs += _ordering(sample, low, columns[index])
    has = {column.text: present for column, present in zip(columns, known, strict=True)}
    sparse = [text for text, present in has.items() if not present.all()]
    types = {column.text: column.values.type for column in columns if column.kind == "moment"}
    for _, law in sorted(pairs, key=lambda pair: pair[0]):
        # A chain is no use in the rows that lack one of its links, and no gap joins a date to a timestamp.
        both = has[law.low] & has[law.high]
        avoided = [text for text in sparse if not has[text][both].all()]
        avoided += [text for text in types if types.get(law.low) == types.get(law.high) != types[text]]
        if not reach.leads(law.low, law.high, avoided):
            reach.add(law.low, law.high)
            yield law


def _ordering(sample: Sample, low: Variable, high: Variable) -> Iterator[tuple[float, Ordering]]:
    """Test `low <= high`. If it is significant, yield the distance between the two and the law."""
    both = ~np.isnan(low.numbers + high.numbers)
    a, b = low.numbers[both], high.numbers[both]
    exceptions = int((a > b).sum())
    chance = (a > shifted(b)).sum() / max(len(a), 1)
    is_likely = chance >= (_CLEAR_CHANCE if exceptions else _LEAST_CHANCE)
    if is_likely and sample.is_evident(len(a), exceptions, chance):
        # Many rows come within one step, yet none has a tie.
        is_strict = not (a == b).any() and (np.abs(b - a - high.step) < high.step / 2).sum() >= 15
        text = f"{low.text} {'<' if is_strict else '<='} {high.text}"
        law = Ordering(
            text=text, condition=text, low=low.text, high=high.text, rows=sample.rows, exceptions=exceptions
        )
        with suppress(UsageError):  # Only one of them has a time zone.
            law.breaks(sample.table[:0])
            yield float(np.median(b - a) + np.mean(np.maximum(b - a, 0))), law


def inequalities(sample: Sample, columns: Sequence[Variable]) -> Iterator[Condition]:
    """Find pairs of categories that share their levels and always differ, as the two ends of a trip do."""
    if len(texts := [each for each in columns if each.is_text and 2 < each.distinct <= _MOST_SIDES]) < 2:
        return
    cells, rare = pa.concat_arrays([each.values[:HEAD_ROWS] for each in texts]), PLACEHOLDER.decode()
    cells = pc.if_else(pc.equal(cells, rare), None, cells).dictionary_encode().indices
    codes = cells.cast(pa.float32()).to_numpy(zero_copy_only=False).reshape(len(texts), -1)  # NaN if missing.
    head = codes[:, :_SCREENED_ROWS]
    for last, own in enumerate(codes):
        few = np.flatnonzero((head[last] == head[:last]).mean(axis=1) < _LEAST_CHANCE)
        chances = (shifted(own) == codes[few]).mean(axis=1)
        for first, chance in zip(few[chances > 0], chances[chances > 0], strict=True):
            text = f"{texts[first].text} != {texts[last].text}"
            if pc.equal(texts[first].values, rare).true_count:  # Two rare levels may well differ.
                text += f" or {texts[first].text} == {quote_text(rare)}"
            law = sample.checked(Condition(text=text, condition=text))
            if sample.is_evident(law.rows, law.exceptions, chance):
                yield law


class _Event(NamedTuple):
    """A statement about one cell, and the rows in which it is true and false."""

    column: Variable
    text: str
    holds: Bools
    fails: Bools
    is_blank: bool  # Whether it is that the cell is missing, or zero.


def implications(sample: Sample, columns: Sequence[Variable], echoes: Collection[str]) -> Iterator[Condition]:
    """Find what makes a column missing or zero; and the converse, where that holds too.

    The values of `echoes` say nothing that another column does not, so only their gaps are looked at.
    """
    columns = [column for column in columns if not is_slot(column.name, sample.table)]  # Joining fills gaps.
    events = [event for column in columns for event in _blanks(column, column.name not in echoes)]
    conclusions = [event for event in events if event.is_blank]
    if not conclusions:
        return
    keys = [column for column in columns if column.name not in echoes]
    events += [event for column in keys for event in _levels(column)]
    pairs = list(_plausible(events, conclusions))
    gaps = [each for each in conclusions if each.text.endswith("missing")][:_MOST_SKIPPED]
    pairs += [(premise, gap) for gap in gaps for key in keys for premise in _skips(sample, key, gap)]
    found = []
    reach = Reach()
    for premise, conclusion in pairs:
        if premise.column is not conclusion.column and _implies(sample, premise, conclusion):
            found.append((premise, conclusion))
            if not premise.is_blank and _implies(sample, conclusion, premise):
                found.append((conclusion, premise))
    covered: dict[str, Bools] = defaultdict(lambda: np.zeros(sample.rows, bool))  # By conclusion.
    for premise, conclusion in sorted(found, key=lambda pair: int(pair[1].holds.sum() - pair[0].holds.sum())):
        # A premise needs evidence from rows of which the wider ones say nothing, unless two gaps go together.
        is_mutual = premise.is_blank and _implies(sample, conclusion, premise)
        rest = premise if is_mutual else premise._replace(holds=premise.holds & ~covered[conclusion.text])
        if not reach.leads(premise.text, conclusion.text) and _implies(sample, rest, conclusion):
            reach.add(premise.text, conclusion.text)
            reach.add(_negated(conclusion.text), _negated(premise.text))
            covered[conclusion.text] |= premise.holds
            yield sample.checked(_implication(premise, conclusion))


def _plausible(premises: Sequence[_Event], conclusions: Sequence[_Event]) -> Iterator[tuple[_Event, _Event]]:
    """Screen for the pairs that few of the first rows contradict."""
    given = np.array([_bits(premise.holds) for premise in premises])
    for conclusion in conclusions:
        holds, fails = _bits(conclusion.holds), _bits(conclusion.fails)
        most = 2 * MOST_EXCEPTIONS * _count(holds)
        left = np.flatnonzero(_count(given[:, :8] & fails[:8]) <= most)  # A few rows rule out most.
        left = left[(given[left] & holds).any(axis=1)]
        kept, broken = _count(given[left] & holds), _count(given[left] & fails)
        for premise in left[broken <= 2 * MOST_EXCEPTIONS * kept].tolist():
            yield premises[premise], conclusion


def _count(bits: Array) -> Longs:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1))


def _bits(mask: Bools) -> Array:
    """Pack the first rows of a mask into words."""
    head = mask[: 4 * HEAD_ROWS]
    return np.packbits(np.append(head, np.zeros(-len(head) % 64, bool))).view(np.uint64)


def _skips(sample: Sample, key: Variable, gap: _Event) -> Iterator[_Event]:
    """Find the ranges of a whole number, such as an age, in which a column is never filled."""
    if key.kind != "number" or key.step != 1 or not 2 < key.distinct <= _MOST_CODES:
        return
    present = key.codes > 0
    filled = key.numbers[gap.fails & present]
    if len(filled) < _SCREENED_ROWS // 8:
        return
    low, high = filled.min(), filled.max()
    ranges = [("<", low, key.numbers < low), (">", high, key.numbers > high)]
    if key.distinct <= _MOST_LEVELS:
        between = np.setdiff1d(key.numbers[(key.numbers > low) & (key.numbers < high)], filled)
        ranges += [("==", code, key.numbers == code) for code in between]
    k = max(sample.k[key.name], sample.k[gap.column.name])
    for operator, edge, holds in ranges:
        # An edge is a value of the column, so it must be a common one. That of 0 has a premise already.
        if key.numbers[holds].any() and _units(sample, np.flatnonzero(key.numbers == edge)) >= k:
            yield _Event(key, f"{key.text} {operator} {edge:.15g}", holds, present & ~holds, False)


def _units(sample: Sample, rows: Longs) -> int:
    return int(sample.support(np.zeros(len(rows), np.int64), rows)[0])


def _implies(sample: Sample, premise: _Event, conclusion: _Event) -> bool:
    known = conclusion.holds | conclusion.fails
    rows = np.flatnonzero(premise.holds & known)
    k = max(sample.k[premise.column.name], sample.k[conclusion.column.name])
    chance = conclusion.fails.sum() / known.sum()
    evident = sample.is_evident(len(rows), int(conclusion.fails[rows].sum()), chance, 3)
    return evident and _units(sample, rows) >= k


def _implication(premise: _Event, conclusion: _Event) -> Condition:
    text = f"if {premise.text} then {conclusion.text}"
    if not conclusion.is_blank:
        return Condition(text=text, condition=text)
    column, missing = conclusion.column.name, conclusion.text.endswith("missing")
    return Implication(text=text, condition=text, premise=premise.text, column=column, missing=missing)


def _blanks(column: Variable, with_zero: bool) -> Iterator[_Event]:
    """Yield the events that a cell is missing or zero, and their opposites. A flag's 0 is a level."""
    missing = column.codes == 0
    states = [(f"{column.text} is missing", missing, ~missing)]
    if with_zero and column.kind == "number" and column.distinct > 2:
        states.append((f"{column.text} == 0", column.numbers == 0, (column.numbers != 0) & ~missing))
    for text, holds, fails in states:
        if holds.any() and fails.any():
            yield _Event(column, text, holds, fails, True)
            yield _Event(column, _negated(text), fails, holds, False)


def _is_label(column: Variable) -> bool:
    """Say whether it is text, or numbers that are named as codes."""
    is_code = column.kind == "number" and Header.read(column.name).last_word in ("id", "code")
    return column.is_text or is_code


def _levels(column: Variable, most: int = _MOST_LEVELS) -> Iterator[_Event]:
    most = most if _is_label(column) else 2 if column.kind in ("number", "boolean") else 0
    if column.distinct > most:
        return
    for code, value in enumerate(column.values.drop_null().unique().to_pylist(), 1):
        text = f"{column.text} == {quote_text(value) if column.is_text else str(value).lower()}"
        yield _Event(column, text, column.codes == code, (column.codes != code) & (column.codes > 0), False)


def _negated(text: str) -> str:
    for ending, opposite in ((" is missing", " is not missing"), (" == 0", " != 0")):
        if text.endswith(ending):
            return text.removesuffix(ending) + opposite
        if text.endswith(opposite):
            return text.removesuffix(opposite) + ending
    return f"not ({text})"


def ranges(sample: Sample, columns: Sequence[Variable]) -> Iterator[Condition]:
    """Find the numbers whose size a category all but fixes, as its kind of test does a result's."""
    kinds = [each for each in columns if _is_label(each) and 2 <= each.distinct <= _MOST_KINDS]
    numbers = [each for each in columns if each.kind == "number" and each.distinct > _MOST_CODES]
    if not (kinds and numbers):
        return
    head = np.array([each.numbers[: 2 * _SCREENED_ROWS] for each in numbers])
    ranks = np.argsort(np.argsort(head)) / head.shape[1] - 0.5
    for kind in kinds:
        members = kind.codes[: head.shape[1], None] == np.arange(kind.distinct + 1)
        explained = 12 * ((ranks @ members) ** 2 / members.sum(axis=0).clip(1)).sum(axis=1) / head.shape[1]
        for column in compress(numbers, explained > _SEPARATE):
            yield from filter(None, (_range(sample, column, level) for level in _levels(kind, _MOST_KINDS)))


@optional("a range")
def _range(sample: Sample, column: Variable, level: _Event) -> Condition | None:
    """Bound a number in one level's rows, well beyond its k-th values, if none of them lies further out."""
    rows = np.flatnonzero(level.holds & np.isfinite(column.numbers))
    values, k = np.sort(column.numbers[rows]), max(sample.k[column.name], sample.k[level.column.name])
    trim = max(k, len(rows) // 100)
    if len(rows) < 8 * trim or _units(sample, rows) < 4 * k or not (width := values[-trim] - values[trim]):
        return None
    step = 10 ** np.floor(np.log10(width / 2))
    low, high = np.round(np.array([values[trim] - width / 2, values[-trim] + width / 2]) / step) * step
    text = f"if {level.text} then {column.text} >= {low:z.12g} and {column.text} <= {high:.12g}"
    law = Condition(text=text, condition=text)
    return sample.checked(law) if low <= values[0] and values[-1] <= high else None


def valid_dates(sample: Sample) -> Iterator[Condition]:
    """Find a month and a day, and any year, that always make a date. Their names count as evidence."""
    numeric = [each for each in sample.columns.values() if each.kind == "number" and each.distinct]
    spans = {each: (np.nanmin(each.numbers), np.nanmax(each.numbers)) for each in numeric if each.step == 1}

    def within(low: int, high: int, least_top: int) -> list[Variable]:
        return [each for each, (bottom, top) in spans.items() if low <= bottom and least_top <= top <= high]

    years = sorted(within(1000, 2999, 0), key=lambda year: not re.search("year|yr", year.name.lower()))[:3]
    for month, day in product(within(1, 12, 2)[:12], within(1, 31, 29)[:6]):
        named = re.search("mon", month.name.lower()) and re.search("day", day.name.lower())
        for year in [*(year.text for year in years), "2000"]:
            parts = (each for each in sample.columns.values() if each.text in (year, month.text, day.text))
            gaps = "".join(f" or {part.text} is missing" for part in parts if part.values.null_count)
            text = f"date({year}, {month.text}, {day.text}) is not missing{gaps}"
            law = sample.checked(Condition(text=text, condition=text))
            if sample.is_evident(law.rows, law.exceptions, _INVALID_DATES) or (named and not law.exceptions):
                yield law
                break
