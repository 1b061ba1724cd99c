"""What a database declares. A model stores it, so none of it can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from arfsynth.arrays import require

Dialect: TypeAlias = Literal["sqlite", "postgresql"]


@dataclass(frozen=True)
class Column:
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
class Check:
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
class Relation:
    """A table as its database declares it."""

    namespace: str | None  # What PostgreSQL calls a schema.
    name: str
    columns: dict[str, Column]
    key: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()
    references: tuple[Reference, ...] = ()
    checks: tuple[Check, ...] = ()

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
    relations: dict[str, Relation]
    statements: tuple[Statement, ...]
    user_version: int = 0  # In these two, applications mark an SQLite file as theirs.
    application_id: int = 0

    def __post_init__(self) -> None:
        check_references(self.relations)


def check_references(relations: Mapping[str, Relation]) -> None:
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
