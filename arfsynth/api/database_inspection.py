"""How related tables are understood, or what their model holds."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from arfsynth.api.families import describe_database
from arfsynth.core.config import tables_to_toml
from arfsynth.core.errors import UsageError, listed
from arfsynth.core.executors import Progress
from arfsynth.core.hints import values_of
from arfsynth.core.settings import Settings, TableSettings
from arfsynth.io.reader import DatasetLike, open_dataset
from arfsynth.io.schema import Schema, Table
from arfsynth.model.description import Description
from arfsynth.model.model import DatabaseModel

TABLE_HEADER = ("Table", "Rows", "Key", "References")
_CATALOGUE = "It looks like a catalogue. If it holds nothing private, copy = true keeps its real rows."


@dataclass(frozen=True)
class TableFacts:
    """One table, with its keys as a config file would declare them."""

    rows: int
    columns: dict[str, str]
    """The type of each."""
    key: tuple[str, ...]
    unique: tuple[tuple[str, ...], ...]
    references: dict[str, str]
    order: str | None
    checks: tuple[str, ...]
    copy: bool
    looks_like_catalogue: bool
    notes: tuple[str, ...]
    """How its rows are made."""


@dataclass(frozen=True, repr=False)
class DatabaseInspection:
    """What `inspect` found in related tables."""

    tables: dict[str, TableFacts]
    unit: tuple[str, ...]
    """The tables whose rows are the people that k counts."""
    settings: Settings
    schema: Schema = field(compare=False)

    def __repr__(self) -> str:
        return f"<Inspection of {self.size}: {listed(self.tables)}>"

    def _repr_html_(self) -> str:
        from arfsynth.core.notebook import bullets, long_table, view

        return view(self.size, long_table(TABLE_HEADER, [*self.cells()]), bullets([*self.lines()]))

    @property
    def size(self) -> str:
        return f"{len(self.tables):,} tables with {sum(table.rows for table in self.tables.values()):,} rows"

    @property
    def people(self) -> str:
        if not self.unit:
            return f"k = {self.settings.k} counts each table's own rows."
        return f"k = {self.settings.k} counts the people in {', '.join(self.unit)}, each with all their rows."

    def cells(self) -> Iterator[tuple[str, ...]]:
        """A row under `TABLE_HEADER` for each table."""
        for name, table in self.tables.items():
            references = "; ".join(f"{columns} → {parent}" for columns, parent in table.references.items())
            yield name, f"{table.rows:,}", ", ".join(table.key), references

    def lines(self) -> Iterator[str]:
        yield self.people
        yield from (f"{name}: {note}" for name, table in self.tables.items() for note in table.notes)
        if catalogues := [name for name, table in self.tables.items() if table.looks_like_catalogue]:
            yield f"These look like catalogues, which copy = true would keep: {', '.join(catalogues)}."

    def to_dict(self) -> dict[str, Any]:
        """Everything but the SQL, ready for `json.dumps`."""
        tables = {name: asdict(table) for name, table in self.tables.items()}
        return {"tables": tables, "unit": self.unit, "settings": asdict(self.settings)}

    def to_toml(self) -> str:
        """A config file to edit, which as it stands changes nothing. It leaves out a database's own keys."""
        declared, tables = self.settings.tables or {}, {}
        for name, facts in self.tables.items():
            own = declared.get(name, TableSettings())
            guessed = replace(own, key=facts.key, references=facts.references or None, order=facts.order)
            tables[name] = own if self.schema.definition else guessed
        remarks = {name: [_CATALOGUE] for name, facts in self.tables.items() if facts.looks_like_catalogue}
        return tables_to_toml(replace(self.settings, tables=tables), remarks)

    def to_sql(self) -> str:
        """All the SQL that loading these tables into a database of their own kind would run."""
        if not (definition := self.schema.definition):
            raise UsageError("these tables came from no database, so they have no SQL.")
        checks = (
            f"/* Rows of {relation.sql} are tested with */ {sql}"
            for relation in definition.relations.values()
            for check in relation.checks
            for sql in (check.condition, *check.distinct)
        )
        return "".join(
            f"{sql.rstrip().rstrip(';')};\n" for sql in [*(s.sql for s in definition.statements), *checks]
        )


def inspect_related(subject: DatasetLike, settings: Settings, progress: Progress) -> DatabaseInspection:
    with open_dataset(subject, settings, progress, announce=False) as database:
        rows = {name: source.rows for name, source in database.sources.items()}
        return _inspection(database.schema, rows, describe_database(database, settings), settings)


def inspect_database_model(model: DatabaseModel) -> DatabaseInspection:
    return _inspection(
        model.schema, model.rows, describe_database(model), Settings(**values_of(model.settings))
    )


def _inspection(
    schema: Schema, rows: Mapping[str, int], found: Description, settings: Settings
) -> DatabaseInspection:
    tables = {
        name: TableFacts(
            rows[name],
            {column: str(table.layout.overrides(column).type) for column in table.columns},
            table.key,
            table.unique,
            _references(table, schema),
            table.order,
            table.checks,
            table.copy,
            name in found.catalogues and not table.copy,
            tuple(found.tables.get(name, ())),
        )
        for name, table in schema.tables.items()
    }
    return DatabaseInspection(tables, tuple(found.unit), settings, schema)


def _references(table: Table, schema: Schema) -> dict[str, str]:
    return {
        ", ".join(each.columns): each.parent
        + f"({', '.join(each.parent_columns)})" * (each.parent_columns != schema.tables[each.parent].key)
        for each in table.references
    }
