import contextlib
import pickle
import random

import pytest

from arfsynth.constraints.expressions import columns_of, evaluate, parse_condition
from arfsynth.constraints.expressions.evaluation import literals_of
from arfsynth.constraints.kinds import Condition, Derivation
from arfsynth.constraints.rules import parse_rule
from arfsynth.core.errors import UsageError


def test_the_forms_of_rule(table):
    implication = parse_rule("if active then age > 1", table.schema)
    assert implication.expression == parse_condition("not active or age > 1", table.schema)
    derivation = parse_rule("total = (price) * age", table.schema)
    assert isinstance(derivation, Derivation)
    assert (derivation.column, derivation.formula.text) == ("total", "(price) * age")
    assert type(parse_rule("total == price * age", table.schema)) is Condition
    text = "Together(country, `hours-per-week`)"
    assert parse_rule(text, table.schema).members == ("country", "hours-per-week")
    assert pickle.loads(pickle.dumps(derivation)) == derivation


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("price > 1 and agee > 1", r"at 'agee' \(character 15\):\n.*Did you mean 'age'\?"),
        (
            "country == DE",
            "no column 'DE'. Text and dates go in quotes, and awkward column names in `backticks`",
        ),
        ("hours-per-week > 1", "Did you mean `hours-per-week`"),
        ("age == null", "x is missing"),
        ("age is null", "Expected 'missing'"),
        ("", "at the end"),
        ("age >", "at the end:\nExpected a column or a value"),
        ("(age > 1", r"Expected '\)'"),
        ("age > 1 2", "Expected an operator"),
        ("age in ()", "Expected a column or a value"),
        ("country == 'DE", "closing ' is missing"),
        ("active && active", "Write 'and'"),
        ("wait > 30days", "not a number"),
        ("1 < age > 5", "must run one way"),
        ("age", "This is a number, where true or false is needed"),
        ("1 < 2", "No column is named"),
        ("'age' > 5", "name goes bare or in `backticks`"),
        ("country == 7", "Cannot compare text with a number. .* go in quotes"),
        ("start > 2024-01-01", "Cannot compare a date with a number"),
        ("start > '01/02/2024'", "is not a date such as"),
        ("start > '2023-02-29'", "is not a date such as"),
        ("start + '1 month' > end", "no fixed length"),
        ("seen - start > 30", "Cannot compare a duration with a number"),
        ("seen > naive", "time zone"),
        ("naive > '2024-01-01T00:00Z'", "time zone"),
        ("start + end > start", r"at 'start \+ end'.*\nCannot compute a date \+ a date"),
        ("active > false", "does not apply"),
        ("tags == tags", "does not apply"),
        ("age / (1 - 1) > 1", "divides by zero"),
        ("round(price, age) > 1", "whole number"),
        ("abs(age, 1) > 1", r"Write abs\(x\)"),
        ("__import__('os')", "The functions are abs, round, min, max"),
        ("age.__class__ == 1", "no column"),
        ("country == '\udc80'", "not valid Unicode"),
        ("age = age + 1", "derived from itself"),
        ("age = 1 or age = 2", "To compare, write =="),
        ("age = country", "Cannot compare a number with text. country was read as text"),
        ("if active", "Expected 'then'"),
        ("together(age)", "at least two"),
        ("together(age, age)", "named twice"),
        ("together(age, 'kind')", "takes column names"),
        ("together(age, knd)", "Did you mean 'kind'"),
        pytest.param("(" * 500 + "active" + ")" * 500, "nested more than", id="deep"),
        pytest.param("not " * 500 + "active", "nested more than", id="negated"),
        pytest.param("age" + "+1" * 2000 + ">0", "operations are applied in a row", id="tall"),
        pytest.param("active or " * 2000, "10,000 characters", id="long"),
        pytest.param("age > " + "1e999*" * 100 + "1", "too many digits", id="vast"),
        ("1 < (1 < age < 2) < 2", "true or false"),
        pytest.param("1<(" * 24 + "age" + ")<2" * 24, "cannot be part of another", id="chains of chains"),
    ],
)
def test_errors_point_at_the_cause(table, text, message):
    with pytest.raises(UsageError, match=message) as raised:
        parse_rule(text, table.schema)
    assert len(str(raised.value).splitlines()) == 2
    assert len(str(raised.value)) < 450


def test_the_largest_expressions_allowed_are_evaluated(table):
    text = "(" * 24 + "age" + "+1" * 140 + ")" * 24 + " == 157"
    assert evaluate(parse_condition(text, table.schema), table)[0].as_py()


def test_any_mix_of_types_works_or_is_refused_clearly(table):
    rng = random.Random(0)
    atoms = [f"`{name}`" for name in table.column_names]
    atoms += ["0", "2.5", "1/3", "1e30", "true", "'a'", "'7'", "'2024-03-31 02:30'", "'12:00'", "'36 hours'"]
    terms = ["{}"] * 14 + [
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "{} / {}",
        "abs({})",
        "round({}, -1)",
        "min({}, {})",
        "{} ^ {}",
        "mod({}, {})",
        "floor({})",
        "log({})",
        "weekday({})",
        "hour({})",
        "date({})",
        "date({}, 2, {})",
    ]
    tests = ["{} == {}", "{} < {}", "{} in ({}, 1)", "{} is missing"]
    accepted = 0
    for _ in range(2000):
        text = rng.choice(tests).format(*(rng.choice(terms).format(*rng.choices(atoms, k=2)) for _ in "ab"))
        with contextlib.suppress(UsageError):
            condition = parse_condition(text, table.schema)
            assert len(evaluate(condition, table)) == table.num_rows, text
            literals_of(condition, columns_of(condition)[0])
            accepted += 1
        with contextlib.suppress(UsageError):
            text = f"`{rng.choice(table.column_names)}` = " + rng.choice(terms).format(
                *rng.choices(atoms, k=2)
            )
            assert len(parse_rule(text, table.schema).derive(table)) == table.num_rows, text
    assert accepted > 300
