"""Say what is wrong with a batch of new rows as a whole: its drift, and its odd, unseen and broken rows.

The batch and the training rows are both samples, so the tests allow for chance in both.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from arfsynth.core.arrays import Floats
from arfsynth.core.errors import ThresholdError, listed
from arfsynth.core.notebook import long_table, view
from arfsynth.evaluation.baseline import BatchCounter, BatchCounts
from arfsynth.evaluation.estimates import outnumbers
from arfsynth.evaluation.metrics import ThresholdCheck
from arfsynth.evaluation.profiles import ColumnProfile, exception_share, law_title
from arfsynth.evaluation.report import render
from arfsynth.evaluation.result import Status
from arfsynth.model.model import Model

COLUMN_HEADER = ("Column", "Distance", "Chance", "Largest change", "")
_MOST_FLAGS = 10  # In an error, which is all that cron mails.
_COUNTED = ("new_columns", "absent_columns", "blank_columns", "flags")
_SHARES = ("odd", "odd_expected", "unseen", "unseen_expected", "broken", "broken_expected")
BATCH_METRICS = ("rows", *_COUNTED, "drift", "drifted", *_SHARES)

_FALSE_ALARMS = 0.002  # The most often that fresh rows from the same source are flagged.
_TESTS_PER_COLUMN = 4
_LEAST_DRIFT = 2  # In percentage points beyond chance.
_MODEL_ERROR = 5  # Points by which the model's own rows may miss the distribution of a column.
_MOST_LEVELS = 50
_MOST_NAMED = 5

Sentences = Iterator[tuple[bool, str]]  # Whether it is flagged, and a sentence.


@dataclass(frozen=True)
class Share:
    """Some of the batch's rows, beside the percentage of the training rows that were like them."""

    rows: int
    percent: float
    expected: float
    flagged: bool


@dataclass(frozen=True)
class ColumnSummary:
    """One column against the training rows. Distances are in percent."""

    name: str
    distance: float
    chance: float  # The greatest distance that a batch of this size gets by chance.
    drifted: bool
    change: str  # Where it differs most, in words.
    missing: Share
    unseen: Share | None
    unseen_levels: dict[str, int]  # The commonest, with their rows. One of under k people is not named.
    out_of_range: Share | None
    repeated: Share | None  # Of a unique column, the rows that have an earlier row's value.
    vanished: list[str]  # The values that no row has, although chance would give them some.

    @property
    def excess(self) -> float:
        return self.distance - self.chance

    @property
    def is_blank(self) -> bool:
        """Whether it has no value, although the training rows had."""
        return self.missing.percent == 100 > self.missing.expected


@dataclass(repr=False)
class BatchSummary:
    """A batch of rows against a model. It holds column names and common levels, and no row or rare value."""

    subject: str
    rows: int
    below: float  # The percentile below which a row is odd.
    new_columns: list[str]
    absent_columns: list[str]
    blank_columns: list[str] = field(default_factory=list)
    odd: Share | None = None
    columns: list[ColumnSummary] = field(default_factory=list)  # The furthest beyond chance first.
    laws: dict[str, Share] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)  # What is wrong, a sentence each.
    notes: list[str] = field(default_factory=list)  # What is new, but may be chance.
    checks: list[ThresholdCheck] = field(default_factory=list)

    def __repr__(self) -> str:
        odd = f", {self.odd.percent:.1f} % odd against {self.odd.expected:.3g} %" if self.odd else ""
        drifted = listed([column.name for column in self.columns if column.drifted], 3) or "nothing"
        return f"<BatchSummary of {self.rows:,} rows{odd}; flags: {len(self.flags)}; drifted: {drifted}>"

    def _repr_html_(self) -> str:
        columns = long_table(COLUMN_HEADER, [*map(column_cells, self.columns)])
        return view(verdict(self)[1], sizes(self), [*self.flags, *self.notes], columns)

    def to_html(self) -> str:
        """Render one page, with no script and nothing to fetch."""
        columns = [*map(column_cells, self.columns)]
        return render("batch.html", summary=self, verdict=verdict(self), sizes=sizes(self), columns=columns)

    def to_dict(self) -> dict[str, Any]:
        """Return everything, in JSON's types."""
        return asdict(self)

    def raise_if_failed(self) -> None:
        """Raise `ThresholdError` if any requested check failed."""
        if failed := [check.finding for check in self.checks if check.failed]:
            more = [f"And {len(self.flags) - _MOST_FLAGS:,} more."] * (len(self.flags) > _MOST_FLAGS)
            found = " ".join([*self.flags[:_MOST_FLAGS], *more])
            raise ThresholdError(f"{self.subject} fails on {'; '.join(failed)}.\n{found}".rstrip())


