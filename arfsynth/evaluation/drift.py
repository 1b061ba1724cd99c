"""Compare a batch's counts with those of the training rows. Both are samples, so both allow for chance.

From a batch's tally to its summary: the figures for `--fail-if`, and what is wrong in words.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from arfsynth.core.arrays import Floats, Longs
from arfsynth.core.errors import listed
from arfsynth.density import Density
from arfsynth.evaluation.baseline import BatchCounter, BatchCounts, Buckets
from arfsynth.evaluation.batch import BatchSummary, ColumnSummary, Share
from arfsynth.model.panel import AnyModel

_MOST_LEVELS = 50
_MOST_NAMED = 5
_LEAST_DRIFT = 2  # In percentage points beyond chance.
_MODEL_ERROR = 5  # Points by which the model's own rows may miss the distribution of a column.


@dataclass(frozen=True)
class BatchTests:
    """Tests on a batch, each of which raises a false alarm with probability `alpha`."""

    rows: int
    units: int
    """The rows of one unit are so alike that they are taken for one observation."""
    alpha: float

    def share(self, count: int, usual: float, training_rows: float) -> Share:
        """A count beside that of the training rows.

        It is flagged if Fisher's exact test finds it higher, and it is twice the share or five points more.
        """
        found, expected = 100 * count / self.rows, 100 * usual / training_rows
        others, total = math.ceil(usual), math.ceil(training_rows) + self.units
        hits = count * self.units // self.rows
        matters = found - expected > min(expected, 5)
        flagged = matters and hypergeom.sf(hits - 1, total, hits + others, self.units) < self.alpha
        return Share(count, found, expected, bool(flagged))

    def column(self, histogram: Buckets, counts: Longs, levels: Counter[str], k: int) -> ColumnSummary:
        """`levels` counts its unseen ones, which are named if `k` rows have them."""
        profile, training = histogram.profile, histogram.training
        distance, chance = self._distance(histogram, counts)
        unseen = outside = None
        if profile.has_levels:
            unseen = self.share(int(counts[-1]), profile.rare_rows, profile.total_rows)
            # One new level can hide among as many rare ones, but no rare one had k rows.
            commonest = self.share(
                max(levels.values(), default=0), min(k, profile.rare_rows), profile.total_rows
            )
            unseen = Share(unseen.rows, unseen.percent, unseen.expected, unseen.flagged or commonest.flagged)
        elif profile.ordered:
            usual = training[1] + profile.rare_rows + 2  # A new row can pass either end, as the extremes did.
            outside = self.share(int(counts[1] + counts[-1]), usual, profile.total_rows)
        return ColumnSummary(
            name=profile.name,
            distance=distance,
            chance=chance,
            drifted=distance - chance > _LEAST_DRIFT,
            change=_change(histogram, counts),
            missing=self.share(int(counts[0]), training[0], profile.total_rows),
            unseen=unseen,
            unseen_levels={level: rows for level, rows in levels.most_common(_MOST_NAMED) if rows >= k},
            out_of_range=outside,
        )

    def _distance(self, histogram: Buckets, counts: Longs) -> tuple[float, float]:
        """Kolmogorov–Smirnov for numbers and total variation for levels, and the most that chance gives."""
        profile = histogram.profile
        expected, gaps = _shares(histogram.training), _shares(counts) - _shares(histogram.training)
        variance = 1 / self.units + 1 / profile.total_rows
        # The bound of Dvoretzky, Kiefer and Wolfowitz; and McDiarmid's, on a total variation above its mean.
        chance = math.sqrt(variance * math.log(2 / self.alpha) / 2)
        chance += profile.is_numeric * profile.rare_rows / profile.total_rows  # Capping moved those.
        if profile.ordered:
            distance = np.abs(gaps.cumsum()).max()
        else:
            common = np.argsort(-expected, kind="stable")[:_MOST_LEVELS]
            expected, gaps = (
                np.append(each[common], each.sum() - each[common].sum()) for each in (expected, gaps)
            )
            distance = np.abs(gaps).sum() / 2
            chance += np.sqrt(variance * np.abs(expected * (1 - expected))).sum() / 2
        return 100 * float(distance), min(100 * float(chance) + _MODEL_ERROR * profile.is_estimate, 100)


def _shares(counts: Floats | Longs) -> Floats:
    return np.asarray(counts / counts.sum())


def _change(histogram: Buckets, counts: Longs) -> str:
    """Where the batch differs most, in words. It quotes only the model's values."""
    profile, found, expected = histogram.profile, _shares(counts), _shares(histogram.training)
    bucket = int(np.abs(found - expected).argmax())
    if profile.ordered:
        # Of the cells that are present, so that gaps are not mistaken for a shift.
        below = [np.cumsum(each[1:]) / (each[1:].sum() or np.nan) for each in (found, expected)]
        shifts = np.nan_to_num(np.abs(below[0] - below[1]))[:-1]
        if shifts.max() > abs(found[0] - expected[0]):
            top = int(shifts.argmax())
            [value], rose = profile.spell_near([histogram.tops[top]]), below[0][top] < below[1][top]
            words = ("is above", "is at most") if top else ("is at least", "is below")
            return _against(
                f"{words[not rose]} {value}",
                abs(rose - below[0][top]),
                abs(rose - below[1][top]),
                of="values",
            )
        bucket = 0
    if bucket == 0 or profile.is_identifier:
        return _against("is missing", found[0], expected[0])
    level = (
        "an unseen level"
        if bucket > len(histogram.tops)
        else profile.spell(profile.values[bucket - 1 : bucket])[0]
    )
    return _against(f"is {level}", found[bucket], expected[bucket])


