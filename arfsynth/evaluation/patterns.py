"""Ask both tables about their groups and their times: sizes, constants, clustering, calendars and lags."""

import calendar
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arfsynth.columns.calendar import day_cells, means_by
from arfsynth.columns.times import local_ticks
from arfsynth.core.arrays import Floats, Longs, is_dated, plain, ticks_per_day
from arfsynth.evaluation import series
from arfsynth.evaluation.datasets import ComparedTable
from arfsynth.evaluation.estimates import Estimate, around, count_people, percent, ranks_of
from arfsynth.evaluation.findings import Answer, Findings, Histogram
from arfsynth.evaluation.samples import SampledTable
from arfsynth.evaluation.totals import weighted
from arfsynth.model.arrays import any_missing, as_arrays, differ, hash_rows, is_number
from arfsynth.model.structure import Group, Structure
from arfsynth.model.tables import group_rows

_LABELS = {
    "hour": [f"{hour:02}:00" for hour in range(24)],
    "weekday": list(calendar.day_abbr),
    "month": list(calendar.month_abbr)[1:],
}
_MOST_COLUMNS, _MOST_TIMES = 16, 4
_LEAST_GROUPS, _LEAST_PEOPLE = 10, 30
_LEAST_GAP = 0.2  # Worth a flag, as a share of a group's size, of a cell's share, or of a correlation.


def ask(result: Findings, compared: ComparedTable, structure: Structure) -> None:
    """Add the answers about a table's groups, its calendars and, if it is a series, its lags."""
    samples, order = compared.samples, structure.order
    tables = samples.real, samples.synthetic
    types = {name: samples.real.schema.field(name).type for name in compared.own}
    numbers = [name for name, type in types.items() if is_number(type)]
    shared = set(samples.real.sample.column_names)

    def add(metric: str, answers: Iterator[Answer]) -> None:
        for each in (each for each in answers if each.real.error + each.synthetic.error > 0):
            result.answers.setdefault(metric, []).append(each)

    for group in (*structure.nested, *structure.crossed, *structure.lookups):
        if shared.issuperset(group.key):
            varying = [name for name in numbers if name not in (*group.key, *group.constants, order)]
            add("groups", _of_groups(tables, group, [] if group in structure.lookups else varying))
    for name in [name for name, type in types.items() if is_dated(type)][:_MOST_TIMES]:
        add("calendar", _of_calendar(result, tables, compared.prefix, name, numbers[:_MOST_TIMES]))
    add("autocorrelation", series.lags(samples, structure))


def _of_groups(tables: Sequence[SampledTable], group: Group, numbers: Sequence[str]) -> Iterator[Answer]:
    sizes = [np.bincount(each[each >= 0]) for each in (group_rows(t.source, group.key)[1] for t in tables)]
    if len(sizes[0]) < _LEAST_GROUPS or not len(sizes[1]):
        return
    real, synthetic = (around(float(n.mean()), float(n.std()) / len(n) ** 0.5 + 1e-9) for n in sizes)
    yield Answer(f"Rows per {group.label}", real, synthetic, _LEAST_GAP * real.value)
    grouped = [_grouped(table.sample, group.key) for table in tables]
    for name in (name for name in group.constants if name in tables[0].encoders):
        real, synthetic = (_changing(plain(rows[name]), groups) for rows, groups in grouped)
        yield Answer(f"Groups by {group.label} in which {name} changes, %", real, synthetic, 2)
    for name in numbers[:_MOST_COLUMNS]:
        real, synthetic = (intraclass(rows[name].to_numpy(), groups) for rows, groups in grouped)
        question = f"Intra-class correlation of {name} by {group.label}"
        yield Answer(question, real, synthetic, 0.03 + _LEAST_GAP * abs(real.value))


def _grouped(rows: pa.Table, key: Sequence[str]) -> tuple[pa.Table, Longs]:
    """Keep the rows that have this key, and number their groups."""
    columns = [plain(rows[name]) for name in key]
    has_key = ~any_missing(columns)
    return rows.filter(has_key), np.unique(hash_rows(columns, len(rows))[has_key], return_inverse=True)[1]


