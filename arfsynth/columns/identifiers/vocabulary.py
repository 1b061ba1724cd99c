"""Names, streets and words from Faker, which is imported only when one of them is needed."""

import importlib
import pkgutil
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Literal

from arfsynth.core.errors import UsageError, suggest

Topic = Literal["first_name", "last_name", "street_name", "city", "word", "company", "job"]

DEFAULT_LOCALE = "en_US"
_DRAWS = 6000
FEWEST_WORDS = 20
_SEPARATORS = dict.fromkeys(("street_name", "city"), r'[\d,\n"\\]') | dict.fromkeys(("company", "job"), "\n")


def check_locale(locale: str) -> None:
    """Refuse a locale that Faker does not have."""
    if locale == DEFAULT_LOCALE:  # Spares most runs the import.
        return
    from faker.config import AVAILABLE_LOCALES

    if locale not in AVAILABLE_LOCALES:
        hint = suggest(locale, AVAILABLE_LOCALES) or " Locales look like 'en_US' or 'de_DE'."
        raise UsageError(f"Unknown locale {locale!r}.{hint}")


def fold(text: str) -> str:
    """The text in lower case and without accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def word_set(text: str) -> frozenset[str]:
    """The folded words of a text."""
    return frozenset(fold(text).split())


@cache
def words(topic: Topic, locale: str, *, ascii: bool = False) -> tuple[str, ...]:
    """A locale's words on a topic, sorted. If it has too few, those of the default locale.

    None holds a character that templates put between words, so different choices give different text.
    """
    separators = _SEPARATORS.get(topic, r'[\d\s,."\\-]')
    found = {word for word in _draw(topic, locale) if word and not re.search(separators, word)}
    if ascii:
        found = {word for word in map(fold, found) if word.isascii() and word.isalpha()}
    if len(found) < FEWEST_WORDS and locale != DEFAULT_LOCALE:
        return words(topic, DEFAULT_LOCALE, ascii=ascii)
    return tuple(sorted(found))


def _draw(topic: Topic, locale: str) -> set[str]:
    from faker import Factory

    check_locale(locale)
    faker = Factory.create(locale, use_weighting=False)
    faker.seed_instance(0)
    # Some locales build their lists from sets, whose order differs from process to process.
    for provider in faker.providers:
        lists = _name_lists(provider, ("first_names", "last_names", "cities"))
        vars(provider).update({name: sorted(names) for name, names in lists.items()})
    draw = getattr(faker, topic)
    return {draw().strip() for _ in range(_DRAWS)}


@cache
def known_names(topic: Literal["first_name", "last_name"]) -> frozenset[str]:
    """The given or family names of every locale, folded."""
    from faker.providers import person

    names: set[str] = set()
    for locale in pkgutil.iter_modules(person.__path__):
        provider = importlib.import_module(f"{person.__name__}.{locale.name}").Provider
        names.update(*_name_lists(provider, (topic, f"male_{topic}", f"unisex_{topic}")).values())
    return frozenset(fold(name) for name in names if isinstance(name, str))


def _name_lists(provider: object, prefixes: tuple[str, ...]) -> dict[str, Iterable[str]]:
    members = {name: getattr(provider, name) for name in dir(provider) if name.startswith(prefixes)}
    return {name: member for name, member in members.items() if isinstance(member, Iterable)}
