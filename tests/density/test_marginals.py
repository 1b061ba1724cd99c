import numpy as np
import pyarrow as pa
import pytest

from arfsynth.core.errors import UsageError
from arfsynth.forest import forge as posterior
from tests.asking import discrete, mixed
from tests.pipeline import each_kind, sample, scores


def log_density(model, table, columns=(), given=()):
    return scores(model, table, columns=columns, given=given)["log_density"].to_numpy()


def summed(rows, probabilities, names):
    """For each row, the probability of all that agree with it on these columns."""
    keys = np.array([str(row) for row in rows.select(names).to_pylist()])
    return (keys[:, None] == keys) @ probabilities


@each_kind
@pytest.mark.parametrize(
    ("columns", "given"), [(["b"], []), (["d", "a"], []), (["c"], ["b", "d"]), ([], ["a"])]
)
def test_marginals_and_conditionals_match_enumeration(leaves, columns, given, monkeypatch):
    model, rows, probabilities = discrete(leaves)
    names = [*columns, *given] if columns else rows.column_names
    expected = summed(rows, probabilities, names) / (summed(rows, probabilities, given) if given else 1)
    found = log_density(model, rows.select(names), columns, given)
    assert found == pytest.approx(np.log(expected), abs=2e-4)
    monkeypatch.setattr(posterior, "_MOST_SUMMED", 0)
    assert log_density(model, rows, columns, given) == pytest.approx(np.log(expected), abs=0.06)


@each_kind
def test_a_continuous_marginal_integrates_to_the_shares_of_drawn_rows(leaves):
    model, grid = mixed(leaves), np.arange(-1, 1.5, 0.002)
    found = np.exp(log_density(model, {"x": grid, "kind": ["high"] * len(grid)}, ["x", "kind"]))
    drawn = sample(model, 50_000)
    x = drawn["x"].to_numpy()[np.array(drawn["kind"]) == "high"]
    assert found.sum() * 0.002 == pytest.approx(np.sum((x > -1) & (x < 1.5)) / 50_000, rel=0.05)


@each_kind
def test_scores_are_finite_and_the_same_in_every_run(leaves):
    table = pa.table({"x": [0.3, 1e9, None], "kind": ["new", "low", "mid"]})
    first = log_density(mixed(leaves), table, ["kind"], ["x"])
    assert np.isfinite(first).all()
    assert np.array_equal(first, log_density(mixed(leaves), table, ["kind"], ["x"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["A"]}, "Did you mean 'a'"),
        ({"columns": ["a"], "given": ["a"]}, "both"),
        ({"given": list("abcd")}, "none is left"),
    ],
)
def test_bad_requests(options, message):
    model, rows, _ = discrete("kernel")
    with pytest.raises(UsageError, match=message):
        scores(model, rows, **options)
