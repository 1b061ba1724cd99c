"""Condition, impute and enumerate in this process, on Arrow tables."""

import itertools
from functools import cache

import numpy as np
import pyarrow as pa

from arfsynth.api import generating, imputing
from arfsynth.api.generating import Generating
from arfsynth.constraints.expressions import holds, parse_condition
from tests.pipeline import EXECUTOR, assert_frequencies, density, learn, run, with_gaps

LEVELS = {"a": ["x", "y", "z"], "b": list(range(6)), "c": [False, True], "d": ["p", "q", "r", None]}


def ask(model, rows, *where, seed=0, executor=EXECUTOR, **options):
    batches = Generating(rows, seed, where=where, **options).batches(model, executor)
    return pa.concat_tables(batches).cast(model.layout.schema)


def ask_given(model, table, per_row=1, where=(), executor=EXECUTOR):
    return run(generating.Generating(seed=0, where=where, per_row=per_row), model, pa.table(table), executor)


def fill(model, table, executor=EXECUTOR, **options):
    return run(imputing.Imputing(seed=0, **options), model, pa.table(table), executor)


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
