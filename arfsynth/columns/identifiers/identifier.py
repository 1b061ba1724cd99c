"""What a model keeps of an identifier column, and the profile of real values from which that is learned.

Identifiers are read and made as text, whatever Arrow type stores them.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.templates import Between, Case, Name, Names, Slot, Template, fill_rows
from arfsynth.columns.survey import units_in
from arfsynth.core.arrays import Ints, Longs, plain, plain_type, require
from arfsynth.core.errors import ModelError
from arfsynth.io.patterns import UNSPACED_SCRIPTS, is_code

Storage = Literal["text", "number", "bytes"]


def storage_of(type: pa.DataType) -> Storage | None:
    """Classify a type as text, number or bytes. None for those that hold no identifiers, such as dates."""
    if type == pa.float16():
        return None
    type = plain_type(type)
    if type in (pa.string(), pa.large_string()):
        return "text"
    if type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(type):
        return "bytes"
    if pa.types.is_integer(type) or pa.types.is_decimal(type) or pa.types.is_floating(type):
        return "number"
    return None


def largest_whole_number(type: pa.DataType) -> int:
    """Return the largest whole number that both the type and an int64 hold exactly."""
    type = plain_type(type)
    if pa.types.is_decimal(type):
        return int(min(10 ** (type.precision - type.scale), 2**63) - 1)
    if pa.types.is_integer(type):
        return int(2 ** min(type.bit_width - pa.types.is_signed_integer(type), 63) - 1)
    return {pa.float32(): 2**24, pa.float64(): 2**53}.get(type, 2**63 - 1)


def from_text(text: pa.Array, type: pa.DataType) -> pa.Array:
    """Convert fresh values from text to the column's type. Bytes come as hexadecimal text."""
    if pa.types.is_dictionary(type):
        return from_text(text, type.value_type).dictionary_encode().cast(type)
    if isinstance(type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type, from_text(text, type.storage_type))
    if storage_of(type) == "bytes":
        width = type.byte_width if pa.types.is_fixed_size_binary(type) else 0
        return pa.array([bytes.fromhex(value).ljust(width, b"\0") for value in text.to_pylist()], type)
    return text.cast(type)


PersonalKind = Literal["email", "phone", "card", "iban", "account", "ip", "name", "first_name", "last_name"]
ThingKind = Literal["country", "region", "city", "postcode", "company", "job", "title", "url"]  # Of nobody.
Kind = Literal[
    "key", "row_number", "uuid", PersonalKind, "address", "password", "text", "json", "blob", ThingKind
]
KINDS: tuple[Kind, ...] = get_args(Kind)
MOST_TEMPLATES = 64


@dataclass(frozen=True)
class Identifier:
    """A column's kind and format, and none of its values."""

    kind: Kind
    reason: str
    unique: bool
    format: tuple[Template, ...] | Between
    """Templates that share no value, or the range through which row numbers count."""
    guessed: bool = False
    """Whether neither the header nor the look of the values would lead a user to expect this."""
    sources: tuple[str, ...] = ()  # The columns from which `Name` slots take the given and the family name.
    few: int = 0
    """If so few values recur all through the column, as the names of its doctors do, how many."""

    def __post_init__(self) -> None:
        require(0 <= self.few < 2**31, "number of values")
        if not isinstance(self.format, Between):
            weights = [template.weight for template in self.format]
            require(len(weights) <= MOST_TEMPLATES and any(weights), "number of templates")
        require(len(self.sources) == 2 * bool(self.name_slots), "sources of names")

    @property
    def slots(self) -> list[Slot]:
        return [] if isinstance(self.format, Between) else [s for each in self.format for s in each.slots]

    @property
    def name_slots(self) -> set[Name]:
        return {slot for slot in self.slots if isinstance(slot, Name)}

    def capacity(self, locale: str) -> int | None:
        """Count the rows that can have a value of their own. None if values may repeat."""
        if not self.unique:
            return None
        if isinstance(self.format, Between):
            return self.format.high - self.format.low + 1
        return sum(template.size(locale) for template in self.format)

    def fresh(
        self, rows: Longs, type: pa.DataType, *, key: int, locale: str, names: Names | None = None
    ) -> pa.Array:
        """Make a value for each output row number. It depends only on that, `key` and the row's `names`."""
        if isinstance(self.format, Between):
            text = pa.array(rows + self.format.low).cast(pa.large_string())
        else:
            text = fill_rows(self.format, rows.astype(np.uint64), self.unique, int(key), locale, names or {})
        try:
            return from_text(text, type)
        except (ValueError, pa.ArrowNotImplementedError):
            raise ModelError(f"The format of a {self.kind} column does not fit its type, {type}.") from None


