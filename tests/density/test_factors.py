"""A table with one row for each combination of its factors comes out with each once."""

import itertools
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from arfsynth import Synthesizer, synthesize
from tests.pipeline import QUICK, density_of, learn

LEVELS = {
    "region": list("ABCDEFGH"),
    "month": list(pd.date_range("2021-01-01", periods=6, freq="MS")),
    "sex": ["F", "M"],
    "band": [10, 20, 30, 40, 50],
}
FACTORS = list(LEVELS)


def deaths():
    table = pd.DataFrame(itertools.product(*LEVELS.values()), columns=FACTORS)
    means = table.band * (1 + table.region.map(ord) % 4) * np.where(table.sex == "F", 3, 4)
    return table.assign(deaths=np.random.default_rng(0).poisson(means))


def combinations(table):
    return sorted(table[FACTORS].itertuples(index=False))


@pytest.mark.parametrize("rules", [[], ["deaths >= 0"]])
def test_each_combination_comes_once_with_its_own_count(tmp_path, rules):
    real = deaths().assign(row_id=lambda table: range(1, len(table) + 1))
    learn(real, rules=rules).save(tmp_path / "model")
    model = Synthesizer.load(tmp_path / "model")
    made = model.sample(len(real))
    assert combinations(made) == combinations(real) and sorted(made.row_id) == list(real.row_id)
    for name in FACTORS:
        assert np.allclose(made.groupby(name).deaths.sum(), real.groupby(name).deaths.sum(), rtol=0.1)
    assert not model.sample(100).duplicated(FACTORS).any()
    high = model.sample(480, where="deaths > 300")
    assert high.deaths.mean() == pytest.approx(real.deaths[real.deaths > 300].mean(), rel=0.04)
    assert [len(model.sample(rows)) for rows in (0, 1, 1_000)] == [0, 1, 1_000]


def test_a_table_without_its_empty_combinations_has_no_repeats():
    real = deaths()[np.random.default_rng(0).random(480) < (deaths().band / 50) ** 1.5]
    copies = [synthesize(real, **QUICK | {"seed": seed}) for seed in range(4)]
    assert not any(made.duplicated(FACTORS).any() for made in copies)
    assert pd.concat(copies).band.mean() == pytest.approx(real.band.mean(), rel=0.03)


def test_a_key_of_factors_gets_no_made_up_levels(tmp_path):
    real, paths = deaths().astype({"month": str}), (tmp_path / "real.sqlite", tmp_path / "made.sqlite")
    with closing(sqlite3.connect(paths[0])) as database:
        columns = "region text, month date, sex text, band int, deaths int"
        database.execute(f"create table deaths ({columns}, primary key (region, month, sex, band))")
        database.execute("create table notes (note text)")
        real.to_sql("deaths", database, if_exists="append", index=False)
    synthesize(paths[0], output=paths[1], **QUICK)
    with closing(sqlite3.connect(paths[1])) as database:
        assert combinations(pd.read_sql("select * from deaths", database)) == combinations(real)


def test_chance_gives_no_factors_and_the_user_can_stop_them():
    for seed, rows in enumerate([20, 40, 80, 480, 480]):
        assert not density_of(
            learn(deaths().sample(rows, replace=True, random_state=seed).iloc[:, ::-1])
        ).factors
    assert density_of(learn(deaths())).factors == tuple(FACTORS)
    assert not density_of(learn(deaths(), laws=False)).factors
    assert not density_of(learn(deaths(), veto=["band"])).factors
