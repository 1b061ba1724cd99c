"""Random schemas through fit, save, load, generate and density."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from arfsynth import Synthesizer
from arfsynth.core.arrays import plain
from tests.pipeline import learn, log_density, sample, write_sample
from tests.random_tables import random_settings, random_table


def ends(column):
    """The least and the greatest value, as exact numbers."""
    if pa.types.is_temporal(column.type):
        column = column.view(f"int{column.type.bit_width}")
    return [end.as_py() for end in pc.min_max(column).values()]


def assert_within(real, fake, protect):
    real, fake = plain(real), plain(fake)
    gaps = [pc.any(column.is_null(nan_is_null=True)).as_py() for column in (real, fake)]
    assert gaps[0] or not gaps[1]
    real, fake = (column.filter(pc.invert(column.is_null(nan_is_null=True))) for column in (real, fake))
    if not len(fake) or protect:
        return
    if "binary" in str(real.type) or "string" in str(real.type):
        assert set(fake.to_pylist()) <= set(real.to_pylist())
    elif not pa.types.is_decimal(real.type) or real.type.precision <= 18:
        (low, high), (least, most) = ends(real), ends(fake)
        assert low <= least and most <= high


@pytest.mark.filterwarnings("error", "ignore:column.*(an identifier|come out|become|made up)")
@pytest.mark.parametrize("seed", range(30))
def test_round_trip(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    settings = random_settings(rng, len(table))
    fitted = learn(table, **settings)
    fitted.save(tmp_path / "model")
    model = Synthesizer.load(tmp_path / "model")

    fake = sample(model, 300)
    fake.validate(full=True)
    assert len(fake) == 300 and fake.column_names == table.column_names
    for real, drawn in zip(table.columns, fake.columns, strict=True):
        assert plain(drawn).type == plain(real).type or plain(real).type == pa.large_string()
        assert_within(real, drawn, settings["protect"])
    of_fake = log_density(model, fake)
    assert np.isfinite(of_fake).all() and np.isfinite(log_density(model, table)).all()
    assert np.array_equal(of_fake, log_density(fitted, sample(fitted, 300)))

    written = write_sample(model, tmp_path / "fake.parquet", 300)
    assert pq.read_metadata(written).num_rows == 300
    assert np.array_equal(of_fake, log_density(model, written))
