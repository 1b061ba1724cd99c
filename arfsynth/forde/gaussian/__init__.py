"""Gaussian leaves, the paper's: a truncated Gaussian for a number, and smoothed counts for the rest."""

from dataclasses import replace

from arfsynth.forde.gaussian.fitting import fit_gaussian
from arfsynth.forde.gaussian.leaves import GaussianLeaves
from arfsynth.forde.gaussian.posterior import GaussianPosterior
from arfsynth.forde.kernel import FAMILY as KERNEL_FAMILY

FAMILY = replace(
    KERNEL_FAMILY, leaves=GaussianLeaves, fit=fit_gaussian, posterior=GaussianPosterior, needs_positions=True
)