CELLS_READ = 2000
_VALUES_TESTED = 200
_LONGEST_VALUE = 2000
_FLAG_WORDS = ("0", "1", "y", "n", "yes", "no", "t", "f", "true", "false", "unknown")

FEW = 20  # Fewer distinct values than this are taken for categories, unless they show themselves to be more.
MANY = 100  # More distinct values than this are no longer a small set of codes.


class Detection(NamedTuple):
    """A detector's result: the kind of identifier, why, and whether it would surprise a user."""

    kind: Kind
    reason: str
    guessed: bool = False


@dataclass(frozen=True)
class ValueProfile:
    """A column's header, sampled values and counts, from which its kind and format are judged."""

    header: Header
    storage: Storage
    sample: pa.Array  # Without missing cells.
    values: list[str]  # Distinct values from the start of the sample, as text.
    rows: int
    distinct: int
    people: Ints | None = None  # (people, cells): whom each cell of text is about, if a person has several.
    k: int = 1

    def is_common(self, cells: Sequence[int]) -> bool:
        """Whether k of these cells of the sample have no person in common."""
        if self.people is None:
            return True
        return bool(units_in(np.zeros(len(cells), np.int64), self.people[:, cells]).sum() >= self.k)

    @property
    def largest(self) -> int:
        return largest_whole_number(self.sample.type)

    @property
    def unique(self) -> bool:
        return self.distinct >= self.rows > 1

    @property
    def is_flag(self) -> bool:
        """Whether it is a yes-or-no column, such as "has_surname"."""
        return self.distinct <= 3 and all(value.lower() in _FLAG_WORDS for value in self.values)

    @property
    def are_codes(self) -> bool:
        return self.share(is_code) >= 0.7

    @property
    def case(self) -> Case:
        if self.share(str.isupper) > 0.5:
            return "upper"
        return "lower" if self.share(str.islower) > 0.5 else "natural"

    @property
    def is_one_length(self) -> bool:
        length = self.median(len)
        return self.share(lambda value: len(value) == length) >= 0.97

    @property
    def lengths(self) -> tuple[int, int]:
        """The least and the greatest length, trimmed so that one odd value does not show."""
        lengths = sorted(map(len, self.values)) or [4, 20]
        trim = -(-(len(lengths) - 2) // 40)
        return lengths[trim], lengths[-1 - trim]

    def share(self, test: Callable[[str], object]) -> float:
        """Compute the share of distinct values that pass, so that a frequent "n/a" hides nothing."""
        tested = self.values[:_VALUES_TESTED]
        return sum(map(bool, map(test, tested))) / max(len(tested), 1)

    def median(self, measure: Callable[[str], int]) -> int:
        return statistics.median_low(list(map(measure, self.values[:_VALUES_TESTED])) or [0])


def profile_column(
    name: str,
    sample: pa.Array,
    storage: Storage,
    rows: int,
    distinct: int | None,
    people: Ints | None = None,
    k: int = 1,
) -> ValueProfile | None:
    """Profile a sample of a column. None for numbers with fractions, which are measurements."""
    sample = plain(sample)
    people = people[:, np.asarray(sample.is_valid())] if people is not None and storage == "text" else None
    sample = sample.drop_null()
    first = sample[:CELLS_READ]
    if storage == "number" and not pa.types.is_integer(first.type):
        first = first.filter(pc.is_finite(first))
        if pc.not_equal(pc.trunc(first), first).true_count:
            return None
        sample = sample.filter(pc.is_finite(sample))
    first = first.unique()
    if storage == "number":
        values = [str(abs(int(number))) for number in first[: 2 * _VALUES_TESTED].to_pylist()]
    elif storage == "bytes":
        values = [value[:_LONGEST_VALUE].hex() for value in first.to_pylist()]
    else:
        values = [text for value in first.to_pylist() if (text := value[:_LONGEST_VALUE].strip())]
    if distinct is None:  # Too many to count: unique, unless the sample shows otherwise.
        seen = len(pc.unique(sample))
        distinct = rows * seen // max(len(sample), 1)
    return ValueProfile(Header.read(name), storage, sample, values, rows, distinct, people, k)


def count_words(text: str) -> int:
    """Count words. In Thai, Japanese and Chinese, which have no spaces, about three characters make one."""
    return max(len(text.split()), len(UNSPACED_SCRIPTS.findall(text)) // 3)
