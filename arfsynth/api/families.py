"""From related tables to a model, and from that to synthetic tables."""

import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from arfsynth.api.fitting import fit_surveyed, survey_table
from arfsynth.columns.identifiers import check_locale
from arfsynth.columns.scales import cast_exactly
from arfsynth.core.arrays import Ints
from arfsynth.core.errors import UsageError
from arfsynth.core.executors import SILENT, Executor, Progress
from arfsynth.core.settings import Settings
from arfsynth.density import Density
from arfsynth.io import Source
from arfsynth.io.schema import Dataset
from arfsynth.model.description import Description as Description
from arfsynth.model.description import describe
from arfsynth.model.fitting import fit_tables, outline_tables, warn_of_orphans
from arfsynth.model.generating import generate_tables
from arfsynth.model.model import DatabaseModel
from arfsynth.model.tables import LinkedTables


def fit_database(
    database: Dataset,
    settings: Settings,
    executor: Executor,
    progress: Progress = SILENT,
    *,
    rows: Mapping[str, int] | None = None,
) -> DatabaseModel:
    """`rows` are the sizes of the whole, if `database` is what is left of it without a holdout."""

    def learn(table: Source, own: Settings, context: Collection[str], units: Ints | None) -> Density:
        surveyed = survey_table(table, own, executor, SILENT, context=context, units=units)
        return fit_surveyed(surveyed, own, executor, SILENT)

    check_locale(settings.locale)
    return fit_tables(database, settings, learn, progress, rows)


def describe_database(subject: Dataset | DatabaseModel, settings: Settings | None = None) -> Description:
    """What a model has made of each table, or what it would."""
    if isinstance(subject, DatabaseModel):
        return describe(subject.schema, subject.tables)
    tables = LinkedTables.join(subject)
    warn_of_orphans(tables)
    return describe(subject.schema, outline_tables(tables, settings or Settings()))


def generate_database(
    model: DatabaseModel, scale: float, seed: int | None, progress: Progress = SILENT
) -> Iterator[tuple[str, pa.Table]]:
    """Table after table, each in at least one batch."""
    if not (scale > 0 and math.isfinite(scale)):
        raise UsageError(f"the scale must be a number above 0, not {scale}.")
    with tempfile.TemporaryDirectory(prefix="arfsynth-") as folder:
        tables = generate_tables(model, scale, np.random.SeedSequence(seed), Path(folder), progress)
        for name, source in tables.sources.items():
            schema = source.schema
            if not source.rows:
                yield name, schema.empty_table()
            for part in source.parts():
                columns = zip(part.read().columns, schema.types, strict=True)
                yield (
                    name,
                    pa.table(
                        [cast_exactly(cells.combine_chunks(), type) for cells, type in columns], schema=schema
                    ),
                )
