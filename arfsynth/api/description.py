"""What `inspect` finds, as data and in words, which reports quote too. It has only what a model may hold."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from arfsynth.core import __version__
from arfsynth.core.arrays import PLACEHOLDER
from arfsynth.core.config import assignments, to_toml
from arfsynth.core.errors import UsageError, listed
from arfsynth.core.notebook import long_table, view
from arfsynth.core.settings import ColumnSettings, Settings, TableSettings
from arfsynth.density.density import Guarantee
from arfsynth.evaluation.result import Evaluation
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.io.schema import ONE_TABLE, Definition, Schema
from arfsynth.model.structure import Structure

_MOST_IN_FULL = 200  # Names, in a list that is meant to be complete.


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
    like_weight: bool = False
    """Whether it looks like a survey weight."""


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
    made_up: bool
    notes: tuple[str, ...]
    """How its rows are made."""


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found: a lone table's `columns` and any `model`, or a database's `tables`."""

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
    structures: dict[str, Structure] = field(default_factory=dict)
    """By table, the groups or the series that it hides."""

    @property
    def guarantee(self) -> Guarantee | None:
        return self.model.guarantee if self.model else None

    def __repr__(self) -> str:
        if self.tables:
            return f"<Inspection of {describe_size(self)[:-1]}: {listed(self.tables)}>"
        size = f"{self.rows:,} rows × {len(self.columns):,} columns"
        identifiers = listed([column.name for column in self.columns if column.identifier], 3) or "none"
        return f"<Inspection of a {'model' if self.model else 'table'}: {size}; identifiers: {identifiers}>"

    def _repr_html_(self) -> str:
        return view(describe_size(self), long_table(*describe_cells(self)), describe_findings(self))

    def to_dict(self) -> dict[str, Any]:
        """Convert everything but the SQL, ready for `json.dumps`."""
        return {k: value for k, value in asdict(replace(self, definition=None)).items() if k != "definition"}

    def to_toml(self) -> str:
        """Write a config file to edit, which changes nothing as it stands. A database keeps its own keys."""
        if self.tables:
            tables = {name: (self.settings.tables or {}).get(name, TableSettings()) for name in self.tables}
            for name, facts in self.tables.items() if not self.definition else ():
                references = facts.references or None
                tables[name] = replace(tables[name], key=facts.key, references=references, order=facts.order)
            plans = {name: facts.notes[:1] for name, facts in self.tables.items()}
            return to_toml(replace(self.settings, tables=tables), plans)
        overrides, remarks = dict(self.settings.columns or {}), {}
        for column in self.columns:
            own = overrides.pop(column.name, ColumnSettings())
            overrides[column.name] = replace(own, type=column.type, format=column.format)  # type: ignore[arg-type]
            remarks[column.name] = [column.reason]
            if column.identifier and not own.identifier:
                remarks[column.name].append(f"{column.identifier} identifier: {column.identifier_reason}")
        return to_toml(replace(self.settings, columns=overrides, tables=None), remarks)

    def to_sql(self) -> str:
        """Write all the SQL that loading these tables into a database of their own kind would run."""
        if not (definition := self.definition):
            raise UsageError("--sql is for a whole database, or its model. Other tables have no SQL.")
        checks = (
            f"/* Rows of {relation.sql} are tested with */ {sql}"
            for relation in definition.relations.values()
            for check in relation.checks
            for sql in check.expressions
        )
        statements = [*(each.sql for each in definition.statements), *checks]
        return "".join(f"{sql.rstrip().rstrip(';')};\n" for sql in statements)


