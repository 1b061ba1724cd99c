"""A unit's density, the summaries of its earlier rows, and the index that finds those rows."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth.io import open_table, source
from arfsynth.model import groups as index
from arfsynth.model import samples as sampling
from arfsynth.model.groups import Groups
from arfsynth.model.history import History, Memory
from tests.model.panels import draw, each_unit, learn_panel, running, skeleton, steps_of
from tests.pipeline import assert_frequencies, log_density, model_of, with_gaps


def test_the_density_of_all_histories_sums_to_1_and_matches_the_draws():
    rng = np.random.default_rng(0)
    frame = skeleton(rng, 1000, 3)
    frame["t"] = running(frame, (rng.integers(2, size=len(frame)) + 1) * (frame["t"] > 0))
    frame["sex"] = each_unit(frame, rng.choice(["f", "m"], 1000))
    frame["ill"] = running(frame, rng.random(len(frame)) < np.where(frame["sex"] == "f", 0.2, 0.4)) % 2 == 1
    panel = learn_panel(frame)

    rows = [[*product(range(1, 3) if position else [0], [False, True])] for position in range(3)]
    people = [(sex, history) for sex in "fm" for count in (1, 2, 3) for history in product(*rows[:count])]
    cells = [(key, step, sex, ill) for key, (sex, history) in enumerate(people) for step, ill in history]
    every = pd.DataFrame(cells, columns=frame.columns)
    every["t"] = running(every, every["t"])
    shares = np.exp(np.bincount(every["id"], log_density(panel, every)))
    assert shares.sum() == pytest.approx(1, abs=0.003)

    def histories(rows):
        """A number for each unit, whose digits are its rows."""
        digits = 1 + 4 * rows["t"] + 2 * (rows["sex"] == "f") + rows["ill"]
        return (digits * 32 ** rows.groupby("id").cumcount()).groupby(rows["id"]).sum()

    drawn = Counter(histories(draw(panel, units=10_000)))
    assert_frequencies([drawn[history] for history in histories(every)], shares)


def test_drawn_rows_are_told_what_real_ones_are():
    rng, groups = np.random.default_rng(0), Groups(np.array([7, 5, 5, 2, 1]))
    rows = {"x": with_gaps(rng.integers(100, size=20), 0.4, rng)}
    history = History(("x",), ("x",), ("x",), ("x",))
    recalled, memory = history.recall(rows, groups), Memory(history)
    assert (
        recalled["mean(x)"]
        .to_pandas()
        .equals(rows["x"].to_pandas().groupby(groups.unit).transform(lambda x: x.expanding().mean().shift()))
    )
    for position in range(6):
        memory.remember(
            {"x": rows["x"].filter(groups.position == position)}, (groups.sizes > position + 1).sum()
        )
        assert memory.known == {
            name: x.filter(groups.position == position + 1) for name, x in recalled.items()
        }


def test_rows_that_tie_are_told_the_totals_of_their_moment():
    groups, history = Groups(np.array([5, 2])), History(("t",), (), (), (), "t", ("x",))
    rows = {"t": pa.array([1, 1, 2, 2, 3, 3, 3]), "x": pa.array([1, 2, None, 8, 16, 32, 64])}
    recalled, memory = history.recall(rows, groups), Memory(history)
    assert recalled["total(x)"].to_pylist() == [None, 1, 3, 0, 8, None, 32]
    assert recalled["earlier(x)"].to_pylist() == [None, None, None, 3, 3, None, None]
    for position in range(4):
        here = {name: cells.filter(groups.position == position) for name, cells in rows.items()}
        memory.remember(here, (groups.sizes > position + 1).sum())
        assert memory.known == {n: x.filter(groups.position == position + 1) for n, x in recalled.items()}


def test_a_large_table_comes_as_whole_units(monkeypatch):
    monkeypatch.setattr(index, "_BATCH_CELLS", 300)
    monkeypatch.setattr(source, "_PART_ROWS", 70)
    frame = skeleton(np.random.default_rng(0)).sample(frac=1, random_state=0, ignore_index=True)
    with open_table(frame.assign(id=frame["id"].map("key {}".format), row=frame.index)) as table:
        found = index.index_units(table, "id", "t")
        batches = list(index.whole_units(table, found))
    assert len(batches) > 5 and sum(len(batch.groups) for batch in batches) == 150
    assert np.array_equal(np.concatenate([batch.table["row"] for batch in batches]), found.rows)
    assert all(np.array_equal(batch.table["t"], batch.groups.position) for batch in batches)


@pytest.mark.parametrize("step", [1, -1])
def test_ties_follow_the_direction_of_the_file(step):
    table = pa.table({"id": ["a"] * 5, "day": [1, 2, 2, 2, 3][::step], "true": [0, 1, 2, 3, 4][::step]})
    with open_table(table) as opened:
        assert table["true"].take(index.index_units(opened, "id", "day").rows).to_pylist() == [0, 1, 2, 3, 4]


def test_long_histories_are_learned_from_runs_of_their_rows(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_ROWS", 1000)
    frame = pd.DataFrame({"id": np.repeat(range(50), 60), "t": np.tile(range(0, 600, 10), 50)})
    panel = learn_panel(frame, trees=1)
    assert max(model.rows for model in model_of(panel).densities) <= 1000
    made = draw(panel, units=3)
    assert len(made) == 180 and set(steps_of(made, "t")) == {10}
