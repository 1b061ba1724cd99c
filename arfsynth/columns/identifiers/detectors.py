"""Detect keys and personal details: in a whole column, or in single cells of an ordinary one."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.gazetteer import rows_of
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.identifier import (
    FEW,
    MANY,
    Detection,
    Kind,
    ValueProfile,
    count_words,
    storage_of,
)
from arfsynth.columns.identifiers.passwords import settings_of
from arfsynth.core.arrays import Bools, Longs
from arfsynth.io import patterns
from arfsynth.io.patterns import count_digits, fold, known_names

FREE_TEXT = "free text"
_PASSWORD_SHAPE = re.compile(r"(?=.*\d)(?=.*[a-z])[^\s.-]{8,}")
_TOKEN = re.compile(r"(?=.*[a-z][A-Z])(?=.*[A-Za-z]\d+[A-Za-z])[\w-]+", re.ASCII)  # As in base 62.


def _login(column: ValueProfile) -> Detection | None:
    labelled = column.header.last_word in headers.LOGIN or "username" in column.header.words
    if labelled and column.distinct >= 5 and column.share(patterns.is_time_or_quantity) < 0.5:
        return Detection("key", "named like a login")
    return None


def _password(column: ValueProfile) -> Detection | None:
    """Detect hashes of passwords. Those that do not name their scheme need a telling header."""
    is_named = column.header.says(headers.PASSWORD - {"secret", "apikey"})
    least = 0 if is_named or column.header.last_word in ("pass", "pwhash") else len("$1$")
    found = column.share(lambda value: (start := settings_of(value)) is not None and len(start) >= least)
    return Detection("password", "holds password hashes") if found >= 0.3 else None


def _secret(column: ValueProfile) -> Detection | None:
    """Detect passwords and tokens. As keys, they would keep the parts that their values share."""
    if column.share(patterns.quotes_secret) >= 0.3:
        return Detection("url" if column.share(patterns.URL.match) >= 0.7 else "text", "holds secrets")
    if column.header.says(headers.PASSWORD) and column.header.last_word in headers.PASSWORD | {"key"}:
        return None if column.is_flag else Detection("key", "named like a login")
    # Most of these words have other meanings too, as in `bus_pass`, so the values must look the part.
    if column.header.last_word in headers.SECRET and column.share(_PASSWORD_SHAPE.fullmatch) >= 0.7:
        return Detection("key", "named like a secret", guessed=True)
    return None


def _pin(column: ValueProfile) -> Detection | None:
    header, length = column.header, column.median(len)
    is_named = header.last_word in headers.PIN or header.says(headers.PIN - {"pin", "otp"})
    is_postcode = header.last_word == "pin" and length == 6 and column.distinct >= FEW  # As in India.
    if is_named and column.share(str.isdigit) >= 0.7 and length >= 4 and not is_postcode:
        return Detection("key", "named like a PIN", guessed=True)
    return None


def _labelled_key(column: ValueProfile) -> Detection | None:
    header = column.header
    keyed = header.says(headers.KEY)
    numbered = header.last_word in headers.NUMBER
    if column.is_flag or (header.is_impersonal and not (keyed and column.unique)):
        return None
    if header.says(headers.PERSON, headers.ACCOUNT):  # However few they are, they are people.
        owners = headers.PERSON | headers.ACCOUNT if column.storage == "text" else headers.CUSTOMER
        coded = (numbered or header.words <= owners) and column.are_codes
        if keyed or (coded and (column.distinct >= FEW or column.median(len) >= 4)):
            return Detection("key", "named like a person's key")
    mostly_distinct = column.distinct >= max(0.9 * column.rows, 5)
    abbreviated = header.abbreviates_key and column.unique and column.rows >= FEW
    if (keyed and (mostly_distinct or column.distinct > MANY)) or (abbreviated and column.are_codes):
        return Detection("key", "named like a key")
    many_and_long = column.distinct > MANY and column.median(len) >= 5
    if numbered and column.are_codes and (mostly_distinct or many_and_long):
        return Detection("key", "named like a serial number")
    return None


def _counter(column: ValueProfile) -> Detection | None:
    """Detect whole numbers that fill their range without a repeat, as no measurement does."""
    labelled = column.header.says(headers.ROW, headers.KEY)
    is_candidate = column.unique and (labelled or column.rows >= FEW)
    if not is_candidate or column.header.is_about(headers.MEASUREMENT):
        return None
    low, high = (int(end.as_py()) for end in pc.min_max(column.sample).values())
    if low >= 0 and high <= column.rows:
        return Detection("row_number", "numbers the rows")
    years = low >= 1500 and high <= 2200
    if low >= 0 and high - low < 2 * column.rows and column.rows >= MANY and not years:
        return Detection("key", "a serial number", guessed=not (labelled or column.header.abbreviates_key))
    return None


def _long_number(column: ValueProfile) -> Detection | None:
    """Detect numbers of one length, nine digits or more. Measurements that large differ in length."""
    if column.distinct < FEW or column.header.is_impersonal:
        return None
    if not 9 <= column.median(len) <= 38 or not column.is_one_length:
        return None
    # Measurements are rounded, in decimal or by having been stored in single precision.
    rounded = column.share(lambda digits: digits.endswith("00") or float(np.float32(digits)) == int(digits))
    if column.share(patterns.is_timestamp) > 0.9 or rounded > 0.5:
        return None
    return Detection("account", "long numbers of one length", guessed=True)


def _code(column: ValueProfile) -> Detection | None:
    if column.header.is_impersonal or column.distinct < FEW:
        return None
    nearly_unique = column.distinct >= 0.9 * column.rows
    long = column.distinct >= MANY / 2 and column.median(len) >= 6 and column.median(count_digits) >= 4
    are_tokens = column.median(len) >= 12 and column.is_one_length and column.share(_TOKEN.fullmatch) >= 0.7
    are_tokens = are_tokens and len({value[-1] for value in column.values}) >= FEW / 2
    if are_tokens or ((nearly_unique or long) and column.are_codes):
        if column.share(patterns.URL.match) >= 0.7:
            return Detection("url", "many different URLs")
        return Detection("key", "many different codes", guessed=True)
    return None


def _email(column: ValueProfile) -> Detection | None:
    labelled = column.header.says(headers.MAIL) and column.share(lambda value: "@" in value[1:]) >= 0.3
    addresses = column.share(lambda value: patterns.EMAIL.search(value) and count_words(value) <= 4)
    if labelled or addresses >= 0.3:
        return Detection("email", "holds e-mail addresses")
    return None


def _card(column: ValueProfile) -> Detection | None:
    # One number in ten passes Luhn's test by chance.
    needed = 0.5 if len(column.values) >= FEW else 1
    if len(column.values) > 2 and column.median(len) >= 12 and column.share(patterns.is_card) >= needed:
        return Detection("card", "holds card numbers")
    return None


def _standard_format(column: ValueProfile) -> Detection | None:
    if column.share(patterns.UUID.fullmatch) >= 0.3:
        return Detection("uuid", "holds UUIDs")
    if column.share(patterns.IBAN.fullmatch if "iban" in column.header.words else patterns.is_iban) >= 0.3:
        return Detection("iban", "holds IBANs")
    if column.share(patterns.SOCIAL_SECURITY.fullmatch) >= 0.3:
        return Detection("account", "holds social security numbers")
    if column.share(patterns.is_ip) >= 0.3 and not column.header.says(headers.VERSION):
        return Detection("ip", "holds IP addresses")
    return None


def _labelled_number(column: ValueProfile) -> Detection | None:
    header = column.header
    labels = headers.PHONE | headers.CARD | headers.ACCOUNT
    if not header.says(labels) or column.share(patterns.is_time_or_quantity) > 0.5:
        return None
    digits = column.median(count_digits)
    numbered = header.last_word in headers.NUMBER | headers.KEY
    if header.is_about(headers.MEASUREMENT):  # "day_phone" is one, but "mobile_revenue" is not.
        if not (numbered or (header.last_word in labels and digits >= 9)):
            return None
    elif not (numbered or header.last_word in labels or column.storage == "text" or column.is_one_length):
        return None
    if header.says(headers.PHONE) and digits >= 7:
        return Detection("phone", "named like a phone number")
    if header.says(headers.CARD) and digits >= 12:
        return Detection("card", "named like a card number")
    if header.says(headers.CARD, headers.ACCOUNT) and digits >= (4 if numbered else 6):
        return Detection("account", "named like an account number")
    is_plate = header.last_word in headers.PLATE or (numbered and header.says(headers.PLATE))
    if is_plate and column.storage == "text" and digits >= 2 and column.distinct >= FEW:
        return Detection("account", "named like a number plate")
    return None


def _phone(column: ValueProfile) -> Detection | None:
    if column.header.says(headers.KEY) or column.header.is_impersonal:
        return None
    punctuated = column.share(patterns.is_phone)
    if punctuated >= 0.2 and punctuated + column.share(str.isdigit) >= 0.5:
        guessed = column.share(patterns.FULL_PHONE.match) < 0.5
        return Detection("phone", "holds phone numbers", guessed)
    return None


def _address(column: ValueProfile) -> Detection | None:
    numbered = column.share(patterns.has_words_and_number)
    of_things = column.header.is_about(headers.THING)
    if column.header.says(headers.ADDRESS):
        free_form = column.distinct >= FEW and not of_things and not column.are_codes
        if numbered >= 0.3 or free_form:
            return Detection("address", "named like a street address")
    if numbered < 0.3 or column.median(count_words) > 12:
        return None
    if column.distinct >= FEW or column.unique:
        # No list has every word for a street, so a few are enough where all the values have the shape.
        needed = 0.1 if numbered >= 0.9 and not of_things else 0.3
    elif column.distinct >= 5 and numbered >= 0.9 and not of_things:
        needed = 0.5
    else:
        return None
    if column.share(patterns.is_street_address) >= needed:
        return Detection("address", "holds street addresses")
    return None


def _labelled_name(column: ValueProfile) -> Detection | None:
    header = column.header
    if column.is_flag or header.says(headers.LOGIN) or header.is_impersonal:
        return None
    given, family = header.says(headers.FIRST_NAME), header.says(headers.LAST_NAME)
    if given != family:
        return Detection("first_name" if given else "last_name", "named like a person's name")
    if given or header.says(headers.FULL_NAME) or (header.says(headers.NAME) and header.says(headers.PERSON)):
        return Detection("name", "named like a person's name")
    return None


def _handle(column: ValueProfile) -> Detection | None:
    """Detect logins under a header that names only their owner, as "created_by" does."""
    if column.share(lambda value: value[0] == "@" and " " not in value) >= 0.5:
        return Detection("key", "holds handles")
    of_people = column.header.last_word in headers.PERSON | {"actor", "principal"} and column.distinct >= 6
    if of_people and column.share(patterns.LOGIN.fullmatch) >= 0.9:
        return Detection("key", "holds logins", guessed=True)
    return None


def _name(column: ValueProfile) -> Detection | None:
    """Detect personal names. Faker's lists, which are slow to load, decide where header and shape do not."""
    header = column.header
    if column.share(patterns.TITLED_NAME.fullmatch) >= 0.5 and not header.is_about(headers.THING):
        return Detection("name", "holds names with titles")
    if header.is_impersonal:
        return None
    if column.share(patterns.is_name_shaped) < 0.5:
        is_quoted = header.says(headers.PERSON) and column.share(patterns.quotes_person) >= 0.7
        return Detection("name", "holds personal names") if is_quoted else None
    several_words = column.median(lambda value: len(value.split())) > 1
    just_name = header.words <= headers.NAME and not header.is_blank
    just_person = several_words and header.last_word in headers.PERSON
    just_person &= header.last_word != "subject" or column.share(patterns.PHRASE.match) < 0.5
    if (just_name or just_person) and column.distinct >= FEW:
        part = _part_of_name(column)
        is_known = part or column.share(patterns.starts_with_given_name) > 0.5
        are_places = not is_known and column.share(_is_place) > 0.5
        return None if are_places else Detection(part or "name", "named like a person's name")
    hinted = header.says(headers.NAME, headers.PERSON)
    if hinted:
        enough = 1 if several_words else 2 if just_name else 3
    elif header.is_blank:
        enough = 8 if several_words else FEW
    else:
        enough = FEW if several_words else MANY // 2
    if column.distinct < enough:
        # A handful of staff fill many rows each, so pooling would not hide them.
        if several_words and column.distinct >= 3 and column.share(patterns.is_known_full_name) >= 0.8:
            return Detection("name", "holds personal names", guessed=not hinted)
        return None
    is_full = column.share(patterns.is_known_full_name) >= (0.2 if hinted else 0.4)
    is_full = is_full or column.share(patterns.starts_with_given_name) >= 0.7
    kind = "name" if is_full else _part_of_name(column)
    return Detection(kind, "holds personal names", guessed=not hinted) if kind else None


