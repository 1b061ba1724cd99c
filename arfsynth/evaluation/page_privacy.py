"""The page's section on privacy."""

from arfsynth.core.notebook import Elements, flag, table, tag
from arfsynth.evaluation import page_plots as plots
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.page_figures import metrics_table
from arfsynth.evaluation.result import Evaluation


def section(evaluation: Evaluation) -> Elements:
    yield tag("h2", "Privacy")
    yield tag(
        "p",
        "Any realistic table resembles real people somewhat. So each figure stands beside a baseline: the "
        "same figure for held-out rows, which are real people whom the synthesizer never saw. The warning "
        "sign is a gap between the two.",
    )
    yield tag(
        "p",
        "Singling out, linkability and inference are the three risks named in the Article 29 Working Party's "
        "Opinion 05/2014. Each is an attack with the synthetic table on the people in the training rows, and "
        "its baseline is the same attack on held-out people. For membership, 0.5 is a blind guess.",
    )
    yield metrics_table(evaluation, "Privacy")
    if evaluation.distances:
        yield tag("h3", "Distance to the closest training row")
        yield tag("p", "Copies pile up at the left. One unequal category counts as a distance of 1.")
        yield plots.legend("Held-out")
        yield plots.histogram(evaluation.distances, "Distances to the closest training row", width=900)
    if evaluation.identifiers:
        yield tag("h3", "Identifiers and free text")
        yield tag(
            "p",
            "These columns are left out of every other figure and plot. A common name, or a key in a crowded "
            "format such as a row number, can coincide with a real one by chance.",
        )
        yield table(
            (*wording.IDENTIFIER_HEADER, ""),
            ([*wording.identifier_cells(each), flag(each.flagged)] for each in evaluation.identifiers),
        )
