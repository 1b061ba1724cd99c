"""An evaluation as a file: JSON for programs, or one HTML page for people."""

import json
import os
from typing import Literal

from arfsynth.evaluation.report.page import to_html
from arfsynth.evaluation.result import Evaluation
from arfsynth.tables import replace_file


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