def _against(what: str, found: float, expected: float, of: str = "rows") -> str:
    return (
        f"{what} in {100 * found:.1f} % of {of}, against {100 * expected:.1f} %" if found != expected else ""
    )


_COUNTS = ("rows", "new_columns", "absent_columns", "blank_columns", "flags")
BATCH_METRICS = (
    *_COUNTS,
    "odd",
    "odd_expected",
    "drift",
    "drifted",
    "unseen",
    "unseen_expected",
    "broken",
    "broken_expected",
)

_FALSE_ALARMS = 0.002  # The most often that fresh rows from the same source are flagged.
_TESTS_PER_COLUMN = 3
_MOST_NAMES = 12

Findings = Iterator[tuple[bool, str]]  # Whether it is flagged, and a sentence.


def compare_batch(
    summary: BatchSummary, tally: BatchCounts, model: AnyModel, tallier: BatchCounter, scored: int
) -> None:
    """Put the figures of a batch that has rows into its summary. Percentiles rest on `scored` rows."""
    histograms, laws = tallier.histograms, tallier.laws
    size = model.rows if isinstance(model, Density) else model.units
    comparison = BatchTests(
        tally.rows, tally.units, _FALSE_ALARMS / (_TESTS_PER_COLUMN * len(histograms) + len(laws) + 1)
    )
    k = model.settings.k if model.settings.protect else 1
    columns = [
        comparison.column(
            each, tally.buckets[each.profile.name], tally.levels.get(each.profile.name, Counter()), k
        )
        for each in histograms
    ]
    summary.columns = sorted(columns, key=lambda column: -column.excess)
    summary.blank_columns = [column.name for column in columns if column.is_blank and column.missing.flagged]
    summary.laws = {
        law.title: comparison.share(tally.laws[law.title], law.usual * size, size) for law in laws
    }
    summary.metrics |= {
        "drift": max([0, *(column.excess for column in columns)]),
        "drifted": sum(column.drifted for column in columns),
        "unseen": 100 * tally.unseen / tally.rows,
        "unseen_expected": min(sum(column.unseen.expected for column in columns if column.unseen), 100),
        "broken": 100 * tally.broken / tally.rows,
        "broken_expected": min(sum(share.expected for share in summary.laws.values()), 100),
    }
    if scored := min(scored, size):
        summary.odd = comparison.share(tally.odd, summary.below / 100 * scored, scored)
        summary.metrics |= {"odd": summary.odd.percent, "odd_expected": summary.below}


def flag_batch(summary: BatchSummary, wanted: Collection[str]) -> None:
    """Put the flags and notes into a summary, and count them. An absent column matters if it is `wanted`."""
    findings = [
        *_of_table(summary, wanted),
        *(each for column in summary.columns for each in _of_column(column)),
    ]
    summary.flags = [sentence for flagged, sentence in findings if flagged]
    summary.notes += [sentence for flagged, sentence in findings if not flagged]
    summary.metrics |= {"rows": summary.rows} | {name: len(getattr(summary, name)) for name in _COUNTS[1:]}


def _of_table(summary: BatchSummary, wanted: Collection[str]) -> Findings:
    if not summary.rows:
        yield True, "There are no rows."
    for matters in (True, False):
        if absent := [name for name in summary.absent_columns if (name in wanted) == matters]:
            yield matters, f"Absent columns: {listed(absent, _MOST_NAMES)}."
    if summary.new_columns:
        yield True, f"New columns: {listed(summary.new_columns, _MOST_NAMES)}."
    if summary.odd and summary.odd.flagged:
        yield True, f"Too many rows are odd: {_share_text(summary.odd)}."
    for title, broken in summary.laws.items():
        if broken.rows:
            yield broken.flagged, f"{title[0].upper()}{title[1:]} is broken by {_share_text(broken)}."


def _of_column(column: ColumnSummary) -> Findings:
    name, missing, unseen, outside = column.name, column.missing, column.unseen, column.out_of_range
    if column.is_blank:
        yield missing.flagged, f"{name} has gone blank. It was missing in {missing.expected:.1f} % of rows."
        return
    if column.drifted:
        yield True, f"{name} has drifted: it {column.change}."
    if missing.flagged and not (column.drifted and column.change.startswith("is missing")):
        yield True, f"{name} is missing in {_share_text(missing)}."
    if unseen and unseen.rows:
        levels = f": {', '.join(column.unseen_levels)}" if column.unseen_levels else ""
        yield unseen.flagged, f"{name} has unseen levels in {_share_text(unseen)}{levels}."
    if outside and outside.percent > 2 * outside.expected:
        yield outside.flagged, f"{name} is outside the model's range in {_share_text(outside)}."


def _share_text(share: Share) -> str:
    return (
        f"{share.rows:,} row{'s' * (share.rows > 1)} ({share.percent:.3g} %, against {share.expected:.3g} %)"
    )
