"""What `inspect` finds, as data. It has only what protection lets into a model."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from arfsynth.core.config import tables_to_toml, to_toml
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ColumnSettings, Settings, TableSettings
from arfsynth.density.density import Guarantee
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.io.schema import Definition

_CATALOGUE = "It looks like a catalogue. If it holds nothing private, copy = true keeps its real rows."


@dataclass(frozen=True)
class ColumnFacts:
    """One column. Values are spelled as in the output."""

    name: str
    type: str
    arrow_type: str
    format: str | None
    reason: str
    """Why it has this type."""
    missing: float | None = None
    """The share of missing cells."""
    levels: int | None = None
    commonest: tuple[str, ...] = ()
    low: str | None = None
    high: str | None = None
    identifier: str | None = None
    identifier_reason: str | None = None
    repeats: bool = False
    """Whether it is an identifier that some rows share."""
    pooled: int = 0
    """How many rare levels share the placeholder."""
    personal: int = 0
    """How many frequent values are left out, since each identifies someone."""
    substitute: str | None = None
    """The kind of made-up value that the output has for pooled levels."""
    capped: bool = False
    rule: str | None = None
    """The rule that derives it or ties it to others. It then has no values of its own to show."""


@dataclass(frozen=True)
class ModelFacts:
    """The forest, and how ARF arrived at it."""

    bytes: int | None
    trees: int
    leaves: int
    min_leaf: int
    min_rows: int
    accuracies: tuple[float, ...]
    stop: str
    rules: dict[str, int | None]
    """Each rule, and the training rows that break it. A private model has not counted them."""
    guarantee: Guarantee | None = None
    corrections: Rounds | None = None
    """The rounds against the finished model's own rows."""


@dataclass(frozen=True)
class UnitFacts:
    """A table with several rows per unit."""

    count: int
    constants: tuple[str, ...]
    """The columns that never change within a unit."""
    tracks: dict[str, str]
    """How a model draws each of the others."""


@dataclass(frozen=True)
class LawFacts:
    """A law that was found. Of the `rows` real rows that it was checked on, `exceptions` break it."""

    text: str
    exceptions: int
    rows: int
    kept: bool = True
    """False if keeping it would have distorted the table."""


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
class Facts:
    """A lone table has `columns`, and a database `tables`. `model` is set for the model of a lone table."""

    rows: int
    columns: tuple[ColumnFacts, ...]
    settings: Settings
    model: ModelFacts | None
    units: UnitFacts | None = None
    laws: tuple[LawFacts, ...] = ()
    tables: dict[str, TableFacts] = field(default_factory=dict)
    unit: tuple[str, ...] = ()
    """The tables whose rows are the people that k counts."""
    definition: Definition | None = field(default=None, compare=False)

    @property
    def guarantee(self) -> Guarantee | None:
        return self.model.guarantee if self.model else None

    def to_dict(self) -> dict[str, Any]:
        """Convert everything but the SQL, ready for `json.dumps`."""
        return {
            key: value for key, value in asdict(replace(self, definition=None)).items() if key != "definition"
        }

    def to_toml(self) -> str:
        """Write a config file to edit, which changes nothing as it stands. A database keeps its own keys."""
        if self.tables:
            tables = {name: (self.settings.tables or {}).get(name, TableSettings()) for name in self.tables}
            for name, facts in self.tables.items() if not self.definition else ():
                tables[name] = replace(
                    tables[name], key=facts.key, references=facts.references or None, order=facts.order
                )
            remarks = {
                name: [_CATALOGUE] for name, facts in self.tables.items() if facts.looks_like_catalogue
            }
            return tables_to_toml(replace(self.settings, tables=tables), remarks)
        overrides, remarks = dict(self.settings.columns or {}), {}
        for column in self.columns:
            own = overrides.pop(column.name, ColumnSettings())
            overrides[column.name] = replace(own, type=column.type, format=column.format)  # type: ignore[arg-type]
            remarks[column.name] = [column.reason]
            if column.identifier and not own.identifier:
                remarks[column.name].append(f"{column.identifier} identifier: {column.identifier_reason}")
        return to_toml(replace(self.settings, columns=overrides), remarks)

    def to_sql(self) -> str:
        """Write all the SQL that loading these tables into a database of their own kind would run."""
        if not (definition := self.definition):
            raise UsageError(
                "--sql is for a whole database, or its model. Tables from no database have no SQL."
            )
        checks = (
            f"/* Rows of {relation.sql} are tested with */ {sql}"
            for relation in definition.relations.values()
            for check in relation.checks
            for sql in (check.condition, *check.distinct)
        )
        return "".join(
            f"{sql.rstrip().rstrip(';')};\n" for sql in [*(s.sql for s in definition.statements), *checks]
        )
