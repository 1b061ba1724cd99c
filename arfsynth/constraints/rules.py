"""Parse what the user declares: rules, conditions on the rows to generate, and vetoes of laws."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeVar

import pyarrow as pa

from arfsynth.columns.scales import cast_exactly
from arfsynth.constraints.expressions import syntax
from arfsynth.constraints.expressions.evaluation import columns_of, evaluate
from arfsynth.constraints.expressions.numeric import is_number
from arfsynth.constraints.expressions.parser import Parser, check_condition, parse_condition, parse_formula
from arfsynth.constraints.expressions.syntax import ColumnName, Expression, Span, fault, quote_name
from arfsynth.constraints.kinds import Condition, Constraint, Derivation, Lookup, RowFilter, Together
from arfsynth.core.errors import UsageError, suggest, warn

C = TypeVar("C", bound=Constraint)

_COUNTERS = ("count(*)", "position(*)", "remaining(*)")  # The context that a child table has of its siblings.


class Rules:
    """A table's rules, parsed against its schema. `decimals` has the places of derived float columns.

    Raises UsageError for a rule that is malformed, and for rules that do not go with each other.
    """

    def __init__(self, texts: Sequence[str], schema: pa.Schema, decimals: Mapping[str, int]) -> None:
        parsed = [parse_rule(text, schema) for text in texts]
        self.all = [_rounded(rule, decimals) if isinstance(rule, Derivation) else rule for rule in parsed]
        self.derivations = _in_order([rule for rule in self.all if isinstance(rule, Derivation)])
        """By column, each after those that it needs."""
        self.groups = _merged(rule.columns for rule in self.all if isinstance(rule, Together))
        conditions = [part for rule in self.all if type(rule) is Condition for part in rule.parts()]
        self.parts = [*conditions, *self.derivations.values()]
        """What a drawn row is checked against. A derivation matters where its column's value is given."""
        for name in (name for group in self.groups for name in group if name in self.derivations):
            raise UsageError(f"column {name!r} is derived, so it cannot be in together(...) as well.")

    def derive(self, name: str, arrays: Mapping[str, pa.Array]) -> pa.Array:
        """Compute a derived column from arrays that include its inputs."""
        rule = self.derivations[name]
        return cast_exactly(rule.derive(pa.table(dict(arrays))), rule.formula.schema.field(name).type)

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """List these columns, and all from which they are derived."""
        needed = set(names)
        for name, rule in reversed(self.derivations.items()):
            if name in needed:
                needed.update(rule.inputs)
        return needed

    def refuse_identifiers(self, identifiers: set[str]) -> None:
        """Refuse rules that read identifiers. A derived column may look like one, but is computed anyway."""
        for rule in self.all:
            read = set(rule.inputs) if isinstance(rule, Derivation) else rule.values_read
            _refuse_identifiers(rule.text, read & identifiers - set(self.derivations))


def parse_rule(text: str, schema: pa.Schema) -> Constraint:
    """Parse a condition, `if A then B`, `column = formula`, `column = lookup(keys)` or `together(a, b)`."""
    parser = Parser(text)
    words = [token.value.lower() if token.kind in ("word", "sign") else None for token in parser.tokens]
    if words[:2] == ["together", "("]:
        return _together(parser, schema)
    if parser.next.kind in ("word", "backticked") and words[1] == "=":
        is_table = words[2:4] in (["lookup", "("], ["bands", "("])
        target = Expression(ColumnName(parser.next.value, parser.next.span), text, schema)
        return (_lookup if is_table else _derivation)(parser, parser.next.value, target)
    check_condition(replace(parse_formula(text), schema=schema))
    return Condition(text=text, condition=text, declared=True)


def rules_among(texts: Iterable[str], names: Collection[str], schema: pa.Schema) -> tuple[str, ...]:
    """Select the rules that name only these columns."""
    return tuple(text for text in texts if set(parse_rule(text, schema).columns).issubset(names))


