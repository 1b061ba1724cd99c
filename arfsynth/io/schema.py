"""What a database declares. A model stores it, so none of it can be trusted.

What is known of related tables before any row is read. A model stores it.

Related tables: their schema, and how they are read from and written to databases and folders.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, TypeVar

from arfsynth.core.arrays import require
from arfsynth.core.settings import ColumnSettings, ModelSettings
from arfsynth.io.layout import Layout
from arfsynth.io.source import Source

Dialect: TypeAlias = Literal["sqlite", "postgresql"]


@dataclass(frozen=True)
class ColumnDefinition:
    """What is declared of a column, beside its Arrow type."""

    nullable: bool = True
    length: int | None = None  # The most characters.
    choices: tuple[str, ...] = ()  # All that an enumerated type allows.
    declared: str = ""  # Its type in SQL.
    is_json: bool = False
    is_binary: bool = False  # Bytes are read only for a key, as hexadecimal digits.
    is_generated: bool = False
    blank: str = ""  # What stands for a value that is left out, if null is not allowed.


@dataclass(frozen=True)
class Reference:
    """A foreign key. A row with a null in any of `columns` refers to nothing."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]  # The parent's key, or one of its unique sets.

    def filled(self, child: str) -> dict[str, str]:
        """The parent's column that fills each of its own. One that refers to itself is filled by none."""
        pairs = zip(self.columns, self.parent_columns, strict=True)
        return {own: theirs for own, theirs in pairs if (child, own) != (self.parent, theirs)}


@dataclass(frozen=True)
class CheckDefinition:
    """A check constraint or, with `distinct`, a unique index on expressions or on some of the rows."""

    condition: str  # In SQL. For an index, which rows it covers.
    columns: tuple[str, ...]  # Those that the condition reads.
    distinct: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        if self.distinct:
            return f"UNIQUE ({', '.join(self.distinct)})" + f" WHERE {self.condition}" * bool(self.columns)
        return f"CHECK ({self.condition})"


@dataclass(frozen=True)
class TableDefinition:
    """A table as its database declares it."""

    namespace: str | None  # What PostgreSQL calls a schema.
    name: str
    columns: dict[str, ColumnDefinition]
    key: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()
    references: tuple[Reference, ...] = ()
    checks: tuple[CheckDefinition, ...] = ()

    @property
    def sql(self) -> str:
        return qualified(self.namespace, self.name)

    @property
    def keyed(self) -> set[str]:
        """The columns of its primary, unique and foreign keys."""
        return set(self.key).union(*self.unique, *(reference.columns for reference in self.references))


@dataclass(frozen=True)
class Statement:
    """The SQL that creates one object."""

    kind: str  # As in DROP: "TABLE", "VIEW", ...
    namespace: str | None
    name: str
    sql: str


@dataclass(frozen=True)
class Definition:
    """A database without its rows."""

    dialect: Dialect
    relations: dict[str, TableDefinition]
    statements: tuple[Statement, ...]
    user_version: int = 0  # In these two, applications mark an SQLite file as theirs.
    application_id: int = 0

    def __post_init__(self) -> None:
        check_references(self.relations)


def check_references(relations: Mapping[str, TableDefinition]) -> None:
    for relation in relations.values():
        require(relation.keyed <= relation.columns.keys(), "keys")
        for reference in relation.references:
            require(len(reference.columns) == len(reference.parent_columns), "references")
            require(set(reference.parent_columns) <= relations[reference.parent].columns.keys(), "references")


def quote(*names: str) -> str:
    """Names as SQL, separated by commas."""
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def qualified(namespace: str | None, name: str) -> str:
    return quote(name) if namespace is None else f"{quote(namespace)}.{quote(name)}"


def table_name(namespace: str | None, name: str) -> str:
    """What a config file and the messages call a table."""
    return name if namespace in (None, "public") else f"{namespace}.{name}"


S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Table:
    """A table's columns and constraints, and what the config says of it."""

    layout: Layout
    columns: dict[str, ColumnDefinition]  # Those of the layout, in its order.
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
class Dataset:
    """An open database, folder or dict of tables. Its name holds no password."""

    name: str
    schema: Schema
    sources: Mapping[str, Source]


__all__ = ["ColumnDefinition", "Dataset", "Reference", "Schema", "Table"]
