"""Random schemas, with and without a group, through every way of conditioning."""

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import Synthesizer
from arfsynth.columns.scales import as_model_type, is_missing
from tests.asking import ask, ask_given, fill
from tests.pipeline import density_of, learn, sample, scores, with_gaps
from tests.random_tables import random_settings, random_table


def values(column):
    plain = as_model_type("", column, column.type)
    return plain.cast(pa.string()) if plain.type == pa.large_string() else plain


@pytest.mark.filterwarnings("error", "ignore::arfsynth.core.errors.DataWarning")
@pytest.mark.parametrize("seed", range(24))
def test_what_is_known_stays(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    settings, names = random_settings(rng, len(table)), table.column_names
    if seed % 2 and len(names) > 1:
        settings |= {"rules": [f"together(`{names[0]}`, `{names[-1]}`)"], "protect": False}
    learn(table, **settings).save(tmp_path / "model")
    model = Synthesizer.load(tmp_path / "model")
    rows, some = sample(model, 30), names[: len(names) // 2 + 1]

    drawn = ask_given(model, rows.select(some))
    assert all(values(drawn[name]) == values(rows[name]) for name in some)
    if scored := [name for name in some if name in density_of(model).encoding.scored_names]:
        assert np.isfinite(scores(model, table[:30], columns=scored)["log_density"]).all()
    missing = is_missing(rows[names[0]])[0]
    drawn = ask(model, 10, f"`{names[0]}` is {'' if missing else 'not '}missing")
    assert (is_missing(drawn[names[0]]) == missing).all()

    holed = pa.table({name: with_gaps(table[name].combine_chunks()[:30], 0.3, rng) for name in names})
    filled = fill(model, holed, best=seed % 4 < 2)
    for name in names:
        known = ~is_missing(holed[name])
        assert values(filled[name]).filter(known) == values(holed[name]).filter(known)
        if (
            not density_of(model).rulebook
            and not settings.get("protect")
            and not is_missing(table[name]).all()
        ):
            assert not is_missing(filled[name]).any()
