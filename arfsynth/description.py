"""A model in words."""

from collections.abc import Sequence

from arfsynth.columns.categories import PLACEHOLDER, CategoryScale
from arfsynth.columns.column import Column
from arfsynth.model import Model

_STOPS = {
    "converged": "the accuracy reached 0.5 + delta",
    "no longer falling": "the accuracy no longer fell",
    "cap on rounds": "it reached the cap on rounds",
}
_MOST_NAMES = 12


def describe_fit(model: Model) -> list[str]:
    """A few lines on the forest, its rounds and its protection."""
    trees, leaves = len(model.forest.trees), len(model.forest.leaf_rows)
    return [
        f"Learned {model.rows:,} rows × {len(model.layout.schema)} columns: "
        f"{trees} trees with {leaves:,} {model.settings.leaves} leaves.",
        *(
            f"Round {n}: out-of-bag accuracy {accuracy:.3f}"
            for n, accuracy in enumerate(model.rounds.accuracies)
        ),
        f"ARF stopped because {_STOPS[model.rounds.stop]}.",
        *describe_protection(model.columns, model.settings.protect, model.settings.k),
    ]


def describe_protection(columns: Sequence[Column], protect: bool, k: int) -> list[str]:
    """What was kept out of the model, a line for each kind."""
    groups = {
        "Replaced by fresh values": [f"{c.name} ({c.identifier.kind})" for c in columns if c.identifier],
        f"Levels in fewer than {k} rows pooled as {PLACEHOLDER.decode()}": [
            f"{c.name} ({c.scale.pooled:,})"
            for c in columns
            if isinstance(c.scale, CategoryScale) and c.scale.pooled
        ],
        "Extremes capped": [c.name for c in columns if c.capped],
    }
    lines = [f"{title}: {_listed(names)}." for title, names in groups.items() if names]
    return lines or ["Found nothing to protect." if protect else "Protection is off."]


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")
