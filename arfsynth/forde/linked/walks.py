"""Walk rows along their leaves' chains when some of their cells are fixed, or confined to regions.

A free cell is drawn from its tip. A fixed one multiplies the row's weight by its probability there. A
confined one is drawn from the part of its tip in the region, and multiplies the weight by that part's mass.
"""

import math

import numpy as np

from arfsynth.arrays import Codes, Floats, Ints
from arfsynth.forde.evidence import FIRST_REGION, FREE, Shares
from arfsynth.forde.linked.chains import Chains, reach
from arfsynth.forde.linked.curves import curve_mass
from arfsynth.forde.linked.links import FLOOR, Link, draw_codes, score_codes
from arfsynth.forde.linked.tips import WHOLE
from arfsynth.runtime.kernels import allocating_subroutine, kernel, subroutine
from arfsynth.runtime.streams import State, uniform


@kernel
def walk_rows(
    chains: Chains,
    leaf: int,
    steps: int,
    first_row: int,
    cells: Ints,  # (columns, count)
    shares: Shares,
    redraw: bool,
    codes: Codes,  # (columns + 1, rows)
    log_weights: Floats,  # (rows,)
    state: State,
) -> None:
    """Take a run of rows, with these `cells`, some steps along one chain. Without `redraw`, only weigh."""
    count = cells.shape[1]
    # The free cells are listed at the front of `rows`, and the fixed ones at the back.
    rows, weights = np.empty(count, np.int32), log_weights[first_row:]
    variates, probabilities = np.empty(count), np.empty(count)
    for step in range(steps):
        column, free, fixed = chains.order[leaf, step], 0, count
        link = reach(chains, leaf * chains.order.shape[1] + step, codes, first_row, count, np.bool_(False))
        drawn = codes[column, first_row:]
        for row in range(count):
            cell = cells[column, row]
            if cell == FREE:
                rows[free], variates[free] = row, uniform(state)
                free += 1
            elif cell < FIRST_REGION:
                fixed -= 1
                rows[fixed], drawn[row] = row, cell
        if free < fixed:
            _confine(link, cells[column], shares, redraw, state, drawn, weights)
        if redraw:
            draw_codes(link, rows[:free], variates, drawn)
        score_codes(link, rows[fixed:], drawn, probabilities)
        for row in rows[fixed:]:
            weights[row] += math.log(probabilities[row])


@allocating_subroutine
def _confine(
    link: Link,
    cells: Ints,  # (rows,)
    shares: Shares,
    redraw: bool,
    state: State,
    codes: Codes,  # (rows,)
    log_weights: Floats,  # (rows,)
) -> None:
    """Weigh and draw the confined cells.

    A tip's *items* are its entries, and then the runs of codes that are alike in the region and the tilt.
    """
    first_entry, entry_codes, entry_ends, curves, edges, _, cuts, bands, tips, _, _, factors = link
    of_bin, run_stop = shares
    running, first_code, stop_code = np.empty(512), np.empty(512, np.int64), np.empty(512, np.int64)
    size, is_tilted = len(edges) - 1, factors.shape[1] > 0
    for row in range(len(tips)):
        if cells[row] < FIRST_REGION:
            continue
        region, tip = cells[row] - FIRST_REGION, np.uint32(tips[row])
        total, items, end = 0.0, 0, 0.0
        for entry in range(first_entry[tip], first_entry[tip + 1]):
            own = entry_codes[entry]
            mass = (entry_ends[entry] - end) * ((1 - FLOOR) / WHOLE) * of_bin[region, own]
            total += mass * factors[row, bands[own]] if is_tilted else mass
            running[items], first_code[items], stop_code[items] = total, own, own + 1
            items, end = items + 1, float(entry_ends[entry])
        code, rest = 0, (1 - FLOOR) * (1 - end / WHOLE) if len(curves) else 0.0
        while code < size:
            stop = min(run_stop[region, code], size)
            if of_bin[region, code] > 0:
                stop = min(stop, cuts[bands[code] + 1]) if is_tilted else stop
                total += of_bin[region, code] * _smooth(link, row, rest, code, stop)
                running[items], first_code[items], stop_code[items] = total, code, stop
                items += 1
            code = stop
        log_weights[row] += math.log(total) if total > 0 else -math.inf
        if not (redraw and total > 0):
            continue
        variate, item = uniform(state) * total, 0
        while running[item] < variate and item < items - 1:
            item += 1
        code, stop = first_code[item], stop_code[item]
        while stop - code > 1:
            middle = (code + stop) // 2
            below, above = _smooth(link, row, rest, code, middle), _smooth(link, row, rest, middle, stop)
            code, stop = (code, middle) if uniform(state) * (below + above) < below else (middle, stop)
        codes[row] = code


@subroutine
def _smooth(link: Link, row: int, rest: float, code: int, stop: int) -> float:
    """What a row's floor and curve give to a run of codes in one band. The curve has the share `rest`."""
    mass = FLOOR * (link.marginal[stop] - link.marginal[code])
    if rest > 0 and mass > 0:
        rest *= link.factors[row, link.bands[code]] if link.factors.shape[1] else 1.0
        low, high = link.edges[code], link.edges[stop]
        mass += rest * curve_mass(link.curves, link.tips[row], link.guides[row], low, high)
    return float(mass)
