"""What holds between a row's times and sums and those of its parents. Each query counts no real row."""

import datetime

import numpy as np
import pytest

from arfsynth import DataWarning
from tests.model.schemas import learn, make, stand_in, value

CLINIC = """
create table patients (id integer primary key, email text, joined date, died date);
create table clerks (id integer primary key, email text, hired datetime);
create table visits (id integer primary key, patient integer not null references patients,
    clerk integer not null references clerks, room integer, starts datetime, ends datetime,
    unique (room, starts));
"""
IMPOSSIBLE = {
    "before the owner": "patients p on p.id = patient where date(starts) < joined",
    "after the owner": "patients p on p.id = patient where date(starts) > died",
    "before another parent": "clerks c on c.id = clerk where starts < hired",
    "of another length": "(select 1) where strftime('%s', ends) - strftime('%s', starts) != 1800",
}


def moment(days, hour=0):
    return datetime.datetime(2022, 1, 3) + datetime.timedelta(int(days), hours=float(hour))


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    rng, patients, visits, taken = np.random.default_rng(0), [], [], set()
    hired = np.append(0, np.sort(rng.integers(300, size=119)))
    for number, joined in enumerate(rng.integers(1, 200, 300)):
        span = rng.integers(40, 120)
        died = str(moment(joined + span).date()) if number % 3 == 0 else None
        patients.append((number, f"p{number}@mail.test", str(moment(joined).date()), died))
        for day in joined + rng.choice(span, 5, replace=False):
            room, hour = int(rng.integers(2)), rng.integers(9, 15)
            times = str(moment(day, hour)), str(moment(day, hour + 0.5))
            if (room, day, hour) not in taken:
                taken.add((room, day, hour))
                visits.append((None, number, int(rng.integers((hired <= day).sum())), room, *times))
    clerks = [(number, f"c{number}@mail.test", str(moment(day))) for number, day in enumerate(hired)]
    folder = tmp_path_factory.mktemp("clinic")
    real = make(folder / "real.sqlite", CLINIC, {"patients": patients, "clerks": clerks, "visits": visits})
    return real, stand_in(learn(real, laws=True), folder / "fake.sqlite")


@pytest.mark.parametrize("what", IMPOSSIBLE)
def test_no_visit_is(clinics, what):
    real, made = (value(path, f"select count(*) from visits join {IMPOSSIBLE[what]}") for path in clinics)
    assert real == 0 and made <= 0.005 * value(clinics[1], "select count(*) from visits")


def billing(path, instalments):
    rng, tables = np.random.default_rng(0), {"invoices": [], "lines": [], "payments": []}
    for number in range(600):
        prices = rng.integers(10, 200, rng.integers(1, 5)).tolist()
        paid = [int(share * sum(prices)) for share in instalments[rng.integers(len(instalments))]]
        tables["invoices"].append((number, sum(prices), sum(paid)))
        tables["lines"] += [(number, price) for price in prices]
        tables["payments"] += [(number, amount) for amount in paid]
    script = """create table invoices (id integer primary key, total int, paid int, check (paid <= total));
        create table lines (invoice integer references invoices, price integer);
        create table payments (invoice integer references invoices, amount integer);"""
    return make(path / "real.sqlite", script, tables)


WRONG_TOTALS = "select sum(total != (select total(price) from lines where invoice = id)) from invoices"


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
def test_a_check_does_not_overwrite_the_sum_that_bounds_a_column(tmp_path):
    real = billing(tmp_path, [[], [], [1], [0.2]])
    assert value(stand_in(learn(real, laws=True), tmp_path / "fake.sqlite"), WRONG_TOTALS) == 0


def test_payments_follow_their_invoice_s_total_and_a_sum_that_gives_way_is_told(tmp_path):
    model = learn(billing(tmp_path, [[], [1], [0.5], [0.5, 0.5]]), laws=True)
    with pytest.warns(DataWarning, match=r"rows break the law 'invoices.paid = sum\(payments.amount\)'"):
        fake = stand_in(model, tmp_path / "fake.sqlite")
    assert value(fake, WRONG_TOTALS) == 0
    assert value(fake, "select avg(amount > total) from payments join invoices on invoice = id") < 0.01


def test_a_reference_that_every_row_has_owns_it(tmp_path):
    rng = np.random.default_rng(0)
    script = """create table firms (id integer primary key);
        create table users (id integer primary key, firm int not null references firms, email text);
        create table projects (id integer primary key, lead int not null references users, size int);
        create table tasks (project int not null references projects, assignee int references users);"""
    leads = rng.integers(400, size=150).tolist()
    tasks = [(n % 150, leads[n % 150] % 100 + 100 * (n % 4) if n % 7 else None) for n in range(900)]
    users = [(n, n % 100, f"u{n}@mail.test") for n in range(400)]
    projects = [(n, lead, n % 7) for n, lead in enumerate(leads)]
    rows = {"firms": [(n,) for n in range(100)], "users": users, "projects": projects, "tasks": tasks}
    fake = stand_in(learn(make(tmp_path / "real.sqlite", script, rows), laws=True), tmp_path / "fake.sqlite")
    assert value(fake, "select count(*) from tasks") == pytest.approx(900, rel=0.03)
