"""Open a job's input, and deliver its output to a file, a database or Python."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias, cast

import pyarrow as pa

from arfsynth.api.usage import refuse_conflicts
from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.executors import SILENT, Executor, Progress, open_executor
from arfsynth.core.settings import ExecutorSettings, ReadSettings, WriteSettings
from arfsynth.density.density import Density
from arfsynth.io.keys import require_tables
from arfsynth.io.layout import Layout
from arfsynth.io.output import check_output
from arfsynth.io.reader import DatasetLike, TableLike, is_database, open_dataset, open_table
from arfsynth.io.schema import ONE_TABLE, Dataset, Schema
from arfsynth.io.source import Source
from arfsynth.io.sql import is_sql_output
from arfsynth.io.stored import as_stored, can_copy
from arfsynth.io.writer import Destination, as_table, check_delivery, check_kind, conformed, open_delivery
from arfsynth.model.aliases import aliases_of, real_layout, real_schema, rename_source, with_aliases
from arfsynth.model.arrays import Arrays
from arfsynth.model.generating import Stream
from arfsynth.model.model import Model
from arfsynth.model.scoring import fill_by_laws, root_evidence

Output: TypeAlias = Stream | dict[str, Stream]
"""One table, or all of a database's by name."""


class Input(NamedTuple):
    """What a job reads, if anything. With a database's model, `settings.table` chooses a table."""

    data: DatasetLike | None
    settings: ReadSettings


class Run(NamedTuple):
    """Where a job runs. Its input and its temporary files last until `cleanup` ends."""

    executor: Executor
    cleanup: ExitStack
    progress: Progress = SILENT
    verbatim: bool = False
    """Whether CSV cells that are only copied may stay text."""


class Job(Protocol):
    """What is asked of a model."""

    stage: ClassVar[str]

    def start(self, model: Model, given: Input, run: Run) -> Output:
        """Refuse what cannot be done. The work happens as the output is read."""


@contextmanager
def open_run(settings: ExecutorSettings, progress: Progress = SILENT) -> Iterator[Run]:
    with ExitStack() as cleanup, open_executor(settings.jobs, settings.cluster) as executor:
        yield Run(executor, cleanup, progress)


@dataclass(frozen=True)
class Target:
    """Where output goes. No input may be replaced, and a model's SQL runs in full only if it is `trusted`."""

    path: str
    writing: WriteSettings
    inputs: Sequence[object]
    cluster: str | None = None
    trusted: bool = True

    def check(self, schema: Schema | None = None) -> None:
        """Refuse, before the work starts, what could not be written: one table, or those of a schema."""
        if schema is None:
            check_delivery(self.path, self.inputs, self.writing, self.cluster)
            return
        check_kind(self.path)
        if Path(self.path).is_file():
            check_output(self.path, self.inputs)
        self._destination(schema).check()

    def write(self, output: Output, schema: Schema, stage: str, progress: Progress) -> None:
        """Write all the batches, or nothing."""
        if isinstance(output, dict):
            self._destination(schema).write(named_batches(output))
            return
        if not schema.is_one_table:
            self._destination(schema).refuse_source()
        delivery = open_delivery(self.path, output.schema, output.layout, self.writing, self.cluster)
        with delivery as (prepare, accept):
            for batch in progress.track(output.batches(prepare), stage):
                accept(batch)

    def named(self, table: str | None) -> Self:
        """Name a single table in an output database after its source, unless it has a name."""
        return replace(self, writing=replace(self.writing, output_table=self.writing.output_table or table))

    def copies(self, count: int | None) -> list[Self]:
        """Number the outputs of so many copies, as in rows-1.csv.gz. Without a count, there is just this."""
        if count is None:
            return [self]
        name = re.fullmatch(r"(?i)(.*?[^/.][^/]*?)((?:\.[a-z]\w*)?(?:\.(?:gz|bz2|xz|zst))?/?)", self.path)
        if not name or self.path == "-" or "://" in self.path or self.path.startswith("/dev/"):
            raise UsageError("--copies writes numbered files or folders. Give -o the name of one.")
        paths = [f"{name[1]}-{number:0{len(str(count))}}{name[2]}" for number in range(1, count + 1)]
        stem = Path(name[1])
        numbered = set(stem.parent.glob(f"{escape(stem.name)}-[0-9]*{name[2]}"))
        if stale := listed(sorted(map(str, numbered.difference(map(Path, paths))))):
            warn(f"these are not of this run, so do not pool them with its copies: {stale}.")
        return [replace(self.named(stem.name), path=path) for path in paths]

    def _destination(self, schema: Schema) -> Destination:
        return Destination(self.path, real_schema(schema), self.writing, self.trusted, self.inputs)


