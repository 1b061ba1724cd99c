"""A fitted model: how its table is encoded, its forest, and what is usual for held-out rows."""

from arfsynth.density.density import Density
from arfsynth.density.encoding import Encoding

__all__ = ["Density", "Encoding"]
