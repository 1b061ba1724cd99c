"""What personal details look like in one cell. Faker, which has the names, is imported only if needed."""

import importlib
import ipaddress
import pkgutil
import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache
from typing import Literal
from urllib.parse import unquote

from arfsynth.io.spellings.strftime import NAMES

_DOT = r"(?:\.| (?i:dot) | ?[(\[](?i:dot)[)\]] ?)"
_USUAL_DOMAINS = "com|org|net|edu|gov|info|io|eu|us|uk|ca|au|de|at|ch|fr|es|it|nl|br"
# Written so that both Python and Arrow read it.
EMAIL = re.compile(
    r"[^\s@]@[^\s@.]+\.[^\s@]*[A-Za-z]{2}"
    rf"|\S ?[(\[](?i:at)[)\]] ?[\w-]+{_DOT}[\w.-]*[A-Za-z]{{2}}"
    rf"|\S (?i:at|@) (?:[a-z\d-]+{_DOT}){{1,4}}(?:{_USUAL_DOMAINS})\b"  # Not "failed at main.py".
)
UUID = re.compile(r"\{?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?", re.IGNORECASE)
IBAN = re.compile(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}")
LOGIN = re.compile(r"(?:[\w.-]+\\)?[a-z][a-z\d._-]+")  # Perhaps after a Windows domain.
SOCIAL_SECURITY = re.compile(r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}")
MAC_ADDRESS = re.compile(r"[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}", re.IGNORECASE)
URL = re.compile(r"(?:https?://|www\.)\S+$", re.IGNORECASE)
DOMAIN = re.compile(r"[\w-]+(?:\.[\w-]+)+(?:/\S*)?$")
FULL_PHONE = re.compile(r"[+(]|0\d(?:[ ()./-]{0,2}\d){7}|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}")
"""The start of a phone number that nothing else resembles."""
STREET_ADDRESS = re.compile(
    r"(?:(?:flat|apt|unit)\.? \w+,? )?\d+\w?,? (?:(?!wheel)[^\W\d]+\.? ){1,4}"
    r"(?:street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|terrace|close)\b"
    r"|\d+\w?,? (?:[nsew]\w{0,4}\.? )?\d+(?:st|nd|rd|th) (?:street|st|avenue|ave)\b"
    r"|\d+\w?,? (?:rue|avenue|boulevard|chemin) \w|(?:calle|avenida|via|viale|rua|ul\.) [^\W\d][\w ]+,? \d"
    r"|[\w -]{3,}(?:stra(?:ss|ß)e|str\.|weg|platz|gasse|allee|straat|laan|gatan|vej) \d|p\.? ?o\.? box \d",
    re.IGNORECASE,
)
"""A street with its house number. `is_street_address` takes more, and so needs many values to be sure."""
PHRASE = re.compile(r"[A-Z].* [a-z]")
"""Cased as the subject of a ticket is, and not as a name."""
SECRET_NAME = r"(?:pass(?:word|wd|phrase|wort)|pwd|secret|token|(?:api|access|private|account)[_-]?key)"
SECRET_ENDING = r"_(?:pw|pass|pin|psk|otp)"
_SECRET = re.compile(
    r"://[^\s/:@]*:[^\s/]+@"  # The password in a URL.
    # In a connection string without a scheme, as Go's drivers and Oracle's take.
    r"|(?<![\w/.-])[\w.-]+:[^\s/@:]+@(?:[/(]|[a-z][\w.-]*[/(]|[\w.-]+:\d+\b)"
    r"|(?<![\w/.-])\w+/[^\s/@]+@(?://|\(|[\w.-]+:\d+\b)|(?:oracle:\w+:|sqlplus )\w+/\S"
    rf"""|{SECRET_NAME}\w{{0,8}}(?:["']\s*(?::|=>)\s*\[?["']?|\s*=\s*["']?|:)"""
    r"""(?!null|false|true|\[\])[^\s"'&;,}\]]"""
    r"""|["'](?:pw|pass|pin|psk|otp)["']: ?(?:["'][^"']|\d{4})"""
    rf"""|{SECRET_ENDING}(?:["']: ?|=)["']?(?!null|false|true|\d\.)[^\s"'&;,}}]{{4}}"""
    rf"|<{SECRET_NAME}>[^<]|--{SECRET_NAME} [^\s-]|authorization\W{{1,5}}(?:basic|bearer|digest|token) \S"
    r"""|(?:signature|credential|sess(?:ion)?[_-]?id)=[^\s&;]|cookie["']?: ?["']?[\w.-]+=[^\s;]{8}"""
    r"|(?:mysql|mariadb)\w* [^|;]{0,200}?(?<!\S)(?-i:-p)(?!\d+:)\S"
    r"|sshpass -p|curl .{0,200}?-(?:u|-user) \S+:\S"
    r"|[?&](?:key|auth|pass|sig|signature|session\w*|sid|jwt|credential)=[^\s&]"
    rf"""|["'](?:name|key)["']: ?["']\w*{SECRET_NAME}["'], ?["']value["']: ?["'][^"']"""
    r"""|credentials?["']: ?\[?["'](?!include|omit|same-origin)[^\s"']{8}"""
    r"|(?-i:\b(?:[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abps]-|AKIA|AIza)[\w-]{16})"
    r"|(?:://hooks\.|/webhooks?/\d)\S*/\w{16}|/bot\d+:[\w-]{16}"
    r"|\bbearer [\w.~+/-]{16}|\beyJ[\w-]{8,}\.[\w-]{8}|PRIVATE KEY-----"
    r"|(?:^/|://)\S*?[/=](?=[a-z]*\d[a-z\d]*\d)(?=\d*[a-z])[a-z\d]{16}",  # A link that is its own key.
    re.IGNORECASE,
)
_SECRET_MARK = re.compile(r"[:=/<%\\_-]|AKIA|AIza|eyJ|(?i:bearer|authorization)")  # Far quicker to rule out.

