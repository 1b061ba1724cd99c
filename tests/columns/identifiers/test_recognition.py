import datetime
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from arfsynth import UsageError
from arfsynth.columns.identifiers import check_locale, recognise
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.core.settings import ReadSettings

RNG = np.random.default_rng(0)
CITIES = ["New York", "San Jose", "Santa Maria", "Los Angeles", "Hong Kong", "Buenos Aires", "Cape Town"]
CITIES += ["Tel Aviv", "Kuala Lumpur", "St. Louis", "Charlotte", "Fort Worth", "Abu Dhabi", "Le Havre"]
PRODUCTS = [
    f"{finish} {thing}"
    for finish in ("Steel", "Black", "Compact", "Royal", "Smart", "Wooden")
    for thing in ("Kettle", "Desk", "Lamp", "Chair", "Bell", "Speaker")
]


def numbers(low, high, count=200):
    return (low + RNG.choice(high - low, count, replace=False)).tolist()


@pytest.mark.parametrize("orders", [1, 20])
@pytest.mark.parametrize(
    ("provider", "kind"),
    {
        "email": "email",
        "name": "name",
        "first_name": "first_name",
        "last_name": "last_name",
        "phone_number": "phone",
        "credit_card_number": "card",
        "iban": "iban",
        "ssn": "account",
        "ipv4": "ip",
        "ipv6": "ip",
        "uuid4": "uuid",
        "md5": "key",
        "street_address": "address",
        "address": "address",
        "paragraph": "text",
    }.items(),
)
def test_values_alone_give_a_kind_away(fake, identify, provider, kind, orders):
    assert identify("col3", fake(provider, 120) * orders + [None]).kind == kind


@pytest.mark.parametrize("locale", ["de_DE", "es_ES", "pl_PL", "ru_RU", "zh_CN", "en_IN"])
def test_names_of_other_countries(fake, identify, locale):
    assert identify("col3", fake("name", 60, locale) * 20).kind == "name"


