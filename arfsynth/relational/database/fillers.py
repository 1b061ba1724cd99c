"""Values that are made up from a column's type and format, and from nothing finer than its magnitude."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import require
from arfsynth.arrow import ticks, ticks_per_day
from arfsynth.databases import Column
from arfsynth.identifiers import Identifier, recognise
from arfsynth.identifiers.documents import are_documents
from arfsynth.identifiers.profile import profile_column
from arfsynth.identifiers.recognition import identifier_of
from arfsynth.identifiers.storage import storage_of
from arfsynth.identifiers.things import kind_of_thing
from arfsynth.relational.database.laws import to_numbers
from arfsynth.relational.database.searching import decimals_of, is_number
from arfsynth.relational.groups import numbers_of

_DAYS_PER_SPAN = 1826  # Dates lie in the spans of five years that the real ones touch.
_USUAL_DAYS = (10_957, 18_262)  # 2000 to 2020.
_MOST_DECIMALS = 4
_LONGEST_CODE = 3
_LARGEST = 1e37  # Some programs write the greatest float for "unknown". The next power of ten must fit any.


@dataclass(frozen=True)
class Filler:
    """Text is one of `choices` or follows `format`. Anything else is a multiple of `step` in a range."""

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
        """Values, and no nulls. A greater `reach` stretches the range."""
        if self.choices:
            return pa.array(self.choices).take(rng.integers(len(self.choices), size=count)).cast(type)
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


def learn_filler(name: str, values: pa.Array, declared: Column, k: int) -> Filler:
    """Of the nulls it keeps only whether there are none, some or nothing else."""
    present = values.drop_null()
    filler = Filler(name, 0.0 if not values.null_count else 0.3 if len(present) else 1.0, declared.choices)
    if declared.choices or pa.types.is_boolean(values.type) or pa.types.is_null(values.type):
        return filler
    if is_number(values.type):
        return _numbers(filler, present)
    return (
        _times(filler, present) if pa.types.is_temporal(values.type) else _text(filler, present, declared, k)
    )


def _numbers(filler: Filler, values: pa.Array) -> Filler:
    """From a power of ten to below another."""
    numbers = numbers_of(values)
    numbers = numbers[~np.isnan(numbers)].clip(-_LARGEST, _LARGEST)
    if np.isin(numbers, (0, 1)).all():
        return filler
    step, sizes = 10.0 ** -min(decimals_of(values), _MOST_DECIMALS), np.abs(numbers)
    if step == 1 and numbers.min() >= 1900 and numbers.max() <= 2100:  # Years.
        return replace(filler, low=float(numbers.min() // 10 * 10), high=float(numbers.max() // 10 * 10 + 9))
    high = max(10 ** np.floor(np.log10(sizes.max()) + 1) - step, step)
    low = (
        max(10 ** np.floor(np.log10(sizes.min())), step) if numbers.min() > 0 else -high * (numbers.min() < 0)
    )
    return replace(filler, low=float(low), high=float(high), step=step)


def _times(filler: Filler, values: pa.Array) -> Filler:
    """In whole days if the real ones are, and else in seconds."""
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


def _text(filler: Filler, values: pa.Array, declared: Column, k: int) -> Filler:
    distinct = len(values.unique())
    profile = profile_column(filler.name, values, storage_of(values.type) or "text", len(values), distinct)
    assert profile
    if profile.storage == "text" and (declared.is_json or are_documents(profile)):
        return replace(
            filler,
            format=identifier_of(profile, "json", "", k) if profile.values else None,
            choices=() if profile.values else ("{}",),
        )
    if profile.storage == "text" and profile.values and profile.is_flag:
        return replace(filler, choices=tuple(sorted(profile.values)))
    if found := recognise(filler.name, values, rows=len(values), distinct=distinct, k=k):
        return replace(filler, format=replace(found, unique=False))
    is_worded = profile.median(len) > _LONGEST_CODE and profile.storage == "text"
    is_worded = is_worded and pc.mean(pc.match_substring_regex(values, r"\d")).as_py() < 0.5
    kind = (kind_of_thing(profile) if profile.storage == "text" else None) or (
        "title" if is_worded else "key"
    )
    return replace(filler, format=identifier_of(profile, kind, "", k))
