"""Condition, impute and enumerate in this process, on Arrow tables."""

import itertools
import tempfile
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arfsynth.constraints.expressions import holds, parse_condition
from tests.model.schemas import run
from tests.pipeline import assert_frequencies, density, learn, sample, with_gaps

LEVELS = {"a": ["x", "y", "z"], "b": list(range(6)), "c": [False, True], "d": ["p", "q", "r", None]}


def ask(model, rows, *where, seed=0, **options):
    return sample(model, rows, seed, where=where, **options)


def ask_given(model, table, per_row=1, where=()):
    return sample(model, given=pa.table(table), per_row=per_row, where=where)


def fill(model, table, **options):
    """As the command does, since a frame would blur the types."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := f"{folder}/model")
        pq.write_table(pa.table(table), gaps := f"{folder}/gaps.parquet")
        flags = [word for name, value in options.items() for word in _flag(name, value)]
        run("impute", saved, gaps, "--seed", 0, "-o", filled := f"{folder}/filled.parquet", *flags)
        return pq.read_table(filled)


def _flag(name, value):
    if isinstance(value, bool):
        return [f"--{name}"] * value
    return [f"--{name}", ",".join(value) if isinstance(value, list) else value]


def satisfies(table, condition):
    return holds(parse_condition(condition, table.schema), table)


@cache
def discrete(leaves):
    """A model of four dependent columns, all its possible rows, and the probability of each."""
    rng = np.random.default_rng(0)
    a = rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    b = rng.binomial(5, 0.2 + 0.25 * a)
    c = rng.random(3000) < 0.02 + 0.12 * b
    d = pa.array(np.array(["p", "q", "r"])[(a + c + (rng.random(3000) < 0.3)) % 3])
    table = {"a": np.array(LEVELS["a"])[a], "b": b, "c": c, "d": with_gaps(d, 0.15, rng)}
    model = learn(table, leaves=leaves, min_leaf=400 if leaves == "linked" else 20)
    rows = pa.Table.from_pylist([dict(zip(LEVELS, row, strict=True)) for row in outcomes()])
    return model, rows, density(model, rows)


def outcomes():
    return list(itertools.product(*LEVELS.values()))


def assert_follows(table, weights):
    """Rows of the discrete table are as frequent as these weights of its outcomes say."""
    index = {row: place for place, row in enumerate(outcomes())}
    places = [index[row] for row in zip(*(table[name].to_pylist() for name in LEVELS), strict=True)]
    counts = np.bincount(places, minlength=len(index))
    assert not counts[weights == 0].any()
    assert_frequencies(counts, weights / weights.sum())


@cache
def mixed(leaves):
    """A model of correlated numbers on and off a grid, a date and a category."""
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=3000), rng.normal(size=(4, 3000))
    table = {
        "x": x,
        "price": np.round(np.exp(3 + 0.5 * x + 0.4 * noise[0]), 2),
        "income": with_gaps(np.round(5000 - 900 * x + 600 * noise[1]).astype(int), 0.1, rng),
        "day": pa.array(np.round(19_000 + 100 * x + 80 * noise[2]).astype(np.int32), pa.date32()),
        "kind": np.array(["low", "mid", "high"])[np.digitize(x + noise[3], [-1, 1])],
    }
    return learn(table, leaves=leaves, min_leaf=700 if leaves == "linked" else 15)
