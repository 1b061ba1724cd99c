"""Learn the templates from which each kind of identifier is made afresh.

Places, postcodes, companies, titles and URLs identify nobody, but their rare values are made up alike.
"""

import re
import statistics
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import pyarrow.compute as pc

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.identifier import (
    CELLS_READ,
    KINDS,
    Kind,
    Storage,
    ValueProfile,
    count_words,
)
from arfsynth.columns.identifiers.passwords import settings_of
from arfsynth.columns.identifiers.places import learn_place, part_of_place
from arfsynth.columns.identifiers.templates import (
    MOST_SLOTS,
    Between,
    Case,
    OneOf,
    Slot,
    Template,
    Topic,
    Word,
    weight_of,
)
from arfsynth.io import patterns
from arfsynth.io.patterns import count_digits

DIGITS = string.digits
HEX = "0123456789abcdef"

_MOST_SHAPES = 16
_MOST_PREFIXES = 3
_SHAPE_SUPPORT = 5  # A shape that fewer distinct values have is forgotten, unless the table is tiny.
_TEXT_SUPPORT = 20
"""Letters and digits are kept only if this many distinct values share them (or all, in a small table)."""
_SYMBOL = re.compile(r"[^\W_]")
_RUN = re.compile(r"\d+|[^\W\d_]+")


def _learn_masks(column: ValueProfile, values: list[str], prefix: str = r"[^\W\d_]*") -> list[Template]:
    """Learn a template, with a slot per character, for each common shape. No two of them share a value.

    `prefix` matches the start of a value that is worth keeping when many values share it.
    """
    values = list(dict.fromkeys(value[:MOST_SLOTS] for value in values))
    shapes = _group(values, lambda value: _SYMBOL.sub("x", value))[:_MOST_SHAPES]
    needed = min(_SHAPE_SUPPORT, max(len(values) / 3, 2), len(values))
    shapes = [shape for shape in shapes if len(shape) >= needed]
    if not shapes:
        length = statistics.median_low(map(len, values)) if values else 8
        alphabet = _alphabet("".join(_SYMBOL.findall("".join(values))) or DIGITS)
        return [Template((OneOf(alphabet.lstrip("0")), *[OneOf(alphabet)] * (length - 1)))]

    starts = {value: match[0] if (match := re.match(prefix, value)) else "" for value in values}
    pieces = Counter(piece for value in values for piece in {starts[value], *_RUN.findall(value)})
    support = max(min(_TEXT_SUPPORT, len(values)), _SHAPE_SUPPORT)
    shared = {piece for piece, count in pieces.items() if count >= support and piece not in starts}
    shared = shared - _runs_of_few(column, shared) | {""}
    templates: list[Template] = []
    for shape in shapes:
        for kept, group in _split_by_prefix(shape, starts, shared):
            template = Template(_slots(group, kept, shared), weight_of(len(group), len(values)))
            if not any(_overlap(template, earlier) for earlier in templates):
                templates.append(template)
    return templates


def _runs_of_few(column: ValueProfile, runs: set[str]) -> set[str]:
    """Find those of some runs that fewer than k people have, such as the name in one person's file names."""
    cells = defaultdict(list)
    for cell, text in enumerate(column.sample[:CELLS_READ].to_pylist() if column.people is not None else ()):
        for run in runs.intersection(_RUN.findall(text)):
            cells[run].append(cell)
    return {run for run, held in cells.items() if not column.is_common(held)}


def _group(values: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """Group values by a key, the largest group first."""
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return [group for _, group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))]


def _split_by_prefix(
    values: list[str], starts: dict[str, str], shared: set[str]
) -> list[tuple[int, list[str]]]:
    """Group values by prefix, as (its length, values). If prefixes vary widely, one group has length 0."""
    groups = [group for group in _group(values, starts.__getitem__)[:_MOST_PREFIXES] if len(group) > 1]
    common = [(len(starts[group[0]]), group) for group in groups if starts[group[0]] in shared]
    return common if sum(len(group) for _, group in common) >= 0.9 * len(values) else [(0, values)]


def _overlap(first: Template, second: Template) -> bool:
    def options(template: Template) -> list[set[Slot]]:
        return [set(slot.alphabet) if isinstance(slot, OneOf) else {slot} for slot in template.slots]

    is_as_long = len(first.slots) == len(second.slots)
    return is_as_long and not any(map(set.isdisjoint, options(first), options(second)))


