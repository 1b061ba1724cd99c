"""Which of a table's columns are features.

From table columns to the arrays that the regression sees. A missing value is NaN.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import Identifier, headers
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.core.arrays import Bools, Floats
from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.settings import ColumnSettings, ReadSettings, RidgeSettings
from arfsynth.io import Layout, Source, TableLike, open_table
from arfsynth.regression.design import (
    CATEGORY_TYPES,
    LARGEST,
    Design,
    Feature,
    OneHot,
    Polynomial,
    codes_of,
    levels_of,
    numbers_of,
    term_names,
    type_of,
)

_SAMPLE_ROWS = 50_000


def require_columns(source: Source, names: Iterable[str]) -> None:
    present = set(source.schema.names)
    for name in names:
        if name not in present:
            raise DataError(f"{source.name} has no column {name!r}.{suggest(name, present)}")


def feature_names(source: Source, target: str, asked: Sequence[str]) -> list[str]:
    require_columns(source, [target, *asked])
    if target in asked:
        raise UsageError(f"{target!r} cannot be both the target and a feature.")
    index = (source.schema.pandas_metadata or {}).get("index_columns", [])  # Labels of rows, not features.
    wanted = set(asked or (name for name in source.schema.names if name not in index))
    names = [name for name in source.schema.names if name != target and name in wanted]
    if not names:
        raise DataError(f"{source.name} has no column but the target to predict it from.")
    return names


def identifier_names(table: pa.Table, read: ReadSettings, where: str) -> tuple[str, ...]:
    """The columns to leave out, of which it warns."""
    sample = table.take(
        np.random.default_rng(0).choice(len(table), min(len(table), _SAMPLE_ROWS), replace=False)
    )
    recognised = identifiers_in(sample, len(table), read)
    found = tuple(
        name
        for name, identifier in recognised.items()
        if not _only_counts_up(table.field(name), identifier, read)
    )
    names, way_out = listed(map(repr, found), 12), "To use one, name the features with --feature."
    if len(found) == table.num_columns:
        raise DataError(f"{where} has only identifiers or free text to predict from: {names}. {way_out}")
    if found:
        warn(f"{where}: left out as identifiers or free text: {names}. {way_out}")
    return found


def _only_counts_up(field: pa.Field, identifier: Identifier, read: ReadSettings) -> bool:
    """Whether numbers were taken for a key just for being consecutive, as a step or a dose can be."""
    declared = (read.columns or {}).get(field.name, ColumnSettings()).identifier
    header = headers.Header.read(field.name)
    labelled = (
        declared
        or not header.words
        or header.says(headers.ROW, headers.KEY, headers.NUMBER, headers.CUSTOMER)
    )
    return type_of(field.type) == "number" and identifier.kind in ("row_number", "key") and not labelled


MAX_TERMS = 2500  # Time grows with the cube of the terms, and a saved fit with their square.

_MANY_ROWS = 0.2
# Read like this, a table is not refused over doubts about columns that the fit does not use.
_NO_LAYOUT = Layout(pa.schema([]).serialize().to_pybytes(), {})


@dataclass(frozen=True)
class Observations:
    """The rows that have the target and every feature."""

    design: Design
    y: Floats
    skipped: int
    identifiers: tuple[str, ...] = ()
    """The columns that are not features for being identifiers."""


def learn_observations(
    source: Source, target: str, settings: RidgeSettings, read: ReadSettings
) -> Observations:
    """Read the training rows, and learn each feature's basis from them."""
    names = feature_names(source, target, settings.features)
    table = _read(source, [*names, target])
    identifiers = () if settings.features else identifier_names(table.select(names), read, source.name)
    names = [name for name in names if name not in identifiers]
    table = _complete(table.select([*names, target]), source.name)
    y = _target(table, target, source.name)
    if len(y) < 2:
        raise DataError(f"{source.name}: a regression needs at least 2 complete rows.")

    types = {name: type_of(table[name].type) for name in names}
    levels = {name: levels_of(table[name]) for name in names if types[name] in CATEGORY_TYPES}
    _refuse_explosion({name: len(levels[name]) if name in levels else settings.degree for name in names})
    features: list[Feature] = []
    columns = []
    for name in names:
        if name in levels:
            features.append(OneHot(name, types[name], levels[name]))
            columns.append(codes_of(table[name], levels[name]))
        else:
            columns.append(numbers_of(table[name]))
            features.append(Polynomial.learn(name, types[name], columns[-1], settings.degree))
    _refuse_namesakes(term_names(features))
    return Observations(Design(features, columns), y, source.rows - len(y), identifiers)


def read_observations(
    table: TableLike,
    read: ReadSettings | None,
    target: str,
    features: Sequence[Feature],
    like: Layout = _NO_LAYOUT,
) -> Observations:
    """Read further rows, for features that are already learned."""
    with open_as_fitted(table, read, features, like) as source:
        rows = _complete(_read(source, [*(feature.name for feature in features), target]), source.name)
    design = encode(rows, features, source.name)
    warn_of_unseen(count_unseen(design), source.name)
    return Observations(design, _target(rows, target, source.name), source.rows - len(rows))


