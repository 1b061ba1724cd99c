"""Choose a table's features, and turn its rows into the floats that a regression sees. Missing is NaN."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.columns.scales import to_floats
from arfsynth.core.arrays import SECONDS_PER_DAY, Floats
from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.settings import ReadSettings, RidgeSettings
from arfsynth.io.layout import Layout
from arfsynth.io.reader import TableLike, open_table
from arfsynth.io.source import Source
from arfsynth.regression import design
from arfsynth.regression.design import LARGEST, Design, Feature, OneHot, Polynomial, QRFactor, type_of

Features = Sequence[Feature]
_MOST_TERMS = 2500  # Time grows with the cube of the terms, and a saved fit with their square.
_SAMPLE_ROWS = 50_000
_MANY_ROWS = 0.2
_ANY_LAYOUT = Layout.plain(pa.schema([]))


def learn_design(
    source: Source, target: str, settings: RidgeSettings, read: ReadSettings
) -> tuple[Design, Floats, tuple[str, ...]]:
    """Learn the features from the complete rows. Returns also the target, and the identifiers left out."""
    _require_columns(source, [target, *settings.features])
    if target in settings.features:
        raise UsageError(f"{target!r} cannot be both the target and a feature.")
    index = (source.schema.pandas_metadata or {}).get("index_columns", [])  # Labels of rows, not features.
    wanted = settings.features or [name for name in source.schema.names if name not in (target, *index)]
    if not (names := [name for name in source.schema.names if name in wanted]):
        raise DataError(f"{source.name} has no column but the target to predict it from.")
    table = _read(source, [*names, target])
    identifiers = () if settings.features else _identifiers(table.select(names), read, source.name)
    table, y = _complete_rows(table.drop_columns(list(identifiers)), target, source.name)
    if len(y) < 2:
        raise DataError(f"{source.name}: a regression needs at least 2 complete rows.")
    features: list[Feature] = [
        OneHot(name, kind, design.levels_of(table[name]))
        if (kind := type_of(table[name].type)) in design.CATEGORY_TYPES
        else Polynomial.learn(name, kind, _numbers(table[name]), settings.degree)
        for name in table.column_names[:-1]
    ]
    if (terms := design.count_terms(features)) > _MOST_TERMS:
        widest = max(features, key=lambda feature: feature.width)
        size = f"{terms:,} terms ({widest.width:,} from {widest.name!r}), and the limit is {_MOST_TERMS:,}"
        raise DataError(f"the design would have {size}. Lower --degree, or choose columns with --feature.")
    [(name, count)] = Counter(design.term_names(features)).most_common(1)
    if count > 1:
        raise DataError(f"two terms would be called {name!r}. Rename that column, or leave it out.")
    return encode(table, features, source.name, Counter()), y, identifiers


def read_factor(
    table: TableLike, read: ReadSettings | None, target: str, features: Features, like: Layout | None = None
) -> QRFactor:
    """Reduce the complete rows of another table, for features that are already learned."""
    with open_as_fitted(table, read, features, like) as (source, unseen):
        names = [*(feature.name for feature in features), target]
        rows, y = _complete_rows(_read(source, names), target, source.name)
        return QRFactor.of(encode(rows, features, source.name, unseen), y)


@contextmanager
def open_as_fitted(
    table: TableLike, read: ReadSettings | None, features: Features, like: Layout | None = None
) -> Iterator[tuple[Source, Counter[str]]]:
    """Open a table with each feature typed as it was fitted: a few rows alone may suggest another type.

    Yields also a counter of unseen levels for `encode`, of which it warns at the end.
    """
    read = read or ReadSettings()
    columns = dict(read.columns or {})
    for feature in features:
        given = read.column(feature.name)
        columns[feature.name] = replace(given, type=given.type or feature.type)
    unseen = Counter[str]()
    # With some layout, a table is not refused over doubts about columns that the fit does not use.
    with open_table(table, replace(read, columns=columns), like=like or _ANY_LAYOUT) as source:
        _require_columns(source, (feature.name for feature in features))
        yield source, unseen
    if unseen.total():
        warn(f"{source.name}: levels that the fit never saw are given no effect ({_tally(unseen)}).")


def encode(table: pa.Table, features: Features, where: str, unseen: Counter[str]) -> Design:
    """Turn the features' columns into floats, and count in `unseen` the cells whose level the fit lacks."""
    columns = []
    for feature in features:
        name, column = feature.name, table[feature.name]
        if column.null_count == len(column):
            values = np.full(len(column), np.nan)
        elif feature.type not in ("text", found := type_of(column.type)):
            raise DataError(f"{where}: {name!r} is of type {found}, but was fitted as {feature.type}.")
        elif isinstance(feature, OneHot):
            values = design.codes_of(column, feature.levels)
            unseen[name] += int((values < 0).sum())
        else:
            values = _numbers(column)
            if (np.abs(values - feature.mean) > feature.std * LARGEST ** (1 / feature.width)).any():
                cause = "lies so far from the fitted rows that its powers overflow"
                raise DataError(f"{where}: {name!r} {cause}.")
        columns.append(values)
    return Design(features, columns)


