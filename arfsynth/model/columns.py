"""Decide which of a related table's columns are made up, and make values up from types and formats alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import bin_levels
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import Identifier, headers, recognise
from arfsynth.columns.identifiers.documents import DOCUMENTS_READ, are_documents
from arfsynth.columns.identifiers.formats import kind_of_thing
from arfsynth.columns.identifiers.identifier import MANY, largest_whole_number, profile_column, storage_of
from arfsynth.columns.identifiers.places import place_of
from arfsynth.columns.identifiers.recognition import SWAMPED, identifier_of
from arfsynth.columns.identifiers.templates import Between, Choice, Place, Template, Word
from arfsynth.columns.learning import rare_share, with_linked_names
from arfsynth.columns.scales import CategoryScale, PresenceScale
from arfsynth.core.arrays import Array, Ints, require, ticks, ticks_per_day
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.io import Layout
from arfsynth.io.schema import ColumnDefinition, Table
from arfsynth.model.arrays import Arrays, decimals_of, in_turn, is_number, is_text, numbers_of, to_numbers
from arfsynth.model.table_names import is_enumeration


def without_rare_labels(layout: Layout, rows: Arrays, units: Array, settings: Settings) -> Layout:
    """Keep only the value labels that k of these rows' `units` have. A column not in `rows` keeps none."""
    columns = dict(layout.columns)
    for name, column in layout.columns.items():
        if column.codebook and settings.protects(name):
            common = _common_values(rows[name], units, settings.k) if name in rows else set()
            columns[name] = replace(column, codebook=column.codebook.keeping(partial(_is_among, common)))
    return replace(layout, columns=columns)


def _is_among(values: set[object], code: Any) -> bool:
    """A cell holds its code's value or its label, and nothing if the code means missing."""
    return bool(values & ({None} if code.is_missing else {code.value, code.label}))


def _common_values(values: pa.Array, units: Array, k: int) -> set[object]:
    """Those that k units have. None stands for the missing cell."""
    cells = pa.table({"value": values, "unit": units})
    counts = cells.group_by("value").aggregate([("unit", "count_distinct")])
    return set(counts["value"].filter(np.asarray(counts["unit_count_distinct"]) >= k).to_pylist())


_DAYS_PER_SPAN = 1826  # Dates lie in the spans of five years that the real ones touch.
_USUAL_DAYS = (10_957, 18_262)  # 2000 to 2020.
_MOST_DECIMALS = 4
_LONGEST_CODE = 3
_NO = {"yes": "no", "y": "n", "true": "false", "t": "f", "1": "0"}
_NO |= {case(yes): case(no) for yes, no in _NO.items() for case in (str.upper, str.title)}
_LARGEST = 1e37  # Some programs write the greatest float for "unknown". The next power of ten must fit any.


@dataclass(frozen=True)
class Filler:
    """Makes values up: text from `choices` or a `format`, and all else as multiples of `step` in a range."""

    name: str
    null_share: float
    choices: tuple[str, ...] = ()
    format: Identifier | None = None
    low: float = 0.0
    high: float = 1.0
    step: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.null_share <= 1 and self.step > 0 and 0 <= self.high - self.low < np.inf, "filler")
        require(not self.format or not (self.format.unique or self.format.sources), "filler")

    def draw(
        self, count: int, type: pa.DataType, locale: str, rng: np.random.Generator, reach: float = 1.0
    ) -> pa.Array:
        """Draw values, and no nulls. A greater `reach` stretches the range."""
        if self.choices:
            return in_turn(self.choices, count, rng).cast(type)
        if self.format:
            return self.format.fresh(np.arange(count), type, key=int(rng.integers(2**62)), locale=locale)
        if pa.types.is_null(type):
            return pa.nulls(count)
        steps = ((self.high - self.low) / self.step + 1) * (reach if is_number(type) else 1)
        numbers = self.low + np.floor(rng.random(count) * steps) * self.step
        if is_number(type):
            return to_numbers(pa.array(numbers), type, _MOST_DECIMALS)
        if pa.types.is_boolean(type):
            return pa.array(numbers > 0)
        whole = np.round(numbers / self.step).astype(np.int64) * int(self.step)
        return pa.array(whole).cast(f"int{type.bit_width}").cast(type)

    def withhold(self, values: pa.Array, sources: Array, locale: str, rng: np.random.Generator) -> pa.Array:
        """Take each cell from the row in `sources`, or make it up where that is negative. Blanks stay."""
        is_blank = values.is_null()
        is_blank = pc.equal(values.fill_null(""), "") if is_text(values.type) else is_blank
        made = pc.if_else(is_blank, values, self.draw(len(values), values.type, locale, rng))
        return pc.if_else(sources < 0, made, values.take(sources.clip(0)))