def _slots(values: list[str], kept: int, shared: set[str]) -> tuple[Slot, ...]:
    example = values[0]
    seen = ["".join(set(characters)) for characters in zip(*values, strict=True)]
    slots: list[Slot] = list(example)
    for run in _RUN.finditer(example):
        places = range(max(run.start(), kept), run.end())
        # Only a whole run is kept: the leading digits that keys share would give their range away.
        if not (run[0] in shared and all(len(seen[place]) == 1 for place in places)):
            for place in places:
                slots[place] = OneOf(_alphabet(seen[place]))
    slots = _as_hexadecimal(slots, seen)
    first = next((place for place, slot in enumerate(slots) if isinstance(slot, OneOf)), None)
    if first is not None and slots[first] == OneOf(DIGITS) and "0" not in seen[first]:  # No leading zero.
        slots[first] = OneOf(DIGITS[1:])
    return tuple(slots)


def _as_hexadecimal(slots: list[Slot], seen: list[str]) -> list[Slot]:
    """Give every varying place of a hash the hexadecimal alphabet."""
    varying = [place for place, slot in enumerate(slots) if isinstance(slot, OneOf)]
    symbols = set("".join(seen[place] for place in varying))
    mixed = any(re.search(r"\d", seen[place]) and not seen[place].isdigit() for place in varying)
    for alphabet in (HEX, HEX.upper()):
        if mixed and symbols <= set(alphabet):
            return [OneOf(alphabet) if isinstance(slot, OneOf) else slot for slot in slots]
    return slots


def _alphabet(seen: str) -> str:
    """Widen the characters seen to their whole classes, so that the alphabet reveals no single value."""
    digits = DIGITS if any(map(str.isdigit, seen)) else ""
    lower = string.ascii_lowercase if any(map(str.islower, seen)) else ""
    upper = any(not (character.isdigit() or character.islower()) for character in seen)
    return digits + (string.ascii_uppercase if upper else "") + lower


_LEGAL_FORM = re.compile(r"\b(?:inc|llc|ltd|plc|corp|co|gmbh|ag|kg|s\.?a|s\.?r\.?l|b\.?v|group)\b\.?$", re.I)
_JOB_WORD = re.compile(
    r"manager|engineer|officer|director|assistant|analyst|specialist|consultant|agent|representative", re.I
)
_MOST_TITLE_WORDS = 20


def kind_of_thing(column: ValueProfile) -> Kind | None:
    """Guess the impersonal kind of a column of text, from its header and the look of its values."""
    header = column.header
    are_words = column.share(lambda value: count_digits(value) < len(value) / 4) >= 0.7
    if column.share(patterns.URL.match) >= 0.7:
        return "url"
    if header.says(headers.WEBSITE) and column.share(patterns.DOMAIN.match) >= 0.7:
        return "url"
    if header.says(headers.POSTCODE) and column.median(count_digits) and column.median(len) <= 12:
        return "postcode"
    if not are_words:
        return None
    if part := part_of_place(column):
        return part
    if header.says(headers.JOB) or (header.says(headers.TITLE) and column.share(_JOB_WORD.search) >= 0.2):
        return "job"
    if header.says(headers.COMPANY) or column.share(_LEGAL_FORM.search) >= 0.2:
        return "company"
    return "title" if header.says(headers.TITLE) else None


def _one_word(topic: Topic, column: ValueProfile) -> list[Template]:
    return [Template((Word(topic, column.case, False, *column.lengths),))]


def _postcode(column: ValueProfile) -> list[Template]:
    """Learn a template for each common pattern of letters and digits."""
    shapes = Counter(re.sub(r"[^\W\d_]", "A", re.sub(r"\d", "9", value[:20])) for value in column.values)
    letters = OneOf(string.ascii_lowercase if column.case == "lower" else string.ascii_uppercase)
    total = max(shapes.total(), 1)
    slots = {"A": letters, "9": OneOf(string.digits)}
    return [
        Template(tuple(slots.get(symbol, symbol) for symbol in shape), weight_of(count, total))
        for rank, (shape, count) in enumerate(shapes.most_common(16) or [("99999", 1)])
        if count >= 5 or not rank
    ]


