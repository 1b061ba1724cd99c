from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

from arfsynth.constraints.expressions import columns_of, parse_condition
from arfsynth.constraints.expressions.evaluation import conjuncts, literals_of


def test_columns_come_once_in_order(table):
    assert columns_of(parse_condition("price * age > abs(price) or active", table.schema)) == (
        "price",
        "age",
        "active",
    )


def test_conjuncts_keep_their_text(table):
    condition = parse_condition("1 <= age < 5 and (active and (price > 1 or total > 1))", table.schema)
    assert [part.text for part in conjuncts(condition)] == [
        "1 <= age",
        "age < 5",
        "active",
        "(price > 1 or total > 1)",
    ]


@pytest.mark.parametrize(
    ("text", "values", "complete"),
    [
        ("age in (3, -1) or not 60 + 5 <= age or age is missing", [-1, 3, 65], True),
        ("age > 2.5 and age < 1000", [2, 3, 127], True),
        ("big == 9007199254740993", [2**53 + 1], True),
        ("money < 0.105", [Decimal("0.10"), Decimal("0.11")], True),
        ("single > 0.1", [float(np.float32(0.1))], True),
        ("kind != 'b'", ["b"], True),
        ("size > 'small'", ["small"], True),
        ("not active", [True], True),
        ("start >= '2024-01-01' + 1", [date(2024, 1, 2)], True),
        ("seen > '2024-07-01'", [datetime(2024, 6, 30, 22, tzinfo=UTC)], True),
        ("age > 1 and age * 2 < 9", [1], False),
        ("age > 1 or price > 2", [1], False),
        ("age > price", [], False),
    ],
)
def test_literals(table, text, values, complete):
    condition = parse_condition(text, table.schema)
    literals = literals_of(condition, columns_of(condition)[0])
    assert (literals.values.to_pylist(), literals.complete) == (values, complete)
