"""Open the plain tree of a model file of an earlier format, as a model of this one."""

from dataclasses import dataclass, replace
from typing import Any

from arfsynth.columns.column import Column
from arfsynth.core.settings import ModelSettings
from arfsynth.density.density import Calibration, Density
from arfsynth.io.layout import Layout
from arfsynth.io.schema import ONE_TABLE
from arfsynth.model.children import Children
from arfsynth.model.model import Model, TableParts
from arfsynth.model.plain import from_plain
from arfsynth.model.units import PEOPLE, split_models, split_schema

_CLASSES = {
    "DatabaseModel": "Model",
    "Model": "Density",
    "Settings": "ModelSettings",
    "Track": "Transition",
    "Ruler": "Grid",
    "AtomRuler": "AtomGrid",
    "MonthRuler": "MonthGrid",
    "Plan": "TablePlan",
    "Parts": "TableParts",
    "Cell": "ColumnPath",
    "Pick": "ReferenceModel",
    "Trait": "ParentFeature",
    "Check": "CheckDefinition",
    "Relation": "TableDefinition",
}
_FIELDS = {
    "Children": {"tracks": "transitions"},
    "Stage": {"model": "density"},
    "Steps": {"ruler": "grid"},
    "Parts": {"wishes": "classes"},
    "Pick": {"traits": "features"},
    "TableModel": {
        "of_owner": "owner_features",
        "of_picks": "picked_features",
        "of_row": "row_features",
        "children_each": "mean_children",
    },
}


@dataclass(frozen=True)
class Panel:
    """How format 2 stored a table with several rows per person."""

    settings: ModelSettings
    rows: int
    units: int
    layout: Layout
    parent: Density
    columns: tuple[Column, ...]
    children: Children
    calibrations: tuple[Calibration, ...] = ()


def upgrade(plain: Any, version: int) -> Model:
    """Formats 1 and 2 stored a plain table as its density, and people's rows as a `Panel`."""
    if version == 1:  # Its settings had an empty place for each of a run's.
        for name in ("seed", "jobs", "cluster"):
            del plain["settings"][name]
    old: Density | Panel | Model = from_plain(Density | Panel | Model, _renamed(plain))  # type: ignore[arg-type]
    if not isinstance(old, Panel):
        return Model.of_density(old) if isinstance(old, Density) else old
    schema = split_schema(old.parent.layout, old.layout, old.settings)
    people, rows = split_models(schema, old.units, old.rows).values()
    parts = TableParts(values=old.children)
    rows = replace(rows, parts=parts, columns=old.columns, calibrations=old.calibrations)
    return Model(old.settings, schema, {PEOPLE: replace(people, density=old.parent), ONE_TABLE: rows})


def _renamed(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_renamed(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    name = plain["class"] if isinstance(plain.get("class"), str) else ""
    renamed = {_FIELDS.get(name, {}).get(key, key): _renamed(item) for key, item in plain.items()}
    if name == "Column" and "nullable" in plain:
        return renamed | {"class": "ColumnDefinition"}
    return renamed | {"class": _CLASSES[name]} if name in _CLASSES else renamed