def _is_place(value: str) -> bool:
    return bool(rows_of("country", value) or rows_of("region", value))


def _part_of_name(column: ValueProfile) -> Kind | None:
    given = column.share(patterns.is_given_name)
    family = column.share(lambda value: fold(value) in known_names("last_name"))
    if max(given, family) < 0.6:
        return None
    return "first_name" if given >= family else "last_name"


def _free_text(column: ValueProfile) -> Detection | None:
    varied = column.distinct >= MANY or (column.distinct >= 5 and column.distinct >= column.rows / 4)
    words = column.median(count_words)
    if column.header.is_about(headers.THING):  # A product's name may be long, but is seldom a sentence.
        return Detection("text", FREE_TEXT, guessed=True) if varied and words >= 12 else None
    if column.header.says(headers.TEXT) and (varied or column.distinct >= FEW) and words >= 2:
        return Detection("text", FREE_TEXT)
    if varied and words >= 5 and column.share(patterns.is_name_shaped) < 0.9:
        return Detection("text", FREE_TEXT, guessed=not column.header.says(headers.TEXT))
    return None


def among_other_values(column: ValueProfile) -> Detection | None:
    """Detect personal details among other values: many, or one too frequent to be pooled as rare."""
    if column.share(patterns.is_iban) >= 0.05:
        return Detection("iban", "some values are IBANs", guessed=True)
    if column.share(lambda value: value[0] in "+(" and patterns.is_phone(value)) >= 0.05:
        return Detection("phone", "some values are phone numbers", guessed=True)
    if column.share(patterns.quotes_number) >= 0.05 and not column.header.is_about(headers.THING):
        return Detection("text", "some values quote a phone, card or account number", guessed=True)
    if column.distinct > len(column.values) or any(map(patterns.EMAIL.search, column.values)):
        cells = column.sample.filter(pc.match_substring_regex(column.sample, patterns.EMAIL.pattern))
        if len(cells) >= max(len(column.sample) / 100, 2) or len(pc.unique(cells)) < len(cells):
            return Detection("email", "some values hold e-mail addresses", guessed=True)
    return None


