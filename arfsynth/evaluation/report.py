"""The HTML page. Each section is a module, whose `section` yields nothing if it has nothing to say.

An evaluation as a file: JSON for programs, or one HTML page for people.
"""

import json
import os
from typing import Literal

from arfsynth.evaluation import page_fidelity as fidelity
from arfsynth.evaluation import page_laws as laws
from arfsynth.evaluation import page_limits as limits
from arfsynth.evaluation import page_overview as overview
from arfsynth.evaluation import page_people as people
from arfsynth.evaluation import page_privacy as privacy
from arfsynth.evaluation import page_provenance as provenance
from arfsynth.evaluation import page_regression as regression
from arfsynth.evaluation import page_utility as utility
from arfsynth.evaluation import result as tables
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.page import page
from arfsynth.evaluation.result import Evaluation
from arfsynth.io import replace_file

_SECTIONS = (
    overview.section,
    provenance.section,
    privacy.section,
    fidelity.section,
    laws.section,
    people.section,
    tables.section,
    utility.section,
    regression.section,
    limits.section,
)


def to_html(evaluation: Evaluation) -> str:
    sections = (section(evaluation) for section in _SECTIONS)
    return page("Evaluation of a synthetic table", evaluation.subject, wording.sizes(evaluation), sections)


def write_report(
    evaluation: Evaluation, path: str | os.PathLike[str], format: Literal["html", "json"] | None = None
) -> None:
    """Write the report; - is standard output. By default it is JSON if the name ends so, else HTML."""
    if format == "json" or (format is None and os.fspath(path).lower().endswith(".json")):
        text = json.dumps(evaluation.to_dict(), indent=2, allow_nan=False)
    else:
        text = to_html(evaluation)
    with replace_file(path) as file:
        file.write(f"{text}\n".encode(errors="replace"))  # A file's name need not be Unicode.
