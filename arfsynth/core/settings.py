"""The settings. Each is declared once: its flag, TOML key and Python argument all come from one field."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Literal

from arfsynth.core.errors import UsageError, listed, warn
from arfsynth.core.hints import setting, values_of

ColumnType = Literal["integer", "number", "text", "boolean", "date", "timestamp", "time", "duration"]
LeafKind = Literal["linked", "gaussian", "kernel"]
Format = Literal["csv", "parquet", "jsonl", "json", "feather", "xlsx", "dta", "sav"]

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_FORMATS: dict[Format, tuple[str, ...]] = {
    "parquet": (".parquet", ".pq", "/"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "feather": (".feather", ".arrow", ".ipc"),
    "xlsx": (".xlsx",),
    "dta": (".dta",),
    "sav": (".sav", ".zsav"),
}

_reading = partial(setting, panel="reading")
_writing = partial(setting, panel="writing")
_model = partial(setting, panel="model")
_adversary = partial(setting, panel="adversary")
_protection = partial(setting, panel="protection")
_lambda = partial(setting, panel="lambda")


@dataclass(kw_only=True)
class ColumnSettings:
    """Overrides for one column: a `[columns.NAME]` table in a config file."""

    type: ColumnType | None = setting(None, "Read the column as this type.")
    format: str | None = setting(None, "How its dates or times are spelled, as in strftime.")
    missing: Sequence[str] | None = setting(None, "The cells that mean missing, beside the empty one.")
    drop: bool = setting(False, "Leave the column out.")
    protect: bool | None = setting(None, "Protect this column, or not, whatever holds for the table.")
    k: int | None = setting(None, "A higher k for this column.", least=1)
    identifier: str | None = setting(None, "The kind of identifier that it holds, or 'none'.")
    range: Sequence[int | float | str] | None = setting(None, "With epsilon: its public [low, high].")
    levels: Sequence[bool | int | float | str] | None = setting(None, "With epsilon: its public levels.")
    rare: str | None = setting(None, "The kind of made-up value for its rare levels, or 'placeholder'.")


@dataclass(kw_only=True)
class ReadSettings:
    """How to read a table where the file does not say."""

    encoding: str | None = _reading(None, "Text encoding of the input. Default: UTF-8.", "NAME")
    separator: str | None = _reading(
        None, "Cell separator of CSV input: one ASCII character, or 'tab'. Default: sniffed.", "CHAR"
    )
    decimal: Literal[".", ","] | None = _reading(
        None, "Decimal mark, '.' or ',', where numbers such as 1,234 leave it open.", "MARK"
    )
    day_first: bool | None = _reading(
        None, "Whether 01/02/2024 is in February, where a column leaves it open."
    )
    sheet: str | None = _reading(
        None, "Name or number of a workbook's sheet. Default: all that hold a table.", "NAME"
    )
    table: str | None = _reading(None, "Read only this table of an input that has several.", "NAME")
    header: bool | None = _reading(None, "Whether the first row names the columns. Default: found.")
    header_line: int | None = _reading(
        None, "Line of the header, or 0 if there is none. Default: found.", least=0
    )
    units_row: bool | None = _reading(None, "Whether a row of units follows the header. Default: found.")
    totals_row: bool | None = _reading(None, "Whether the last row is totals, to leave out. Default: found.")
    empty_rows: Literal["keep", "skip"] | None = _reading(
        None, "What to do with rows whose cells are all empty. Default: by the other rows."
    )
    columns: Mapping[str, ColumnSettings] | None = setting(None, "Overrides by column name.", flag=False)

    def column(self, name: str) -> ColumnSettings:
        """Get a column's overrides, which are all defaults if it has none."""
        return (self.columns or {}).get(name) or ColumnSettings()


