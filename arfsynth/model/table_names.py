"""What the names of an application's tables and columns say about their rows."""

import re
from collections.abc import Collection

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.headers import Header
from arfsynth.io.guessing import words_of


def _ending(words: str, glued: str = "") -> re.Pattern[str]:
    """Match a title that ends in one of these nouns. The `glued` ones may be written onto the word before."""
    nouns = [f"(?:^|_){word}" for word in words.split()] + glued.split()
    return re.compile(f"(?:{'|'.join(nouns)})(?:e?s)?$")


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


REFERENCE_DATA = _ending(
    """cit(y|ie) state province region continent territor(y|ie) count(y|ie) nation time_?zone airport locale
    genre privilege capabilit(y|ie) industr(y|ie) uom unit_of_measure""",
    "countr(y|ie) currenc(y|ie) language categor(y|ie) permission (?<!geno)(?<!pheno)(?<!haplo)type",
)
SHORT_LISTS = _ending(
    """role group kind priorit(y|ie) severit(y|ie) stage level tier method mode colou?r size gender plan
    feature flag taxonomy scope module department tax(_rate)? vat(_rate)?""",
    "status grp ^(lookup|lkp|lu|enum)_.*",
)
"""Reference data while they are short. Long ones tend to be written by users."""
VOCABULARIES = _ending("concept vocabular(y|ie) terminolog(y|ie) dictionar(y|ie) (icd|cpt).* d_(lab)?item")
"""Long lists of which few rows are in use."""
GRANTS = _ending("role_rule right acl translation", "permission privilege")
"""Reference data if they belong to a table that is kept."""
SETTINGS = _ending(
    "option parameter param propert(y|ie) variable metadata version", "setting config configuration"
)
_SECRETS = _ending("key secret token credential session invite invitation otp pin log", "password apikey")
_CATALOGUES = _ending(
    """product item sku brand model variant film movie album track book course service store shop
    branch warehouse station location site tenant realm team drug organi[sz]ation workspace compan(y|ie)
    tag term channel""",
)
_PROVIDERS = _ending(
    """staff clerk officer operator admin administrator agent rep manager doctor physician nurse teacher tutor
    instructor professor lecturer coach trainer lawyer driver courier seller vendor supplier author
    artist actor"""
)
_OTHER_PEOPLE = _ending(" ".join(headers.PERSON) + " account profile worker candidate")
_AFFAIRS = _ending(" ".join(headers.RECORD) + " incident loan famil(y|ie) post article message document file")
LABELS = headers.NAME | _vocabulary("label title code slug key description desc codename")
SETTING_LABELS = _vocabulary("var variable param parameter property")
BIRTH = _vocabulary("birth birthday birthdate dob born")
TRAITS = BIRTH | _vocabulary("age sex gender salary wage income earnings ethnicity ssn diagnosis")
OPERATOR = re.compile(r"(?i:(?:_|ed)by(?:_?id)?|creator(?:_?id)?|^logs|_user|hostname)$")
"""A column that says who made or changed a row."""
VALUE = re.compile(r"(?i)val(?:ue)?(?:$|_)")
PRIVATE_SETTING = re.compile(
    r"(?i)pass|pwd|secret|token|salt|credential|licen[cs]e|(?<![a-z])(?:pin|otp|psk|pw|pay|code)(?![a-z])"
    r"|[a-z_]key|login|user_?name|_user\b|owner|contact|phone|salary|account|card|birth|wi-?fi|auth(?!or)"
    r"|phrase|recovery|kennwort|pw\b|mnemonic|seed|pepper|hmac|invit|webhook|community|bearer"
    r"|^\S*(?:admin|administrator|maintainer|moderator|superuser|operator)s? "
)
TECHNICAL_SETTING = re.compile(
    r"(?i)(version|revision|[_.]port|size|timeout|_ttl|interval|period|format|structure)$"
)
_PUBLIC_KEYS = headers.THING | _vocabulary(
    """feature flag permission setting config option meta property translation message label locale sort
    lookup date time natural"""
)
"""What a key may be of without being a secret."""
_PERSONAL_WORDS = headers.FIRST_NAME | headers.LAST_NAME | headers.LOGIN
_PERSONAL_WORDS |= _vocabulary("who note notes comment comments remark remarks memo")

_ENUMERATIONS = _vocabulary(
    """status type kind role level plan tier mode priority severity visibility provider scope scopes locale
    lang language timezone currency theme format method protocol algorithm guard service queue environment
    active enabled disabled deleted locked confirmed verified admin superuser taxonomy"""
)
_LEVEL = re.compile(r"(?:[A-Za-z_:/\\-]{1,40}\d{0,3}|[A-Za-z]+ [a-z]+|-?\d{1,3})?")
_MOST_LEVELS = 20