def _changing(values: pa.Array, groups: Longs) -> Estimate:
    """Estimate the percentage of the groups in which some value differs from the first."""
    firsts = np.unique(groups, return_index=True)[1]
    return percent(np.bincount(groups, differ(values, values.take(firsts[groups]))) > 0)


def intraclass(values: Floats, groups: Longs) -> Estimate:
    """Estimate the intra-class correlation of ranks by analysis of variance, with Swiger's standard error."""
    is_known = np.isfinite(values)
    ranks = ranks_of(values[is_known])
    groups = np.unique(groups[is_known], return_inverse=True)[1]
    sizes, rows = np.bincount(groups), len(groups)
    if not 1 < len(sizes) < rows or not ranks.std():
        return Estimate(0.0)
    (means,) = means_by(groups, ranks)
    between = sizes @ (means - ranks.mean()) ** 2 / (len(sizes) - 1)
    within = np.sum((ranks - means[groups]) ** 2) / (rows - len(sizes))
    size = (rows - sizes @ sizes / rows) / (len(sizes) - 1)
    value = float((between - within) / (between + (size - 1) * within))
    spread = 2 * (rows - 1) / ((rows - len(sizes)) * (len(sizes) - 1))
    return around(value, float(abs((1 - value) * (1 + (size - 1) * value)) / size * spread**0.5))


def _of_calendar(
    result: Findings, tables: Sequence[SampledTable], prefix: str, name: str, numbers: Sequence[str]
) -> Iterator[Answer]:
    """Compare the shares of the hours, the weekdays and the months, and some numbers' means in each."""
    k, is_date = tables[0].k[name], pa.types.is_date(tables[0].schema.field(name).type)
    cells = [_cells(as_arrays(table.typed.select([name]), table.schema)[name]) for table in tables]
    for part, labels in _LABELS.items():
        size = len(labels)
        sides = [(table, own[part]) for table, own in zip(tables, cells, strict=True)]
        people = [count_people(codes, table.persons, size + 1)[:-1] for table, codes in sides]
        if (occupied := int(np.count_nonzero(people[0]))) < 2 or (part == "hour" and is_date):
            continue
        shares = [_shares(table, codes, size) for table, codes in sides]
        bars = np.array([[each.value / 100 for each in own] for own in shares]) * (np.array(people) >= k)
        real, synthetic = map(tuple, bars.tolist())
        result.calendars[f"{prefix}{name} by {part}"] = Histogram(real, synthetic, tuple(labels))
        for j in np.flatnonzero((people[0] >= k) | (people[0] == 0)):
            question = f"Rows with the {part} {labels[j]} in {prefix}{name}, %"
            yield Answer(question, shares[0][j], shares[1][j], _LEAST_GAP * 100 / occupied)
        for other in numbers:  # Ranks show nobody's amount.
            among = tables[0].sample[other].to_numpy()
            ranks = (
                weighted(table, 100 * ranks_of(table.sample[other].to_numpy(), among)) for table in tables
            )
            means = [rows.means(own[part], size + 1) for rows, own in zip(ranks, cells, strict=True)]
            for j in np.flatnonzero((people[0] >= max(k, _LEAST_PEOPLE)) & (people[1] > 1)):
                question = f"Mean percentile of {prefix}{other} with the {part} {labels[j]} in {name}"
                yield Answer(question, means[0][j], means[1][j], 6)


def _shares(table: SampledTable, codes: Longs, size: int) -> list[Estimate]:
    """Estimate the percentage of the known times that lie in each of `size` cells."""
    rows = weighted(table, np.where(codes < size, 1.0, np.nan))
    return [rows._replace(values=100.0 * (codes == j)).means()[0] for j in range(size)]


def _cells(times: pa.Array) -> dict[str, Longs]:
    """Find each time's local hour, weekday and month. A missing one comes after the last."""
    ticks, missing = local_ticks(times, getattr(times.type, "tz", None))
    day, rest = np.divmod(ticks, ticks_per_day(times.type))
    cells = day_cells(day) | {"hour": rest * 24 // ticks_per_day(times.type)}
    return {part: np.where(missing, len(labels), cells[part]) for part, labels in _LABELS.items()}