def parse_filter(text: str, schema: pa.Schema, identifiers: Collection[str] = ()) -> RowFilter:
    """Parse a condition on the rows to generate. Of `identifiers` it may ask only if they are missing."""
    parse_condition(text, schema)
    condition = RowFilter(text=text, condition=text, declared=True)
    _refuse_identifiers(text, condition.values_read.intersection(identifiers))
    return condition


class Veto(NamedTuple):
    """A column that no law may name, or a law not to keep."""

    text: str
    columns: frozenset[str]
    is_column: bool

    def stops(self, law: Constraint) -> bool:
        """A vetoed law stops any law of its form on its columns, however that is solved."""
        if self.is_column:
            return self.text in law.columns
        return self.columns == set(law.columns) and _form(self.text) == _form(law.text)


def parse_vetoes(texts: Sequence[str], schemas: Mapping[str, pa.Schema]) -> dict[str, list[Veto]]:
    """Parse vetoes, and list for each table those that apply to it.

    A veto is `COLUMN`, `TABLE.COLUMN`, or a law. One that names no table applies to each that has its
    columns. A law may also name `previous(x)`, `step(x)` and the counters of a person's rows.
    """
    vetoes: dict[str, list[Veto]] = {table: [] for table in schemas}
    places = [(table, name) for table, schema in schemas.items() for name in schema.names] if texts else []
    for text in texts:
        named = [(table, name) for table, name in places if text in (name, f"{table}.{name}")]
        for table, name in named:
            vetoes[table].append(Veto(name, frozenset([name]), is_column=True))
        errors = []
        for table, schema in schemas.items() if not named else ():
            try:
                law = parse_rule(text, _with_history(schema))
                vetoes[table].append(Veto(text, frozenset(law.columns), is_column=False))
            except UsageError as error:
                errors.append(error)
        if len(errors) == len(schemas) == 1:
            raise errors[0]
        if len(errors) == len(schemas):
            known = [each for table, name in places for each in (f"{table}.{name}", name)]
            raise UsageError(
                f"a veto names a column, as in TABLE.COLUMN, or a law of one table, and {text!r} is neither."
                + suggest(text, known)
            )
    return vetoes


def without_vetoed(laws: Sequence[C], texts: Sequence[str], schema: pa.Schema) -> list[C]:
    """Drop the laws of one table that are vetoed, and warn of a vetoed law that is not among them."""
    vetoes = parse_vetoes(texts, {"": schema})[""]
    for veto in vetoes:
        is_within_rows = veto.columns.issubset(schema.names)
        if is_within_rows and not veto.is_column and not any(map(veto.stops, laws)):
            warn(f"no law like {veto.text!r} was found, so its veto does nothing.")
    return [law for law in laws if not any(veto.stops(law) for veto in vetoes)]


def _with_history(schema: pa.Schema) -> pa.Schema:
    """Add the columns that a child table derives from a person's earlier rows."""
    counted = [*(f"step({name})" for name in schema.names), *_COUNTERS]
    fields = [field.with_name(f"previous({field.name})") for field in schema]
    fields += [pa.field(name, pa.int64()) for name in counted]
    names = set(schema.names)
    return pa.schema([*schema, *(field for field in fields if field.name not in names)])


def _form(text: str) -> str:
    bare = re.sub(r'`[^`]*`|"[^"]*"', "", text).lower().strip()
    if bare.startswith("if "):
        return "if"
    return "order" if re.search("[<>]", bare) and not bare.startswith("abs(") else "equal"


def _refuse_identifiers(text: str, names: Collection[str]) -> None:
    if names:
        raise UsageError(
            f"In {text!r}: protection replaces {min(names)!r} by fresh values, so only 'is missing' applies."
            '\nTo model its values, fit with identifier = "none" for that column.'
        )


