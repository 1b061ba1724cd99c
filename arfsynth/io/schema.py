"""What is known of a dataset before any row is read: its tables, their keys, and a database's definition.

A model stores all of this, so none of it can be trusted.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Any, Literal, Self, TypeAlias, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import require
from arfsynth.core.settings import ColumnSettings, ModelSettings
from arfsynth.io.compound import Kind
from arfsynth.io.layout import Layout
from arfsynth.io.source import Source

SqlDialect: TypeAlias = Literal["sqlite", "postgresql", "mysql", "duckdb"]


@dataclass(frozen=True)
class ColumnDefinition:
    """What is declared of a column, beside its Arrow type."""

    nullable: bool = True
    length: int | None = None  # The most characters.
    choices: tuple[str, ...] = ()  # All that an enumerated type allows.
    declared: str = ""  # Its type in SQL.
    is_json: bool = False
    is_binary: bool = False  # A key's bytes are read as hexadecimal digits, and any others as their kind.
    is_generated: bool = False
    blank: str = ""  # What stands for a value that is left out, if null is not allowed.
    examples: tuple[str, ...] = ()  # Valid values, or items, for a table that is made up.
    compound: Kind | None = None  # How its text can be split.
    is_opaque: bool = False  # Its text is in the syntax of a type that only the database knows.
    ignores: Literal["", "case", "case and accents"] = ""  # In comparing keys.
    nulls_are_equal: bool = False  # In a unique set.
    indexed: tuple[tuple[str, ...], ...] = ()  # A tsvector's sources, as (column, configuration, weight).

    def __post_init__(self) -> None:
        require(all(len(source) == 3 for source in self.indexed), "tsvector")

    @property
    def is_only_text(self) -> bool:
        """Whether its text must not be read as numbers or dates."""
        return bool(self.choices or self.is_json or self.is_binary or self.is_opaque)

    @property
    def is_nested(self) -> bool:
        return self.compound in ("json", "range")

    def compared(self, values: pa.Array) -> pa.Array:
        """Map values so that two are equal where the database's unique indexes find them so."""
        if self.ignores and pa.types.is_string(values.type):
            values = pc.utf8_lower(values)
            if self.ignores == "case and accents":
                values = pc.replace_substring_regex(pc.utf8_normalize(values, "NFKD"), r"\pM| +$", "")
        return values.cast(pa.string()).fill_null("\0") if self.nulls_are_equal else values


@dataclass(frozen=True)
class Reference:
    """A foreign key. A row with a null in any of `columns` refers to nothing."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]  # The parent's key, or one of its unique sets.
    is_loose: bool = False  # Only the application knows it. Of those with the same columns, a row has one.
    tag: tuple[str, ...] = ()  # A column, and its value in the rows that refer to this parent.
    blank: str | None = None  # What stands for no parent, in place of null.

    def __post_init__(self) -> None:
        require(len(self.tag) in (0, 2), "references")

    @property
    def all_columns(self) -> tuple[str, ...]:
        return *self.columns, *self.tag[:1]

    def filled(self, child: str) -> dict[str, str]:
        """Map each of its columns to the parent's that fills it, unless that is the same column."""
        pairs = zip(self.columns, self.parent_columns, strict=True)
        return {own: theirs for own, theirs in pairs if (child, own) != (self.parent, theirs)}


@dataclass(frozen=True)
class CheckDefinition:
    """A check constraint or, with `distinct`, a unique index that is no plain set, or an exclusion."""

    condition: str  # In SQL. For an index, which rows it covers.
    columns: tuple[str, ...]  # Those that the condition reads, and that mending may change.
    distinct: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()  # Of an exclusion constraint, one for each of `distinct`.
    lender: Reference | None = None  # Leads to cells that keep the condition.

    @property
    def expressions(self) -> tuple[str, ...]:
        """All its SQL."""
        return self.condition, *self.distinct, *self.operators

    @property
    def text(self) -> str:
        if self.lender:
            return f"FOREIGN KEY ({', '.join(self.columns)}) REFERENCES {self.lender.parent}"
        if self.operators:
            return f"EXCLUDE ({', '.join(map('{} WITH {}'.format, self.distinct, self.operators))})"
        if self.distinct:
            return f"UNIQUE ({', '.join(self.distinct)})" + f" WHERE {self.condition}" * bool(self.columns)
        return f"CHECK ({shorten(self.condition, 200)})"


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

    @property
    def given(self) -> list[str]:
        """The columns that the database does not compute."""
        return [name for name, column in self.columns.items() if not column.is_generated]

    def with_key(self, key: tuple[str, ...]) -> Self:
        """Set the primary key, whose columns cannot be null."""
        return replace(self.with_columns(key, nullable=False), key=key)

    def with_columns(self, names: Iterable[str], **changes: Any) -> Self:
        return replace(self, columns=self.columns | {n: replace(self.columns[n], **changes) for n in names})


