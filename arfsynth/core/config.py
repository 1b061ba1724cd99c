"""Read and write TOML config files."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from arfsynth.core.errors import UsageError, suggest, warn
from arfsynth.core.hints import build, changes, values_of
from arfsynth.core.settings import Settings, TableSettings

T = TypeVar("T")

_NESTED = ("columns", "tables")
_PREAMBLE = """\
# Edit this file, and give it to `arfsynth fit --config`. A column takes these keys:
#   type = "text"         integer, number, text, boolean, date, timestamp, time or duration
#   format = "%d/%m/%Y"   how its dates or times are spelled
#   missing = ["-999"]    the cells that mean missing
#   drop = true           leave it out
#   identifier = "name"   replace it by fresh values of this kind; "none" models it
#   protect = false       keep its values, even identifiers, rare levels and extremes
#   range = [0, 120]      with epsilon, its public bounds; or levels = ["F", "M"], its public values
"""
_TABLES_PREAMBLE = """\
# Check this file, and give it to `arfsynth synthesize --config`. A table takes these keys:
#   key = ["id"]                            its primary key
#   references = { user_id = "users" }      each foreign key, and its parent
#   order = "created"                       what puts a parent's children in order
#   copy = true                             keep its real rows
"""


def read_config(path: str | os.PathLike[str]) -> Settings:
    """Read a config file's settings, with defaults for the rest."""
    try:
        return build(Settings, tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None


def combine(cls: type[T], config: str | os.PathLike[str] | None, flags: dict[str, Any]) -> T:
    """Build the settings that `cls` declares from a config file and from flags, which win."""
    if flags.get("tables") is not None:  # They replace the file's, before one table's are chosen.
        given = build(Settings, (values_of(read_config(config)) if config else {}) | flags)
        return build(cls, values_of(for_table(given), cls))
    from_file = values_of(for_table(read_config(config), flags.get("table")), cls) if config else {}
    return build(cls, from_file | flags)


def for_table(settings: Settings, table: str | None = None) -> Settings:
    """Where only one table is read, lift the settings of its `[tables.NAME]` to the top."""
    table = table or settings.table
    if table is None or not settings.tables:
        return settings
    if table not in settings.tables:  # A misspelt name would lose a `drop` without a word.
        hint = suggest(table, settings.tables)
        warn(f"the settings of tables do not apply, since none are for {table!r}.{hint}")
    own = settings.tables.get(table, TableSettings())
    columns = {**(own.columns or {}), **(settings.columns or {})}
    return replace(settings, columns=columns or None, rules=(*settings.rules, *own.rules), tables=None)


def to_toml(settings: Settings, remarks: Mapping[str, Sequence[str]]) -> str:
    """Write the settings that are not defaults as a config file, with remarks on its columns or tables."""
    sections = filter(None, [assignments(settings), *_sections(settings, [], remarks)])
    preamble = _TABLES_PREAMBLE if settings.tables else _PREAMBLE
    return preamble + "".join("\n" + "\n".join(lines) + "\n" for lines in sections)


def _sections(settings: Any, path: list[str], remarks: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    """Yield the lines of each column and table of the settings at `path`, and of those within them."""
    for kind in _NESTED:
        for name, own in (getattr(settings, kind, None) or {}).items():
            inner = [*path, kind, _key(name)]
            comments = [f"# {_escaped(remark)}" for remark in remarks.get(name, ())]
            yield [f"[{'.'.join(inner)}]", *comments, *assignments(own)]
            yield from _sections(own, inner, {})


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _literal(name)


def assignments(settings: Any) -> list[str]:
    """Write `key = value` for each setting that is not at its default, columns and tables aside."""
    return [f"{key} = {_literal(value)}" for key, value in changes(settings).items() if key not in _NESTED]


def _literal(value: object) -> str:
    if isinstance(value, str):
        return '"' + _escaped(re.sub(r'["\\]', r"\\\g<0>", value)) + '"'
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, Sequence):
        return f"[{', '.join(map(_literal, value))}]"
    return str(value).lower()


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text)
