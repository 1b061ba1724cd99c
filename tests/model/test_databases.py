from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import Synthesizer, evaluate, inspect, write_report
from arfsynth.core import disk
from arfsynth.core.errors import DataError, DataWarning, UsageError
from arfsynth.core.settings import Settings
from arfsynth.io.reader import open_dataset
from arfsynth.model.constraints import Repeats
from arfsynth.model.holdout import hold_out
from arfsynth.model.parents import depths
from arfsynth.model.plain import to_plain
from arfsynth.model.references import Deck
from arfsynth.model.tables import ORPHAN, ColumnPath, LinkedTables
from tests.model.schemas import QUICK, learn, make, rows, shop, stand_in, value
from tests.pipeline import model_of


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shop") / "shop.sqlite")


@pytest.fixture(scope="module")
def fitted(real):
    learn(real).save(path := real.with_name("shop.arf"))
    return Synthesizer.load(path)


@pytest.fixture(scope="module")
def fake(fitted, real):
    return stand_in(fitted, real.with_name("fake.sqlite"))


def frames(model, scale=1.0):
    return model.sample(scale=scale, seed=1)


def stored(model):
    return ascii(to_plain(model_of(model)))


@pytest.mark.parametrize("scale", [0.1, 1, 3])
def test_every_constraint_holds_at_any_scale(fitted, real, tmp_path, scale):
    path = stand_in(fitted, tmp_path / "fake.sqlite", scale)
    assert rows(path, "pragma foreign_key_check") == []
    for name in fitted.table_names_in_:
        count = value(real, f"select count(*) from {name}")
        due = count if name == "branch" else count * scale
        assert value(path, f"select count(*) from {name}") == pytest.approx(due, rel=0.15, abs=3), name


@pytest.mark.parametrize(
    "law",
    [
        "abs(net - (select total(price * quantity) from line where order_id = id)) < 0.005 from orders",
        "abs(gross - 1.25 * net) < 0.011 from orders",
        "l.price = p.price from line l join product p on (p.branch, number) = (l.branch, product)",
        "o.street = c.street and o.branch = c.branch from orders o join customer c on c.id = customer",
        "day > joined from orders join customer c on c.id = customer",
        "amount = gross and p.customer is o.customer from payment p join orders o on o.id = order_id",
        "orders = (select count(*) from orders where customer = c.id) from customer c",
        "last_order is (select max(day) from orders where customer = c.id) from customer c",
        "top = n from (select max(place) top, count(*) n from line group by order_id)",
        "e.branch = b.id from branch b join employee e on e.id = boss",
    ],
)
def test_laws_hold_across_tables(real, fake, law):
    condition, _, tables = law.rpartition(" from (") if law.startswith("top") else law.rpartition(" from ")
    query = f"select avg({condition}) from {'(' * law.startswith('top')}{tables}"
    assert value(real, query) == 1
    assert value(fake, query) >= (0.98 if "joined" in law else 1)


@pytest.mark.parametrize(
    ("query", "slack"),
    [
        ("select avg(orders) from customer where is_rich", 0.8),
        ("select avg(orders = 0) from customer", 0.07),
        ("select avg(customer is null) from orders", 0.02),
        ("select avg(employee is null) from wish", 0.08),
        (
            "select avg(price) from line join orders o on o.id = order_id "
            "join customer c on c.id = customer where is_rich",
            8,
        ),
        ("select avg(e.salary < m.salary) from employee e join employee m on m.id = e.manager", 0.3),
    ],
)
def test_children_depend_on_their_parents(real, fake, query, slack):
    assert value(fake, query) == pytest.approx(value(real, query), abs=slack)


def test_tables_that_are_fitted_side_by_side_give_the_same_model(real, fitted):
    assert stored(learn(real, jobs=3)) == stored(fitted)


def test_managers_form_one_tree(fake):
    managers = np.array(
        [manager or 0 for (manager,) in rows(fake, "select manager from employee order by id")]
    )
    depth = depths((managers - 1).astype(np.int32))
    assert depth is not None and (depth == 0).sum() == 1 and 2 <= depth.max() <= 4


def test_no_personal_value_is_in_the_model_or_the_output(fitted, fake):
    for text in (stored(fitted), fake.read_bytes().decode("latin-1")):
        assert not any(secret in text for secret in ("@mail.com", "@firm.com", "Real Street"))