def learn_filler(name: str, values: pa.Array, people: Ints, table: Table, k: int, is_made_up: bool) -> Filler:
    """Learn a column's format and magnitude. Of its nulls, keep only whether it has none, some or all."""
    present, declared = values.drop_null(), table.columns[name]
    null_share = 0.0 if not values.null_count else 0.3 if len(present) else 1.0
    filler = Filler(name, null_share, declared.choices or declared.examples)
    if is_made_up and (levels := _enumeration(name, values, table)):
        return replace(filler, choices=levels)
    if filler.choices or pa.types.is_boolean(values.type) or pa.types.is_null(values.type):
        return filler
    if is_number(values.type):
        return _numbers(filler, present)
    if pa.types.is_temporal(values.type):
        return _times(filler, present)
    return _text(filler, *_mixed(values, people), declared, k)


def _enumeration(name: str, values: pa.Array, table: Table) -> tuple[str, ...]:
    """List a small table's statuses or roles, if its application knows them. Blanks stay too."""
    is_keyed = any(name in names for names in (table.key, *table.unique))
    is_discrete = is_text(values.type) or values.type == pa.bool_() or pa.types.is_integer(values.type)
    if not is_discrete or (is_keyed and len(values.unique()) == len(values)):
        return ()
    levels = sorted(values.drop_null().unique().cast(pa.string()).to_pylist())
    return tuple(levels) if levels in (["0"], [""]) or is_enumeration(name, levels) else ()


