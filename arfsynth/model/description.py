"""Describe in words what is made of each related table, and find those that look like catalogues."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from arfsynth.io.schema import Schema
from arfsynth.model.laws import via_text
from arfsynth.model.model import TableModel

_PERSONAL_KINDS = {"email", "phone", "card", "iban", "account", "ip", "first_name", "last_name", "address"}


class Description(NamedTuple):
    """The tables whose rows k counts, some lines about each table, and those that might be copied."""

    unit: list[str]
    tables: dict[str, list[str]]
    catalogues: list[str]


def describe_tables(schema: Schema, models: Mapping[str, TableModel]) -> Description:
    plans = [model.plan for model in models.values() if model.rows]
    tops = [plan.top for plan in plans if plan.is_personal] or [p.top for p in plans if p.owner is not None]
    lines = {name: list(_lines(schema, name, models[name])) for name in schema.tables}
    return Description(list(dict.fromkeys(tops)), lines, _catalogues(schema, models, set(tops)))


def _lines(schema: Schema, name: str, model: TableModel) -> Iterator[str]:
    plan, references = model.plan, schema.tables[name].references
    if plan.kind == "copied" or not model.rows:
        yield "copied as it is" if model.rows else "empty"
        return
    if plan.kind == "made up":
        few = "too few rows" if plan.top == name else f"its rows belong to too few of {plan.top}"
        yield f"made up from its types and formats: {few} to learn from"
    elif plan.owner is None:
        yield "learned; k counts its rows"
    else:
        order = f", in order of {model.order}" if model.order else ""
        yield f"learned given {references[plan.owner].parent}{order}; k counts rows of {plan.top}"
    for pick in model.picks:
        columns = ", ".join(references[pick.reference].columns)
        if pick.reference in plan.deferred:
            yield (
                f"{columns} forms a tree" if pick.is_tree else f"{columns} closes a cycle, and is filled last"
            )
        elif pick.via:
            yield via_text(schema, name, pick.reference, pick.via)
    yield from (copy.text(schema, name) for copy in model.copies)
    yield from (
        each.text(schema, name) for each in model.aggregates if each.name in schema.tables[name].columns
    )


def _catalogues(schema: Schema, models: Mapping[str, TableModel], tops: set[str]) -> list[str]:
    """List the tables of things that many rows choose from, those above them, and the links between them."""
    parents = {
        name: {each.parent for each in table.references} - {name} for name, table in schema.tables.items()
    }
    picks = [(name, pick) for name, model in models.items() for pick in model.picks if model.rows]
    picked = {schema.tables[name].references[pick.reference].parent for name, pick in picks}
    one_each = {
        schema.tables[name].references[pick.reference].parent
        for name, pick in picks
        if pick.is_one_to_one and models[name].plan.top in tops
    }
    things: list[str] = []
    for name, model in models.items():
        kinds = {filler.format.kind for filler in model.fillers if filler.format}
        is_private = model.plan.top in tops or name in one_each or kinds & _PERSONAL_KINDS
        if model.rows and not is_private and parents[name] <= set(things):
            things.append(name)
    for name in reversed(list(models)):
        picked |= parents[name] if name in picked else set()
    links = {name for name in things if len(parents[name]) > 1 and parents[name] <= picked}
    return [name for name in things if name in picked | links and models[name].plan.kind != "copied"]