def detect(column: ValueProfile) -> Detection | None:
    """Run the detectors for a column of text or numbers. The first to answer decides, so sure ones lead."""
    detectors = [_card, _labelled_number, _counter, _labelled_key, _long_number, _pin]
    if column.storage == "text":
        detectors = [_password, _secret, _email, _card, _standard_format, _labelled_number, _phone, _address]
        detectors += [_labelled_name, _free_text, _login, _pin, _labelled_key, _name, _handle, _code]
    return next(filter(None, (detector(column) for detector in detectors)), None)


LONG_NUMBER = re.compile(r"(?:\d\D{0,2}){6}")
_WORTH_TESTING = r"\p{Nd}|@|(?i:\bat\b)|[:=]|PRIVATE KEY|(?i:bearer)|--| -p|</|[_-]\w{16}|AKIA|AIza"
_MAY_NAME = r"\p{Lu}\p{Ll}+\.? \p{Lu}|[/\\]\pL+[/\\]\pL|user[:/]|@\pL"
_FEWEST_NAMED = 3
_LONGEST_CELL = 2000
_DASHES = dict.fromkeys(map(ord, "‐‑‒–—−"), "-")
# As spreadsheets keep a long number from being rounded, or as a column of floats leaves it.
_WRAPPED_NUMBER = re.compile(r"""(?:['#]|=")?(\+?\d{9,})(?:"|\.0)?""")
_LIST_MARK = re.compile(r"[;|\n]|, ")


