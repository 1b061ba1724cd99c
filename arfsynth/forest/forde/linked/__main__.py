"""Compile the kernels that a first fit needs once its trees are grown, while it compiles the grower."""

import gc

import numpy as np

from arfsynth.forest.forde.linked.chains import draw_link, fill_factors, reach, score_codes
from arfsynth.forest.forde.linked.curves import align_edges, fit_curves
from arfsynth.forest.forde.linked.leaves import LinkedLeaves
from arfsynth.forest.trees import Trees


def precompile() -> None:
    """Take no rows through a link of one code, whose arrays have the types and dimensions of a real one's."""
    ints, singles, codes, ends = (np.empty(0, dtype) for dtype in ("i4", "f4", "u1", "u2"))
    zero, eta, one = np.zeros(1, np.int32), np.zeros(1, np.float32), np.ones(1)
    curves, _ = fit_curves(zero, zero, eta, one)
    align_edges(curves, zero, eta, one, one, np.random.default_rng(0))
    head = zero[None], singles[None], one, zero, ints, ints, singles, Trees.stump()
    chains = LinkedLeaves(*head, zero, codes, ends, zero, curves, zero + 2, eta.repeat(2), np.ones(2)).chains
    link = reach(chains, 0, codes[None], 0, 0, True)
    fill_factors(chains.tilts, 0, codes[None], 0, link)
    score_codes(link, ints, codes, one)
    draw_link(link, np.zeros(1, np.uint64), codes)


if __name__ == "__main__":
    gc.disable()  # The compiler makes millions of objects, and the process ends soon.
    precompile()