def _title(column: ValueProfile) -> list[Template]:
    """Make titles of ordinary words, about as many and as long as in the real ones."""
    shortest, longest = column.lengths
    counts = sorted(map(count_words, column.values)) or [2]
    word = Word("word", "capitalized" if column.case == "natural" else column.case)
    templates = []
    for count in sorted({min(counts[len(counts) * tenth // 10], _MOST_TITLE_WORDS) for tenth in (2, 5, 8)}):
        each = replace(word, shortest=(shortest + 1) // count - 1, longest=(longest + 1) // count - 1)
        templates.append(Template((each, *(" ", each) * (count - 1))))
    return templates


def _url(column: ValueProfile) -> list[Template]:
    """Make URLs under example.com, which is nobody's, with a path if the real ones have one."""
    starts = ("https://www.", "http://www.", "https://", "http://", "www.")
    start = next((each for each in starts if column.share(re.compile(re.escape(each)).match) >= 0.4), "")
    room = column.lengths[1] - len(f"{start}.example.com")
    has_path = column.share(lambda value: re.search(r"\w/\w", value)) >= 0.5
    steps = min(max(room // 12 - 1, 1), 8) if has_path else 0
    longest = (room - 4 * bool(steps)) // (steps + 1) - bool(steps)
    path: tuple[Slot, ...] = ("/", Word("word", "lower", True, 0, longest)) * steps
    host = Word("last_name", "lower", True, 0, longest)
    return [Template((start, host, ".example.com", *path, *(("/", Between(1, 999)) if steps else ())))]


KINDS_BY_STORAGE: dict[Storage, tuple[Kind, ...]] = {
    "text": tuple(kind for kind in KINDS if kind != "blob"),
    "number": ("key", "row_number", "phone", "card", "account"),
    "bytes": ("key", "blob"),
}

_MOST_WORDS = 100


def learn_format(kind: Kind, column: ValueProfile) -> tuple[Template, ...] | Between:
    """Learn the templates of a kind of identifier, or the range of row numbers."""
    if kind == "row_number":
        from_zero = column.storage == "number" and pc.min(column.sample).as_py() == 0
        return Between(0 if from_zero else 1, column.largest)
    if kind == "blob":
        return (Template(("",)),)
    if column.storage == "bytes":
        return (Template((OneOf(HEX),) * min(column.median(len) or 32, MOST_SLOTS)),)
    if column.storage == "number":
        could_overflow = max(map(len, column.values), default=8) >= len(str(column.largest))
        if kind == "key" or (column.largest < 2**53 if kind == "card" else could_overflow):
            return tuple(_whole_numbers(column))
    return tuple(_LEARNERS[kind](column))


def _whole_numbers(column: ValueProfile) -> list[Template]:
    """Make numbers with as many digits as the real ones. Where their length varies, it may also grow."""
    most = len(str(column.largest))
    lengths = sorted(min(len(value), most) for value in column.values) or [most]
    # The ends are trimmed, so that one odd key does not show.
    shortest, longest = lengths[len(lengths) // 50], lengths[-1 - len(lengths) // 50]
    high = min(10**longest - 1, column.largest)
    templates = [Template((Between(10 ** (shortest - 1), high),))]
    if shortest < longest or high - 10 ** (shortest - 1) < column.distinct:
        for length in range(longest, most):
            templates.append(Template((Between(10**length, min(10 ** (length + 1) - 1, column.largest)),), 0))
    return templates


def _key(column: ValueProfile) -> list[Template]:
    templates = _learn_masks(column, [value for value in column.values if not patterns.quotes_secret(value)])
    # "C9", "C10", "C100": a counter that is not padded may go on growing.
    longest = max(templates, key=lambda template: len(template.slots)).slots
    stems = {re.sub(r"\d+(?=\D*$)", "#", value) for value in column.values}
    if len(stems) == 1 and len(set(map(len, column.values))) > 1 and len(longest) < MOST_SLOTS - 9:
        at = len(longest) - (isinstance(longest[-1], str) and not stems.pop().endswith("#"))
        digits = ((OneOf(DIGITS),) * extra for extra in range(1, 9))
        templates += [Template(longest[:at] + more + longest[at:], 0) for more in digits]
    return templates


def _password(column: ValueProfile) -> list[Template]:
    """Make noise in the shape of the commonest scheme's hashes. Hexadecimal digits suit every scheme."""
    hashes = [(start, value) for value in column.values if (start := settings_of(value)) is not None]
    starts = Counter(start for start, _ in hashes).most_common(1)
    start, example = next((each for each in hashes if each[0] == starts[0][0]), ("$2b$10$", "x" * 60))
    noise = OneOf(HEX.upper() if example.isupper() else HEX)
    pieces = re.findall(r"\$\d\d?(?=\$)|.", example[len(start) : MOST_SLOTS])  # A cost may follow the salt.
    slots: list[Slot] = [piece if piece[0] in "$=" else noise for piece in pieces]
    if "$2" in start and len(slots) == 53:  # bcrypt refuses a salt that ends in spare bits.
        slots[21] = "."
    return [Template((start, *slots))]


def _phone(column: ValueProfile) -> list[Template]:
    """Keep the country code, or the trunk zero."""
    numbers = [value for value in column.values if count_digits(value) >= 7 and "@" not in value]
    return _learn_masks(column, numbers or column.values, r"\(?(?:(?:\+|00|(?=[1-9]\d{10}))(?:[17]|\d\d)|0)?")


def _card(column: ValueProfile) -> list[Template]:
    numbers = [value for value in column.values if re.fullmatch(r"\d[\d -]{10,30}\d", value, re.ASCII)]
    if column.storage == "number":
        numbers = [number for number in numbers if len(number) <= 18]
    # The first digit names the card network.
    templates = _learn_masks(column, numbers, r"\d") if numbers else [Template(("4", *[OneOf(DIGITS)] * 15))]
    return [replace(template, slots=(*template.slots[:-1], "0"), check="luhn") for template in templates]


def _iban(column: ValueProfile) -> list[Template]:
    """Learn a template for each common country, since each has its own layout."""
    ibans = [value.upper() for value in column.values if value.isascii()]
    ibans = [value[:2] + "00" + value[4:] for value in ibans if patterns.IBAN.fullmatch(value)]
    templates = []
    for country in sorted({iban[:2] for iban in ibans}):
        national = [iban[4:] for iban in ibans if iban.startswith(country)]
        if len(set(national)) >= 5:
            slots = _learn_masks(column, national, prefix="")[0].slots
            templates.append(Template((country, "00", *slots), weight_of(len(national), len(ibans)), "iban"))
    templates.sort(key=lambda template: -template.weight)
    return templates[:32] or [Template(("DE00", *[OneOf(DIGITS)] * 18), check="iban")]


def _uuid(column: ValueProfile) -> list[Template]:
    """Make UUIDs of version 4: other versions hold a time or a network address."""
    recase = str.upper if column.case == "upper" else str.lower
    layout = "xxxxxxxx-xxxx-4xxx-vxxx-xxxxxxxxxxxx"
    if column.share(lambda value: value.startswith("{")) > 0.5:
        layout = f"{{{layout}}}"
    elif column.median(len) == 32:
        layout = layout.replace("-", "")
    random = {"x": OneOf(recase(HEX)), "v": OneOf(recase("89ab"))}
    return [Template(tuple(random.get(symbol, symbol) for symbol in layout))]


def _ip(column: ValueProfile) -> list[Template]:
    """Make addresses that nobody has: 240.0.0.0/4 is reserved, and 2001:db8::/32 is for documentation."""
    octet = Between(0, 255)
    version_4 = (Between(240, 254), ".", octet, ".", octet, ".", Between(1, 254))
    version_6 = ("2001:db8", *(":", OneOf(HEX[1:]), OneOf(HEX), OneOf(HEX), OneOf(HEX)) * 6)
    percent_6 = round(100 * column.share(lambda value: value.count(":") > 1))
    return [Template(version_4, 100 - percent_6), Template(version_6, percent_6)]


def _email(column: ValueProfile) -> list[Template]:
    """Make addresses of a name and a number, so that even the part before the @ is likely nobody's."""
    case: Case = "upper" if column.case == "upper" else "lower"
    recase = str.upper if case == "upper" else str.lower
    given, family = Word("first_name", case, ascii=True), Word("last_name", case, ascii=True)
    mailboxes = [value.partition("@")[0] for value in column.values if "@" in value]
    styles = separated_styles(given, family, mailboxes)
    styles.append(((OneOf(recase(string.ascii_lowercase)), family), sum(map(str.isalnum, mailboxes))))
    total = sum(count for _, count in styles)
    domains = [recase(f"@example.{ending}") for ending in ("com", "net", "org")]
    templates = [
        Template((*slots, Between(100, 9999), domain), weight)
        for slots, count in styles
        for domain in domains
        if (weight := 33 * count // total if total else 1)
    ]
    return [*templates, Template((given, ".", family, Between(10**4, 10**9), domains[0]), 0)]


def separated_styles(given: Slot, family: Slot, mailboxes: list[str]) -> list[tuple[tuple[Slot, ...], int]]:
    """List the ways to join two names with a mark, each with how many real mailboxes have that mark."""
    return [((given, mark, family), sum(mark in mailbox for mailbox in mailboxes)) for mark in "._-"]


def _name(column: ValueProfile) -> list[Template]:
    """Make full names, which become double-barrelled when a unique column has used up the plain ones."""
    case = column.case
    given: tuple[Slot, ...] = (Word("first_name", case),)
    if column.share(lambda value: re.match(r"\w\. \w\w", value)) > 0.5:
        given = (OneOf(string.ascii_uppercase), ".")
    families = _one_name("last_name", column)
    if column.share(lambda value: "," in value) > 0.5:
        return [replace(each, slots=(*each.slots, ", ", *given)) for each in families]
    return [replace(each, slots=(*given, " ", *each.slots)) for each in families]


def _one_name(topic: Topic, column: ValueProfile) -> list[Template]:
    word = Word(topic, column.case)
    return [Template((word,)), Template((word, "-", word), 0), Template((word, "-", word, "-", word), 0)]


def _address(column: ValueProfile) -> list[Template]:
    case = column.case
    street, city = Word("street_name", case), Word("city", case)
    number_first = column.share(lambda value: value[0].isdigit()) >= 0.5 or not column.values
    town: tuple[Slot, ...] = ()
    if column.share(lambda value: re.search(r"[,\n].*\d{4}", value)) > 0.5:
        postcode = Between(10_000, 99_999)
        town = (", ", city, " ", postcode) if number_first else (", ", postcode, " ", city)
    return [
        Template((*((number, " ", street) if number_first else (street, " ", number)), *town), weight)
        for number, weight in ((Between(1, 999), 1), (Between(1000, 999_999), 0))
    ]


def _text(column: ValueProfile) -> list[Template]:
    """Make filler text with as many words as the short, middling and long real values have."""
    counts = sorted(map(count_words, column.values)) or [8]
    lengths = {min(max(counts[len(counts) * tenth // 10], 3), _MOST_WORDS) for tenth in (2, 4, 5, 6, 8)}
    case = column.case
    first = Word("word", "capitalized" if case == "natural" else case)
    other = Word("word", "upper" if case == "upper" else "lower")
    stop = (".",) if column.share(lambda value: value[-1] in ".!?") >= 0.5 else ()
    templates = [Template((first, *(" ", other) * (length - 1), *stop)) for length in sorted(lengths)]
    return [*templates, Template((first, *(" ", other) * (max(lengths) + 5), *stop), 0)]


_LEARNERS: dict[Kind, Callable[[ValueProfile], list[Template]]] = {
    "key": _key,
    "password": _password,
    "uuid": _uuid,
    "email": _email,
    "phone": _phone,
    "card": _card,
    "iban": _iban,
    "account": lambda column: _learn_masks(column, column.values, r"[^\W\d_]+|0?"),
    "ip": _ip,
    "name": _name,
    "first_name": partial(_one_name, "first_name"),
    "last_name": partial(_one_name, "last_name"),
    "address": _address,
    "text": _text,
    "postcode": _postcode,
    "title": _title,
    "url": _url,
    "country": partial(learn_place, "country"),
    "region": partial(learn_place, "region"),
    "city": partial(learn_place, "city"),
    "company": partial(_one_word, "company"),
    "job": partial(_one_word, "job"),
}
