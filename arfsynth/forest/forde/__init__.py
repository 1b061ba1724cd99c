"""FORDE: the distribution inside each of ARF's leaves. Each kind of leaf is a `Family`."""

from typing import TYPE_CHECKING, TypeAlias

from arfsynth.forest.forde.evidence import Posterior
from arfsynth.forest.forde.gaussian import FAMILY as GAUSSIAN
from arfsynth.forest.forde.gaussian import GaussianLeaves
from arfsynth.forest.forde.kernel import FAMILY as KERNEL
from arfsynth.forest.forde.kernel import KernelLeaves
from arfsynth.forest.forde.leaves import Leaves
from arfsynth.forest.forde.linked import FAMILY as LINKED
from arfsynth.forest.forde.linked.leaves import LinkedLeaves
from arfsynth.forest.forde.mixture import MixtureLeaves, MixturePosterior

__all__ = ["FAMILIES", "AnyLeaves", "Posterior", "posterior_of"]

FAMILIES = {"linked": LINKED, "gaussian": GAUSSIAN, "kernel": KERNEL}
# Only the private fitter makes a mixture, so `leaves` cannot name one.
_POSTERIORS = {f.leaves: f.posterior for f in FAMILIES.values()} | {MixtureLeaves: MixturePosterior}

if TYPE_CHECKING:
    AnyLeaves: TypeAlias = Leaves
else:  # The model file builds only the classes that a type hint names.
    AnyLeaves = LinkedLeaves | GaussianLeaves | KernelLeaves | MixtureLeaves


def posterior_of(leaves: Leaves) -> type[Posterior]:
    return _POSTERIORS[type(leaves)]
