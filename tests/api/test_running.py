"""A job gives the same table to a file and to Python, and is refused before anything is written."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arfsynth.api.generating import Generating
from arfsynth.api.imputing import Imputing
from arfsynth.api.running import Input, stream_job, write_job
from arfsynth.api.scoring import Scoring
from arfsynth.core.errors import UsageError
from arfsynth.core.executors import SILENT
from arfsynth.core.settings import ExecutorSettings, ReadSettings, WriteSettings
from arfsynth.model.file import save_model
from tests.pipeline import learn

TABLE = pa.table({"size": [n % 7 for n in range(60)], "kind": ["a", "b", None] * 20})
RUN = ExecutorSettings(jobs=1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = learn(TABLE), tmp_path_factory.mktemp("model") / "model.arf"
    save_model(model, path)
    return model, str(path)


@pytest.mark.parametrize(
    ("job", "table", "rows"),
    [
        (Generating(25, seed=1), None, 25),
        (Generating(0, seed=1), None, 0),
        (Generating(seed=1, per_row=2), TABLE.select(["size"]), 120),
        (Imputing(draws=2, seed=1), TABLE, 120),
        (Scoring(keep=["size"]), TABLE, 60),
        (Scoring(), TABLE[:0], 0),
    ],
)
def test_a_file_gets_what_python_gets(saved, tmp_path, job, table, rows):
    given, output = Input(table, ReadSettings()), str(tmp_path / "out.parquet")
    write_job(job, saved[1], given, output, WriteSettings(), RUN, SILENT)
    streamed = pa.concat_tables(stream_job(job, saved[0], given, RUN))
    assert len(streamed) == rows and pq.read_table(output) == streamed


@pytest.mark.parametrize("job", [Imputing(["sise"]), Scoring(columns=["sise"])])
def test_a_refused_job_leaves_the_output_alone(saved, tmp_path, job):
    (output := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(UsageError, match="Did you mean 'size'"):
        write_job(job, saved[1], Input(TABLE, ReadSettings()), str(output), WriteSettings(), RUN, SILENT)
    assert output.read_text() == "earlier" and list(tmp_path.iterdir()) == [output]