@dataclass(kw_only=True)
class WriteSettings:
    """How to write a table."""

    format: Format | None = _writing(None, "Format of the output. Default: by its extension, else CSV.")
    spreadsheet_safe: bool = _writing(True, "Keep a spreadsheet from running CSV text cells as formulas.")
    replace: bool = _writing(False, "Replace tables that the output database or folder already has.")
    output_table: str | None = _writing(
        None, "The name of a single table in an output database. Default: the file's.", "NAME"
    )

    def format_of(self, path: str) -> Format:
        """Choose the format of output to this path. A folder's parts are Parquet."""
        name = split_compression(path)[0]
        return self.format or next((f for f, suffixes in _FORMATS.items() if name.endswith(suffixes)), "csv")

    def is_csv(self, path: str) -> bool:
        return self.format_of(path) == "csv"

    def is_parquet(self, path: str) -> bool:
        return self.format_of(path) == "parquet"


def split_compression(path: str) -> tuple[str, str]:
    """Split a name, in lower case, into its stem and its suffix of compression, which may be ""."""
    name, suffix = os.path.splitext(path.lower())  # noqa: PTH122
    return (name, suffix) if suffix in COMPRESSIONS else (path.lower(), "")


@dataclass(kw_only=True)
class TableSettings:
    """One of several tables: a `[tables.NAME]` table in a config file."""

    key: Sequence[str] = setting((), "The column, or columns, of its primary key.")
    unique: Sequence[Sequence[str]] = setting((), "Other columns, or lists of columns, that never repeat.")
    references: Mapping[str, str] | None = setting(None, "For each foreign key, its parent.")
    order: str | None = setting(None, "What puts a parent's children in order.")
    groups: Sequence[str] | None = setting(None, "The keys of groups that have no table. Default: found.")
    copy: bool | None = setting(None, "Keep all its real rows, or none. Default: by the plan.")
    rules: Sequence[str] = setting((), "Rules that each of its rows must keep.")
    columns: Mapping[str, ColumnSettings] | None = setting(None, "Overrides by column name.")


@dataclass(kw_only=True)
class ThreadSettings:
    jobs: int | None = setting(None, "Threads. Default: the usable cores.", least=1, panel="running")


@dataclass(kw_only=True)
class ExecutorSettings(ThreadSettings):
    cluster: str | None = setting(None, "Run on this Dask scheduler's workers.", "ADDRESS", panel="running")


@dataclass(kw_only=True)
class RunSettings(ExecutorSettings):
    seed: int | None = setting(None, "Makes the run repeatable. Default: every run differs.", least=0)


DELTA = 1e-6
UNIT_ROWS = 4


@dataclass(kw_only=True)
class PrivacySettings:
    """With `epsilon`, the model is differentially private."""

    epsilon: float | None = setting(
        None, "Guarantee differential privacy at this ε; 1 is usual.", least=1e-4, most=1e6
    )
    dp_delta: float | None = setting(
        None,
        "With --epsilon, its δ. Default: 1e-6, and lower above 100,000 rows.",
        least=1e-100,
        most=0.1,
        panel="budget",
    )
    unit_rows: int | None = setting(
        None,
        f"With --epsilon and --unit, the most rows of one person that count. Default: {UNIT_ROWS}.",
        least=1,
        most=10_000,
        panel="budget",
    )


@dataclass(kw_only=True)
class UnitSettings(ReadSettings):
    """Whose rows a table holds. A `unit` of "" says that they are independent."""

    unit: str | None = setting(
        None,
        "The key of the person, where one has several rows. Default: found.",
        "COLUMN",
        off="Each row is a different person, even if a key repeats.",
    )
    order: str | None = setting(
        None, "What puts a person's rows, or a single series, in order. Default: found.", "COLUMN"
    )
    groups: Sequence[str] | None = setting(
        None,
        "The key of some groups, such as schools. May be repeated. Default: found.",
        "--group COLUMN",
        panel="related",
    )
    weight: str | None = setting(
        None, "A survey weight, under which totals and rates are kept and compared.", "COLUMN"
    )
    tables: Mapping[str, TableSettings] | None = setting(None, "Related tables by name.", flag=False)