def encode(table: pa.Table, features: Sequence[Feature], where: str) -> Design:
    return Design(features, [_encode(table[feature.name], feature, where) for feature in features])


@contextmanager
def open_as_fitted(
    table: TableLike, read: ReadSettings | None, features: Sequence[Feature], like: Layout = _NO_LAYOUT
) -> Iterator[Source]:
    """Open a table with each feature typed as it was fitted: a few rows alone may suggest another type."""
    read = read or ReadSettings()
    columns = dict(read.columns or {})
    for feature in features:
        given = columns.get(feature.name, ColumnSettings())
        columns[feature.name] = dataclasses.replace(given, type=given.type or feature.type)
    with open_table(table, dataclasses.replace(read, columns=columns), like=like) as source:
        require_columns(source, (feature.name for feature in features))
        yield source


def refuse_infinite(table: pa.Table, offset: int, where: str) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_float64(column.type) or pa.types.is_float32(column.type):
            beyond = np.flatnonzero(np.abs(numbers_of(column)) > LARGEST)
            if len(beyond):
                raise DataError(
                    f"{where}: {name!r} is infinite or beyond {LARGEST:g} in data row "
                    f"{offset + beyond[0] + 1}. Empty the cell to leave the row out."
                )


def count_unseen(design: Design) -> Counter[str]:
    pairs = zip(design.features, design.columns, strict=True)
    return +Counter({f.name: int((codes < 0).sum()) for f, codes in pairs if isinstance(f, OneHot)})


def warn_of_unseen(counts: Counter[str], where: str) -> None:
    if counts:
        message = f"{where}: levels that the fit never saw are given no effect ({_tally(counts)})."
        warn(message)


def _encode(column: pa.ChunkedArray, feature: Feature, where: str) -> Floats:
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if feature.type not in ("text", found := type_of(column.type)):
        raise DataError(f"{where}: {feature.name!r} is of type {found}, but was fitted as {feature.type}.")
    if isinstance(feature, OneHot):
        return codes_of(column, feature.levels)
    x = numbers_of(column)
    if (np.abs(x - feature.mean) > feature.std * LARGEST ** (1 / feature.width)).any():
        raise DataError(
            f"{where}: {feature.name!r} lies so far from the fitted rows that its powers overflow."
        )
    return x


def _read(source: Source, names: list[str]) -> pa.Table:
    require_columns(source, names)
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    return pa.concat_tables(part.read().select(names) for part in source.parts())


def _complete(table: pa.Table, where: str) -> pa.Table:
    refuse_infinite(table, 0, where)
    incomplete: Bools = np.zeros(len(table), dtype=bool)
    counts: Counter[str] = Counter()
    for name in table.column_names:
        missing = pc.is_null(table[name], nan_is_null=True).to_numpy()
        incomplete |= missing
        counts[name] = int(missing.sum())
    if incomplete.all():
        raise DataError(
            f"{where}: every row has a missing value ({_tally(counts)}). Choose columns with --feature."
        )
    if not incomplete.any():
        return table
    left_out = f"left out {incomplete.sum():,} of {len(table):,} rows for missing values"
    advice = (
        f" That is {100 * incomplete.mean():.0f} % of them, so the rest may not be typical. "
        "Choose fuller columns with --feature, or fill the gaps with `arfsynth impute`."
    )
    warn(f"{where}: {left_out} ({_tally(counts)}).{advice if incomplete.mean() > _MANY_ROWS else ''}")
    return table.filter(~incomplete)


def _tally(counts: Counter[str], shown: int = 3) -> str:
    most = [f"{count:,} in {name!r}" for name, count in (+counts).most_common()]
    return ", ".join(most[:shown]) + ", …" * (len(most) > shown)


def _target(table: pa.Table, target: str, where: str) -> Floats:
    found = type_of(table[target].type)
    if found == "text":
        raise DataError(f"{where}: the target {target!r} holds text, and a regression needs numbers.")
    return numbers_of(table[target])


def _refuse_explosion(widths: Mapping[str, int]) -> None:
    terms = 1 + sum(widths.values())
    if terms > MAX_TERMS:
        widest = max(widths, key=widths.__getitem__)
        raise DataError(
            f"the design would have {terms:,} terms ({widths[widest]:,} from {widest!r}), and the limit is "
            f"{MAX_TERMS:,}. Lower --degree, or choose columns with --feature."
        )


def _refuse_namesakes(terms: Sequence[str]) -> None:
    name, count = Counter(terms).most_common(1)[0]
    if count > 1:
        raise DataError(f"two terms would be called {name!r}. Rename that column, or leave it out.")
