"""The page's section on fidelity."""

from xml.etree.ElementTree import Element

from arfsynth.core.notebook import Elements, tag
from arfsynth.evaluation import page_plots as plots
from arfsynth.evaluation.fidelity import Divergence
from arfsynth.evaluation.histograms import Histogram
from arfsynth.evaluation.page_figures import metrics_table
from arfsynth.evaluation.result import Evaluation

_MOST_COLUMNS = 60
_MOST_GIVEAWAYS = 8


def section(evaluation: Evaluation) -> Elements:
    yield tag("h2", "Fidelity")
    yield tag(
        "p",
        "Distances run from 0 % (the same) to 100 % (nothing in common), and their baseline is what chance "
        "alone gives with this many rows. The detector scores 0.5 if it guesses, and 1 if it never errs.",
    )
    yield metrics_table(evaluation, "Fidelity")
    if evaluation.giveaways:
        yield tag("h3", "Columns that give the synthetic rows away")
        yield tag("p", "The AUC that the detector loses when a column is scrambled.")
        yield plots.ranking(dict(list(evaluation.giveaways.items())[:_MOST_GIVEAWAYS]))
    worst = sorted(evaluation.columns, key=lambda column: -column.excess)[:_MOST_COLUMNS]
    shows_all = len(worst) == len(evaluation.columns)
    yield tag("h3", "Each column" if shows_all else f"The {len(worst)} worst columns")
    yield tag(
        "p", "The least faithful come first, each with its distance. The outermost bars are open-ended."
    )
    yield plots.legend("Real")
    yield tag("div.columns", *(_column(each, evaluation.histograms[each.name]) for each in worst))
    if evaluation.pairs:
        yield tag("h3", "Pairs of columns")
        yield tag("p", "The distance beyond chance, in percentage points. Darker is worse; blank is below 1.")
        yield plots.heatmap(list(evaluation.histograms), evaluation.pairs)


def _column(divergence: Divergence, found: Histogram) -> Element:
    name, (real, synthetic) = divergence.name, found.missing
    if len(found.real) < 2 and found.levels in ((), ("(other)",)):
        plot = tag("p.faint", "Too few different or common values to plot.")
    else:
        plot = plots.level_bars(found) if found.levels else plots.histogram(found, f"Histogram of {name}")
    missing = tag("small", f"Missing: {100 * real:.1f} % real, {100 * synthetic:.1f} % synthetic")
    caption = tag("figcaption", tag("b", name), tag("small", f"{divergence.distance:.1f} %"))
    return tag("figure", caption, plot, missing if real or synthetic else None)
