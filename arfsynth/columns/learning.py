"""Learn a table's columns from its survey: their scales, their bins, and what protection leaves out.

A category with more levels than bins has similar levels grouped. The trees see only bins, so a lookup such as
product → category survives only if no bin mixes categories.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import FINITE_BINS, bin_levels, bin_numbers, tally
from arfsynth.columns.bins import MISSING, Bins, Role, pool_unknown
from arfsynth.columns.column import AnyScale, Column
from arfsynth.columns.identifiers.detectors import FREE_TEXT, personal_cells
from arfsynth.columns.identifiers.identifier import Identifier, PersonalKind, storage_of
from arfsynth.columns.identifiers.names import link_people
from arfsynth.columns.identifiers.recognition import SWAMPED, find_substitute, recognise
from arfsynth.columns.identifiers.templates import Template
from arfsynth.columns.numbers import FloatScale
from arfsynth.columns.phrases import Phrasebook
from arfsynth.columns.points import find_coordinates
from arfsynth.columns.scales import BooleanScale, CategoryScale, Counts, PresenceScale
from arfsynth.columns.survey import MOST_LEVELS, Survey, count_values, counts_by_unit
from arfsynth.columns.tails import Amounts, with_finer_ends, with_tails
from arfsynth.core.arrays import PLACEHOLDER, Codes, Floats, Ints, Longs, plain, value_type
from arfsynth.core.errors import DataError, listed, warn
from arfsynth.core.settings import ModelSettings, Settings
from arfsynth.io import Layout
from arfsynth.io.layout import Codebook
from arfsynth.io.spellings.kinds import plain_spelling
from arfsynth.io.spellings.strftime import compact_formats

_MOST_PAIRS = 4_000
_MOST_PREDICTORS = 4
_WEAKEST = 0.05
_LOOKUP = 0.9  # From this strength on, a predictor is worth nearly all the bins.
_MOST_WEAK_GROUPS = 64
_AREA = 0.5  # The strength with which an area fixes both of a point's coordinates.
_RANKS = 8
_ROWS_READ = 2000
_MOST_ORIGINALS = 20
_POINTING_KINDS = {"key", "uuid", "address", *get_args(PersonalKind)} - {"first_name", "last_name"}


def _group_levels(columns: Sequence[Column], sample: pa.Table) -> list[Column]:
    """Reorder the levels of high-cardinality columns, so that levels that behave alike share a bin."""
    columns = list(columns)
    large = [
        (len(column.bins.atoms), index, column.scale)
        for index, column in enumerate(columns)
        if isinstance(column.scale, CategoryScale) and len(column.bins.atoms) > FINITE_BINS
    ]
    if not large:
        return columns
    codes = np.array([column.codes(sample[column.name]) for column in columns])
    for _, index, scale in sorted(large):  # Brands before their products.
        column = columns[index]
        values = sample[column.name]
        cells = column.encode(values, values.type)
        levels = np.where(cells.missing, len(scale.levels), cells.values)
        strengths = _associations(levels, codes, [other.bins for other in columns], len(scale.levels))
        strengths[index] = 0
        # Among lookups the coarsest comes first, since the finer ones may be nested in it.
        ranked = np.lexsort((np.array([other.bins.size for other in columns]), -strengths.clip(max=_LOOKUP)))
        predictors = [other for other in ranked[:_MOST_PREDICTORS] if strengths[other] > _WEAKEST]
        if predictors:
            sort_by = [(codes[j], columns[j].bins, strengths[j] >= _LOOKUP) for j in predictors]
            columns[index] = _rearrange(column, scale, *_order(levels, len(scale.levels), sort_by))
            codes[index] = columns[index].codes(values)
    return columns


def _associations(levels: Longs, codes: Codes, columns: Sequence[Bins], missing: int) -> Floats:
    """Measure, per column, how much more alike two rows of one level are than any two: 1 for a lookup.

    `levels` has the shape (rows,), with the value `missing` for nulls, and `codes` (columns, rows).
    """
    rows = np.argsort(levels, kind="stable")[: np.count_nonzero(levels != missing)]
    pairs = np.flatnonzero(np.diff(levels[rows]) == 0)
    pairs = pairs[:: len(pairs) // _MOST_PAIRS + 1]
    first = codes[:, rows[pairs]].astype(np.int32)
    second = codes[:, rows[pairs + 1]]
    shuffled = second[:, np.argsort(rows[pairs])]  # The sample is in random order.
    ordered = np.array([bins.ordered for bins in columns])

    def dissimilarity(others: Codes) -> Floats:
        return np.asarray(np.where(ordered[:, None], (first - others) ** 2, first != others).sum(axis=1))

    by_chance = dissimilarity(shuffled)
    return np.asarray((by_chance - dissimilarity(second)) / np.maximum(by_chance, 1))


def _order(levels: Longs, count: int, predictors: list[tuple[Codes, Bins, bool]]) -> tuple[Longs, Longs]:
    """Sort the levels by their predictors' typical codes, and give each a group that no bin may cross."""
    keys = []
    groups = np.zeros(count, np.int64)
    typical = [_typical(levels, count, codes, bins.ordered) for codes, bins, _ in predictors]
    for of_level, (_, bins, is_lookup) in zip(typical, predictors, strict=True):
        keys.append(of_level * _RANKS // bins.size if bins.ordered and not is_lookup else of_level)
        distinct, finer = np.unique(np.transpose(keys), axis=0, return_inverse=True)
        if len(distinct) <= (FINITE_BINS if is_lookup else _MOST_WEAK_GROUPS):
            groups = finer.ravel()
    return np.lexsort([*keys, *typical][::-1]), groups


def _typical(levels: Longs, count: int, codes: Codes, ordered: bool) -> Longs:
    """Compute each level's mean code in an ordered column, or else its commonest."""
    if ordered:
        sums, rows = np.bincount(levels, codes, count), np.bincount(levels, minlength=count)
        return np.asarray(np.round(sums / rows.clip(1))[:count], np.int64)
    cells, rows = np.unique(levels * 256 + codes, return_counts=True)
    most = np.zeros(count + 1, np.int64)
    np.maximum.at(most, cells // 256, rows * 256 + cells % 256)
    return most[:count] % 256


def _rearrange(column: Column, scale: CategoryScale, order: Longs, groups: Longs) -> Column:
    rows = np.zeros(len(order), np.int64)
    rows[column.bins.atoms] = column.bins.atom_rows
    used = np.flatnonzero(rows[order])
    borders = np.flatnonzero(np.diff(groups[order[used]])) + 1
    bins = bin_levels(used, rows[order[used]], column.bins.missing_rows, borders)
    return replace(column, scale=replace(scale, positions=np.argsort(order)[scale.positions]), bins=bins)


def learn_columns(survey: Survey, rows: int, settings: Settings, held_out: int = 0) -> list[Column]:
    """Learn each column of a table of `rows` rows, from which another `held_out` were set aside."""
    columns = [_learn_column(index, survey, rows, settings, held_out) for index in range(len(survey.schema))]
    columns = _with_shared_substitutes(with_linked_names(columns, survey.sample), survey.sample)
    return _with_points(_group_levels(columns, survey.sample), survey.sample)


def _with_points(columns: list[Column], sample: pa.Table) -> list[Column]:
    """Mark the latitudes and longitudes, if there are both, and the areas that their points lie in."""
    if not (points := find_coordinates(columns)):
        return columns
    columns = [replace(column, bins=points.get(column.name, column.bins)) for column in columns]
    codes = {column.name: column.codes(sample[column.name]) for column in columns}
    of_points = np.array([codes[name] for name in points])

    def is_area(column: Column) -> bool:
        strengths = _associations(codes[column.name].astype(np.int64), of_points, [*points.values()], MISSING)
        return not column.bins.role and int((strengths > _AREA).sum()) >= 2

    return [_with_role(column, "area") if is_area(column) else column for column in columns]


def _with_role(column: Column, role: Role) -> Column:
    return replace(column, bins=replace(column.bins, role=role))


def widen_dictionaries(layout: Layout, columns: Sequence[Column]) -> Layout:
    """Widen the index type of each dictionary that generated values could outgrow."""
    schema = layout.stored_schema
    for column in columns:
        index = schema.get_field_index(column.name)
        field = schema.field(index)
        type = field.type
        is_narrow = pa.types.is_dictionary(type) and type.index_type.bit_width < 32
        if is_narrow and column.most_values > np.iinfo(str(type.index_type)).max + 1:
            wider = pa.dictionary(pa.int32(), type.value_type, type.ordered)
            schema = schema.set(index, field.with_type(wider))
    return layout.with_schema(schema)


def _learn_column(index: int, survey: Survey, rows: int, settings: Settings, held_out: int) -> Column:
    field = survey.schema.field(index)
    counts = survey.counts[index]
    nulls = int(survey.nulls[index])
    own = settings.column(field.name)
    protect = settings.protects(field.name)
    sample = plain(survey.sample.column(index))
    is_weight = field.name == settings.weight
    people = survey.people if protect else None
    phrases = None
    if protect and counts and storage_of(field.type) == "text" and not (own.identifier or own.rare):
        phrases = Phrasebook(field.name, sample, people, settings.k)
    found = None
    if rows > nulls and (protect or own.identifier) and not is_weight:
        distinct = int(np.count_nonzero(counts.rows)) if counts else None
        more = held_out if distinct in (rows, None) else 0  # Else row numbers would seem to have gaps.
        present = rows - nulls + more
        distinct = distinct and distinct + more
        kind = own.identifier
        found = recognise(
            field.name, sample, rows=present, distinct=distinct, override=kind, k=settings.k, people=people
        )
        if counts is None and not (found or kind) and storage_of(sample.type) == "text":
            found = find_substitute(field.name, sample, sample, 1.0, settings.k, own.rare, people)
            found = found and replace(found, reason="too many different values", guessed=own.rare is None)
        if found and not (found.reason == FREE_TEXT and phrases and phrases.is_short_and_repeats):
            bins = bin_levels(np.zeros(1, np.int64), np.array([rows - nulls]), nulls)
            return Column(field.name, PresenceScale(), bins, _with_few(found, sample, settings.k))
    if survey.people is not None and protect:
        counts = counts_by_unit(survey, index, settings.k)
        nulls = math.ceil(nulls * max(int(counts.rows.sum()), 1) / max(rows - nulls, 1))
    elif counts is None:
        if CategoryScale.suits(value_type(field.type)):
            raise DataError(
                f"column {field.name!r} has more than {MOST_LEVELS:,} levels. "
                "In a config file, drop it or name the kind of identifier that it holds."
            )
        counts = count_values(sample)
        # Rounded up, so that a missing cell counts even if the sample has none.
        nulls = math.ceil(nulls * max(int(counts.rows.sum()), 1) / (rows - nulls))
    k = settings.k_for(field.name)
    hides_personal = protect and own.identifier != "none"
    column = _learn_values(field, counts, nulls, k, hides_personal, phrases if found else None)
    if column.capped and column.bins.ordered and _is_amount(field.type):
        column = _with_tails(column, counts, sample, survey.people, k)
    if len(column.bins.span_rows) and _is_amount(field.type):
        column = replace(column, bins=with_finer_ends(column.bins, k))
    if is_weight:
        column = _with_role(column, "weight")
    column = _with_substitute(column, field, sample, k, own.rare, people)
    return _with_phrases(column, phrases, found) if phrases else column


def _with_few(found: Identifier, sample: pa.Array, k: int) -> Identifier:
    """Note how many values there are, if most of them have k cells."""
    if found.kind not in _POINTING_KINDS or found.unique or not len(rows := count_values(sample).rows):
        return found
    return replace(found, few=len(rows)) if np.median(rows) >= max(k, 2) else found


def _with_phrases(column: Column, phrases: Phrasebook, free_text: Identifier | None) -> Column:
    """Make up rare short texts from common words. Failing that, those of `free_text` are filler."""
    is_open = not column.substitute or column.substitute.kind in ("title", "text")
    share = rare_share(column)
    is_wanted = share > 0 if free_text else is_open and (share >= SWAMPED or (share > 0 and phrases.is_list))
    if not (isinstance(column.scale, CategoryScale) and is_wanted and phrases.is_short_and_repeats):
        return column
    filler = replace(free_text, unique=False) if free_text else column.substitute
    return replace(column, substitute=phrases.imitation(column.scale.kept) or filler)


def _is_amount(type: pa.DataType) -> bool:
    """Whether values of an ordered type add up, as dates do not."""
    is_time = pa.types.is_temporal(type) and not pa.types.is_duration(type)
    return not (is_time or pa.types.is_dictionary(type))


def _with_tails(column: Column, counts: Counts, sample: pa.Array, people: Ints | None, k: int) -> Column:
    if column.personal or not column.bins.finite.any():
        return column
    values, rows = counts if people is None else (sample, np.ones(len(sample), np.int64))
    positions, missing, _ = column.encode(values, values.type)
    real = Amounts(positions[~missing], rows[~missing], None if people is None else people[:, ~missing])
    return replace(column, bins=with_tails(column.bins, real, k))


def _learn_values(
    field: pa.Field, counts: Counts, nulls: int, k: int, hides_personal: bool, free_text: Phrasebook | None
) -> Column:
    type = value_type(field.type)
    kind = next(kind for kind in get_args(AnyScale) if kind.suits(type))
    if kind is PresenceScale:
        bins = bin_levels(np.zeros(0, np.int64), np.zeros(0, np.int64), nulls + int(counts.rows.sum()))
        empty = Identifier("blob", f"holds {type}", False, (Template(("",)),))
        return Column(field.name, PresenceScale(), bins, empty)
    if len(counts.values) and not pa.types.is_dictionary(field.type):
        order = pc.sort_indices(counts.values).to_numpy()
        counts = Counts(counts.values.take(order), counts.rows[order])
    personal = np.zeros(len(counts.rows), bool)
    if hides_personal:
        personal = personal_cells(field.name, counts.values, counts.rows, k)
    if free_text:
        personal[counts.rows >= k] |= free_text.has_name(counts.values.filter(counts.rows >= k))
    if kind is CategoryScale:
        column = _learn_bins(field, CategoryScale.learn(counts, k, personal), counts, nulls, k)
    else:  # Numbers have no placeholder, so a personal one lies beyond the range, as a capped one does.
        counts = Counts(counts.values.filter(pa.array(~personal)), counts.rows[~personal])
        column = _learn_numbers(field, kind, counts, nulls, k)
    return replace(column, personal=int(personal.sum())) if personal.any() else column


def _learn_numbers(field: pa.Field, kind: type[AnyScale], counts: Counts, nulls: int, k: int) -> Column:
    is_float = pa.types.is_floating(counts.values.type)
    finite = np.isfinite(counts.values.to_numpy()) if is_float else np.ones(len(counts.rows), bool)
    too_few = 0 < int(counts.rows[finite].sum()) < k
    if too_few:  # Any summary of so few numbers would give them away, even their grid or calendar.
        nulls += int(counts.rows.sum()) if finite.all() else 0
        counts = Counts(counts.values.filter(pa.array(~finite)), counts.rows[~finite])
    scale = kind.learn(counts, k)
    if isinstance(scale, FloatScale) and counts.rows[np.isnan(counts.values.to_numpy())].sum() <= nulls:
        scale = replace(scale, nan_for_missing=False)
    column = _learn_bins(field, scale, counts, nulls, k)
    return replace(column, capped=True) if too_few else column


def _learn_bins(field: pa.Field, scale: AnyScale, counts: Counts, nulls: int, k: int) -> Column:
    cells = pool_unknown(scale, scale.encode(counts.values, value_type(field.type)))[0]
    present = ~cells.missing & (counts.rows > 0)
    nulls += int(counts.rows[cells.missing].sum())
    positions, rows = tally(cells.values[present], counts.rows[present])
    if isinstance(scale, BooleanScale) and len(rows) == 2 and rows.min() < k:  # It has no placeholder.
        bins = bin_levels(positions[[rows.argmax()]], rows.sum(keepdims=True), nulls)
        return Column(field.name, scale, bins, capped=True)
    # A dictionary's numbers are levels, unless some are rare: numbers have no placeholder.
    if not scale.ordered or (pa.types.is_dictionary(field.type) and (rows >= k).all()):
        return Column(field.name, scale, bin_levels(positions, rows, nulls))
    bins = bin_numbers(positions, rows, nulls, scale.gridded, k)
    return Column(field.name, scale, bins, capped=bool((bins.clip(positions) != positions).any()))


def warn_of_numbered_dates(columns: Sequence[Column], sample: pa.Table, settings: ModelSettings) -> None:
    """Warn of numbers that look like dates: modelled as numbers, they give impossible days."""
    names = set(sample.column_names)
    for column in columns:
        own = settings.column(column.name)
        if own.type or column.identifier or column.name not in names or not len(column.bins.span_rows):
            continue
        if format := _date_format(plain(sample[column.name][:500])):
            type = "timestamp" if "%H" in format else "date"
            warn(
                f"column {column.name!r}: its numbers look like dates, but will not all be valid ones.\n"
                f'In a config file, under [columns.NAME]: type = "{type}" and format = "{format}" read them '
                'as dates; type = "integer" accepts this.'
            )


def _date_format(values: pa.Array) -> str | None:
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    numbers = np.unique(values.drop_null().to_numpy().astype(float))
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < 8 or (numbers % 1).any() or not 1e5 <= np.median(numbers) < 1e14:
        return None
    if np.ptp(numbers) < 100:  # Any number between them is a date too.
        return None
    return next(iter(compact_formats(pa.array([f"{number:.0f}" for number in numbers]))), None)


def _with_substitute(
    column: Column, field: pa.Field, sample: pa.Array, k: int, override: str | None, people: Ints | None
) -> Column:
    """Give a column made-up values for its pooled levels, where those are better than the placeholder."""
    scale = column.scale
    is_ordinal = pa.types.is_dictionary(field.type) and field.type.ordered
    if not (isinstance(scale, CategoryScale) and scale.pooled and storage_of(field.type) == "text"):
        return column
    if is_ordinal and override is None:  # A made-up level would have no place in the order.
        return column
    distinct = sample.unique()
    pooled = distinct.filter(pc.invert(pc.is_in(distinct.cast(pa.large_binary()), scale.kept)))
    substitute = find_substitute(column.name, sample, pooled, rare_share(column), k, override, people)
    return replace(column, substitute=substitute)


def _with_shared_substitutes(columns: Sequence[Column], sample: pa.Table) -> list[Column]:
    """Give a column that mostly repeats an earlier one the same made-up values."""
    done = []
    originals = list[Column]()
    for column in columns:
        if column.substitute:
            original = next((each for each in originals if _repeats(column, each, sample[:_ROWS_READ])), None)
            if original:
                column = replace(column, substitute=original.substitute, copy_of=original.name)
            elif len(originals) < _MOST_ORIGINALS:
                originals.append(column)
        done.append(column)
    return done


def _repeats(column: Column, other: Column, rows: pa.Table) -> bool:
    cells, others = (plain(rows[each.name]).cast(pa.large_string()) for each in (column, other))
    return bool((pc.mean(pc.equal(cells, others).filter(pa.array(column.hides(cells)))).as_py() or 0) > 0.5)


def with_linked_names(columns: Sequence[Column], sample: pa.Table) -> list[Column]:
    """Link the name, e-mail and login columns of one person, so that their fresh values agree."""
    linked = link_people({column.name: column.identifier for column in columns if column.identifier}, sample)
    return [replace(c, identifier=linked[c.name]) if c.name in linked else c for c in columns]


def warn_of_losses(columns: Sequence[Column], settings: ModelSettings) -> None:
    """Warn of columns that lose most of their content, unless that is to be expected or the user chose it."""
    lost: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        own = settings.column(column.name)
        if own.protect is None and own.rare is None and (loss := _loss(column, settings.k)):
            lost.setdefault(loss, []).append(repr(column.name))
    for (what, override), names in lost.items():
        warn(
            f"{'column' if len(names) == 1 else 'columns'} {listed(names)}: {what}.\n"
            f"In a config file, under [columns.NAME]: {override}; protect = true accepts this."
        )


def _loss(column: Column, k: int) -> tuple[str, str] | None:
    """Describe what a column loses, and the setting that prevents it. None if it loses little."""
    bins = column.bins
    keep = "protect = false keeps the real values"
    if (found := column.identifier) and found.kind == "blob":
        return f"{found.reason}, which cannot be learned, and comes out empty", "drop = true leaves it out"
    if found:
        what = f"taken for an identifier of the kind {found.kind!r} ({found.reason}), and replaced"
        return (what, 'identifier = "none" has it learned') if found.guessed else None
    if rare_share(column) > 0.5 and not (column.substitute and column.substitute.kind == "text"):
        what = f"most cells are personal or in fewer than k = {k} rows, and"
        if column.substitute:
            return f"{what} are made up", keep
        return f"{what} become {PLACEHOLDER.decode()}", f"{keep}; type or format reads numbers or dates"
    if column.capped and not bins.finite.any():
        return f"fewer than k = {k} cells have a value, so all come out missing", keep
    if column.capped and len(bins.atoms) == 1 and not len(bins.span_rows) and bins.atom_rows[0] < 3 * k:
        what = f"too few cells have a value to hide the k = {k} highest and lowest"
        return f"{what}, so all come out equal", keep
    return None


def rare_share(column: Column) -> float:
    """Compute the placeholder's share of the cells that are not missing."""
    scale, bins = column.scale, column.bins
    if not (isinstance(scale, CategoryScale) and scale.pooled):
        return 0.0
    return float(np.sum(bins.atom_rows[bins.atoms == scale.positions[-1]]) / bins.atom_rows.sum())


def protect_layout(layout: Layout, columns: Sequence[Column], settings: Settings) -> Layout:
    """Drop the labels of rare codes, and the UTC offset of a column with fewer than k values.

    `columns` may have several models of one column, or none.
    """
    schema = layout.stored_schema
    layouts = dict(layout.columns)
    models: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        models[column.name].append(column)
    for index, (name, known) in enumerate(layout.columns.items()):
        field = schema.field(index)
        if not settings.protects(name):
            continue
        if known.codebook:
            codebook = _without_rare(name, known.codebook, models[name], settings.k)
            layouts[name] = replace(known, codebook=codebook)
        is_hidden = models[name] and not any(len(model.bins.low) for model in models[name])
        if is_hidden and known.spelling and getattr(field.type, "tz", None):
            in_utc = pa.timestamp(field.type.unit, "UTC")
            schema = schema.set(index, field.with_type(in_utc))
            layouts[name] = replace(layouts[name], spelling=plain_spelling(in_utc))
    return layout.with_schema(schema, layouts)


def _without_rare(name: str, codebook: Codebook, models: list[Column], k: int) -> Codebook:
    """Keep the labels that k rows have and, in a column of categories, that the model has as levels.

    A column of numbers keeps no label that would be a name, or a personal level, in a column of text.
    """
    scales = [model.scale for model in models if isinstance(model.scale, CategoryScale)]
    if scales or any(model.identifier for model in models):
        levels = {level.decode(errors="replace") for scale in scales for level in scale.levels}
        codebook = codebook.keeping(lambda code: code.is_missing or bool(levels & {code.label, code.value}))
    elif labels := [code.label for code in codebook.codes if code.label and not code.is_missing]:
        hidden = _personal_labels(name, pa.array(labels), k)
        codebook = codebook.keeping(lambda code: code.label not in hidden)
    return codebook.keeping(lambda code: code.rows >= k)


def _personal_labels(name: str, labels: pa.Array, k: int) -> set[str]:
    cells = pa.concat_arrays([labels] * k)
    found = recognise(name, cells, rows=len(cells), distinct=len(labels), k=k)
    are_names = bool(found and found.kind.endswith("name") and not found.guessed)
    is_personal = personal_cells(name, labels, np.full(len(labels), k)) | are_names
    return set(labels.filter(is_personal).to_pylist())
