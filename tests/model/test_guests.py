"""A key that stands for nobody keeps its rows, and a person with as many stays hidden."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from arfsynth import DataWarning, evaluate, synthesize
from tests.model.schemas import learn, rows, stand_in, value
from tests.pipeline import QUICK

pytestmark = pytest.mark.filterwarnings("ignore:.*(found rows in groups|to stand for nobody)")


def sales(guest, spell=int):
    """Two in five sales are the guest's. They are small, and made at the till."""
    rng = np.random.default_rng(0)
    is_guest, customer = rng.random(1500) < 0.4, rng.integers(1, 151, 1500)
    amount = np.where(is_guest, 5, 50 + rng.normal(0, 10, 151)[customer]) * rng.lognormal(0, 0.3, 1500)
    keys = [guest if own else spell(other) for own, other in zip(is_guest, customer, strict=True)]
    place = np.where(is_guest, "till", "web")
    return pd.DataFrame({"customer_id": keys, "place": place, "amount": amount.round(2)})


def with_cells(table, name, of_guest, of_others):
    return table.assign(**{name: np.where(table.place == "till", of_guest, table.customer_id.map(of_others))})


@pytest.mark.parametrize(
    "real",
    [
        sales(-1),
        sales(0, lambda number: 1000 + number),
        sales("GUEST", "C{:04}".format),
        with_cells(sales(151), "email", "walk-in@shop.org", "p{}@mail.org".format),
    ],
)
def test_a_guest_keeps_its_key_and_its_sales(real):
    fake = synthesize(real, fail_if=["flags > 0"], **QUICK)
    own = fake[fake.customer_id == real.customer_id.mode()[0]]
    assert len(own) / len(fake) == pytest.approx(0.4, abs=0.04) and (own.place == "till").mean() > 0.95
    assert fake.amount.sum() == pytest.approx(real.amount.sum(), rel=0.07)


@pytest.mark.parametrize(
    "real",
    [
        sales(0),
        sales(77),
        sales(0, lambda number: 7 * number + number % 5),
        sales("cash@mail.org", "p{}@mail.org".format),
        with_cells(sales(0), "email", None, "p{}@mail.org".format),
        sales(999),
        with_cells(sales(0, lambda number: 1000 + number), "age", 47, lambda key: 20 + key % 50),
        with_cells(sales(-1), "email", "jo@mail.org", "p{}@mail.org".format),
        with_cells(sales(151), "email", "n/a", "p{}@mail.org".format),
    ],
)
def test_a_person_with_as_many_rows_is_hidden_with_a_warning(real):
    with pytest.warns(DataWarning, match=r"one customer_id has \d\d% of the rows"):
        fake = synthesize(real, **QUICK)
    assert "till" not in set(fake.place) and fake.customer_id.value_counts().max() < 30


def test_a_guests_rows_keep_its_constants():
    real = with_cells(sales(-1), "segment", "Walk-in", lambda key: ["Gold", "Silver"][key % 2])
    fake = synthesize(real, **QUICK)
    assert ((fake.segment == "Walk-in") == (fake.customer_id == -1)).all()


def test_a_guests_sum_has_all_its_sales_and_its_address_is_no_leak():
    real = sales(1)
    customers = real.groupby("customer_id", as_index=False).agg(spent=("amount", "sum")).round(2)
    customers["email"] = ["walkin@shop.org", *map("p{}@mail.org".format, customers.customer_id[1:])]
    keys = {"customers": {"key": "customer_id"}, "sales": {"references": {"customer_id": "customers"}}}
    tables = {"customers": customers, "sales": real}
    fake = synthesize(tables, tables=keys, **QUICK)
    sums = fake["sales"].groupby("customer_id").amount.sum()
    assert list(fake["customers"].set_index("customer_id").spent[sums.index]) == pytest.approx(list(sums))
    assert sums[1] > 2000 and "identifiers" not in evaluate(tables, fake, tables=keys).flags


def shop(path, key, name):
    customers = [(n, f"p{n}@mail.org", f"Ann Lee{'e' * n}") for n in range(1, 171) if n != key]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create table customer (id integer primary key, email text unique, name text not null)")
        db.execute("create table sale (customer_id integer not null references customer, place, amount real)")
        db.executemany("insert into customer values (?, ?, ?)", [(key, None, name), *customers])
        db.executemany("insert into sale values (?, ?, ?)", sales(key).to_numpy().tolist())
    return path


@pytest.mark.parametrize(("key", "name"), [(-1, "Unknown"), (1, "Walk-in customer"), (57, "Guest")])
def test_a_database_keeps_the_row_of_its_guest(tmp_path, key, name):
    real = shop(tmp_path / "real.sqlite", key, name)
    fake = stand_in(learn(real), tmp_path / "fake.sqlite")
    assert rows(fake, f"select * from customer where id = {key}") == [(key, None, name)]
    assert not rows(fake, "pragma foreign_key_check")
    for query in ("select total(amount) from sale", f"select count(*) from sale where customer_id = {key}"):
        assert value(fake, query) == pytest.approx(value(real, query), rel=0.07)
    assert not evaluate(real, fake).flags


def test_a_database_hides_a_person_with_as_many_rows(tmp_path):
    with pytest.warns(DataWarning, match=r"sale: one customer_id has \d\d% of the rows"):
        model = learn(shop(tmp_path / "real.sqlite", 0, "Christopher Guest"))
    assert not rows(stand_in(model, tmp_path / "fake.sqlite"), "select * from sale where place = 'till'")


@pytest.mark.parametrize("key", [-1, 150])
def test_each_customers_sales_are_numbered_apart(tmp_path, key):
    real = shop(tmp_path / "real.sqlite", key, "Unknown")
    with closing(sqlite3.connect(real)) as db, db:
        db.executescript("""
            create table orders (id integer primary key, customer_id integer not null references customer,
                order_no integer not null, amount real, unique (customer_id, order_no));
            insert into orders select rowid, customer_id, row_number() over (partition by customer_id), amount
                from sale where customer_id != 150;
            drop table sale""")
    fake = stand_in(learn(real), tmp_path / "fake.sqlite")
    count = "select count(*) from orders"
    assert value(fake, count) == pytest.approx(value(real, count), rel=0.05)