def test_a_seed_gives_the_same_tables_on_any_number_of_threads(fitted, monkeypatch):
    monkeypatch.setattr("arfsynth.model.sampler._BLOCK_CELLS", 2000)
    first, second = (list(fitted.set_params(jobs=jobs).sample_batches(scale=0.7, seed=7)) for jobs in (3, 1))
    assert first == second and len(first) > len(fitted.table_names_in_)


def test_inspect_says_what_is_made_of_each_table(fitted, real):
    found = inspect(real, **QUICK)
    assert found.tables == inspect(real.with_name("shop.arf")).tables
    assert sorted(found.unit) == ["customer", "employee"]
    assert "orders.net = sum(line.price * line.quantity)" in found.tables["orders"].notes
    assert (
        found.tables["line"].notes[0] == "learned given orders, in order of place; k counts rows of customer"
    )
    assert found.tables["unused"].notes == ("empty",)


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: replace(line, plan=replace(line.plan, owner=5)),
        lambda line: replace(line, picks=()),
        lambda line: replace(line, copies=(replace(line.copies[0], cell=ColumnPath((0,), "nothing")),)),
        lambda line: replace(line, parts=replace(line.parts, values=None)),
        lambda line: replace(line, unowned=-1),
    ],
)
def test_a_damaged_model_is_refused(fitted, damage):
    fitted = model_of(fitted)
    with pytest.raises((ValueError, LookupError)):
        replace(fitted, tables=fitted.tables | {"line": damage(fitted.tables["line"])})


def test_k_counts_the_people_at_the_top():
    rng = np.random.default_rng(0)
    person = np.append(np.zeros(30, int), rng.integers(1, 60, 200))
    visit = rng.integers(len(person), size=900)
    is_odd = person[visit] == 0
    tables = {
        "top": pd.DataFrame({"id": np.arange(60)}),
        "visits": pd.DataFrame({"id": np.arange(len(person)), "top": person}),
        "tests": pd.DataFrame({
            "visit": visit,
            "ward": np.where(is_odd, "secret", rng.choice(["a", "b"], 900)),
            "dose": np.where(is_odd, 9999, rng.integers(50, size=900)),
        }),
    }  # fmt: skip
    config = {
        "top": {"key": "id"},
        "visits": {"key": "id", "references": {"top": "top"}},
        "tests": {"references": {"visit": "visits"}},
    }
    model = learn(tables, tables=config)
    made = frames(model, 3)["tests"]
    assert "secret" not in stored(model) and made["dose"].max() < 50


def test_a_copied_catalogue_keeps_its_rows_and_its_bestsellers():
    rng = np.random.default_rng(0)
    products = pd.DataFrame({"sku": [f"P{n}" for n in range(150)], "price": rng.integers(1, 999, 150)})
    bought = np.minimum(rng.zipf(1.5, 1500), 150) * 7 % 150
    sales = pd.DataFrame({"buyer": rng.integers(300, size=1500), "sku": products["sku"].to_numpy()[bought]})
    sales.loc[:2, "buyer"] = 999
    config = {
        "products": {"key": "sku", "copy": True},
        "buyers": {"key": "id"},
        "sales": {"references": {"buyer": "buyers", "sku": "products"}},
    }
    with pytest.warns(DataWarning, match="in 3 of its rows, buyer refers to no row of buyers"):
        model = learn(
            {"products": products, "buyers": pd.DataFrame({"id": range(300)}), "sales": sales}, tables=config
        )
    made = frames(model, 2)
    assert made["products"].astype(str).equals(products.astype(str))
    assert made["sales"]["buyer"].isin(made["buyers"]["id"]).all() and len(made["buyers"]) == 600
    real, synthetic = (each["sku"].value_counts(normalize=True) for each in (sales, made["sales"]))
    assert (real - synthetic).abs().max() < 0.04


TINY = """
create table staff (id integer primary key, last_name text not null, born date not null, hired date not null,
    grade text not null check (grade in ('junior', 'senior')), pay integer check (pay between 500 and 520),
    code char(2) not null unique, boss integer not null references staff, check (born < hired));
insert into staff values (1, 'Zyxwell', '1961-02-03', '1963-04-05', 'senior', 519, 'QA', 1),
    (2, 'Quirkby', '1962-06-07', '1964-08-09', 'junior', 501, 'QB', 1);
create table shift (staff integer references staff, day date, hours real check (hours > 0 and hours <= 12),
    primary key (staff, day));
with recursive n(i) as (select 1 union all select i + 1 from n where i < 200)
insert into shift select i % 2 + 1, date('2020-01-01', '+' || i || ' days'), 7.25 from n;
"""