@dataclass(kw_only=True)
class ModelSettings(PrivacySettings, UnitSettings):
    """What a model stores. None means "derive it from the table"."""

    leaves: LeafKind = _model("linked", "What FORDE fits in a leaf.")
    trees: int | None = _model(
        None,
        "Trees in the forest: more raise the likelihood, the time and the size. "
        "Default: 8 for linked leaves, or fewer above 3 million cells or 187 columns; else 30.",
        least=1,
        most=10_000,
    )
    min_rows: int | None = _protection(
        None,
        "The least real rows behind any distribution: more is more private, fewer more faithful. "
        "Default: 20 to 30 for linked leaves, else 5; more on large tables.",
        least=1,
        most=10**9,
    )
    min_leaf: int | None = _model(
        None, "The least real rows in an ARF leaf. Default: from the table.", least=1, most=10**9
    )
    rules: Sequence[str] = setting(
        (), "A rule that every row must keep. May be repeated.", "--rule RULE", panel="laws"
    )

    laws: bool = setting(True, "Find the laws that the real rows keep, and keep them too.", panel="laws")
    veto: Sequence[str] = setting(
        (), "A law not to keep, or a column that none may be about. May be repeated.", "LAW", panel="laws"
    )
    protect: bool = _protection(True, "Keep identifiers, rare levels and extremes out of the model.")
    k: int = _protection(5, "A value is rare below this many rows.", least=1, most=10**9)
    locale: str = _protection("en_US", "Faker's locale for fresh names and addresses.", "NAME")

    delta: float = _adversary(0.0, "ARF stops at an accuracy of 0.5 + delta.", least=0, most=0.5)
    max_rounds: int = _adversary(
        10, "The most rounds after the first forest, and the most corrections of linked leaves.", least=0
    )
    early_stop: bool = _adversary(True, "Stop when the accuracy no longer falls.")
    bootstrap: bool = _adversary(True, "Draw each tree's sample with replacement.")
    subsample: float | None = _adversary(
        None,
        "The size of that sample, as a share of the rows. Default: 1, or 0.632 without replacement.",
        least=0.0001,
        most=1,
    )
    honest: bool = _adversary(
        False, "Choose a tree's splits with half of its sample, and keep those rows out of its leaves."
    )
    gamma: float = _adversary(0.0, "The least share of a node in each child.", least=0, most=0.5)
    mtry: int | None = _adversary(
        None, "Columns tried per split. Default: the square root of their number.", least=1
    )
    tree_rows: int | None = _model(
        None,
        "The most rows that fill one tree, sampled uniformly. Default: 250,000, fewer if wide.",
        least=100,
    )

    smoothing: float = _model(
        0.2, "Gaussian and kernel leaves: the Dirichlet prior's weight in rows.", least=1e-6, most=1e6
    )
    bandwidth: float | None = _model(
        None,
        "Kernel leaves: the kernel's half-width, as a share of the rows. Default: by leave-one-out.",
        least=0,
        most=1,
    )
    percentiles: bool = _model(True, "Score held-out rows, for density's percentiles and explanations.")

    def protects(self, name: str) -> bool:
        """Tell whether a column is protected, by its own setting or else by the table's."""
        own = self.column(name).protect
        return self.protect if own is None else own

    def k_for(self, *names: str) -> int:
        """Return the highest k of these columns or, without names, the table's. It is 1 if unprotected."""
        own = (max(self.k, self.column(name).k or 1) for name in names if self.protects(name))
        return max(own, default=1 if names or not self.protect else self.k)


@dataclass(kw_only=True)
class Settings(RunSettings, ModelSettings):
    """Everything that a config file can hold."""

    def for_model(self) -> ModelSettings:
        """Drop the settings of the run. With the seed, a model would tell which rows each tree saw."""
        return ModelSettings(**values_of(self, ModelSettings))


def check_privacy(settings: Settings) -> None:
    """Raise UsageError for what is wrongly declared public, or if the guarantee cannot be given here."""
    columns = settings.columns or {}
    if settings.epsilon is None:
        if declared := [name for name, own in columns.items() if own.range or own.levels]:
            warn(f"a range or levels, as of {listed(declared)}, count only with --epsilon.")
        return
    for name, own in columns.items():
        _check_declared(name, own)
    if not find_spec("opendp"):
        raise UsageError("--epsilon needs OpenDP: pip install 'arfsynth[private]'")


