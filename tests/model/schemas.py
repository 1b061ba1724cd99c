"""Databases with every shape of reference, and the way from one to its stand-in."""

import datetime
import sqlite3
from collections import defaultdict
from contextlib import closing

import numpy as np

from arfsynth import Synthesizer
from arfsynth.cli.app import app

SHOP = """
create table branch (id integer primary key, code char(3) not null unique,
    boss integer not null references employee);
create table employee (id integer primary key, email text not null unique,
    branch integer not null references branch, manager integer references employee, salary integer not null);
create table customer (id integer primary key, email text not null unique, street text not null,
    is_rich boolean not null, joined date not null, branch integer not null references branch,
    orders integer not null, last_order date);
create table profile (customer integer primary key references customer, height integer check (height > 100));
create table product (branch integer references branch, number integer, price numeric(6, 2) not null,
    primary key (branch, number));
create table orders (id integer primary key, customer integer references customer, day date not null,
    branch integer not null references branch, street text, net numeric(9, 2) not null,
    gross numeric(9, 2) not null, unique (id, branch));
create table line (order_id integer, place integer, branch integer not null, product integer not null,
    price numeric(6, 2) not null, quantity integer not null check (quantity > 0),
    primary key (order_id, place),
    foreign key (order_id, branch) references orders (id, branch),
    foreign key (branch, product) references product (branch, number));
create table payment (id integer primary key, order_id integer not null unique references orders,
    customer integer references customer, amount numeric(9, 2) not null);
create table friend (a integer references customer, b integer references customer, primary key (a, b),
    check (a < b));
create table wish (customer integer not null references customer,
    employee integer references employee);
create table unused (id integer primary key,
    customer integer not null references customer);
"""


def shop(path, customers=200):
    """Rich customers buy dear products, all at their own branch. Some orders are nobody's."""
    rng, rows = np.random.default_rng(0), defaultdict(list)
    rows["branch"] = [(b, code, b) for b, code in enumerate(["NOR", "SOU", "WES"], 1)]
    rows["employee"] = [
        (
            e,
            f"staff{e}@firm.com",
            (e - 1) % 3 + 1,
            None if e == 1 else (e + 2) // 4,
            90_000 // e.bit_length() + e,
        )
        for e in range(1, 151)
    ]
    prices = np.sort(rng.uniform(1, 100, (4, 40)).round(2))
    rows["product"] = [(b, n + 1, prices[b, n]) for b in (1, 2, 3) for n in range(40)]

    def day(number):
        return str(datetime.date(2020, 1, 1) + datetime.timedelta(int(number)))

    def order(customer, when, branch, street, is_rich):
        number, net = len(rows["orders"]) + 1, 0
        for place, n in enumerate(rng.choice(20, rng.integers(1, 4), replace=False) + 20 * is_rich, 1):
            quantity = int(rng.integers(1, 4))
            rows["line"].append((number, place, branch, int(n) + 1, prices[branch, n], quantity))
            net = round(net + prices[branch, n] * quantity, 2)
        rows["orders"].append((number, customer, day(when), branch, street, net, round(net * 1.25, 2)))
        rows["payment"] += [(number, number, customer, round(net * 1.25, 2))] * (rng.random() < 0.8)

    for c in range(1, customers + 1):
        is_rich, joined, branch = bool(rng.random() < 0.4), rng.integers(500), int(rng.integers(1, 4))
        days, street = (
            joined + np.cumsum(rng.integers(1, 60, rng.poisson(1.5 + 3 * is_rich))),
            f"{c} Real Street",
        )
        last = day(days[-1]) if len(days) else None
        rows["customer"].append(
            (c, f"real{c}@mail.com", street, is_rich, day(joined), branch, len(days), last)
        )
        for when in days:
            order(c, when, branch, street, is_rich)
    for when in rng.integers(700, size=customers // 4):
        order(None, when, int(rng.integers(1, 4)), None, False)
    rows["profile"] = [(c, int(rng.normal(170, 9))) for c in range(1, customers + 1, 2)]
    rows["friend"] = {
        tuple(sorted(map(int, rng.choice(customers, 2, replace=False) + 1))) for _ in range(300)
    }
    rows["wish"] = [
        (c, e if e < 40 else None) for c, e in rng.integers(1, [customers, 60], (300, 2)).tolist()
    ]
    return make(path, SHOP, rows)


def make(path, script, rows=None):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(script)
        for name, of_table in (rows or {}).items():
            marks = ", ".join("?" * len(next(iter(of_table))))
            connection.executemany(f"insert into {name} values ({marks})", of_table)
    return path


QUICK = {"seed": 1, "trees": 2, "max_rounds": 0, "jobs": 1, "percentiles": False}


def learn(source, **settings):
    return Synthesizer(**QUICK | settings).fit(source)


def run(*words):
    """Run the command line in this process."""
    app(list(map(str, words)), standalone_mode=False)


def stand_in(model, path, scale=1.0):
    """Loading checks every constraint."""
    model.save(saved := path.with_suffix(".arf"))
    run("generate", saved, "-o", path, "--scale", scale, "--seed", 1)
    return path


def rows(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def value(path, query):
    return rows(path, query)[0][0]