def test_the_rows_of_a_handful_of_people_are_made_up(tmp_path):
    model = learn(make(tmp_path / "tiny.sqlite", TINY))
    assert not model_of(model).densities
    assert not any(secret in ascii(to_plain(model_of(model).tables)) for secret in ("Zyxwell", "7.25", "519"))
    fake = stand_in(model, tmp_path / "fake.sqlite", 10)
    assert rows(fake, "select count(*), sum(boss = id) from staff") == [(20, 10)]
    assert value(fake, "select count(*) from shift") == 2000
    assert value(fake, "select avg(hours = 7.25) from shift") < 0.05


def test_a_check_that_no_row_can_keep_is_an_error(tmp_path):
    script = "create table t (x integer not null check (x * 7 = 86415)); insert into t values (12345);"
    with pytest.raises(DataError, match="no row could be made to keep"):
        frames(learn(make(tmp_path / "t.sqlite", script)))


def test_the_unit_is_a_table(real):
    with pytest.raises(UsageError, match="Did you mean 'customer'"):
        learn(real, unit="customers")


def test_a_deck_deals_each_parent_as_often_as_its_weight():
    rng, piles = np.random.default_rng(0), np.array([5, 5, 9, 9], np.uint64)
    deck = Deck(piles, np.array([3, 1, 0, 0]), rng)
    dealt = np.concatenate([deck.deal(np.array([5, 9, 5, 7], np.uint64), rng) for _ in range(4)])
    assert np.bincount(dealt + 1).tolist() == [4, 6, 2, 2, 2]


@pytest.mark.parametrize("batch", [3, 50, 1000])
def test_a_deck_of_many_batches_deals_each_card_once(batch, monkeypatch):
    monkeypatch.setattr("arfsynth.model.references._BATCH_CARDS", batch)
    rng = np.random.default_rng(batch)
    piles, weights = rng.integers(7, size=60).astype(np.uint64), rng.geometric(0.2, 60) - 1
    deck, wanted = Deck(piles, weights, rng), rng.permutation(piles.repeat(weights))
    dealt = np.concatenate([deck.deal(some, rng) for some in np.array_split(wanted, 3)])
    assert (piles[dealt] == wanted).all() and np.bincount(dealt, minlength=60).tolist() == weights.tolist()


def test_a_database_that_is_larger_than_a_window(real, monkeypatch, tmp_path):
    def joined():
        with open_dataset(real, Settings()) as database:
            hidden = LinkedTables.join(database).hidden
        return {
            (table, name): own.whole().tolist() for table in hidden for name, own in hidden[table].items()
        }

    in_memory = joined()
    monkeypatch.setattr(disk, "_WINDOW", 50)
    assert joined() == in_memory
    path = stand_in(learn(real), tmp_path / "fake.sqlite")
    assert rows(path, "pragma foreign_key_check") == []
    assert value(path, "select count(*) from line") == pytest.approx(
        len(in_memory["line", "row(0)"]), rel=0.15
    )
    wrong = "abs(net - (select total(price * quantity) from line where order_id = id)) > 0.005"
    assert value(path, f"select count(*) from orders where {wrong}") == 0


def test_a_repeat_of_any_earlier_block_is_found(monkeypatch):
    monkeypatch.setattr(disk, "_WINDOW", 8)
    repeats, seen = Repeats(), set()
    for block in np.random.default_rng(0).integers(300, size=(20, 13)):
        expected = [each in seen or seen.add(each) is not None for each in block.tolist()]
        assert repeats(pa.array(block)).tolist() == expected
        repeats.remember([pa.array(block)])


def test_whole_families_are_held_out_and_a_copy_is_flagged(real, fake, tmp_path):
    settings = Settings(seed=1)
    with open_dataset(real, settings) as database, ExitStack() as cleanup:
        rest, held, share = hold_out(database, settings, cleanup)
        assert (rest.sources["customer"].rows, held.sources["customer"].rows, share) == (160, 40, 0.8)
        for part in map(LinkedTables.join, (rest, held)):
            hidden = (rows.whole() for name in ("orders", "line") for rows in part.hidden[name].values())
            assert not any(ORPHAN in rows for rows in hidden)
        assert sum(each.sources["line"].rows for each in (rest, held)) == database.sources["line"].rows
        honest, copy = (evaluate(rest, each, held) for each in (fake, rest))
    assert not {"copies", "identifiers", "membership", "orphans", "children", "across"} & set(honest.flags)
    assert {"copies", "identifiers", "membership"} <= set(copy.flags)
    write_report(honest, page := tmp_path / "report.html")
    assert "orders: 100.0 %" in copy.flags["copies"] and "orders.net = sum(" in page.read_text()