_LEDGER = re.compile(
    r"migrations?(_(version|history|model|lock|table)s?)?$|version_?info|ar_internal_metadata|sequelize_?meta"
    r"|(schema|db|database|alembic)_?(version|info|history|change|revision)|phinxlog|play_evolutions"
)
LEDGER_COLUMN = re.compile(
    r"id$|vers|migrat|name|app|batch|sum|hash|time|date|stamp|_(at|on|by)$|lock|dirty|script|type|success|rank"
    r"|exec|key|value|mandatory|optional|index|author|comment|tag|liquibase|context|label|logs|breakpoint"
)
_CALENDAR = re.compile(r"calendar|holiday|^dates?$|^(dim|d)_(date|time|day|month)s?$|^(date|time)_dim")
_CALENDAR_COLUMN = re.compile(r"date|day|week|month|quarter|qtr|year|fiscal|hour|minute|time|season|^d_|^id$")
_FILLER_WORDS = ("code", "codes", "list", "lookup", "master", "entity", "table", "tbl", "ref", "cd")


def title_of(table: str) -> str:
    """Spell a table's name in lower-case words, without its schema or a last word that says nothing."""
    words = words_of(table.rpartition(".")[2])
    return "_".join(words[:-1] if len(words) > 1 and words[-1] in _FILLER_WORDS else words)


def is_of_people(table: str) -> bool:
    return _singular(table) in headers.CUSTOMER | {"people", "staff"}


def is_of_served(table: str) -> bool:
    """Say whether a table is named for people who are never the staff."""
    return _singular(table) in headers.SERVED


def is_held(table: str, columns: Collection[str]) -> bool:
    """Say whether each of a table's rows is one person's, as a loan is. A ledger's accounts have labels."""
    is_list = _singular(table) in ("account", "policy") and not LABELS.isdisjoint(map(str.lower, columns))
    return is_of_served(table) or (_singular(table) in headers.HELD and not is_list)


def _singular(table: str) -> str:
    return Header.read(re.sub("ies$", "y", title_of(table)).removesuffix("s")).last_word


def is_sensitive(table: str) -> bool:
    """Say whether a table is named after people of any kind, their affairs, or secrets."""
    return any(each.search(title_of(table)) for each in (_PROVIDERS, _OTHER_PEOPLE, _AFFAIRS, _SECRETS))


def is_of_providers(table: str) -> bool:
    """Say whether its people serve others. A row that refers to both is about the others."""
    return bool(_PROVIDERS.search(title_of(table)))


def is_of_things(table: str) -> bool:
    """Say whether a table is named as one whose rows have names, which are then no people's."""
    return any(each.search(title_of(table)) for each in (REFERENCE_DATA, SHORT_LISTS, SETTINGS, _CATALOGUES))


def is_catalogue(table: str) -> bool:
    return is_of_things(table) and not SETTINGS.search(title_of(table))


def is_ledger(table: str, columns: Collection[str]) -> bool:
    return bool(_LEDGER.search(title_of(table))) and _mostly(LEDGER_COLUMN, columns)


def is_calendar(table: str, columns: Collection[str]) -> bool:
    return bool(_CALENDAR.search(title_of(table))) and _mostly(_CALENDAR_COLUMN, columns)


def _mostly(pattern: re.Pattern[str], columns: Collection[str]) -> bool:
    return 4 * sum(bool(pattern.search(column.lower())) for column in columns) >= 3 * len(columns)


def says_person(header: Header) -> bool:
    """Say whether a column is about a person. A `parent_id` is more often a row of its own table."""
    is_account = not header.noun and "account" in header.words
    return is_account or header.is_about(headers.PERSON - {"parent", "child"})


def is_private(header: Header) -> bool:
    """Say whether a column of text is named as a secret, a person, or notes that anyone may have written."""
    is_key = header.last_word in ("key", "keys") and header.words != {"key"}
    is_key = is_key and not header.says(_PUBLIC_KEYS)
    is_secret = header.says(headers.SECRET) and header.last_word not in _ENUMERATIONS  # Not an `auth_type`.
    return is_key or is_secret or header.says(_PERSONAL_WORDS) or says_person(header)


def is_secret_number(header: Header) -> bool:
    """Say whether a column of numbers is named as a secret, as `safe_pin` is but `token_limit` is not."""
    is_code = header.last_word in (*headers.PASSWORD, "pin", "otp", "code")
    return is_code and header.says(headers.SECRET)


def is_enumeration(column: str, levels: Collection[str]) -> bool:
    """Say whether a column is named as one whose values the application knows, and they are few and plain."""
    word = words_of(re.sub(r"(?i)(?<=[a-z])_?(name|code)$", "", column))[-1]
    is_named = word in _ENUMERATIONS or (word in ("sex", "gender") and len(levels) > 1)
    is_named |= word == "state" and not any(level[:1].isupper() for level in levels)  # Or else a place.
    return is_named and 0 < len(levels) <= _MOST_LEVELS and all(map(_LEVEL.fullmatch, levels))
