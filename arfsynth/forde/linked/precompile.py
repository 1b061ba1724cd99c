"""Run as a program, this puts the kernels that draw and score rows into the compile cache."""

import numpy as np

from arfsynth.forde.linked.chains import Chains, follow
from arfsynth.forde.linked.tilts import Tilts


def precompile() -> None:
    """Follow a chain of no links, whose arrays have the types and dimensions of a real one's."""
    ints, longs, codes = np.empty(0, np.int32), np.empty(0, np.int64), np.empty((0, 0), np.uint8)
    singles, floats = np.empty(0, np.float32), np.empty(0)
    chains = Chains(
        order=ints[None],
        scores=singles[None],
        intercepts=floats,
        first_term=longs,
        term_columns=ints,
        term_codes=ints,
        term_weights=singles,
        first_split=longs,
        splits=ints[None],
        subsets=codes,
        first_tip=longs,
        first_entry=longs,
        entry_codes=codes.ravel(),
        entry_ends=np.empty(0, np.uint16),
        first_curve=longs,
        curves=singles[None],
        first_edge=longs,
        edges=singles,
        marginals=floats,
        tilts=Tilts.none(0).arrays(),
    )
    follow(chains, 0, np.empty(0, bool), 0, 0, codes, np.zeros(1, np.uint64), floats[None])


if __name__ == "__main__":
    precompile()
