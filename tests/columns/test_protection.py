"""Nothing that fewer than k rows hold can be read from the model or the output."""

import json
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import DataError
from arfsynth.columns.binning import bin_numbers
from arfsynth.core.errors import DataWarning
from tests.pipeline import each_kind, learn, no_warnings, sample

pytestmark = no_warnings

ONE_COLUMN = {"protect": False, "columns": {"x": {"protect": True}}}
each_way = pytest.mark.parametrize("how", [{"protect": True}, ONE_COLUMN], ids=["table", "column"])


def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("gridded", [False, True])
@pytest.mark.parametrize("k", [2, 5, 20])
def test_bins_name_no_rare_number(gridded, k):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        count = rng.choice([k, k + 1, 2 * k + 1, 100, 3000])
        values = rng.lognormal(25, rng.choice([0.1, 2]), count) + 1e14 * (rng.random(count) < rng.random())
        values[rng.random(count) < rng.choice([0, 0.5, 0.97])] = values[0]
        values = values.astype(np.int64) if gridded else values
        positions, rows = np.unique(values, return_counts=True)
        bins = bin_numbers(positions, rows, 0, gridded, k)

        named = np.concatenate([bins.low, bins.high, bins.atoms, bins.span_low, bins.span_high])
        assert not np.isin(positions[rows < k], named).any()
        assert bins.rows[1:].min() >= k and bins.atom_rows.min(initial=k) >= k
        assert np.array_equal(bins.rows, np.bincount(bins.code_of(bins.clip(values))))
        assert min(np.sum(values <= bins.high[-1]), np.sum(values >= bins.low[0])) > 0 or len(bins.low) == 1
        if len(bins.low) > 1:
            assert min(np.sum(values <= bins.low[0]), np.sum(values >= bins.high[-1])) >= k


@each_kind
@each_way
def test_the_top_salary_is_capped(leaves, how, tmp_path):
    salaries = np.append(np.random.default_rng(0).integers(30_000, 90_000, 300), 7_654_321)
    model = learn({"x": salaries, "y": salaries % 3}, leaves=leaves, min_leaf=1, **how)
    assert sample(model, 5000)["x"].to_numpy().max() <= np.sort(salaries)[-5]
    assert (7_654_321).to_bytes(4, "little") not in saved(model, tmp_path)


@each_kind
@each_way
def test_the_model_does_not_depend_on_a_rare_numbers_digits(leaves, how, tmp_path):
    """Even the mean of a leaf would."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=400), rng.integers(3, size=400)
    nudged = x + 1e-9 * rng.random(400)
    a, b = (learn({"x": values, "y": y}, leaves=leaves, min_leaf=2, **how) for values in (x, nudged))
    assert saved(a, tmp_path) == saved(b, tmp_path)


@each_kind
@each_way
def test_rare_levels_are_pooled(leaves, how, tmp_path):
    levels = pa.array(["cold"] * 90 + ["flu"] * 5 + ["kuru"] * 4 + ["scrapie"])
    unused = pa.DictionaryArray.from_arrays(
        levels.dictionary_encode().indices, [*levels.unique(), pa.scalar("yaws")]
    )
    for column in (levels, unused):
        model = learn({"x": column}, leaves=leaves, **how)
        assert set(sample(model, 2000)["x"].to_pylist()) == {"cold", "flu", "(rare)"}
        assert not any(word in saved(model, tmp_path) for word in (b"kuru", b"scrapie", b"yaws"))


@pytest.mark.parametrize(
    ("one", "other", "rest"),
    [
        ([1200, 3400], [77, 78], None),
        ([0.125], [98765.0], np.inf),
        ([date(1990, 3, 1), date(1991, 3, 1)], [date(2001, 7, 9), date(2002, 8, 8)], None),
        ([datetime(2020, 1, 1, 8)], [datetime(2021, 5, 5, 3, 21, 7)], None),
        ([7000], [9001], 0),
    ],
)
def test_a_few_values_leave_no_trace_in_steps_or_calendars(one, other, rest, tmp_path):
    a, b = (learn({"x": values + [rest] * 50}, **ONE_COLUMN) for values in (one, other))
    assert saved(a, tmp_path) == saved(b, tmp_path)


def test_a_column_can_be_left_unprotected():
    table = {"x": ["a"] * 50 + ["b"], "y": ["a"] * 50 + ["b"]}
    fake = sample(learn(table, protect=True, columns={"x": {"protect": False}}), 2000).to_pydict()
    assert (set(fake["x"]), set(fake["y"])) == ({"a", "b"}, {"a", "(rare)"})


def test_fewer_than_k_rows_are_refused():
    with pytest.raises(DataError, match="--no-protect"):
        learn({"x": [1, 2, 3, 4]}, protect=True)


@pytest.mark.parametrize("distinct", [4, 5000], ids=["rare levels", "identifiers"])
def test_a_format_keeps_no_text_of_one_person_with_many_rows(distinct, tmp_path):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(15), 30)
    names = ["Kowalczyköwna" if each == 0 else "Pat" for each in person]
    files = [f"{name}-{row:04}" for row, name in enumerate(names)]
    own = [{"dx": "fabry", "hospice": True} if each == 0 else {"dx": "flu"} for each in person]
    pulses = 100 * person + rng.integers(distinct, size=450)
    notes = [
        json.dumps(a | {"pulse": int(b), "file": c * (distinct > 4)})
        for a, b, c in zip(own, pulses, files, strict=True)
    ]
    with pytest.warns(DataWarning, match="'meta'"):
        model = learn({"patient_id": person + 1000, "scan_ref": files, "meta": notes}, unit="patient_id")
    held = saved(model, tmp_path)
    assert not any(word in held for word in (b"Kowalczyk", b"fabry", b"hospice"))
    made = sample(model).to_pandas()
    assert made["scan_ref"].str.startswith("Pat-").mean() > 0.8 and made["meta"].str.contains("flu").all()