def _numbers(filler: Filler, values: pa.Array) -> Filler:
    """Set a range from one power of ten to below another."""
    numbers = numbers_of(values)
    numbers = numbers[~np.isnan(numbers)].clip(-_LARGEST, _LARGEST)
    if np.isin(numbers, (0, 1)).all():
        return filler
    step, sizes = 10.0 ** -min(decimals_of(values), _MOST_DECIMALS), np.abs(numbers)
    if step == 1 and numbers.min() >= 1900 and numbers.max() <= 2100:  # Years.
        return replace(filler, low=float(numbers.min() // 10 * 10), high=float(numbers.max() // 10 * 10 + 9))
    high = max(10 ** np.floor(np.log10(sizes.max()) + 1) - step, step)
    least = numbers.min()
    low = max(10 ** np.floor(np.log10(least)), step) if least > 0 else -high * (least < 0)
    return replace(filler, low=float(low), high=float(high), step=step)


def _times(filler: Filler, values: pa.Array) -> Filler:
    """Set a range of times, in whole days if the real ones are, and else in seconds."""
    day, moments = ticks_per_day(values.type), ticks(values).to_numpy().astype(np.int64)
    step = max(day // 86_400, 1) if (moments % day).any() or pa.types.is_time(values.type) else day
    if pa.types.is_time(values.type):
        return replace(filler, high=float(day - step), step=float(step))
    if pa.types.is_duration(values.type):
        high = 10 ** np.ceil(np.log10(np.abs(moments).max(initial=step) / step + 1))
        return replace(filler, high=float(high * step), step=float(step))
    first, last = _USUAL_DAYS
    if len(moments):
        spans = moments // day // _DAYS_PER_SPAN
        first, last = spans.min() * _DAYS_PER_SPAN, (spans.max() + 1) * _DAYS_PER_SPAN - 1
    if values.type in (pa.date32(), pa.date64()) or values.type.unit != "ns":
        first, last = np.clip([first, last], -719_162, 2_932_895)  # The years 1 to 9999.
    return replace(filler, low=float(first) * day, high=float(last) * day, step=float(step))


def _mixed(values: pa.Array, people: Ints) -> tuple[pa.Array, Ints]:
    """Take the cells that are present, with their people. Formats read the first, so siblings are parted."""
    rows = np.flatnonzero(np.asarray(values.is_valid()))
    rows = np.random.default_rng(0).permutation(rows) if len(rows) > DOCUMENTS_READ else rows
    return values.take(rows), people[:, rows]


def _text(filler: Filler, values: pa.Array, people: Ints, declared: ColumnDefinition, k: int) -> Filler:
    distinct, storage = len(values.unique()), storage_of(values.type) or "text"
    profile = profile_column(filler.name, values, storage, len(values), distinct, people, k)
    assert profile
    if profile.storage == "text" and (declared.is_json or are_documents(profile)):
        format = identifier_of(profile, "json", "", k) if profile.values else None
        return replace(filler, format=format, choices=() if format else ("{}",))
    if profile.storage == "text" and profile.values and profile.is_flag:
        noes = (_NO[flag] for flag in profile.values if flag in _NO)  # A lone "yes" is everyone's answer.
        return replace(filler, choices=tuple(sorted({*profile.values, *noes})))
    if found := recognise(filler.name, values, rows=len(values), distinct=distinct, k=k, people=people):
        return replace(filler, format=replace(found, unique=False))
    is_worded = profile.median(len) > _LONGEST_CODE and profile.storage == "text"
    is_worded = is_worded and pc.mean(pc.match_substring_regex(values, r"\d")).as_py() < 0.5
    kind = (profile.storage == "text" and kind_of_thing(profile)) or ("title" if is_worded else "key")
    return replace(filler, format=identifier_of(profile, kind, "", k))


def with_keys(
    columns: Sequence[Column], values: Arrays, table: Table, order: str | None, fillers: Sequence[Filler]
) -> list[Column]:
    """Give fresh values to each column that alone tells the rows of a unique set apart."""
    by_name, filler_of = {column.name: column for column in columns}, {each.name: each for each in fillers}
    for name in by_name.keys() & {*table.key}.union(*table.unique):
        if found := by_name[name].identifier:
            by_name[name] = replace(by_name[name], identifier=replace(found, few=0))
    for name in _must_differ(table, values, order):
        found = by_name[name].identifier if name in by_name else None
        if found := _made_unique(name, values[name], found or filler_of[name].format, name in table.key):
            by_name[name] = _identifier_column(name, values[name], found)
    return list(by_name.values())


def made_up_identifiers(values: Arrays, people: Ints, table: Table, k: int) -> list[Column]:
    """Find the identifiers of a table that is too small to learn from, or to show one to be unique."""
    columns = []
    for name, cells in values.items():
        kind = table.overrides.get(name, ColumnSettings()).identifier
        present, theirs = _mixed(cells, people)
        rows, distinct = len(present), len(present.unique())
        found = recognise(name, present, rows=rows, distinct=distinct, override=kind, k=k, people=theirs)
        if found and not (table.columns[name].choices or table.columns[name].examples):
            columns.append(_identifier_column(name, cells, replace(found, unique=found.kind == "row_number")))
    return with_linked_names(columns, pa.table(values))


def named_as_things(columns: Sequence[Column], values: Arrays, is_personal: bool) -> list[Column]:
    """Give titles, and not people's names, to a column called just "name" in a table of things."""
    done = list(columns)
    for index, column in enumerate(columns):
        name, found = column.name, column.identifier
        is_name = found and found.kind == "name" and headers.Header.read(name).words <= headers.NAME
        if is_name and not is_personal:
            cells = values[name]
            title = recognise(name, cells, rows=len(cells), distinct=len(cells), override="title")
            done[index] = replace(column, identifier=title)
    return done


def with_substitutes(columns: Sequence[Column], table: Table, fillers: Sequence[Filler]) -> list[Column]:
    """Make up the rare levels of text of which much is pooled. Those of an enumeration become common ones."""
    formats = {f.name: f.format for f in fillers if not table.overrides.get(f.name, ColumnSettings()).rare}
    texts = {f.name for f in table.layout.schema if f.name in formats and storage_of(f.type) == "text"}
    swamped = {c.name for c in columns if c.name in texts and rare_share(c) >= SWAMPED and not c.substitute}
    swamped |= {c.name for c in columns if c.name in texts and rare_share(c) and place_of(formats[c.name])}
    substitutes = {name: formats[name] for name in swamped}
    for column in columns:
        if column.name in texts and isinstance(column.scale, CategoryScale) and column.scale.pooled:
            levels = tuple(level.decode() for level in column.scale.kept.to_pylist())
            if is_enumeration(column.name, levels):
                choice = Template((Choice(levels),))
                substitutes[column.name] = Identifier("key", "an enumeration", False, (choice,))
    return [replace(c, substitute=substitutes.get(c.name, c.substitute)) for c in columns]


def _identifier_column(name: str, values: pa.Array, found: Identifier) -> Column:
    bins = bin_levels(np.zeros(1, np.int64), np.ones(1, np.int64), min(values.null_count, 1))
    return Column(name, PresenceScale(), bins, found)


def _must_differ(table: Table, values: Arrays, order: str | None) -> list[str]:
    """List each unique column, and of a larger unique set the last column that only numbers the rows."""
    names: list[str] = []
    for columns in (table.key, *table.unique):
        own: Collection[str] = [name for name in columns if name in values and name != order]
        varied = [name for name in own if len(columns) == 1 or _numbers_rows(name, values[name])]
        names += [name for name in varied[-1:] if not table.columns[name].choices]
    return list(dict.fromkeys(names))


def _numbers_rows(name: str, values: pa.Array) -> bool:
    """Say whether a column hardly repeats, or is an integer named like a key, as a tenant's counter is."""
    is_named = headers.Header.read(name).says(headers.KEY, headers.NUMBER)
    is_named &= pa.types.is_integer(values.type)
    return bool(len(values.unique()) > (min(MANY, 0.25 * len(values)) if is_named else 0.9 * len(values)))


def _dated_key(values: pa.Array) -> Identifier | None:
    """Make a key of years, or of days such as 20210101, that starts in the same span of five years."""
    numbers = numbers_of(values.drop_null())
    years = numbers // 10_000 if numbers.min(initial=np.inf) > 10**7 else numbers
    if not len(years) or not 1900 <= years.min() <= years.max() <= 2100:
        return None
    first, last = int(years.min() // 5 * 5), int(years.max() // 5 * 5 + 4)
    if years is numbers:
        return Identifier("row_number", "years", True, Between(first, largest_whole_number(values.type)))
    months, days = (Choice(tuple(f"{n:02}" for n in range(1, stop))) for stop in (13, 29))
    spans = (Between(first, last), 1), (Between(last + 1, 9999), 0)
    found = Identifier("key", "days", True, tuple(Template((s, months, days), w) for s, w in spans))
    return found if (numbers // 100 % 100 <= 12).all() and (numbers % 100 <= 31).all() else None


def _made_unique(name: str, values: pa.Array, found: Identifier | None, is_key: bool) -> Identifier | None:
    """Make an identifier unique. None for times and fractions, which are drawn as usual and then mended."""
    if storage_of(values.type) is None or (is_number(values.type) and decimals_of(values)):
        return None
    if is_number(values.type) and (dated := _dated_key(values)):
        return dated
    if is_number(values.type) and (found is None or (is_key and found.kind == "key")):
        kind = "row_number" if is_key else "key"
        found = recognise(name, values, rows=len(values), distinct=len(values), override=kind)
    if found is None or found.kind in ("json", "blob"):
        return None
    if found.unique or isinstance(found.format, Between):
        return replace(found, unique=True)
    # Lists of words overlap and run out. So one is used, and then the same with a number.
    first = max(found.format, key=lambda template: template.weight)
    is_listed = any(isinstance(slot, Word | Place) for slot in first.slots)
    if is_listed and found.kind not in ("email", "name", "address"):
        found = replace(found, format=(first, Template((*first.slots, "-", Between(2, 10**6)), 0)))
    return replace(found, unique=True)