@pytest.mark.parametrize(
    ("header", "values", "kind"),
    [
        ("", range(50), "row_number"),
        ("id", range(1, 8), "row_number"),
        ("col1", range(5001, 5400), "key"),
        *((name, numbers(1000, 10**6), "key") for name in ("pid", "PID", "cid", "eid", "empno", "invoice")),
        ("patient_nbr", numbers(1000, 10**6) * 3, "key"),
        ("photo", [RNG.bytes(300) for _ in range(3)] * 9, "blob"),
        ("orderID", numbers(1000, 90_000) * 3, "key"),
        ("CUSTOMERID", numbers(1000, 9000, 8) * 20, "key"),
        ("Kundennummer", numbers(10**5, 10**6, 30) * 20, "key"),
        ("id_cliente", [float(n) for n in numbers(10, 999, 30)] * 20 + [float("nan")], "key"),
        ("hospital_patient_id", ["ALFKI", "BONAP", "CHOPS"] * 20, "key"),
        ("col2", [f"C-{n}" for n in numbers(10**4, 10**5, 60)] * 20, "key"),
        ("userName", [f"quux{letter}" for letter in "abcdefgh"] * 20, "key"),
        ("Teléfono", numbers(6 * 10**8, 7 * 10**8) * 5, "phone"),
        ("day_phone", numbers(2 * 10**9, 10**10), "phone"),
        ("acct_no", numbers(10**4, 10**6) * 5, "account"),
        ("col4", numbers(3 * 10**9, 10**10) * 5, "account"),
        ("cardNumber", numbers(4 * 10**15, 5 * 10**15), "card"),
        ("Prénom", ["Zyx", "Qwv", "Xxq"] * 20, "first_name"),
        ("NACHNAME", ["Zyx", "Qwv", "Xxq"] * 20, "last_name"),
        ("company_contact_name", ["Zyx Qwv", "Xxq Vvz"] * 20, "name"),
        ("store_manager", ["Mary Smith", "John Miller", "Ana Garcia"] * 20, "name"),
        ("Arzt", ["Dr. Zyx", "Prof. Dr. van Qwv"] * 20, "name"),
        ("attending", ["Mary Smith", "John Miller", "Ana Garcia"] * 20, "name"),
        ("owner", ["Mary Smith"] * 20, "name"),
        ("nurse", ["Mary", "Diane", "Susan"] * 20, "first_name"),
        ("patient", [f"Zyx{letter} Qwv" for letter in "abcdefghijklmnopqrst"] * 9, "name"),
        ("created_by", ["jsmith", "mbrown", "t.khan", "lwong2", "pdiaz", "aroy"] * 20, "key"),
        ("col6", ["@zyx", "@qwv_1"] * 20, "key"),
        ("ship_to", [f"{n} Zyx Road" for n in range(1, 7)] * 20, "address"),
        ("outcome", [f"Call on 07700 900{n}" for n in range(100, 110)] * 20, "text"),
        ("Straße", ["Zum Qwv 1", "Am Zyx 22"] * 20, "address"),
        ("notes", ["ok"] * 900 + [f"ask for room {n}" for n in range(30)], "text"),
    ],
)
def test_identifiers(identify, header, values, kind):
    assert identify(header, list(values)).kind == kind


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("col1", numbers(10_000, 1_500_000, 2000)),
        ("col1", RNG.normal(size=200)),
        ("col1", numbers(1_600_000_000, 1_700_000_000)),
        ("col1", range(1900, 2021)),
        *((name, numbers(1000, 10**6)) for name in ("paid", "bid", "lipid", "opioid", "fnlwgt")),
        ("band", ["10000-19999", "20000-29999", "30000-39999"] * 20),
        ("outcome", ["ok", "late", "Call Zyx on 07700 900123"] * 20),
        ("contact", ["none"] * 900 + [f"a{n}@b.org" for n in range(20)]),
        ("col5", [*PRODUCTS * 9, *[f"+44 20 7946 0{n}" for n in range(100, 105)] * 9]),
        ("weight", range(3000, 3400)),
        ("rank", range(1, 200)),
        ("account_balance", numbers(10**5, 10**7)),
        ("insurance_premium", numbers(10**4, 10**7)),
        ("mobile_revenue", numbers(10**7, 10**8)),
        ("number_of_customer_visits", numbers(0, 500)),
        ("store_id", numbers(100, 999, 8) * 50),
        ("clinic_id", [f"K{n}" for n in range(8)] * 50),
        ("product_id", numbers(1000, 9999) * 10),
        ("zip_code", [f"{n:05}" for n in numbers(0, 99_999)]),
        ("card_type", ["visa", "amex"] * 50),
        ("has_surname", ["yes", "no"] * 50),
        ("customer", ["new", "returning"] * 50),
        ("name", ["setosa", "virginica", "versicolor"] * 50),
        ("drink", ["Dr Pepper", "Coca Cola", "Sprite"] * 20),
        ("salutation", ["Mr", "Mrs", "Dr"] * 20),
        ("shipping", ["First Class", "Second Class", "Same Day"] * 20),
        ("customer", ["Small Business", "Home Office", "Large Enterprise"] * 20),
        ("band", ["100000-200000 USD", "from 2024-01-05 08:30", "0 - 10 000 000 EUR"] * 20),
        ("col2", CITIES * 20),
        ("col2", PRODUCTS * 20),
        ("productName", [f"{product} with a five year warranty" for product in PRODUCTS]),
        ("customer_city", ["Charlotte", "Austin", "Florence", "Victoria", "Sofia"] * 20),
        ("col3", [f"{datetime.date(2020, 1, 1) + datetime.timedelta(n):%d.%m.%Y}" for n in range(300)]),
        ("col3", [f"${n:,}.50" for n in numbers(1000, 10**7)]),
        ("answer", ["I do not agree with this at all", "I agree with this for the most part"] * 50),
        ("id", [datetime.date(2020, 1, day) for day in range(1, 30)]),
        ("id", [[1], [2]]),
        ("email", [None, None]),
    ],
)
def test_ordinary_columns(identify, header, values):
    assert identify(header, list(values)) is None


@pytest.mark.parametrize("provider", ["city", "country", "company", "job", "color_name", "date"])
def test_names_of_things_under_a_blank_header(fake, identify, provider):
    assert identify("col3", fake(provider) * 5) is None


def test_countries_under_a_bare_name_are_no_people(fake, identify):
    assert identify("name", fake("country") * 5) is None