def describe_guarantee(guarantee: Guarantee) -> list[str]:
    """Say what is promised, where the budget went, and what the promise leaves out."""
    neighbour = "one row"
    if guarantee.unit:
        neighbour = f"one {guarantee.unit}, of whose rows at most {guarantee.unit_rows} count"
    shares = [f"{purpose} {_share(rho / guarantee.rho)}" for purpose, rho in guarantee.spent.items()]
    noise = f"Mostly noise or pooled at this ε: {listed(guarantee.noisy_columns, _MOST_IN_FULL)}."
    return [
        f"Differentially private at ε = {guarantee.epsilon:g}, δ = {guarantee.delta:g}, "
        f"for adding or removing {neighbour}.",
        f"The budget, ρ = {guarantee.rho:.3g} in zero-concentrated terms, went on: {', '.join(shares)}.",
        "Taken to be public: the columns' names, stored types and the settings. The number of rows is noisy.",
        *[noise] * bool(guarantee.noisy_columns),
        "Warnings, errors and any report that compares with real rows are outside the guarantee.",
    ]


_TABLE_HEADER = ("Table", "Rows", "Key", "References")
_COLUMN_HEADER = ("Column", "Type", "Missing", "Values", "Why")

_STOPS = {
    "converged": "the accuracy reached 0.5 + delta",
    "no longer falling": "the accuracy no longer fell",
    "cap on rounds": "it reached the cap on rounds",
}
_MOST_NAMES = 12
_MOST_TYPES = 50
_LONGEST_LEVEL = 24
_LEVELS_SHOWN = 3


def describe_size(found: Inspection) -> str:
    """Give the size of the input and, for a model, of its forest."""
    if found.tables:
        return f"{len(found.tables):,} tables with {found.rows:,} rows."
    table = f"{found.rows:,} rows × {len(found.columns):,} columns"
    if not (model := found.model):
        return f"{table}."
    size = f", in {model.bytes / 1000:,.0f} kB" if model.bytes else ""
    if model.guarantee:
        return f"Learned about {table}: a differentially private mixture{size}."
    return f"Learned {table}: {model.trees} trees with {model.leaves:,} {found.settings.leaves} leaves{size}."


def describe_cells(found: Inspection) -> tuple[Sequence[str], list[Sequence[str]]]:
    """Make a header, and a row for each table of a database or each column of a lone table."""
    if not found.tables:
        cells = ((c, c.identifier_reason or c.reason) for c in found.columns)
        return _COLUMN_HEADER, [[c.name, c.type, _share(c.missing), _values(c), why] for c, why in cells]
    return _TABLE_HEADER, [
        [name, f"{table.rows:,}", ", ".join(table.key), "; ".join(map(" → ".join, table.references.items()))]
        for name, table in found.tables.items()
    ]


def describe_findings(found: Inspection) -> list[str]:
    """Say how the rows are made, what is protected, and which rules and laws are kept."""
    if not found.tables:
        lines = [*describe_units(found), *describe_protection(found), *describe_rules(found)]
        if (weights := [c.name for c in found.columns if c.like_weight]) and not found.settings.weight:
            lines.append(
                f"If {weights[0]} is a survey weight, name it with --weight to keep weighted totals."
            )
        return lines
    notes = (f"{name}: {note}" for name, table in found.tables.items() for note in table.notes)
    return [describe_people(found), *notes, *describe_units(found)]


def describe_plan(found: Inspection) -> list[str]:
    """Sum up which tables have their real rows, and which are made up."""
    tables = {name: table for name, table in found.tables.items() if table.rows}
    groups = {
        "Real rows kept": [name for name, table in tables.items() if table.copy],
        "Too small to learn from, so made up": [name for name, table in tables.items() if table.made_up],
    }
    lines = [f"{title}: {listed(names, _MOST_NAMES)}." for title, names in groups.items() if names]
    return [describe_people(found), *lines, *["`arfsynth inspect` says why."] * bool(lines)]


def describe_people(found: Inspection) -> str:
    """Say whom k counts."""
    k = f"k = {found.settings.k}"
    if found.unit:
        return f"{k} counts the people in {', '.join(found.unit)}, each with all their rows."
    if found.tables:
        return f"{k} counts each table's own rows."
    if unit := found.settings.unit or found.structures.get(ONE_TABLE, Structure()).unit:
        return f"Each value of {unit} is taken to be a person, and {k} counts people."
    return f"Each row is taken to be a different person, and {k} counts rows."


