"""What was found in a batch of new rows, and how the terminal, the page and a notebook word it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from arfsynth.core.errors import ThresholdError, listed
from arfsynth.core.notebook import long_table, view
from arfsynth.evaluation.metrics import ThresholdCheck
from arfsynth.evaluation.report import render
from arfsynth.evaluation.result import Status

COLUMN_HEADER = ("Column", "Distance", "Chance", "Largest change", "")
_MOST_FLAGS = 10  # In an error, which is all that cron mails.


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
    unseen_levels: dict[str, int]  # The commonest, with their rows. One of fewer than k rows is not named.
    out_of_range: Share | None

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