def test_broken_keys_and_laws_are_flagged(real, fake, tmp_path):
    path = tmp_path / "broken.sqlite"
    path.write_bytes(fake.read_bytes())
    make(
        path,
        "update orders set net = net + 1 where id % 4 = 0;"
        "update wish set employee = 999; delete from profile",
    )
    found = evaluate(real, path, fail_if=["orphans > 0"])
    assert found.metrics["across"].value == pytest.approx(25, abs=1) and found.checks[0].failed
    assert "wish" in found.flags["orphans"] and "profile.customer" in found.flags["children"]


def laws_across(real, **settings):
    notes = (note for table in inspect(real, **QUICK | settings).tables.values() for note in table.notes)
    return {note.split()[0] for note in notes if " = " in note or " is the " in note}


def test_no_laws_and_vetoes_stop_the_laws_across_tables(real):
    found = laws_across(real)
    assert found >= {"orders.net", "line.price", "payment.customer", "customer.orders", "orders.street"}
    assert not laws_across(real, laws=False)
    assert found - laws_across(real, veto=["orders.net", "payment.customer"]) == {
        "orders.net",
        "payment.customer",
    }
    assert found - laws_across(real, veto=["customer.street", "quantity"]) == {"orders.street", "orders.net"}
    with pytest.raises(UsageError, match=r"Did you mean 'orders\.net'"):
        laws_across(real, veto=["order.net"])


@pytest.mark.parametrize(("veto", "has_law"), [([], True), (["people.low"], False), (["visits.high"], False)])
def test_a_veto_reaches_a_law_on_a_parents_column(veto, has_law):
    rng, person = np.random.default_rng(0), np.repeat(np.arange(150), 2)
    people = pd.DataFrame({"id": range(150), "low": rng.integers(900, size=150)})
    extra = rng.integers(900, size=300)
    visits = pd.DataFrame(
        {"person": person, "extra": extra, "high": people["low"].to_numpy()[person] + extra}
    )
    keys = {"people": {"key": "id"}, "visits": {"references": {"person": "people"}}}
    model = learn({"people": people, "visits": visits}, tables=keys, veto=veto)
    laws = [law for each in model_of(model).densities if each.lawbook for law in each.lawbook.laws]
    assert any({"row(0).low", "high"} <= set(law.columns) for law in laws) == has_law


def test_a_reference_that_another_decides_is_null_with_it():
    rng = np.random.default_rng(0)
    buyer = pd.Series(rng.integers(60, size=300), dtype="Int64").where(np.arange(300) >= 8)
    tables = {
        "customers": pd.DataFrame({"id": range(60)}),
        "orders": pd.DataFrame({"id": range(300), "buyer": buyer}),
        "payments": pd.DataFrame({"order": range(300), "payer": buyer}),
    }
    keys = {
        "customers": {"key": "id"},
        "orders": {"key": "id", "references": {"buyer": "customers"}},
        "payments": {"references": {"order": "orders", "payer": "customers"}},
    }
    made = frames(learn(tables, tables=keys))
    paid = made["payments"].merge(made["orders"], left_on="order", right_on="id")
    assert paid["payer"].isna().any() and paid["payer"].equals(paid["buyer"])


@pytest.mark.parametrize("step", [1, 7919])
def test_real_account_numbers_are_flagged_even_as_integer_keys(step):
    tables = {"accounts": pd.DataFrame({"account_no": 10**8 + step * np.arange(15), "balance": range(15)})}
    found = evaluate(tables, tables, tables={"accounts": {"key": "account_no"}})
    assert ("identifiers" in found.flags) == (step > 1)  # A counter's numbers are nobody's own.


@pytest.mark.parametrize("type", ["f4", "f8"])
def test_the_greatest_float_gets_a_finite_stand_in(type):
    table = pd.DataFrame({"id": range(3), "x": np.array([1.5, np.finfo(type).max, np.finfo(type).min], type)})
    assert np.isfinite(frames(learn({"t": table}, tables={"t": {"key": "id"}}), 20)["t"]["x"]).all()
