"""The kinds of leaf."""

from typing import TYPE_CHECKING, TypeAlias

from arfsynth.forde.gaussian import FAMILY as GAUSSIAN
from arfsynth.forde.gaussian.leaves import GaussianLeaves
from arfsynth.forde.kernel import FAMILY as KERNEL
from arfsynth.forde.kernel.leaves import KernelLeaves
from arfsynth.forde.leaves import Leaves
from arfsynth.forde.linked import FAMILY as LINKED
from arfsynth.forde.linked.leaves import LinkedLeaves
from arfsynth.forde.mixture.leaves import MixtureLeaves
from arfsynth.forde.mixture.posterior import MixturePosterior
from arfsynth.forde.posterior import Posterior

FAMILIES = {"linked": LINKED, "gaussian": GAUSSIAN, "kernel": KERNEL}
# Only the private fitter makes a mixture, so `leaves` cannot name one.
_POSTERIORS = {f.leaves: f.posterior for f in FAMILIES.values()} | {MixtureLeaves: MixturePosterior}

if TYPE_CHECKING:
    AnyLeaves: TypeAlias = Leaves
else:  # The model file builds only the classes that a type hint names.
    AnyLeaves = LinkedLeaves | GaussianLeaves | KernelLeaves | MixtureLeaves


def posterior_of(leaves: Leaves) -> type[Posterior]:
    return _POSTERIORS[type(leaves)]
