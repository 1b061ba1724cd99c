"""Decide whether a column identifies people or records, from its values and its header."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.errors import UsageError, suggest
from arfsynth.identifiers import headers, patterns
from arfsynth.identifiers.formats import KINDS_BY_STORAGE, learn_format
from arfsynth.identifiers.identifier import KINDS, Identifier, Kind
from arfsynth.identifiers.profile import Profile, count_digits, count_words, profile_column
from arfsynth.identifiers.storage import storage_of

_FEW = 20
"""Fewer distinct values than this are taken for categories, unless they show themselves to be more."""
_MANY = 100
"""More distinct values than this are no longer a small set of codes."""


class Finding(NamedTuple):
    kind: Kind
    reason: str


def recognise(
    name: str, sample: pa.Array, *, rows: int, distinct: int | None, override: str | None = None
) -> Identifier | None:
    """The column's kind and format, or None if it is one to model.

    `sample` is a uniform sample of the column in random order. `rows` counts the cells present in the whole
    column, and `distinct` their different values (None for too many). `override` is a kind, or "none".
    """
    if override == "none":
        return None
    storage = storage_of(sample.type)
    column = profile_column(name, sample, storage, rows, distinct) if storage else None
    if override is not None:
        kind = _forced_kind(name, override, column, sample.type)
        finding: Finding | None = Finding(kind, "set in the configuration")
    else:
        finding = _find(column) if column and column.values else None
    if column is None or finding is None:
        return None
    unique = column.unique or finding.kind == "row_number"
    return Identifier(finding.kind, finding.reason, unique, learn_format(finding.kind, column))


def _forced_kind(name: str, override: str, column: Profile | None, type: pa.DataType) -> Kind:
    kind = next((kind for kind in KINDS if kind == override), None)
    if kind is None:
        known = (*KINDS, "none")
        hint = suggest(override, known) or f" Choose from {', '.join(known)}."
        raise UsageError(f"Column {name!r}: there is no kind of identifier called {override!r}.{hint}")
    if column is None or kind not in KINDS_BY_STORAGE[column.storage]:
        raise UsageError(
            f"Column {name!r} holds {type} values, which cannot be replaced by the identifier {kind!r}. "
            "Read the column as text, or leave it out."
        )
    return kind


def _find(column: Profile) -> Finding | None:
    if column.storage == "bytes":
        return Finding("key", "many different byte strings") if column.distinct >= _FEW else None
    if column.storage == "number":
        tests = [_card, _labelled_number, _counter, _labelled_key, _long_number]
    else:
        tests = [_email, _card, _unmistakable, _labelled_number, _phone, _address, _labelled_name]
        tests += [_free_text, _labelled_key, _name, _code, _part]
    return next(filter(None, (test(column) for test in tests)), None)


def _email(column: Profile) -> Finding | None:
    if column.share(lambda value: patterns.EMAIL.search(value) and count_words(value) <= 4) >= 0.3:
        return Finding("email", "holds e-mail addresses")
    return None


def _card(column: Profile) -> Finding | None:
    # One number in ten passes Luhn's test by chance.
    needed = 0.5 if len(column.values) >= _FEW else 1
    if len(column.values) > 2 and column.median(len) >= 12 and column.share(patterns.is_card) >= needed:
        return Finding("card", "holds card numbers")
    return None


def _unmistakable(column: Profile) -> Finding | None:
    if column.share(patterns.UUID.fullmatch) >= 0.3:
        return Finding("uuid", "holds UUIDs")
    if column.share(patterns.IBAN.fullmatch) >= 0.8 or column.share(patterns.is_iban) >= 0.3:
        is_iban = column.share(patterns.is_iban) >= 0.3 or "iban" in column.header.words
        return Finding("iban", "holds IBANs") if is_iban else None
    if column.share(patterns.SOCIAL_SECURITY.fullmatch) >= 0.3:
        return Finding("account", "holds social security numbers")
    if column.share(patterns.is_ip) >= 0.3 and not column.header.words & {"version", "build", "release"}:
        return Finding("ip", "holds IP addresses")
    return None


def _labelled_number(column: Profile) -> Finding | None:
    header = column.header
    if not header.says(headers.PHONE, headers.CARD, headers.ACCOUNT) or header.says(headers.MEASUREMENT):
        return None
    if column.share(patterns.is_moment_or_quantity) > 0.5:
        return None
    digits = column.median(count_digits)
    if header.says(headers.PHONE) and digits >= 7:
        return Finding("phone", "named like a phone number")
    if header.says(headers.CARD) and digits >= 12:
        return Finding("card", "named like a card number")
    if header.says(headers.CARD, headers.ACCOUNT) and digits >= (4 if header.says(headers.NUMBER) else 6):
        return Finding("account", "named like an account number")
    return None


def _phone(column: Profile) -> Finding | None:
    labelled_otherwise = column.header.says(headers.KEY, headers.THING, headers.MEASUREMENT)
    if not labelled_otherwise and column.share(patterns.is_phone) >= 0.5:
        return Finding("phone", "holds phone numbers")
    return None


def _address(column: Profile) -> Finding | None:
    if column.header.says(headers.ADDRESS):
        free_form = column.distinct >= _FEW and not column.header.says(headers.THING)
        if column.share(patterns.is_numbered_place) >= 0.3 or (free_form and not _are_codes(column)):
            return Finding("address", "named like a street address")
    if column.median(count_words) <= 12 and column.share(patterns.is_street_address) >= 0.3:
        if column.distinct >= _FEW or column.unique:
            return Finding("address", "holds street addresses")
    return None


def _labelled_name(column: Profile) -> Finding | None:
    header = column.header
    given, family = header.says(headers.FIRST_NAME), header.says(headers.LAST_NAME)
    if given != family:
        return Finding("first_name" if given else "last_name", "named like a person's name")
    of_a_person = header.says(headers.NAME) and header.says(headers.PERSON) and not header.says(headers.THING)
    if (given or of_a_person or header.says(headers.FULL_NAME)) and not header.says(headers.LOGIN):
        return Finding("name", "named like a person's name")
    return None


def _free_text(column: Profile) -> Finding | None:
    varied = column.distinct >= _MANY or (column.distinct >= 5 and column.distinct >= column.rows / 4)
    words = column.median(count_words)
    if column.header.says(headers.THING):  # A product's name may be long, but is seldom a sentence.
        return Finding("text", "free text") if varied and words >= 12 else None
    if column.header.says(headers.TEXT) and (varied or column.distinct >= _FEW) and words >= 2:
        return Finding("text", "free text")
    if varied and words >= 5 and column.share(patterns.is_name_shaped) < 0.9:
        return Finding("text", "free text")
    return None


def _labelled_key(column: Profile) -> Finding | None:
    header = column.header
    if header.says(headers.LOGIN) and column.distinct >= _FEW and not header.says(headers.MEASUREMENT):
        if column.storage == "text" and column.share(patterns.is_moment_or_quantity) < 0.5:
            return Finding("key", "named like a login")
    if header.says(headers.MEASUREMENT) and not (header.says(headers.KEY) and column.unique):
        return None
    mostly_distinct = column.distinct >= max(0.9 * column.rows, 5)
    if header.says(headers.THING) and not (header.says(headers.KEY) and column.unique):
        return None
    if header.says(headers.PERSON, headers.ACCOUNT) and _are_codes(column):
        numbered = header.says(headers.NUMBER) and (column.distinct >= _FEW or column.median(len) >= 4)
        bare = header.words <= headers.PERSON and column.distinct >= _FEW
        if header.says(headers.KEY) or (numbered and header.last_word in headers.NUMBER) or bare:
            return Finding("key", "named like a person's key")
    if header.says(headers.KEY) and (mostly_distinct or column.distinct > _MANY):
        return Finding("key", "named like a key")
    if header.last_word in headers.NUMBER and _are_codes(column):
        if mostly_distinct or (column.distinct > _MANY and column.median(len) >= 5):
            return Finding("key", "named like a serial number")
    return None


def _counter(column: Profile) -> Finding | None:
    """Whole numbers that fill their range without a repeat, as no measurement does."""
    labelled = column.header.says(headers.ROW, headers.KEY)
    if not column.unique or not (labelled or column.rows >= _FEW):
        return None
    if column.header.says(headers.MEASUREMENT):
        return None
    low, high = (int(end.as_py()) for end in pc.min_max(column.sample).values())
    if low >= 0 and high <= column.rows:
        return Finding("row_number", "numbers the rows")
    years = low >= 1500 and high <= 2200
    if low >= 0 and high - low < 2 * column.rows and column.rows >= _MANY and not years:
        return Finding("key", "a serial number")
    return None


def _long_number(column: Profile) -> Finding | None:
    """Measurements of nine digits and more differ in length; phone and account numbers do not."""
    width = column.median(len)
    if width < 9 or column.distinct < _FEW or column.header.says(headers.MEASUREMENT, headers.THING):
        return None
    if column.share(lambda digits: len(digits) == width) < 0.97 or column.share(patterns.is_timestamp) > 0.9:
        return None
    if column.share(lambda digits: digits.endswith("00")) > 0.5:
        return None
    return Finding("account", "long numbers of one length")


def _name(column: Profile) -> Finding | None:
    """Looks values up in Faker's lists of names, but only when header and shape leave real doubt."""
    header = column.header
    if header.says(headers.THING, headers.MEASUREMENT) or column.share(patterns.is_name_shaped) < 0.5:
        return None
    plain_label = header.words <= headers.NAME and not header.is_blank
    if plain_label and column.distinct >= _FEW:
        return Finding(_part_of_name(column) or "name", "named like a person's name")
    hinted = header.says(headers.NAME, headers.PERSON)
    if column.median(lambda value: len(value.split())) > 1:
        capitalised = column.share(str.istitle) >= 0.5
        if column.distinct >= (2 if hinted else 8 if capitalised else _FEW):
            full = column.share(patterns.is_known_full_name)
            if full >= (0.2 if hinted else 0.4) or column.share(patterns.starts_with_given_name) >= 0.7:
                return Finding("name", "holds personal names")
    elif plain_label or ((hinted or header.is_blank) and column.distinct >= _FEW):
        kind = _part_of_name(column)
        return Finding(kind, "holds personal names") if kind else None
    return None


