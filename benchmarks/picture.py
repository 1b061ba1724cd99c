"""Draw real rows beside synthetic ones.

python benchmarks/picture.py TABLE OUT.png X,Y [X,Y]...
"""

import sys

from matplotlib.figure import Figure

from arfsynth import Synthesizer, read_table

POINTS = 6_000

if __name__ == "__main__":
    table, output, *pairs = sys.argv[1:]
    real = read_table(table).to_pandas()
    real_rows = real.sample(min(POINTS, len(real)), random_state=0)
    panels = {"Real": real_rows}
    for leaves, title in ("linked", "Linked leaves (default)"), ("gaussian", "Gaussian leaves (the paper's)"):
        panels[title] = Synthesizer(leaves=leaves, seed=1).fit(real).sample(len(real_rows), seed=2)
    figure = Figure(figsize=(10, 2.9 * len(pairs)), layout="constrained")
    grid = figure.subplots(len(pairs), len(panels), sharex="row", sharey="row", squeeze=False)
    for row, (x, y) in zip(grid, (pair.split(",") for pair in pairs), strict=True):
        for axes, rows, colour in zip(row, panels.values(), ("#333333", "#1f6fb4", "#c4692a"), strict=True):
            axes.scatter(rows[x], rows[y], s=3, alpha=0.3, color=colour, linewidths=0)
            axes.set(xlabel=x, xlim=real[x].quantile([0.001, 0.995]), ylim=real[y].quantile([0.001, 0.995]))
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel(y)
    for axes, title in zip(grid[0], panels, strict=True):
        axes.set_title(title)
    figure.savefig(output, dpi=110)