def verdict(summary: BatchSummary) -> tuple[Status, str]:
    """Judge the batch, in a sentence."""
    if summary.flags:
        return "flagged", "This batch is not like the rows that the model learned."
    if any(check.failed for check in summary.checks):
        return "flagged", "This batch fails a requested check."
    return "clear", "Nothing was found wrong with this batch."


def sizes(summary: BatchSummary) -> str:
    """Say how many rows there are, and how many are odd."""
    rows = f"{summary.rows:,} row{'s' * (summary.rows != 1)}"
    if not (odd := summary.odd):
        return f"{rows}."
    share = f"{odd.rows:,} odd ({odd.percent:.3g} %, against {odd.expected:.3g} % expected)"
    return f"{rows}, {share}. A row is odd below percentile {summary.below:g}."


def column_cells(column: ColumnSummary) -> list[str]:
    """Format a row under `COLUMN_HEADER`."""
    distances = f"{column.distance:.1f} %", f"{column.chance:.1f} %"
    return [column.name, *distances, column.change, "FLAG" * column.drifted]


def compare_batch(
    summary: BatchSummary, counts: BatchCounts, model: Model, counter: BatchCounter, scored: int
) -> None:
    """Put the figures of a batch that has rows into its summary. Percentiles rest on `scored` rows."""
    size = model.units
    planned = _TESTS_PER_COLUMN * len(counter.profiles) + len(counter.laws) + 1
    tests = _Tests(counts, _FALSE_ALARMS / planned)
    columns = [tests.column(profile, model.settings.k_for(profile.name)) for profile in counter.profiles]
    summary.columns = sorted(columns, key=lambda column: -column.excess)
    summary.blank_columns = [column.name for column in columns if column.is_blank and column.missing.flagged]
    for law in counter.laws:
        title = law_title(law)
        summary.laws[title] = tests.share(counts.laws[title], exception_share(law) * size, size)
    summary.metrics |= {
        "drift": max([0, *(column.excess for column in columns)]),
        "drifted": sum(column.drifted for column in columns),
        "unseen": 100 * counts.totals["unseen"] / counts.rows,
        "unseen_expected": min(sum(column.unseen.expected for column in columns if column.unseen), 100),
        "broken": 100 * counts.totals["broken"] / counts.rows,
        "broken_expected": min(sum(share.expected for share in summary.laws.values()), 100),
    }
    if scored := min(scored, size):
        summary.odd = tests.share(counts.totals["odd"], summary.below / 100 * scored, scored)
        summary.metrics |= {"odd": summary.odd.percent, "odd_expected": summary.below}