def _check_declared(name: str, own: ColumnSettings) -> None:
    if own.rare not in (None, "placeholder"):
        raise UsageError(
            f"with --epsilon, rare levels are always pooled. Leave `rare` out for column {name!r}."
        )
    if own.range is not None and len(own.range) != 2:
        raise UsageError(f"the range of column {name!r} must be [low, high].")
    if own.range and all(isinstance(end, int | float) for end in own.range):
        low, high = map(float, own.range)
        if not -math.inf < low <= high < math.inf:
            raise UsageError(f"the range of column {name!r} must be finite, with its lower end first.")
    if own.levels is not None and not own.levels:
        raise UsageError(f"the levels of column {name!r} are empty. Name some, or leave the key out.")
    if sum([own.range is not None, own.levels is not None, own.identifier not in (None, "none")]) > 1:
        raise UsageError(f"column {name!r} takes only one of range, levels and identifier.")


@dataclass(kw_only=True)
class RidgeSettings:
    """The model, and how its λ is found."""

    features: Sequence[str] = setting(
        (),
        "A column to predict from. May be repeated. Default: every other column but identifiers.",
        "--feature X",
    )
    degree: int = setting(1, "The highest power of each number.", "D", least=1, most=30)
    penalty: Literal["l2", "l1"] = _model("l2", "l2 is ridge regression, l1 the lasso.")
    textbook: bool = _model(False, "Penalise the raw powers and the intercept; standardise nothing.")
    # The command declares `--lambda` itself, because it also takes the word "auto".
    lambda_: float | None = setting(None, "The weight of the penalty.", flag=False)
    noise_variance: float | None = _lambda(None, "σ². Default: estimated from the residuals.", "VAR")
    prior_variance: float | None = _lambda(None, "τ², which sets λ = σ²/τ².", "VAR")
    folds: int | None = _lambda(
        None, "Cross-validate in K folds. Default: leave-one-out, or 5 for l1.", "K", least=2, most=100
    )
    seed: int = _lambda(0, "Deals the rows into folds.", least=0)
    lambda_min: float | None = _lambda(None, "The least λ tried. Default: from the data.", "VALUE")
    lambda_max: float | None = _lambda(None, "The greatest λ tried. Default: from the data.", "VALUE")
    grid_size: int = _lambda(100, "How many values of λ are tried.", least=3, most=1000)

    def __post_init__(self) -> None:
        for name in ("noise_variance", "prior_variance", "lambda_min", "lambda_max"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be a positive number, not {value}.")
        if self.prior_variance is not None:
            if self.noise_variance is None or self.lambda_ is not None:
                raise UsageError("give either --lambda, or both --noise-variance and --prior-variance.")
            if self.penalty == "l1":
                raise UsageError("--prior-variance is that of a Gaussian prior. Give the lasso --lambda.")
        if self.given_lambda is not None and not 0 <= self.given_lambda < math.inf:
            raise UsageError(f"lambda must be 0 or a positive number, not {self.given_lambda}.")
        if (self.lambda_min or 0) >= (self.lambda_max or math.inf):
            raise UsageError("lambda_min must be less than lambda_max.")

    @property
    def given_lambda(self) -> float | None:
        """λ as the user fixed it, directly or by the two variances; None if it is to be chosen."""
        if self.noise_variance and self.prior_variance:
            return self.noise_variance / self.prior_variance
        return self.lambda_


@dataclass(kw_only=True)
class EvaluationSettings(UnitSettings):
    """What `evaluate` takes from a config file."""

    k: int = _protection(5, "Show nothing of fewer rows than this, or than 5.", least=1)
    veto: Sequence[str] = setting(
        (), "A law, or a column, that makes no row impossible. May be repeated.", "LAW", panel="laws"
    )
