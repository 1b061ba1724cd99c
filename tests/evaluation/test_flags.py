"""Bad tables are flagged for the right reason, and fresh real rows pass."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import evaluate

ATTACKS = {"near_copies", "membership", "exposed", "singling_out", "linkability", "inference"}


def replaced(table, **columns):
    return pa.table(table.to_pydict() | columns)


@pytest.fixture(scope="module")
def real(people):
    return people(400, 1)


@pytest.fixture
def judge(real, people):
    return lambda synthetic: evaluate(real, synthetic, people(400, 2), target="owns", jobs=1)


def test_fresh_real_rows_pass(judge, people):
    found = judge(people(400, 3))
    assert found.flags == found.giveaways == {}
    assert found.metrics["utility"].value == pytest.approx(found.metrics["utility_real"].value, abs=0.03)


def test_a_copy_fails_on_privacy_alone(judge, real):
    found = judge(real.select(real.column_names[::-1]))
    assert set(found.flags) == ATTACKS | {"copies"}
    assert [found.metrics[name].value for name in ("copies", "membership", "shape")] == [100, 1, 0]


def test_a_jittered_copy_has_no_exact_copies_but_falls_to_the_attacks(judge, real):
    rng = np.random.default_rng(0)
    numbers = {name: real[name].to_numpy() for name in ("age", "income", "weight")}
    found = judge(replaced(real, **{name: rng.normal(x, x.std() / 50) for name, x in numbers.items()}))
    assert set(found.flags) == ATTACKS


def test_shuffled_columns_keep_their_shapes_and_lose_their_relations(judge, real, people):
    rng, fresh = np.random.default_rng(0), people(400, 3)
    found = judge(pa.table({name: fresh[name].take(rng.permutation(400)) for name in real.column_names}))
    assert set(found.flags) == {"pairs", "subgroups", "detect", "utility", "effects_kept"}
    assert set(found.pairs[0].columns) < {"age", "job", "income", "owns"}
    assert {pair.columns for pair in found.pairs} == set(itertools.combinations(real.column_names, 2))


def test_the_detector_names_the_column_at_fault(judge, people):
    fresh = people(400, 3)
    found = judge(replaced(fresh, weight=fresh["weight"].to_numpy() + 25))
    assert next(iter(found.giveaways)) == "weight"
    assert "weight" in found.flags["shape"]


def test_without_a_holdout_a_copy_is_flagged_and_the_attacks_are_said_to_be_missing(real):
    found = evaluate(real, real, target="income", jobs=1)
    assert set(found.flags) == {"copies", "near_copies"}
    assert all("--holdout" in found.unmeasured[name] and name not in found.metrics for name in ATTACKS)
    assert found.score == "R²"
    assert found.metrics["utility_real"].value > 0.9


def test_a_holdout_of_training_rows_clears_no_copy(real):
    assert "held-out rows equal a training row" in evaluate(real, real, real[:100], jobs=1).flags["unit"]


def test_rows_that_repeat_by_nature_are_no_copies():
    rng = np.random.default_rng(0)
    tables = [pa.table({name: rng.random(300) < 0.5 for name in "abc"}) for _ in range(3)]
    found = evaluate(*tables, jobs=1)
    assert found.metrics["copies"].value == 100
    assert not found.flags


@pytest.mark.usefixtures("fewest_trees")
def test_fresh_rows_with_one_number_are_no_near_copies():
    rng = np.random.default_rng(0)
    for _ in range(5):
        tables = [
            {"day": rng.integers(999, size=300), "shop": rng.choice([*"abcdef"], 300)} for _ in range(3)
        ]
        assert "near_copies" not in evaluate(*map(pa.table, tables), jobs=1).flags


def test_a_target_too_large_to_square_counts_as_missing(real, people):
    incomes = np.append([1e200] * 5, real["income"][5:])
    found = evaluate(replaced(real, income=incomes), people(400, 3), target="income", jobs=1)
    assert found.metrics["utility_real"].value > 0.9


def test_sampling_does_not_hide_a_copy(people, monkeypatch):
    monkeypatch.setattr("arfsynth.evaluation.samples.MOST_ROWS", 150)
    real = people(6000, 1)
    found = evaluate(real, real.take(np.arange(6000)[::-1]), people(2000, 2), jobs=1)
    assert set(found.flags) == ATTACKS | {"copies"}
    assert [found.metrics[name].value for name in ("copies", "distance")] == [100, 0]
    assert found.metrics["membership"].value == 1
    assert "sampled" in found.notes[0]


def test_real_identifiers_are_flagged_but_row_numbers_coincide_by_chance(people):
    def customers(seed, first, mailbox):
        numbers = np.arange(first, first + 200)
        return replaced(people(200, seed), id=numbers, email=[f"{mailbox}{n}@example.org" for n in numbers])

    real, holdout = customers(1, 1, "ann"), customers(2, 201, "ann")
    fresh = customers(3, 1, "bob")
    leaky = replaced(fresh, email=[*real["email"].to_pylist()[::4], *fresh["email"].to_pylist()[50:]])
    assert not evaluate(real, fresh, holdout, jobs=1).flags
    found = evaluate(real, leaky, holdout, jobs=1)
    assert found.flags == {"identifiers": "Real values reappear in email."}
    assert [found.metrics[name].value for name in ("identifiers", "identifiers_real")] == [25, 0]
    assert {"id", "email"}.isdisjoint(column.name for column in found.columns)


def test_names_are_flagged_when_passed_through_but_not_for_being_common():
    rare = [f"{a}{b}son" for a in "ABCDEFGHIJ" for b in "aeiouy"]

    def table(names):
        return pa.table({"last_name": names, "size": np.linspace(0, 1, len(names))})

    real, holdout = table(["Smith"] * 60 + rare), table(["Smith", "Nobody"] * 9)
    assert evaluate(real, real, holdout).identifiers[0].flagged
    assert not evaluate(real, table(["Smith"] * 120), holdout).identifiers[0].flagged


def test_a_personal_detail_among_levels_is_flagged_and_never_shown():
    def table(cell):
        return pa.table({"plan": ["basic", "plus", "basic", cell] * 10, "size": np.linspace(0, 1, 40)})

    copied, replaced = (evaluate(table("202-555-0143"), table(cell)) for cell in ("202-555-0143", "(rare)"))
    assert "plan" in copied.flags["identifiers"] and "identifiers" not in replaced.flags
    assert copied.histograms["plan"].levels == ("basic", "plus", "(other)")