_CARD = re.compile(r"[1-6]\d{3}(?:[ -]?\d){8,15}")
_PHONE = re.compile(r"\(?\+?\(?\d[\d ()./-]{5,22}\d(?: ?(?:x|ext\.?) ?\d{1,6})?")
_TIME = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T ].*)?|\d\d?[-/.](?:\d\d?|[A-Za-z]{3})[-/.](?:\d\d){1,2}(?: .*)?"
    r"|\d{4}[-/ ]?[QWM]\d\d?|\d{4}[-/](?:\d\d|(?:19|20)\d\d)|\d+:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[APap][Mm])?"
)
_BAND = re.compile(r"\({0}, ?{0}\]|\[{0}, ?{0}\)".format(r"-?(?:[\d.]+(?:e[-+]\d+)?|[iI]nf)"))
_QUANTITY = re.compile(
    r"[-+<>~]?[$€£¥]? ?(?:\d+[.,]\d+(?:[eE][-+]?\d+)?|\d{1,3}(?:(?:,\d{3})+(?:\.\d+)?|(?:\.\d{3})+(?:,\d+)?))"
    r"|[-+]?[$€£¥] ?[\d.,]+|[-+]?\d[\d.,]* ?(?:[%$€£°]|[a-z]{1,3}|[KMGT]B)|\d{1,6} ?- ?\d{1,3}0{2,5}"
    r"|[1-9][\d,]*00[01] ?- ?[\d,]+(?:000|999)"
)
_STREET_WORD = re.compile(
    r"\b(?:street|st|road|rd|avenue|ave|av|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|square|terrace"
    r"|close|crescent|highway|parkway|apt|suite|flat|box|rue|chemin|allee|calle|avenida|paseo|plaza|via|viale"
    r"|piazza|rua|ul|ulica|ул)\b|(?:strasse|str|weg|platz|gasse|allee|straat|laan|gatan|vagen|vej|veien|katu)\b"
)
_NAME_WORD = r"[^\W\d_]+(?:['’-][^\W\d_]+)*\.?"
_NAME = re.compile(rf"{_NAME_WORD}(?:(?:,? {{1,2}}|,){_NAME_WORD}){{0,4}}")
TITLED_NAME = re.compile(rf"(?i:mrs?|miss|dr|prof|herr|frau|mme)\.? {_NAME.pattern}")
_OF_A_PERSON = re.compile(
    r"\b(?:Mrs?|Ms|Miss|Dr|Prof|Herr|Frau|Mme)\.? [^\W\d_a-z][^\W\d_]"
    r"|(?i:[/\\](?:users|people|profiles?)|^/home|linkedin\.com/in)[/\\][^\W\d_]"
    r"|\buser[:/](?!read|write|view|list|edit|create|update|delete|admin)[^\W\d_]|(?<!\S)@[a-z]\w\w"
)
_TWO_NAMES = re.compile(r"(?=\b([^\W\d_a-z][^\W\d_A-Z]{2,}) ([^\W\d_a-z][^\W\d_A-Z]{2,})\b)")
_DETAIL_IN_TITLE = re.compile(
    r"\d{5}|\d+[-./]\d+[-./]\d"
    r"|(?<![^\W_])(?:Mrs?|Ms|Mx|Miss|Dr|Prof|Herr|Frau|Mme|Sra?|MRS?|mrs?|dr)[. _]+[^\W\d_]{2}"
    r"|^(?!U\.[SK]\.)(?:[A-Z]\. ?){1,2}[^\W\d_]{2}[\w'’-]*$|^[\w'’-]+, ?(?:[A-Z]\.? ?){1,2}$"  # Initials.
)
PERIOD = re.compile(
    rf"(?i)(?:[ _-]?(?:{'|'.join((*NAMES['B'], *NAMES['b']))}|(?:fy|[qhw])?\d{{1,4}}(?!\d)))+"
)
_NUMBERED = re.compile(
    r"[^\W\d]+-?(?:\d|(?:19|20)\d\d)|(?:sheet|table|week|wave)\d+"
)  # As wave2 or sales2024.
_QUOTED_PHONE = re.compile(
    r"(?<![\w.,/-])(?<!\d:)(?:[+0]\d(?:[ ()/-]{0,2}\d){8,}|\(?\d{3}\)?[ .-]\d{3}[.-]\d{4})\b"
)
QUOTED_IP = re.compile(
    r"(?<![\w.])(?<![A-Za-z]/)(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\w)"
    r"|(?<!\w)[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){2,7}(?!\w)"
)
_PADDED_IP = re.compile(r"(?=.*\b0\d)(?:(?:[01]\d\d|2[0-4]\d|25[0-5])\.){3}(?:[01]\d\d|2[0-4]\d|25[0-5])")
_LABELLED_NUMBER = re.compile(
    r"(?<![a-z])(?:phone|tel|mobile|cell|fax|call|ssn|card|acct|account|passport)[\W_]{0,3}(?:\d[ .-]?){7}",
    re.IGNORECASE,
)
_LABELLED_ADDRESS = re.compile(
    r"""(?i)(?:addr(?:ess)?|street)\w{0,8}(?:["']: ?["']|[=>])(?=[^"&<;]* )[^"&<;]*\d"""
)
_LONG_CODE = re.compile(r"\+?\d{9,30}|[A-Za-z]{1,4}[ -]?(?:\d ?){6,30}[A-Za-z]?|\d{7,30}-?[A-Za-z]", re.ASCII)
_LIMITS_OF_TYPES = {2**bits - less for bits in (31, 32, 63) for less in (0, 1)}
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_TITLES = {"mr", "mrs", "ms", "miss", "dr", "prof", "herr", "frau", "mme", "sr", "sra", "sig"}
_PLACE_WORDS = {"san", "santa", "saint", "st", "new", "lake", "port", "fort", "los", "el"}
_PLACE_WORDS |= {"north", "south", "east", "west"}
UNSPACED_SCRIPTS = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")