def write_job(
    job: Job, model: Model, given: Input, target: Target, settings: ExecutorSettings, progress: Progress
) -> None:
    """Run a job to a file or a database."""
    if model.schema.is_one_table:
        target.check()
    verbatim = target.writing.is_csv(target.path) and not is_sql_output(target.path)
    with open_run(settings, progress) as run:
        output = job.start(model, given, run._replace(verbatim=verbatim))
        if not model.schema.is_one_table:
            target = target.named(given.settings.table)
            target.check(model.schema if isinstance(output, dict) else None)
        target.write(output, model.schema, job.stage, progress)


def named_batches(streams: Mapping[str, Stream]) -> Iterator[tuple[str, pa.Table]]:
    """Yield table after table, with its name."""
    return ((name, batch) for name, stream in streams.items() for batch in table_batches(stream))


def stored_batches(output: Output, schema: Schema) -> Iterator[Any]:
    """Yield Arrow tables with their columns as the source stored them, and names if there are several."""
    if isinstance(output, dict):
        schema = real_schema(schema)
        return ((name, conformed(schema, name, rows, flat=False)) for name, rows in named_batches(output))
    return (as_stored(batch, output.layout) for batch in table_batches(output))


def collect(batches: Iterable[Any], convert: Callable[[pa.Table], Any]) -> Any:
    """Gather `stored_batches` into one table, or into a dict of them."""
    pieces: dict[str | None, list[pa.Table]] = {}
    for batch in batches:
        name, rows = batch if isinstance(batch, tuple) else (None, batch)
        pieces.setdefault(name, []).append(rows)
    tables = {name: convert(pa.concat_tables(own)) for name, own in pieces.items()}
    return tables.get(None, tables)


def table_batches(stream: Stream) -> Iterator[pa.Table]:
    """Yield a table's rows, in at least one batch."""
    batch = None
    for batch in stream.batches(as_table):
        yield batch.cast(stream.schema)
    if batch is None:
        yield stream.schema.empty_table()


class RealTable(NamedTuple):
    """Real rows to score or to fill. A root's `model` is that of the table alone."""

    model: Model
    name: str
    dataset: Dataset
    verbatim: bool = False
    """Whether cells that are only copied can stay as they were written."""
    evidence: Arrays | None = None
    """A root's hidden columns, if the whole database is at hand to fill its gaps."""

    @property
    def source(self) -> Source:
        return self.dataset.sources[self.name]

    @property
    def layout(self) -> Layout:
        """The model's."""
        return self.model.schema.tables[self.name].layout

    @property
    def density(self) -> Density | None:
        """Set if its rows are independent of each other."""
        return self.model.tables[self.name].density

    def require(self, names: Sequence[str]) -> None:
        """Refuse rows that lack any of these columns."""
        present = set(self.source.schema.names)
        if absent := [name for name in names if name not in present]:
            hint = suggest(absent[0], present.difference(names))
            lacking = f"column{'s' * (len(absent) > 1)} {listed(map(repr, absent))}"
            raise DataError(f"{self.source.name} lacks the model's {lacking}.{hint}")


def open_real(
    model: Model, given: Input, run: Run, filled: Collection[str] | None = None
) -> RealTable | dict[str, RealTable]:
    """Open a lone table, the chosen one of a database, or else all. A file alone is taken for the people.

    With `filled`, laws between tables fill the gaps in those columns, or if it is empty in all.
    """
    data, reading = given
    assert data is not None
    whole = replace(reading, table=None)
    is_whole = not model.schema.is_one_table and is_database(data, whole)
    name = ONE_TABLE if model.schema.is_one_table else reading.table or (None if is_whole else model.people)
    require_tables(filter(None, [name]), model.tables)
    if name and (model.schema.is_one_table or (model.tables[name].density and not isinstance(data, Mapping))):
        source = open_like(data, reading, model.schema.tables[name].layout, run)
        return _alone(model, name, source)._replace(verbatim=can_copy(source.layout, run.verbatim))
    refuse_conflicts(child=name or "a database", parents=is_whole)
    opened = open_dataset(data, whole, run.progress, like=real_schema(model.schema))
    dataset = with_aliases(run.cleanup.enter_context(opened), like=model.schema)
    dataset = dataset if filled is None else fill_by_laws(model, dataset, filled)
    tables = {
        each: _alone(model, each, source) if model.tables[each].density else RealTable(model, each, dataset)
        for each, source in dataset.sources.items()
    }
    for each, evidence in root_evidence(model, dataset) if filled is not None else ():
        tables[each] = tables[each]._replace(evidence=evidence)
    return tables[name] if name else tables


def open_like(data: DatasetLike, reading: ReadSettings, like: Layout | None, run: Run) -> Source:
    """Open a table with the types and the aliases of one of a model's."""
    opened = open_table(cast(TableLike, data), reading, like=like and real_layout(like))
    return rename_source(run.cleanup.enter_context(opened), aliases_of(like))


def _alone(model: Model, name: str, source: Source) -> RealTable:
    model = model if model.schema.is_one_table else model.of_root(name)
    return RealTable(model, ONE_TABLE, Dataset(source.name, model.schema, {ONE_TABLE: source}))