@dataclass(frozen=True)
class _Tests:
    """Tests of a batch's counts, each with the false-alarm rate `alpha`. A person is one observation."""

    counts: BatchCounts
    alpha: float

    def share(self, count: int, usual: float, training_rows: float) -> Share:
        """Flag a count that is twice the training share or five points more, and higher by Fisher's test."""
        rows, people = self.counts.rows, self.counts.totals["people"]
        flagged = outnumbers(count * people // rows, people, usual, training_rows, self.alpha, enough=0.05)
        return Share(count, 100 * count / rows, 100 * usual / training_rows, flagged)

    def column(self, profile: ColumnProfile, k: int) -> ColumnSummary:
        """Compare one column. An unseen level is named only if `k` people have it."""
        counts = self.counts.buckets[profile.name]
        levels = self.counts.levels.get(profile.name, Counter())
        distance, chance = self._distance(profile, counts / counts.sum())
        named = [each for each in levels.most_common() if self.counts.holders[profile.name, each[0]] >= k]
        unseen = outside = None
        if profile.has_levels:
            unseen = self.share(int(counts[-1]), profile.rare_rows, profile.total_rows)
            # One new level can hide among as many rare ones, but no rare one had k rows.
            most = max(levels.values(), default=0)
            commonest = self.share(most, min(k, profile.rare_rows), profile.total_rows)
            unseen = replace(unseen, flagged=unseen.flagged or commonest.flagged)
        elif profile.ordered:
            usual = profile.training[1] + profile.rare_rows + 2  # A new row can pass either end.
            outside = self.share(int(counts[1] + counts[-1]), usual, profile.total_rows)
        return ColumnSummary(
            name=profile.name,
            distance=distance,
            chance=chance,
            drifted=distance - chance > _LEAST_DRIFT,
            change=_largest_change(profile, counts / counts.sum()),
            missing=self.share(int(counts[0]), profile.training[0], profile.total_rows),
            unseen=unseen,
            unseen_levels=dict(named[:_MOST_NAMED]),
            out_of_range=outside,
            repeated=self._repeated(profile) if profile.is_unique else None,
            vanished=self._vanished(profile) if profile.is_discrete else [],
        )

    def _repeated(self, profile: ColumnProfile) -> Share:
        """Count repeats. Those by chance grow with the pairs of rows, so a long batch may have some."""
        keys = np.concatenate(self.counts.keys[profile.name])
        return self.share(len(keys) - len(np.unique(keys)), 0, profile.total_rows**2 / self.counts.rows)

    def _vanished(self, profile: ColumnProfile) -> list[str]:
        """List the values whose rows would hardly all have fallen among the training rows by chance."""
        usual, found = profile.training[1:-1], self.counts.buckets[profile.name][1:-1]
        in_training = profile.total_rows / (profile.total_rows + self.counts.totals["people"])
        own = usual - profile.ordered * profile.rare_rows  # Capping gave the ends those.
        # Rows that come in clusters, as an order's lines do, make the other values' counts stray further.
        seen, due = (each[(found > 0) & (usual > 0)] for each in (found, usual))
        due = due * seen.sum() / max(due.sum(), 1)
        own = own / max(in_training * np.sum((seen - due) ** 2 / due) / max(len(seen) - 1, 1), 1)
        gone = np.flatnonzero((found == 0) & (in_training**own < self.alpha / max(len(usual), 1)))
        places = np.searchsorted(profile.points, profile.tops[gone])
        return profile.spell(profile.values.take(places[np.argsort(-usual[gone], kind="stable")]))

    def _distance(self, profile: ColumnProfile, shares: Floats) -> tuple[float, float]:
        """Find the Kolmogorov–Smirnov distance, or total variation for levels, and the most by chance."""
        expected = profile.training / profile.training.sum()
        gaps = shares - expected
        variance = 1 / self.counts.totals["people"] + 1 / profile.total_rows
        # The bound of Dvoretzky, Kiefer and Wolfowitz; and McDiarmid's, on a total variation above its mean.
        chance = math.sqrt(variance * math.log(2 / self.alpha) / 2)
        chance += profile.is_numeric * profile.rare_rows / profile.total_rows  # Capping moved those.
        if profile.ordered:
            distance = np.abs(gaps.cumsum()).max()
        else:
            common = np.argsort(-expected, kind="stable")[:_MOST_LEVELS]
            expected, gaps = (np.append(x[common], x.sum() - x[common].sum()) for x in (expected, gaps))
            distance = np.abs(gaps).sum() / 2
            chance += np.sqrt(variance * np.abs(expected * (1 - expected))).sum() / 2
        return 100 * float(distance), min(100 * float(chance) + _MODEL_ERROR * profile.is_estimate, 100)


def _largest_change(profile: ColumnProfile, found: Floats) -> str:
    """Say where the batch's shares of the buckets differ most. It quotes only the model's values."""

    def against(what: str, share: float, usual: float, of: str = "rows") -> str:
        return f"{what} in {100 * share:.1f} % of {of}, against {100 * usual:.1f} %" if share != usual else ""

    expected = profile.training / profile.training.sum()
    bucket = int(np.abs(found - expected).argmax()) if profile.has_levels else 0
    if profile.ordered:
        # Of the cells that are present, so that gaps are not mistaken for a shift.
        below, usual = (np.cumsum(each[1:]) / (each[1:].sum() or np.nan) for each in (found, expected))
        shifts = np.nan_to_num(np.abs(below - usual))[:-1]
        if shifts.max() > abs(found[0] - expected[0]):
            top = int(shifts.argmax())
            [value] = profile.spell_near([profile.tops[top]])
            if below[top] < usual[top]:
                words = "is above" if top else "is at least"
                return against(f"{words} {value}", 1 - below[top], 1 - usual[top], "values")
            return against(f"is {'at most' if top else 'below'} {value}", below[top], usual[top], "values")
    if 0 < bucket <= len(profile.tops):
        [level] = profile.spell(profile.values[bucket - 1 : bucket])
        return against(f"is {level}", found[bucket], expected[bucket])
    return against("is an unseen level" if bucket else "is missing", found[bucket], expected[bucket])


def flag_batch(summary: BatchSummary, wanted: Collection[str]) -> None:
    """Put the flags and notes into a summary, and count them. An absent column matters if it is `wanted`."""
    for flagged, sentence in chain(_of_table(summary, wanted), *map(_of_column, summary.columns)):
        (summary.flags if flagged else summary.notes).append(sentence)
    summary.metrics |= {"rows": summary.rows} | {name: len(getattr(summary, name)) for name in _COUNTED}


def _of_table(summary: BatchSummary, wanted: Collection[str]) -> Sentences:
    if not summary.rows:
        yield True, "There are no rows."
    for matters in (True, False):
        if absent := [name for name in summary.absent_columns if (name in wanted) == matters]:
            yield matters, f"Absent columns: {listed(absent, 12)}."
    if summary.new_columns:
        yield True, f"New columns: {listed(summary.new_columns, 12)}."
    if summary.odd and summary.odd.flagged:
        yield True, f"Too many rows are odd: {_share_text(summary.odd)}."
    for title, broken in summary.laws.items():
        if broken.rows:
            yield broken.flagged, f"{title[0].upper()}{title[1:]} is broken by {_share_text(broken)}."


def _of_column(column: ColumnSummary) -> Sentences:
    name, missing = column.name, column.missing
    if column.is_blank:
        yield missing.flagged, f"{name} has gone blank. It was missing in {missing.expected:.1f} % of rows."
        return
    if column.drifted:
        yield True, f"{name} has drifted: it {column.change}."
    elif column.vanished:
        yield True, f"{name} has lost values that were common: {listed(column.vanished, _MOST_NAMED)}."
    if (repeated := column.repeated) and repeated.rows:
        yield repeated.flagged, f"{name} was unique, and repeats in {_share_text(repeated)}."
    if missing.flagged and not (column.drifted and column.change.startswith("is missing")):
        yield True, f"{name} is missing in {_share_text(missing)}."
    if (unseen := column.unseen) and unseen.rows:
        levels = f": {', '.join(column.unseen_levels)}" if column.unseen_levels else ""
        yield unseen.flagged, f"{name} has unseen levels in {_share_text(unseen)}{levels}."
    if (outside := column.out_of_range) and outside.percent > 2 * outside.expected:
        yield outside.flagged, f"{name} is outside the model's range in {_share_text(outside)}."


def _share_text(share: Share) -> str:
    rows = f"{share.rows:,} row{'s' * (share.rows > 1)}"
    return f"{rows} ({share.percent:.3g} %, against {share.expected:.3g} %)"