def refuse_infinite(table: pa.Table, offset: int, where: str) -> None:
    """Refuse numbers whose squares overflow. `offset` is the index of the first of these rows."""
    for name in (field.name for field in table.schema if pa.types.is_floating(field.type)):
        if len(beyond := np.flatnonzero(np.abs(to_floats(table[name])) > LARGEST)):
            cause = f"{name!r} is infinite or beyond {LARGEST:g} in data row {offset + beyond[0] + 1}"
            raise DataError(f"{where}: {cause}. Empty the cell to leave the row out.")


def _identifiers(table: pa.Table, read: ReadSettings, where: str) -> tuple[str, ...]:
    """Find the columns to leave out, and warn of them."""
    rows = np.random.default_rng(0).choice(len(table), min(len(table), _SAMPLE_ROWS), replace=False)
    found = []
    for name, identifier in identifiers_in(table.take(rows), len(table), read).items():
        # Numbers may be taken for a key just for being consecutive, as a step or a dose can be.
        counts_up = type_of(table[name].type) == "number" and identifier.kind in ("row_number", "key")
        header = headers.Header.read(name)
        is_named = not header.words or header.says(headers.ROW, headers.KEY, headers.NUMBER, headers.CUSTOMER)
        if not counts_up or is_named or read.column(name).identifier:
            found.append(name)
    names = f"{listed(map(repr, found), 12)}. To use one, name the features with --feature."
    if len(found) == table.num_columns:
        raise DataError(f"{where} has only identifiers or free text to predict from: {names}")
    if found:
        warn(f"{where}: left out as identifiers or free text: {names}")
    return tuple(found)


def _complete_rows(table: pa.Table, target: str, where: str) -> tuple[pa.Table, Floats]:
    """Leave out the rows that have a missing value, with a warning. Returns also the target."""
    refuse_infinite(table, 0, where)
    missing = {name: table[name].is_null(nan_is_null=True).to_numpy() for name in table.column_names}
    incomplete = np.logical_or.reduce(list(missing.values()))
    counts = _tally(Counter({name: int(rows.sum()) for name, rows in missing.items()}))
    if incomplete.all():
        raise DataError(f"{where}: every row has a missing value ({counts}). Choose columns with --feature.")
    if incomplete.any():
        advice = (
            f" That is {100 * incomplete.mean():.0f} % of them, so the rest may not be typical. "
            "Choose fuller columns with --feature, or fill the gaps with `arfsynth impute`."
        ) * bool(incomplete.mean() > _MANY_ROWS)
        rows = f"{incomplete.sum():,} of {len(table):,} rows"
        warn(f"{where}: left out {rows} for missing values ({counts}).{advice}")
        table = table.filter(~incomplete)
    if type_of(table[target].type) == "text":
        raise DataError(f"{where}: the target {target!r} holds text, and a regression needs numbers.")
    return table, _numbers(table[target])


def _numbers(column: pa.ChunkedArray) -> Floats:
    """Convert to floats. Dates and timestamps count days since 1970; times and durations count seconds."""
    return to_floats(column) / (SECONDS_PER_DAY if type_of(column.type) in ("date", "timestamp") else 1)


def _read(source: Source, names: list[str]) -> pa.Table:
    _require_columns(source, names)
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    return source.read(names)


def _require_columns(source: Source, names: Iterable[str]) -> None:
    present = set(source.schema.names)
    if absent := [name for name in names if name not in present]:
        raise DataError(f"{source.name} has no column {absent[0]!r}.{suggest(absent[0], present)}")


def _tally(counts: Counter[str]) -> str:
    return listed((f"{count:,} in {name!r}" for name, count in (+counts).most_common()), 3)
