"""A table is understood from all of its rows, however it is cut into parts."""

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import DataError, DataWarning
from arfsynth.columns import survey
from tests.pipeline import each_kind, learn, no_warnings, sample

pytestmark = no_warnings
ROWS = 6000


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(survey, "_MOST_NUMBERS", 2000)


@pytest.fixture(scope="module")
def by_year():
    row, rng = np.arange(ROWS), np.random.default_rng(0)
    return pa.table(
        {
            "year": 2000 + row // 300,
            "price": pa.array(row + rng.random(ROWS), mask=row == ROWS - 1),
            "shop": np.where(row >= ROWS - 6, "new", "old"),
            "spread out": np.where(row % 1000 == 0, "thin", "thick"),
            "item": pa.array(rng.integers(400, size=ROWS).astype(str)).dictionary_encode(),
        }
    )


@pytest.fixture
def learn_in_parts(monkeypatch):
    def fit(table, size, **settings):
        monkeypatch.setattr("arfsynth.io.source._PART_ROWS", size)
        return learn(table, **settings)

    return fit


@each_kind
def test_the_cuts_do_not_matter(by_year, leaves, learn_in_parts, tmp_path):
    for size in (ROWS, 700):
        learn_in_parts(by_year, size, leaves=leaves, tree_rows=500).save(tmp_path / str(size))
    assert (tmp_path / str(ROWS)).read_bytes() == (tmp_path / "700").read_bytes()


def test_a_sorted_file_does_not_mislead(by_year, learn_in_parts):
    model = learn_in_parts(by_year, 700)
    fake = pa.concat_tables(model.sample_batches(30_000, seed=0))
    assert np.bincount(fake["year"].to_numpy() - 2000) == pytest.approx([1500] * 20, rel=0.2)
    assert np.nanmean(fake["price"].to_numpy()) == pytest.approx(ROWS / 2, rel=0.05)
    assert set(fake["shop"].to_pylist()) == {"old", "new"}
    assert set(fake["spread out"].to_pylist()) == {"thin", "thick"}
    assert 0 < fake["price"].null_count < 60  # One cell, which the sample lacks.
    assert np.isfinite(model.score_samples(by_year)).all()


WORDS = [f"{a}{b}zq" for a in "abcdefghijk" for b in "abcdefghij"]


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(survey, "MOST_LEVELS", 100)
    with pytest.raises(DataError, match=r"column 'x' has more than .* levels"):
        learn({"x": WORDS}, protect=False)


def test_too_many_titles_are_all_made_up(monkeypatch):
    monkeypatch.setattr(survey, "MOST_LEVELS", 100)
    with pytest.warns(DataWarning, match="'title' .too many different values"):
        titles = sample(learn({"title": WORDS}))["title"].to_pylist()
    assert len(set(titles)) > 10 and not set(titles) & {*WORDS, "(rare)"}