def describe_units(found: Inspection) -> list[str]:
    """Say how many units there are, what never changes within one, and how the rest is drawn."""
    drawings = []
    for name, structure in found.structures.items():
        drawings.append(f"The structure of {name}:" if found.tables else "The structure:")
        drawings += [f"  {line}" for line in structure.drawing()]
    if not (units := found.units):
        return drawings
    order = f", in the order of {found.settings.order}" if found.settings.order else ", in no order"
    lines = [f"{units.count:,} units by {found.settings.unit}, each with its rows{order}."]
    lines += [f"Constant within a unit: {listed(units.constants, _MOST_NAMES)}."] * bool(units.constants)
    for way in dict.fromkeys(units.tracks.values()):
        names = [name for name, of_column in units.tracks.items() if of_column == way]
        lines.append(f"Drawn {way}: {listed(names, _MOST_NAMES)}.")
    return drawings + lines


def describe_rounds(found: Inspection) -> list[str]:
    """Say how the adversarial loops went."""
    if not (model := found.model) or model.guarantee:
        return []
    rounds = [f"Round {n}: out-of-bag accuracy {accuracy:.3f}" for n, accuracy in enumerate(model.accuracies)]
    lines = [*rounds, f"ARF stopped because {_STOPS[model.stop]}."]
    if corrections := model.corrections:
        for n, accuracy in enumerate(corrections.accuracies):
            lines.append(f"Against the model's own rows, round {n}: held-out accuracy {accuracy:.3f}")
        reason = _STOPS[corrections.stop] + (", within chance" if corrections.stop == "converged" else "")
        lines.append(f"Correcting stopped because {reason}.")
    return lines


def describe_rules(found: Inspection) -> list[str]:
    """List a model's rules, and the laws."""
    rules = found.model.rules if found.model else {}
    if found.guarantee:
        return [f"Rule {text}: not checked against the training rows." for text in rules]
    declared = [f"Rule {text}: broken by {rows:,} of the training rows." for text, rows in rules.items()]
    return declared + [_law(law) for law in found.laws]


def _law(law: LawFacts) -> str:
    """State a law. What follows it is a comment, so that the law can be copied up to there."""
    remarks = [f"{law.exceptions:,} of {law.rows:,} rows break it"] if law.exceptions else []
    remarks += [] if law.kept else ["not kept"]
    return f"Law: {law.text}" + f"  # {'; '.join(remarks)}" * bool(remarks)


def describe_protection(found: Inspection, most: int = _MOST_NAMES) -> list[str]:
    """Say what is kept out of the model, in a line for each kind."""
    if found.guarantee:
        types = listed([f"{column.name} ({column.type})" for column in found.columns], max(most, _MOST_TYPES))
        return [*describe_guarantee(found.guarantee), f"Types: {types}. A config file can declare them."]
    if found.settings.epsilon is not None:
        return ["This shows the real rows, outside any guarantee. A private fit learns them through noise."]
    columns, settings = found.columns, found.settings
    counted = "units" if found.units or any(each.nested for each in found.structures.values()) else "rows"
    exempt = [name for name, own in (settings.columns or {}).items() if own.protect is False and not own.drop]
    groups = {
        "Left out": [name for name, own in (settings.columns or {}).items() if own.drop],
        "Replaced by fresh values": [f"{c.name} ({c.identifier})" for c in columns if c.identifier],
        f"Levels in fewer than {settings.k} {counted} pooled as {PLACEHOLDER.decode()}": [
            f"{c.name} ({c.pooled:,})" for c in columns if c.pooled > c.personal and not c.substitute
        ],
        "Rare levels made up": [f"{c.name} ({c.substitute})" for c in columns if c.substitute],
        "Frequent personal details left out": [f"{c.name} ({c.personal:,})" for c in columns if c.personal],
        "Extremes capped": [c.name for c in columns if c.capped],
        "Not protected": exempt if settings.protect else [],
    }
    lines = [f"{title}: {listed(names, most)}." for title, names in groups.items() if names]
    if not settings.protect:
        return [*lines, "Protection is otherwise off." if lines else "Protection is off."]
    keys = [c.name for c in columns if c.repeats and c.identifier in ("key", "uuid", "account")]
    if keys and settings.unit is None and not found.structures:
        lines.append(
            f"Keys that repeat: {listed(keys, _MOST_NAMES)}. To keep each person's rows together, "
            "name the person's key with --unit."
        )
    return lines or ["Found nothing to protect."]