def personal_cells(name: str, values: pa.Array, rows: Longs, least: int = 1) -> Bools:
    """Mark the distinct `values` that identify someone, among those that have `least` rows or more.

    `rows` counts each value.
    """
    header = Header.read(name)
    storage = storage_of(values.type)
    found = np.zeros(len(values), bool)
    if storage == "number":
        return _long_numbers(header, values) & (rows >= least)
    if storage is None:
        return found
    try:
        text = values.cast(pa.large_string())
    except pa.ArrowException:  # Bytes that are not text.
        return found
    found = _named_people(header, text, rows >= least)
    has_number = _matches(text, LONG_NUMBER.pattern)
    if not (tested := np.flatnonzero((rows >= least) & _matches(text, _WORTH_TESTING))).size:
        return found
    of_things = header.is_impersonal
    are_usual = has_number.mean() > 0.5 and (of_things or rows[has_number].sum() > rows.sum() / 2)
    expected: set[Kind | None] = {None}
    if of_things and has_number.mean() >= 0.8:  # Such as product codes.
        expected |= {"phone", "card", "uuid"}
    if header.says(headers.POSTCODE):
        expected |= {"phone", "account"}
    if of_things and _matches(text, r"\d").mean() > 0.5:  # Such as stations and shops.
        expected.add("address")
    for index, value in zip(tested, text.take(tested).to_pylist(), strict=True):
        # A long cell that repeats may be published, so all of it is read, in pieces that overlap.
        starts = range(0, len(value) if rows[index] > 1 else 1, _LONGEST_CELL - 200)
        pieces = (value[at : at + _LONGEST_CELL] for at in starts if not at or at + 200 < len(value))
        found[index] |= any(kind_of_cell(p, header, any_number=not are_usual) not in expected for p in pieces)
    return found


