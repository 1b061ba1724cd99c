"""Convert the plain tree of an older model file to the current format."""

from typing import Any

_CLASSES = {
    **{"Model": "Density", "Track": "Transition", "Plan": "TablePlan", "Parts": "TableParts"},
    **{"Ruler": "Grid", "AtomRuler": "AtomGrid", "MonthRuler": "MonthGrid"},
    **{"Cell": "ColumnPath", "Pick": "ReferenceModel", "Trait": "ParentFeature"},
    **{"Check": "CheckDefinition", "Relation": "TableDefinition"},
}


def upgrade(model: Any, version: int) -> Any:
    if version == 1:  # Its settings had an empty place for each of a run's.
        for name in ("seed", "jobs", "cluster"):
            del model["settings"][name]
    return _renamed(model) if version < 3 else model


def _renamed(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_renamed(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    plain = {key: _renamed(item) for key, item in plain.items()}
    if isinstance(name := plain.get("class"), str):
        is_sql = name == "Column" and "nullable" in plain
        plain["class"] = "ColumnDefinition" if is_sql else _CLASSES.get(name, name)
    return plain