def _together(parser: Parser, schema: pa.Schema) -> Together:
    text = parser.source
    parser.position = 1
    names: list[str] = []
    for item in parser.parenthesized_list():
        if not isinstance(item, ColumnName):
            raise fault(text, item.span, "together(...) takes column names, bare or in `backticks`.")
        if item.name in names:
            raise fault(text, item.span, "This column is named twice.")
        _type_of(Expression(item, text, schema))
        names.append(item.name)
    parser.expect_end()
    if len(names) < 2:
        raise fault(text, Span(0, len(text)), "together(...) needs at least two columns.")
    return Together(text=text, members=tuple(names), declared=True)


def _lookup(parser: Parser, column: str, target: Expression) -> Lookup:
    text = parser.source
    banded = parser.tokens[2].value.lower() == "bands"
    parser.position = 3
    keys = list(map(target.part, parser.parenthesized_list()))
    parser.expect_end()
    _type_of(target)
    for key in keys:
        type = _type_of(key)
        if column in columns_of(key) or not columns_of(key):
            raise fault(text, key.root.span, f"A key must name a column other than {column!r}.")
        if banded and (len(keys) > 1 or not (is_number(pa.nulls(0, type)) or pa.types.is_temporal(type))):
            raise fault(text, key.root.span, "bands(...) takes one number, date or time.")
    texts = tuple(key.text for key in keys)
    return Lookup(text=text, column=column, keys=texts, arrow_table=b"", banded=banded, declared=True)


def _derivation(parser: Parser, column: str, target: Expression) -> Derivation:
    text = parser.source
    for token in (token for token in parser.tokens[2:] if token[:2] == ("sign", "=")):
        raise fault(text, token.span, "A rule that starts with 'column =' derives it. To compare, write ==.")
    parser.position = 2
    formula = target.part(parser.expression())
    parser.expect_end()
    check_condition(target.part(parser.applied("==", target.root, target.root, formula.root)))
    if pa.types.is_null(_type_of(target)):
        raise fault(
            text, target.root.span, "This column is empty, so it has no type. Set one in a config file."
        )
    if column in columns_of(formula):
        raise fault(
            text, formula.root.span, f"{column!r} cannot be derived from itself. To compare, write ==."
        )
    condition = f"{quote_name(column)} == ({formula.text})"
    rule = Derivation(text=text, condition=condition, column=column, formula=formula, declared=True)
    rule.derive(pa.Table.from_batches([], target.schema))
    return rule


def _type_of(expression: Expression) -> pa.DataType:
    """Find an expression's type by evaluating it on no rows, which also checks it."""
    return evaluate(expression, pa.Table.from_batches([], expression.schema)).type


def _rounded(rule: Derivation, decimals: Mapping[str, int]) -> Derivation:
    if rule.column not in decimals:
        return rule
    root = rule.formula.root
    places = syntax.Constant(Fraction(decimals[rule.column]), root.span)
    return replace(rule, formula=rule.formula.part(syntax.Operation("round", (root, places), root.span)))


def _in_order(rules: Sequence[Derivation]) -> dict[str, Derivation]:
    """Sort derivations so that each follows those of its inputs."""
    by_column: dict[str, Derivation] = {}
    for rule in rules:
        if by_column.setdefault(rule.column, rule) is not rule:
            raise UsageError(f"two rules derive column {rule.column!r}. To compare, write == in one of them.")
    try:
        order = list(TopologicalSorter({r.column: r.inputs for r in rules}).static_order())
    except CycleError as cycle:
        names = ", ".join(map(repr, cycle.args[1][1:]))
        raise UsageError(f"columns {names} are derived from each other. Write == in one rule.") from None
    return {name: by_column[name] for name in order if name in by_column}


def _merged(groups: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Merge the groups that share a column."""
    merged: list[tuple[str, ...]] = []
    for group in groups:
        touching = [other for other in merged if set(other) & set(group)]
        names = dict.fromkeys(name for part in [*touching, group] for name in part)
        merged = [other for other in merged if other not in touching] + [tuple(names)]
    return merged