def add_provenance(evaluation: Evaluation, found: Inspection, schema: Schema, *, fitted_here: bool) -> None:
    """Record how a model made the evaluated rows. If it came from a file, that is the user's word."""
    method = "its private fitter" if found.guarantee else "adversarial random forests"
    maker = f"arfsynth {__version__}, with {method}."
    claimed = "An arfsynth model that was named with --model. That it made these rows was not checked."
    # Percentiles do not bear on the rows, and rules have a heading of their own.
    changed = assignments(replace(found.settings, percentiles=True, rules=()))
    settings = [f"The defaults, but for {', '.join(changed)}." if changed else "The defaults."]
    if (model := found.model) and not model.guarantee:
        settings.append(f"At least {model.min_rows:,} real rows stand behind each distribution (min_rows).")
    made_by = [maker if fitted_here else claimed, describe_size(found)]
    evaluation.provenance = {"Made by": made_by, "Settings": settings, **_privacy_sections(found)}
    evaluation.cautions += _cautions(found, schema)


def _privacy_sections(found: Inspection) -> dict[str, list[str]]:
    unit = {"Unit of privacy": [describe_people(found), *describe_units(found)]}
    if found.tables:
        return unit | {f"Table {name}": list(table.notes) for name, table in found.tables.items()}
    protection = describe_protection(found, _MOST_IN_FULL)
    sections = {"Guarantee": protection} if found.guarantee else unit | {"Protection": protection}
    return sections | {"Rules and laws": describe_rules(found) or ["None."]}


def _cautions(found: Inspection, schema: Schema) -> Iterator[str]:
    if copied := [name for name, table in found.tables.items() if table.copy]:
        yield f"The real rows of {listed(copied)} were copied."
    exempt = [column.name for column in found.columns if not found.settings.protects(column.name)]
    for name, table in schema.tables.items() if found.tables else ():
        exempt += [f"{name}.{column}" for column, own in table.overrides.items() if own.protect is False]
    if found.guarantee:
        outside = "This report is made from real rows, and is outside the guarantee of differential privacy."
        yield f"{outside} So is any choice that rests on it, such as whether to release the table."
    elif not found.settings.protect:
        yield "Protection was off, so identifiers, rare values and extremes can be real."
    elif exempt:
        yield f"Protection was off for {listed(exempt)}, whose rare values can be real."


def _share(share: float | None) -> str:
    if not share:
        return ""
    return "<0.1%" if share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _values(column: ColumnFacts) -> str:
    if column.rule:
        return "by a rule"
    if column.identifier:
        return f"fresh ({column.identifier})"
    if column.levels:
        levels = column.commonest[:_LEVELS_SHOWN]
        shown = [level[:_LONGEST_LEVEL] + "..." * (len(level) > _LONGEST_LEVEL) for level in levels]
        more = f", ... ({column.levels:,} levels)" * (column.levels > len(shown))
        return ", ".join(shown) + more + f"; {column.pooled:,} pooled" * bool(column.pooled)
    if column.low is not None:
        return f"{column.low} to {column.high}" + " (capped)" * column.capped
    return "none (too few)" if column.capped else "none"
