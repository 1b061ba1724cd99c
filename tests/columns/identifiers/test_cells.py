"""Personal details among the ordinary levels of a category."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import inspect
from arfsynth.columns.identifiers.detectors import personal_cells
from tests.pipeline import learn, sample

PLANS = ["basic", "plus", "team"] * 60
DETAILS = [
    "4111 1111 1111 1111",
    "4111111111111111",
    "219-09-9999",
    "219099999",
    "SSN:219-09-9999",
    "202-555-0143",
    "202.555.0143",
    "+44 20 7946 0018",
    "call 07700 900123",
    "203.0.113.77",
    "203.0.113.77:8080",
    "2001:db8::8a2e:370:7334",
    "00:1A:2B:3C:4D:5E",
    "jo@example.org",
    "GB82WEST12345698765432",
    "QQ123456C",
    "221 Baker Street",
    "Hauptstraße 12",
    "export DB_PASS=tangerine",
    "mysql -u root -ptangerine prod",
    "curl -u deploy:tangerine example.org",
    "sshpass -p tangerine ssh prod",
    '{"door_pin": 482913}',
]


@pytest.mark.parametrize("detail", DETAILS)
@pytest.mark.parametrize(("name", "rows"), [("col1", 1), ("col1", 12), ("plan", 150)])
def test_the_detail_goes_and_the_levels_stay(detail, name, rows):
    [column] = inspect(pa.table({name: PLANS + [detail] * rows})).columns
    assert set(column.commonest) == {"basic", "plus", "team", "(rare)"}
    assert column.personal == (rows >= 5)


@pytest.mark.parametrize(
    "detail",
    [
        *("[2001:db8::1]:443", "from 203.0.113.77.", "from 2001:db8::8a2e:370:7334", "203.000.113.077"),
        *("202\u2013555\u20130143", "219\u201109\u20119999", "4111\xa01111\xa01111\xa01111", "612 345 678"),
        *("'4111111111111111", '="2025550143"', "2025550143.0", "#2025550143", "phone_2025550143"),
        "202-555-0143;202-555-0188",
        *("jo at example.org", "ask jo at mail.example.co.uk", "jo @ example.org", "jo AT example DOT com"),
        *("jo(at)example.se", "Zoë [at] Example [dot] org"),
    ],
)
def test_details_as_people_and_spreadsheets_write_them(detail):
    found = personal_cells("plan", pa.array(["basic", "plus", detail]), np.array([90, 90, 12]))
    assert found.tolist() == [False, False, True]


def test_a_card_number_among_amounts():
    found = personal_cells("amount", pa.array([5, 70, 4111111111111111]), np.full(3, 9))
    assert found.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("drive", ["4 wheel drive", "2 wheel drive", "other"]),
        ("income", ["none", "10000-19999", "20,000 - 29,999", "1000000+", "$1,250,000.00"]),
        ("term", ["never", "2019-2020", "2024-01-05", "12:30:45", "20240105", "other", "soon", "late"]),
        ("code", ["a", "b", "999999999", "Windows 10.0.19045", "Chrome/120.0.0.0", "ISO 9001"]),
        ("BillingPostalCode", ["12227-000", "01007-010", "94043-1351", "T2P 5G3", "0171", "1010", "N1 5LH"]),
        ("prize", ["none", "250 000 000", "1 250 000", "12:30:45:10", "1,000; 2,000", "call 9-17", "5.0"]),
        ("event", ["left at 10.30am", "failed at main.py", "Sold at Amazon.com", "Linz (AT)", "at home"]),
        ("band", ["(46375.87, 90187.38]", "[1200000, 3400000)", "(-inf, 27.03592137134209]"]),
        ("version", ["beta", "1.2.3.4", "2.0.0.1"]),
        ("station", ["10 Hudson St", "200 Park Ave", "Depot"]),
        ("product", ["4006381333931", "4006381333948", "4006381333955", "4006381333962", "none"]),
        ("n", [1, 2, 3, 999_999_999, 2**31 - 1, 5 * 10**9]),
        ("n", [123_456, 98_765_432, 123_456_789]),
        ("amount", [1, 2, 3, 123_456_789]),
    ],
)
def test_ordinary_levels(name, levels):
    assert not personal_cells(name, pa.array(levels), np.full(len(levels), 9)).any()


def passes_luhn(number):
    digits = number.replace(" ", "")[::-1]
    return sum(map(int, digits[::2] + "".join(str(2 * int(digit)) for digit in digits[1::2]))) % 10 == 0


def test_a_card_number_becomes_other_card_numbers():
    model = learn({"x": PLANS + [DETAILS[0]] * 20})
    made = [cell for cell in sample(model, 1000)["x"].to_pylist() if cell not in PLANS]
    assert 60 < len(set(made)) < 140 and all(map(passes_luhn, made))
    assert b"1111" not in pickle.dumps(model.columns)


def test_a_card_number_among_small_numbers_is_left_out():
    assert set(sample(learn({"x": [1, 2, 3] * 50 + [4111111111111111] * 12}))["x"].to_pylist()) == {1, 2, 3}


def test_a_rule_does_not_let_it_through():
    table = {"x": PLANS + [DETAILS[2]] * 6, "y": PLANS + ["team"] * 6}
    assert set(sample(learn(table, rules=["together(x, y)"]), 1000)["x"].to_pylist()) == set(PLANS)


@pytest.mark.parametrize("override", [{"identifier": "none"}, {"protect": False}])
def test_overrides_keep_it(override):
    model = learn({"x": PLANS + [DETAILS[2]] * 20}, columns={"x": override})
    assert DETAILS[2] in sample(model)["x"].to_pylist()


def test_bare_numbers_beside_many_phone_numbers_are_no_levels(identify):
    phones = [f"202-555-01{n}" for n in range(10, 16)] + [f"20255501{n}" for n in range(20, 28)]
    assert identify("col1", [*phones, "none"] * 9).kind == "phone"


def test_a_few_addresses_without_an_at_sign_are_no_levels(identify):
    assert identify("col1", [f"{name} at example.org" for name in ("jo", "al", "bo")] * 20).kind == "email"


@pytest.mark.parametrize(
    ("cells", "personal"),
    [
        (["user:dbarry", "user:swest", "@kholmes please check"], True),
        (["user:read", "user:write", "user:delete"], False),
        (["@BOS", "@NYY", "@Test"], False),
        (["qc_pass=1", '{"led_pin": "D4"}', "docker run --name mysql -p3306:3306"], False),
    ],
)
def test_logins_are_told_from_what_is_written_like_them(cells, personal):
    assert personal_cells("target", pa.array(cells), np.full(3, 9)).tolist() == [personal] * 3