def count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def unescaped(value: str) -> str:
    """Undo the escapes of URLs, HTML and JSON, even JSON in JSON, which would hide a detail."""
    value = unquote(unquote(value)).replace("&amp;", "&").replace("&quot;", '"')
    value = re.sub(r"""\\+(["'/])""", r"\1", value)
    return re.sub(r"\\+u([\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), value)


def quotes_address(value: str) -> bool:
    """Whether a street address is one of the values in JSON text, XML or a URL."""
    parts = re.split(r"""["'=>/]""" if "://" in value else r"""["'=>]""", value)[1:]
    is_labelled = _LABELLED_ADDRESS.search(value.replace("+", " "))
    return bool(is_labelled) or any(STREET_ADDRESS.match(part.replace("+", " ")) for part in parts)


def quotes_secret(value: str) -> bool:
    """Whether it holds a password or a token, as a URL, a connection string or JSON text may."""
    texts = {value, unescaped(value)} if _SECRET_MARK.search(value) else ()
    return any(map(_SECRET.search, texts))


def is_personal(value: str, *, names: bool = True) -> bool:
    """Whether text that would be published, such as a key or a literal in SQL, has a personal detail."""
    value = unescaped(value[:2000])
    if re.search(r"[\w+-]@[\w-]+\.[A-Za-z]{2}", value) or quotes_secret(value) or quotes_number(value):
        return True
    if is_card(value) or SOCIAL_SECURITY.search(value) or (is_phone(value) and FULL_PHONE.match(value)):
        return True
    is_name = names and " " in value and value.istitle() and is_known_full_name(value)
    return is_name or bool(names and (STREET_ADDRESS.match(value) or quotes_address(value)))


def is_personal_title(title: str) -> bool:
    """Whether the title of a sheet or a list has a name, a date or another detail of a person."""
    words = re.findall(r"[^\W\d_]{2,}", title)
    ordinary = (*NAMES["B"], *NAMES["b"], "Sheet", "Data", "North", "South", "East", "West")
    names = (word for word in words if word.title() not in ordinary)
    if any(not word.islower() and is_given_name(word) for word in names) or _DETAIL_IN_TITLE.search(title):
        return True
    return is_personal(title) or (
        len(words) == 2 and is_given_name(words[0]) and is_known_full_name(" ".join(words))
    )


def are_personal_titles(titles: Collection[str]) -> bool:
    """Whether the titles of several tables with the same columns say whose rows each one has."""
    words = [fold(title) for title in titles if not PERIOD.fullmatch(title)]
    if any(map(is_personal_title, titles)):
        return True
    names = (known_names("first_name") | known_names("last_name")) - _PLACE_WORDS if words else frozenset()
    own = [word for word in words if word in names or (is_code(word) and not _NUMBERED.fullmatch(word))]
    return 2 * len(own) >= len(titles)


def is_card(value: str) -> bool:
    """Whether it has the form of a card number, and passes Luhn's test."""
    if not _CARD.fullmatch(value):
        return False
    digits = [int(digit) for digit in reversed(re.sub(r"\D", "", value))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def is_iban(value: str) -> bool:
    if not IBAN.fullmatch(value.upper()):
        return False
    compact = value.replace(" ", "")
    return int("".join(str(int(symbol, 36)) for symbol in compact[4:] + compact[:4])) % 97 == 1


def is_ip(value: str) -> bool:
    if value.count(".") != 3 and value.count(":") < 2:
        return False
    if _PADDED_IP.fullmatch(value):
        return True
    try:
        ipaddress.ip_interface(value)
    except ValueError:
        return False
    return True


def is_long_code(value: str) -> bool:
    """Whether it has many digits that make no date, sentinel or round sum, as a passport number does."""
    digits = re.sub(r"\D", "", value)
    if not _LONG_CODE.fullmatch(value) or (len(digits) in (8, 12, 14) and _COMPACT_DATE.match(digits)):
        return False
    if is_card(value):
        return True
    return len(set(digits)) > 2 and not digits.endswith("00000") and int(digits) not in _LIMITS_OF_TYPES


def is_phone(value: str) -> bool:
    """Whether it is a phone number with punctuation. Bare digits could be anything."""
    if value.isdigit() or not _PHONE.fullmatch(value) or count_digits(value) < 7:
        return False
    grouped_in_thousands = re.fullmatch(r"[1-9]\d{0,2}(?: \d{3})+", value)
    return not (grouped_in_thousands or is_time_or_quantity(value))


def quotes_number(value: str) -> bool:
    """Whether it has a phone, card or account number among words."""
    if not any(map(str.isalpha, value)) or is_time_or_quantity(value):
        return False
    if any(pattern.search(value) for pattern in (_QUOTED_PHONE, _LABELLED_NUMBER, SOCIAL_SECURITY)):
        return True
    return any(map(is_card, _CARD.findall(value))) or any(map(is_iban, IBAN.findall(value)))


def is_time_or_quantity(value: str) -> bool:
    """Whether it is a date, a time, an amount or a band of amounts that was left as text."""
    return bool(_TIME.fullmatch(value) or _QUANTITY.fullmatch(value) or _BAND.fullmatch(value))


def is_timestamp(digits: str) -> bool:
    """Whether it counts seconds (or their fractions) since 1970, or is a date without separators."""
    since_1970 = len(digits) in (10, 13, 16, 19) and digits < "21"
    return since_1970 or bool(_COMPACT_DATE.match(digits))


def is_code(value: str) -> bool:
    """Whether it is one run of characters with a digit in it."""
    return " " not in value and count_digits(value) > 0 and not is_time_or_quantity(value)


def has_words_and_number(value: str) -> bool:
    return " " in value and count_digits(value) > 0 and any(map(str.isalpha, value))


def is_street_address(value: str) -> bool:
    return has_words_and_number(value) and bool(_STREET_WORD.search(fold(value)))


def is_name_shaped(value: str) -> bool:
    """Whether it is up to five words of letters, and not cased like "Homo sapiens"."""
    return bool(_NAME.fullmatch(value)) and value[0].islower() == value.rpartition(" ")[2][0].islower()


def _name_words(value: str) -> list[str]:
    """Split a name into folded words, without titles, and with "Family, Given" turned round."""
    family, _, given = fold(value).partition(",")
    return [word for word in f"{given} {family}".replace(".", " ").split() if word not in _TITLES]


def is_known_full_name(value: str) -> bool:
    """Whether it is a given name or an initial with a family name, in either order."""
    words = _name_words(value)
    is_unspaced = UNSPACED_SCRIPTS.match(value) and len(words) == 1
    if not is_unspaced and (len(words) < 2 or words[0] in _PLACE_WORDS):
        return False
    given, family = known_names("first_name"), known_names("last_name")
    if is_unspaced:  # A Chinese or Japanese family name, and then a given name.
        return any(fold(value[:cut]) in family and fold(value[cut:]) in given for cut in (1, 2, 3))
    if (words[0] in given or len(words[0]) == 1) and not family.isdisjoint(words[1:]):
        return True
    has_patronymic = words[-1].endswith(("вич", "вна", "vich", "vna"))
    return words[0] in family and words[1 if has_patronymic else -1] in given


def quotes_person(value: str) -> bool:
    """Whether it has a name with a title, a full name, or a user's folder or page, among other text."""
    pairs = (tuple(map(fold, pair)) for pair in _TWO_NAMES.findall(value))
    names = (pair for pair in pairs if pair[0] not in _PLACE_WORDS and pair[0] in known_names("first_name"))
    return bool(_OF_A_PERSON.search(value)) or any(pair[1] in known_names("last_name") for pair in names)


def starts_with_given_name(value: str) -> bool:
    words = _name_words(value)
    return len(words) > 1 and words[0] not in _PLACE_WORDS and words[0] in known_names("first_name")


def is_given_name(value: str) -> bool:
    return fold(value) in known_names("first_name")


def fold(text: str) -> str:
    """Lower the case of text, and strip its accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@cache
def known_names(topic: Literal["first_name", "last_name"]) -> frozenset[str]:
    """Collect the given or family names of every locale, folded."""
    from faker.providers import person

    names: set[str] = set()
    for locale in pkgutil.iter_modules(person.__path__):
        provider = importlib.import_module(f"{person.__name__}.{locale.name}").Provider
        names.update(*name_lists(provider, (topic, f"male_{topic}", f"unisex_{topic}")).values())
    return frozenset(fold(name) for name in names if isinstance(name, str))


def name_lists(provider: object, prefixes: tuple[str, ...]) -> dict[str, Iterable[str]]:
    members = {name: getattr(provider, name) for name in dir(provider) if name.startswith(prefixes)}
    return {name: member for name, member in members.items() if isinstance(member, Iterable)}
