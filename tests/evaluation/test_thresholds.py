import pyarrow as pa
import pytest

from arfsynth import UsageError, evaluate
from arfsynth.evaluation.metrics import NEEDS, parse_thresholds


@pytest.mark.parametrize(
    ("condition", "failed"),
    [
        ("copies > 2", False),
        (" copies>=2 ", True),
        ("copies < .25e1", True),
        ("copies <= -1", False),
        ("copies > copies_real", True),
        ("copies > copies_real + 1.5", False),
        ("copies_real < copies - 0.5", True),
    ],
)
def test_conditions(condition, failed):
    [threshold] = parse_thresholds([condition], holdout=True, target=False)
    assert threshold.check({"copies": 2, "copies_real": 1}).failed is failed


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("membrship > 0.55", "Did you mean 'membership'"),
        ("copies > nan", "unknown metric 'nan'"),
        ("copies = 1", "cannot read"),
        ("copies > 1 or detect > 1", "cannot read"),
        ("membership > 0.55", "--holdout"),
        ("copies > copies_real", "--holdout"),
        ("flags > 0", "--holdout"),
        ("utility < 0.8", "--target"),
    ],
)
def test_a_bad_condition_is_refused_before_any_file_is_opened(condition, message):
    with pytest.raises(UsageError, match=message):
        evaluate("absent.csv", "absent.csv", fail_if=[condition])


@pytest.mark.parametrize(
    ("rows", "condition", "message"),
    [(5, "detect > 0.6", "20 rows"), (30, "utility < 0.6", "varies"), (30, "identifiers > 0", "identifier")],
)
def test_what_the_data_cannot_answer_never_passes(rows, condition, message):
    table = pa.table({"x": [0.5 * i for i in range(rows)], "y": [True] * rows})
    with pytest.raises(UsageError, match=message):
        evaluate(table, table, target="y", fail_if=[condition])


@pytest.mark.parametrize(("rows", "tables"), [(30, 3), (30, 2), (5, 3)])
def test_every_metric_is_either_measured_or_said_not_to_be(people, rows, tables):
    found = evaluate(*(people(rows, seed) for seed in range(tables)), target="age", jobs=1)
    assert sorted([*found.metrics, *found.unmeasured]) == sorted(NEEDS)


def test_a_misspelt_target_gets_a_hint(people):
    with pytest.raises(UsageError, match="Did you mean 'income'"):
        evaluate(people(5, 0), people(5, 1), target="incme")
