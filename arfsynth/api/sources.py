"""Learn whatever a source holds: one table, or related ones."""

from typing import cast

from arfsynth.api.fitting import fit, open_to_fit
from arfsynth.core.executors import SILENT, Progress, open_executor
from arfsynth.core.settings import Settings
from arfsynth.io import TableLike
from arfsynth.io.reader import DatasetLike, is_database
from arfsynth.model.model import DatabaseModel
from arfsynth.model.panel import AnyModel


def fit_any(
    subject: TableLike | DatasetLike, settings: Settings, progress: Progress = SILENT
) -> AnyModel | DatabaseModel:
    if is_database(subject, settings):
        from arfsynth.api.databases import fit_related  # One table needs none of it.

        return fit_related(cast(DatasetLike, subject), settings, progress)
    with open_to_fit(subject, settings) as source, open_executor(settings.jobs, settings.cluster) as executor:
        return fit(source, settings, executor, progress)