Relations: TypeAlias = Mapping[str, TableDefinition]


@dataclass(frozen=True)
class Statement:
    """The SQL that creates one object."""

    kind: str  # As in DROP: "TABLE", "VIEW", ...
    namespace: str | None
    name: str
    sql: str
    mode: str = ""  # MySQL's sql_mode, which a routine or a trigger keeps.


@dataclass(frozen=True)
class Definition:
    """A database without its rows."""

    dialect: SqlDialect
    relations: dict[str, TableDefinition]
    statements: tuple[Statement, ...]
    user_version: int = 0  # In these two, applications mark an SQLite file as theirs.
    application_id: int = 0
    is_from_dump: bool = False  # Its code may then be anyone's.

    def __post_init__(self) -> None:
        _check_keys(self.relations)


S = TypeVar("S", bound=ModelSettings)
ONE_TABLE = "rows"  # The name of a lone table.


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
    copy: bool | None = None  # None leaves it to the plan.
    overrides: dict[str, ColumnSettings] = field(default_factory=dict)
    suffix: str = ".parquet"  # Of its file, in a folder.
    list_path: tuple[str, ...] = ()  # If its rows are the items of a list, the keys to that in its parent.
    lists_objects: bool = False  # Whether those items are objects, rather than single values.

    def __post_init__(self) -> None:
        require(list(self.columns) == list(self.layout.columns), "columns")
        require(all(self.unique) and all(reference.columns for reference in self.references), "keys")
        require(self.order is None or self.order in self.columns, "keys")
        require(re.fullmatch(r"(\.\w+)+", self.suffix), "suffix")

    def alternatives(self, number: int) -> list[int]:
        """List the other references that a row may have in place of this one."""
        own = self.references[number]
        alike = (n for n, each in enumerate(self.references) if each.is_loose and each.columns == own.columns)
        return [other for other in alike if own.is_loose and other != number]

    def settings(self, shared: S) -> S:
        """Combine the shared settings with this table's own columns and rules."""
        rules = (*self.checks, *self.rules)
        return replace(shared, columns=self.overrides, rules=rules, veto=(), unit="", order=None, tables=None)


@dataclass(frozen=True)
class Schema:
    """Tables by name and, if they came from a database, its definition."""

    tables: dict[str, Table]
    definition: Definition | None = None
    origin: str = ""  # The fingerprint of the source, which must never be written to.
    is_one_table: bool = False  # The input was a lone table, and so is the output.

    def __post_init__(self) -> None:
        require(self.definition is None or self.definition.relations.keys() >= self.tables.keys(), "tables")
        _check_keys(self.tables)

    @classmethod
    def of_table(cls, layout: Layout, overrides: Mapping[str, ColumnSettings] | None = None) -> Self:
        """Build the schema of a lone table, which has no keys."""
        columns = dict.fromkeys(layout.columns, ColumnDefinition())
        return cls({ONE_TABLE: Table(layout, columns, overrides=dict(overrides or {}))}, is_one_table=True)

    def referring(self, name: str) -> set[str]:
        """List the columns of a table that its foreign keys fill."""
        references = self.tables[name].references
        return {column for each in references for column in (*each.filled(name), *each.tag[:1])}


@dataclass(frozen=True)
class Dataset:
    """Open tables, their references and their privacy unit. A plain table is a dataset of one."""

    name: str  # It holds no password.
    schema: Schema
    sources: Mapping[str, Source]
    unit: str | None = None  # A key column of a lone table, or a table. "" if rows are independent.
    order: str | None = None
    unread: tuple[str, ...] = ()  # The tables, and their columns, that an earlier schema has no place for.

    @property
    def source(self) -> Source:
        """The lone table."""
        (source,) = self.sources.values()
        return source


def _check_keys(tables: Mapping[str, Table | TableDefinition]) -> None:
    for table in tables.values():
        groups = [table.key, *table.unique, *(reference.all_columns for reference in table.references)]
        require(all(name in table.columns for group in groups for name in group), "keys")
        for reference in table.references:
            require(len(reference.columns) == len(reference.parent_columns), "references")
            require(set(reference.parent_columns) <= tables[reference.parent].columns.keys(), "references")


def quote(*names: str) -> str:
    """Quote names for SQL, separated by commas."""
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def qualified(namespace: str | None, name: str) -> str:
    return quote(name) if namespace is None else f"{quote(namespace)}.{quote(name)}"


def table_name(namespace: str | None, name: str) -> str:
    """Name a table as config files and messages do."""
    return name if namespace in (None, "public") else f"{namespace}.{name}"
