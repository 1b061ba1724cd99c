"""What is known of related tables before any row is read. A model stores it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from arfsynth.arrays import require
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import ModelSettings
from arfsynth.sql.definition import Column as Column
from arfsynth.sql.definition import Definition
from arfsynth.sql.definition import Reference as Reference
from arfsynth.tables import Layout, Source

S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Table:
    """A table's columns and constraints, and what the config says of it."""

    layout: Layout
    columns: dict[str, Column]  # Those of the layout, in its order.
    key: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()  # Beside the key. A row with a null in a set is exempt from it.
    references: tuple[Reference, ...] = ()
    checks: tuple[str, ...] = ()  # The database's check constraints, as far as rules can express them.
    rules: tuple[str, ...] = ()
    order: str | None = None
    copy: bool = False
    overrides: dict[str, ColumnSettings] = field(default_factory=dict)
    suffix: str = ".parquet"  # Of its file, in a folder.

    def __post_init__(self) -> None:
        require(list(self.columns) == list(self.layout.columns), "columns")
        groups = [self.key, *self.unique, *(reference.columns for reference in self.references)]
        require(all(name in self.columns for group in groups for name in group), "keys")
        require(all(groups[1:]) and (self.order is None or self.order in self.columns), "keys")
        require(re.fullmatch(r"(\.\w+)+", self.suffix), "suffix")

    def settings(self, shared: S) -> S:
        """The settings of this table alone: the shared ones, with its own columns and rules."""
        rules = (*self.checks, *self.rules)
        return replace(shared, columns=self.overrides, rules=rules, veto=(), unit="", order=None, tables=None)


@dataclass(frozen=True)
class Schema:
    """Tables by name and, if they came from a database, its definition."""

    tables: dict[str, Table]
    definition: Definition | None = None
    origin: str = ""  # The fingerprint of the source, which must never be written to.

    def __post_init__(self) -> None:
        require(self.definition is None or self.definition.relations.keys() >= self.tables.keys(), "tables")
        for table in self.tables.values():
            for reference in table.references:
                require(len(reference.columns) == len(reference.parent_columns), "references")
                parent = self.tables[reference.parent]
                require(all(name in parent.columns for name in reference.parent_columns), "references")

    def referring(self, name: str) -> set[str]:
        """The columns of a table that its foreign keys fill."""
        return {column for reference in self.tables[name].references for column in reference.filled(name)}


@dataclass(frozen=True)
class Database:
    """An open database, folder or dict of tables. Its name holds no password."""

    name: str
    schema: Schema
    sources: Mapping[str, Source]
