"""Private fits whose noise is seeded and recorded, or played back."""

from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
from typer.testing import CliRunner

from arfsynth import Synthesizer
from arfsynth.cli.app import app
from arfsynth.private.noise import Noise


class Query(NamedTuple):
    mechanism: str
    scale: float
    truth: Any
    answer: Any
    floor: int = 0


def record(table, /, replaying=None, seed=0, **settings):
    """Fit, and return the synthesizer and its queries. `replaying` holds those whose answers to reuse."""
    queries, rng = [], np.random.default_rng(seed)

    def answer(mechanism, scale, truth, fresh, floor=0):
        if replaying is not None:
            earlier = replaying[len(queries)]
            assert (earlier.mechanism, earlier.scale, earlier.floor) == (mechanism, scale, floor)
            fresh = earlier.answer
        queries.append(Query(mechanism, scale, truth, fresh, floor))
        return fresh.copy() if hasattr(fresh, "copy") else fresh

    # OpenDP still sets the price of each query.
    pay_for_counts, pay_for_keys, pay_for_choice = Noise.counts, Noise.frequent, Noise.choose

    def counts(noise, counts, scale, purpose):
        nothing = pay_for_counts(noise, counts[:0], scale, purpose)
        return (
            answer("counts", scale, counts, np.round(rng.normal(counts, scale))) if len(counts) else nothing
        )

    def frequent(noise, counts, scale, purpose, floor):
        pay_for_keys(noise, {}, scale, purpose, floor)
        noisy = {key: float(round(rng.normal(count, scale))) for key, count in counts.items()}
        kept = {key: count for key, count in noisy.items() if count >= noise.threshold(scale, floor)}
        return answer("frequent", scale, counts, kept, floor)

    def choose(noise, scores, scale, purpose):
        pay_for_choice(noise, scores[:1], scale, purpose)
        return answer("choose", scale, scores, int(np.argmax(rng.gumbel(scores, scale))))

    model = Synthesizer(**{"epsilon": 5, "percentiles": False, "jobs": 1} | settings)
    with mock.patch.multiple(Noise, counts=counts, frequent=frequent, choose=choose):
        return model.fit(pa.table(table) if isinstance(table, dict) else table), queries


def learn(table, /, **settings):
    return record(table, **settings)[0]


def sample(model, rows=None, **options):
    return pa.concat_tables(model.sample_batches(rows, seed=0, **options))


def written(model, path, rows):
    """Have the command write rows of the model to a file."""
    model.save(path.with_suffix(".arf"))
    words = ["generate", path.with_suffix(".arf"), "-n", rows, "-o", path, "--seed", 0, "--jobs", 1]
    CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    return path
