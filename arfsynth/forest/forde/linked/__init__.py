"""Linked leaves: in each ARF leaf, a chain of *link trees* that predict each column from the earlier ones.

A link tree's leaves are called *tips*, to tell them from ARF's. `eta` is the value of its linear predictor.
"""

from arfsynth.forest.forde.family import Family
from arfsynth.forest.forde.linked.fitting import affordable_trees, fit_linked, plan_linked
from arfsynth.forest.forde.linked.leaves import LinkedLeaves
from arfsynth.forest.forde.linked.posterior import LinkedPosterior
from arfsynth.forest.forde.linked.tilting import match_moments

FAMILY = Family(
    LinkedLeaves,
    fit_linked,
    LinkedPosterior,
    default_trees=8,
    defaults=plan_linked,
    match_moments=match_moments,
    affordable_trees=affordable_trees,
)
