"""Say in a report how its synthetic rows were made. It names columns and settings, and never the seed."""

from dataclasses import replace

from arfsynth.api.description import (
    describe_guarantee,
    describe_people,
    describe_rules,
    describe_size,
    describe_units,
)
from arfsynth.api.inspection import Inspection, inspect_model
from arfsynth.columns.scales import PLACEHOLDER
from arfsynth.core import __version__
from arfsynth.core.config import assignments
from arfsynth.core.errors import listed
from arfsynth.evaluation.result import Evaluation
from arfsynth.model.model import Model

_MOST_NAMES = 200


def add_provenance(evaluation: Evaluation, model: Model, *, fitted_here: bool) -> None:
    """Record how the model made the evaluated rows. If it came from a file, that is the user's word."""
    found = inspect_model(model)
    method = "its private fitter" if found.guarantee else "adversarial random forests"
    maker = f"arfsynth {__version__}, with {method}."
    claimed = "An arfsynth model that was named with --model. That it made these rows was not checked."
    evaluation.provenance = {
        "Made by": [maker if fitted_here else claimed, describe_size(found)],
        "Settings": _settings(found),
        **_privacy(found),
    }
    cautions = evaluation.cautions
    if copied := [name for name, table in found.tables.items() if table.copy]:
        cautions.append(f"The real rows of {listed(copied)} were copied, as the config asks.")
    tables = model.schema.tables.items() if found.tables else ()
    exempt = [
        f"{name}.{c}" for name, table in tables for c, own in table.overrides.items() if own.protect is False
    ]
    if found.guarantee:
        cautions.append(
            "This report is made from real rows, and is outside the guarantee of differential privacy. "
            "So is any choice that rests on it, such as whether to release the table."
        )
    elif not found.settings.protect:
        cautions.append("Protection was off, so identifiers, rare values and extremes can be real.")
    elif exempt := exempt + _exempt(found):
        cautions.append(f"Protection was off for {listed(exempt)}, whose rare values can be real.")


def _privacy(found: Inspection) -> dict[str, list[str]]:
    unit = {"Unit of privacy": [describe_people(found), *describe_units(found)]}
    if found.tables:
        return unit | {f"Table {name}": list(table.notes) for name, table in found.tables.items()}
    rules = {"Rules and laws": describe_rules(found) or ["None."]}
    if not found.guarantee:
        return unit | _protection(found) | rules
    types = listed([f"{column.name} ({column.type})" for column in found.columns], _MOST_NAMES)
    replaced = _protection(found)["Replaced"]
    return {
        "Guarantee": describe_guarantee(found.guarantee),
        "Types": [f"{types}."],
        "Replaced": replaced,
    } | rules


def _settings(found: Inspection) -> list[str]:
    # Percentiles do not bear on the rows, and rules have a heading of their own.
    changed = assignments(replace(found.settings, percentiles=True, rules=()))
    lines = [f"The defaults, but for {', '.join(changed)}." if changed else "The defaults."]
    if found.model and not found.guarantee:
        lines.append(
            f"At least {found.model.min_rows:,} real rows stand behind each distribution (min_rows)."
        )
    return lines


def _protection(found: Inspection) -> dict[str, list[str]]:
    """Say what became of the columns, in a sentence under each heading."""
    columns, k = found.columns, found.settings.k
    dropped = [name for name, own in (found.settings.columns or {}).items() if own.drop]
    replaced = [f"{c.name} ({c.identifier.replace('_', ' ')})" for c in columns if c.identifier]
    pooled = [
        f"{c.name} ({c.pooled:,} level{'s' * (c.pooled > 1)})"
        for c in columns
        if c.pooled > c.personal and not c.substitute
    ]
    groups = {
        "Left out": ("Dropped before fitting", dropped),
        "Replaced": ("Made-up values stand in for", replaced),
        "Pooled": (f"Levels rarer than k = {k} became {PLACEHOLDER.decode()} in", pooled),
        "Made up": (
            f"Levels rarer than k = {k} became made-up ones in",
            [c.name for c in columns if c.substitute],
        ),
        "Personal details": (
            "Frequent values that identify someone were left out of",
            [c.name for c in columns if c.personal],
        ),
        "Capped": (
            f"The most extreme values were pulled in until {k} share each end of",
            [c.name for c in columns if c.capped],
        ),
        "Not protected": ("Kept as they are", _exempt(found)),
    }
    return {
        title: [f"{what}: {listed(names, _MOST_NAMES)}." if names else "Nothing."]
        for title, (what, names) in groups.items()
        if names or title in ("Replaced", "Pooled", "Capped")
    }


def _exempt(found: Inspection) -> list[str]:
    return [column.name for column in found.columns if not found.settings.protects(column.name)]