def test_the_customer_table(identify, sample_data):
    table = csv.read_csv(sample_data / "customers.csv")
    found = {name: identify(name, table[name].to_pylist()) for name in table.column_names}
    assert {name: identifier.kind for name, identifier in found.items() if identifier} == {
        "customer_id": "key",
        "first_name": "first_name",
        "last_name": "last_name",
        "email": "email",
        "phone": "phone",
        "iban": "iban",
        "street_address": "address",
        "last_login_ip": "ip",
        "notes": "text",
    }


def test_a_sample_of_a_column_too_large_to_count():
    sample = pa.array(RNG.choice(10**7, 5000, replace=False))
    assert recognise("col1", sample, rows=10**7, distinct=None).kind == "row_number"
    assert recognise("order_id", sample, rows=10**6, distinct=None).unique
    assert not recognise("order_id", pa.concat_arrays([sample, sample[:9]]), rows=10**6, distinct=None).unique


def test_overrides(fake, identify):
    assert identify("email", fake("email"), override="none") is None
    assert identify("city", CITIES, override="last_name").kind == "last_name"
    with pytest.raises(UsageError, match="Did you mean 'email'"):
        identify("x", CITIES, override="e-mail")
    with pytest.raises(UsageError, match="'x' holds int64 values"):
        identify("x", [1, 2], override="email")


def test_locales():
    check_locale("de_DE")
    with pytest.raises(UsageError, match="Did you mean 'de_DE'"):
        check_locale("de-DE")


def test_ordinary_columns_import_nothing_heavy(sample_data):
    script = """
import sys
from pyarrow import csv
from arfsynth.columns.identifiers import recognise
from arfsynth.io import keep_pandas_out
keep_pandas_out()
for path in sys.argv[1:]:
    table = csv.read_csv(path)
    for name, column in zip(table.column_names, table.columns):
        recognise(name, column.chunk(0), rows=len(column), distinct=len(column.unique()))
print({"faker", "pandas"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, sample_data / "penguins.csv", sample_data / "customers.csv"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"


def test_large_measurements_that_were_single_precision_are_no_account_numbers(identify):
    assert identify("gas", (np.arange(700, 990) * 1e7).astype(np.float32).astype(np.int64)) is None


def test_a_sample_of_a_few_repeated_levels_is_not_taken_for_many():
    levels = ["Rose", "Violet", "Hazel", "Olive", "Amber", "Ruby", "Jade", "Pearl"]
    mixed, person_by_person = pa.table({"shade": levels * 250}), pa.table({"shade": sorted(levels * 250)})
    assert not identifiers_in(mixed, 1_000_000, ReadSettings())
    assert identifiers_in(person_by_person, 1_000_000, ReadSettings())["shade"].kind == "first_name"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("api_token", ["0a1b2c3d4e5f60718293", "9f8e7d6c5b4a39281706"]),
        ("admin_pass", ["Gr33nTea9", "Blu3Moon7"]),
        ("wifi_psk", ["sunflower", "tangerine"]),
        ("door_pin", [482913, 771204]),
        ("alarm_code", ["0412", "9931"]),
        ("license_plate", [f"B-{chr(65 + n % 26)}Z {37 * n + 11}" for n in range(40)]),
        ("subject", [f"Qu{chr(97 + n)}zar Vlo{chr(97 + n)}ek" for n in range(25)]),
        ("actor", ["amccoy", "rking", "jhawkins", "dbarry", "swest", "tmorgan"]),
        ("Врач", ["Зимина Ирина Григорьевна", "Смирнов Иван Петрович", "Попова Анна Сергеевна"]),
    ],
)
def test_what_recurs_is_still_a_secret_or_a_person(identify, name, values):
    assert identify(name, values * 30)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("bus_pass", ["monthly", "annual", "7day"]),
        ("token", ["ETH", "BTC", "1INCH"]),
        ("community", ["Englewood", "Hyde Park", "Uptown"]),
        ("pin_code", [560001, 110001, 400001]),
        ("pin", [1, 2, 13]),
        ("delivery_pin", list(range(560_001, 560_040))),
        ("gpio_pin", ["GPIO14", "GPIO15"]),
        ("certificate", ["ISO-9001", "ISO-14001"]),
        ("account", [f"40{n} Phone" for n in range(10, 40)]),
    ],
)
def test_other_meanings_of_such_names_are_learned(identify, name, values):
    assert identify(name, values * 30) is None