def _named_people(header: Header, text: pa.Array, asked: Bools) -> Bools:
    """Mark those of the `asked` values that name a person, if many do. A few may be brands or towns."""
    found, shaped = np.zeros(len(text), bool), _matches(text, _MAY_NAME)
    least = max(_FEWEST_NAMED, len(text) / 3)
    if shaped.sum() < least or (header.is_impersonal and header.noun not in headers.ABOUT_PEOPLE):
        return found

    def quote(rows: Longs) -> list[bool]:
        return [patterns.quotes_person(value[:_LONGEST_CELL]) for value in text.take(rows).to_pylist()]

    some = np.flatnonzero(shaped)[:: shaped.sum() // MANY + 1]
    if np.mean(quote(some)) * shaped.sum() >= least:
        found[shaped & asked] = quote(np.flatnonzero(shaped & asked))
    return found


@lru_cache(maxsize=1 << 14)  # Several searches read the same cells.
def kind_of_cell(value: str, header: Header, *, any_number: bool = True) -> Kind | None:
    """Name the personal detail that a cell is or quotes. With `any_number`, any long number counts."""
    if patterns.quotes_secret(value[:_LONGEST_CELL]):
        return "text"
    value = patterns.unescaped(value[:_LONGEST_CELL])
    value = unicodedata.normalize("NFKC", value).translate(_DASHES).strip()
    value = wrapped[1] if (wrapped := _WRAPPED_NUMBER.fullmatch(value)) else value
    if patterns.EMAIL.search(value):
        return "text" if re.search('[ /?"]', value) else "email"
    if patterns.is_time_or_quantity(value) and not patterns.is_ip(value):
        return None
    if kind := _standard_kind(value, header):
        return kind
    addresses = () if header.says(headers.VERSION) else patterns.QUOTED_IP.findall(value)
    if patterns.quotes_number(value) or patterns.quotes_address(value) or any(map(patterns.is_ip, addresses)):
        return "text"
    if patterns.STREET_ADDRESS.match(value):
        return "address"
    is_grouped = re.fullmatch(r"\d{3}( \d{3}){2,3}", value) and patterns.is_long_code(value.replace(" ", ""))
    if any_number and (patterns.is_phone(value) or is_grouped):  # In threes, as in Spain and Poland.
        return "phone"
    if any_number and patterns.is_long_code(value):
        return "card" if patterns.is_card(value) else "account"
    items = _LIST_MARK.split(value)
    if len(items) > 1 and any(kind_of_cell(item, header, any_number=False) for item in items):
        return "text"
    return None


def _standard_kind(value: str, header: Header) -> Kind | None:
    if patterns.is_ip(value):
        return None if header.says(headers.VERSION) else "ip"
    if patterns.SOCIAL_SECURITY.fullmatch(value):
        return "account"
    if patterns.is_card(value) and not value.isdigit():
        return "card"
    if patterns.is_iban(value):
        return "iban"
    if patterns.UUID.fullmatch(value):
        return "uuid"
    if patterns.MAC_ADDRESS.fullmatch(value):
        return "text"
    return "phone" if patterns.is_phone(value) and patterns.FULL_PHONE.match(value) else None


def _long_numbers(header: Header, values: pa.Array) -> Bools:
    """Mark whole numbers of nine digits or more among far shorter ones, but for sentinels and round sums.

    Among measurements, only card numbers are marked.
    """
    numbers = np.abs(values.cast(pa.float64(), safe=False).to_numpy())
    numbers[~np.isfinite(numbers)] = 0
    found = np.zeros(len(numbers), bool)
    if numbers.max(initial=0) >= 1e8:
        usual = np.quantile(numbers, 0.5, method="lower")
        is_long = (numbers >= 1e8) & (numbers < 2**63) & (numbers == numbers.round())
        if is_long.any() and numbers[~is_long].max(initial=usual) < numbers[is_long].min() / 1000:
            is_detail = patterns.is_card if header.is_about(headers.MEASUREMENT) else patterns.is_long_code
            found[is_long] = [is_detail(f"{number:.0f}") for number in numbers[is_long]]
    return found


def _matches(text: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False))