def _part_of_name(column: Profile) -> Kind | None:
    given, family = column.share(patterns.is_known_given_name), column.share(patterns.is_known_family_name)
    if max(given, family) < 0.6:
        return None
    return "first_name" if given >= family else "last_name"


def _code(column: Profile) -> Finding | None:
    if column.header.says(headers.THING, headers.MEASUREMENT) or column.distinct < _FEW:
        return None
    nearly_unique = column.distinct >= 0.9 * column.rows
    long = column.distinct >= _MANY / 2 and column.median(len) >= 6 and column.median(count_digits) >= 4
    if (nearly_unique or long) and _are_codes(column):
        return Finding("key", "many different codes")
    return None


def _part(column: Profile) -> Finding | None:
    """Personal details among other values: enough of them, or one too frequent to be pooled as rare."""
    if column.share(patterns.is_iban) >= 0.05:
        return Finding("iban", "some values are IBANs")
    if column.share(lambda value: value[0] in "+(" and patterns.is_phone(value)) >= 0.05:
        return Finding("phone", "some values are phone numbers")
    if column.distinct > len(column.values) or any("@" in value for value in column.values):
        cells = column.sample.filter(pc.match_substring(column.sample, "@"))
        cells = cells.filter(pc.match_substring_regex(cells, patterns.EMAIL.pattern))
        if len(cells) >= max(len(column.sample) / 100, 2) or len(pc.unique(cells)) < len(cells):
            return Finding("email", "some values hold e-mail addresses")
    return None


def _are_codes(column: Profile) -> bool:
    return column.share(patterns.is_code) >= 0.7
