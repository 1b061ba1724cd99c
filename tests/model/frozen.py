"""Make the frozen files of a format: `python -m tests.model.frozen [--ridge] FOLDER`.

They stand for the files that users have saved, so never run this on the folder of a released format. The
models are gzipped, which leaves a fifth of their bytes.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from arfsynth import Synthesizer, fit_ridge, inspect, save_ridge
from tests.model.schemas import shop
from tests.model.test_time import subscriptions

FOLDER = Path(sys.argv[-1])
PENGUINS = Path(__file__).parents[2] / "sample_data" / "penguins.csv"
SMALL = {"seed": 0, "trees": 1, "max_rounds": 0}
SCORED_ROWS = 40


def orders(rng, rows=1500):
    """A law for each kind of step, a cell of two numbers, and a document."""
    product, quantity = rng.integers(12, size=rows), rng.integers(1, 7, rows)
    price, returned = rng.uniform(2, 90, rows).round(2), rng.random(rows) < 0.3
    day = pd.to_datetime(rng.integers(18_000, 20_000, rows), unit="D")
    return pd.DataFrame({
        "product": np.array([f"item {letter}" for letter in "abcdefghijkl"])[product],
        "shelf": np.array(["top", "middle", "low"])[product % 3],
        "price": price,
        "quantity": quantity,
        "total": (price * quantity).round(2),
        "day": day,
        "weekday": day.day_of_week + 1,
        "queue": rng.poisson(np.where(day.day_of_week > 4, 20, 3)),
        "shipped": day + pd.to_timedelta(rng.poisson(1.5, rows), unit="D"),
        "returned": returned,
        "refund": pd.Series(rng.integers(1, 50, rows), dtype="Int64").where(returned),
        "box": [f"{width}/{height}" for width, height in rng.integers([100, 60], [140, 90], (rows, 2))],
        "buyer": [json.dumps({"email": f"b{n}@example.com", "tier": "AB"[n % 2]}) for n in range(rows)],
    })  # fmt: skip


def bills(rng, people=120):
    """Steps along each kind of grid, states, a sticky column, and a law across rows."""
    person = np.repeat(np.arange(people), rng.integers(2, 7, people))
    rows = len(person)

    def running(steps):
        return pd.Series(steps).groupby(person).cumsum()

    def of_person(*bounds):
        return rng.integers(*bounds, size=people)[person]

    place, fee = running(np.ones(rows, int)) - 1, rng.integers(1, 30, rows)
    month = of_person(600, 640) + place
    return pd.DataFrame({
        "person_id": [f"P{number:05}" for number in person],
        "plan": np.array(["basic", "plus"])[of_person(2)],
        "due": month.to_numpy().astype("datetime64[M]").astype("datetime64[D]") + of_person(28),
        "wave": np.array([1990, 1991, 1995, 2002, 2003, 2011, 2015])[of_person(2) + place],
        "stage": np.array(["new", "known", "old"])[running(rng.random(rows) < 0.3).clip(upper=2)],
        "town": [f"town {n % 12}" for n in of_person(12) + 5 * running(rng.random(rows) < 0.1)],
        "points": of_person(2000) + running(rng.integers(-3, 4, rows)),
        "fee": fee,
        "billed": running(fee),
    })  # fmt: skip


def pupils(rng, schools=30):
    """Groups within groups, each with a constant and an effect."""
    group = np.arange(3 * schools).repeat(8)
    school = group // 3
    return pd.DataFrame({
        "school_id": 100 + school,
        "class_id": 1000 + group,
        "sector": np.array(["public", "private"])[school % 2],
        "room": np.array(["east", "west", "north"])[rng.integers(3, size=3 * schools)][group],
        "score": (50 + 10 * rng.normal(size=schools)[school] + 3 * rng.normal(size=len(group))).round(),
    })  # fmt: skip


def sales(rng, days=730):
    """A single series with a trend and a weekly season."""
    day = pd.date_range("2020-01-01", periods=days)
    level = 200 + np.arange(days) / 4 + 80 * (day.day_of_week > 4)
    return pd.DataFrame({"day": day, "sold": (level + 5 * rng.normal(size=days)).round()})


def branches(rng, days=120):
    """A panel of series that share their shocks, with words among the numbers."""
    day, branch = np.divmod(np.arange(5 * days), 5)
    sold = (100 * (1 + branch) + 20 * rng.normal(size=days)[day] + 5 * rng.normal(size=len(day))).round()
    return pd.DataFrame({
        "day": pd.to_datetime(19_000 + day, unit="D"),
        "branch": np.array(["north", "east", "south", "west", "centre"])[branch],
        "sold": sold,
        "waste": [f"{kilos:.1f}" if kilos > 1 else "<1" for kilos in rng.lognormal(1, 1, len(day))],
    })  # fmt: skip


def invoices(rng, rows=1500):
    """A total whose blank terms count as 0, and a payment that is often all of it or nothing."""
    goods, freight = rng.gamma(3, 200, (2, rows)).round()
    frame = pd.DataFrame({"goods": goods, "freight": np.where(rng.random(rows) < 0.4, freight, np.nan)})
    total = frame.sum(axis=1)
    return frame.assign(total=total, paid=(total * rng.uniform(-1, 2, rows).clip(0, 1)).round())


def claims(rng, rows=1500):
    """Times in working hours, and a heavy tail."""
    days = pd.bdate_range("2021-01-01", periods=500)[rng.integers(500, size=rows)]
    return pd.DataFrame({
        "filed": days + pd.to_timedelta(rng.integers(9 * 60, 17 * 60, rows), unit="min"),
        "loss": (1000 * (1 + rng.pareto(1.3, rows))).round(2),
    })  # fmt: skip


def stays(rng, rows=1500):
    """A rate that follows the later of two dates, over too few years for a month to be a part."""
    stay = pd.to_datetime(rng.integers(19_000, 19_700, rows), unit="D")
    booked = stay - pd.to_timedelta(rng.exponential(60, rows).astype(int), "D")
    booked -= pd.to_timedelta(2 * (booked.day_of_week > 4), "D")
    rate = (rng.normal(100, 15, rows) + 80 * stay.month.isin([7, 8])).round()
    return pd.DataFrame({"booked": booked, "stay": stay, "rate": rate})


def freeze(name, source, scratch, **settings):
    """Returns the path of the model before it is gzipped."""
    Synthesizer(**settings).fit(source).save(path := scratch / f"{name}.arf")
    (FOLDER / f"{name}.arf.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    return path


def freeze_table(name, frame, scratch, suffix="csv", **settings):
    """The model, the first rows of its table, and their scores."""
    source, first = scratch / f"{name}.{suffix}", FOLDER / f"{name}.input.csv"
    if suffix == "dta":
        frame.to_stata(source, write_index=False)
    else:
        frame.to_csv(source, index=False)
    frame[:SCORED_ROWS].to_csv(first, index=False)
    scores = Synthesizer.load(freeze(name, source, scratch, **settings)).density(first, percentile=True)
    scores[["log_density", "percentile"]].to_csv(FOLDER / f"{name}.scores.csv", index=False)


def freeze_database(scratch):
    source = shop(scratch / "shop.sqlite", customers=100)
    path = freeze("database", source, scratch, **SMALL, tables={"branch": {"copy": True}})
    (FOLDER / "database.inspect.json").write_text(json.dumps(inspect(path).to_dict()["tables"], indent=1))


def freeze_ridge(penguins):
    """Without a penalty a fit has every field, its intervals included."""
    fit = fit_ridge(penguins, "body_mass_g", degree=2, lambda_=0, test=penguins[::3])
    save_ridge(fit, FOLDER / "ridge.json")
    fit.predict(FOLDER / "tilts.input.csv").to_csv(FOLDER / "ridge.predictions.csv", index=False)


def main(scratch):
    rng = np.random.default_rng(0)
    penguins = pd.read_csv(PENGUINS, dtype={"species": "category"}).sample(frac=1, random_state=0)
    penguins = penguins[["species", "bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]]
    freeze_table("laws", orders(rng), scratch, **SMALL)
    freeze_table("tilts", penguins, scratch, "dta", seed=0, trees=2)  # Stata, for its value labels.
    freeze_table("people", bills(rng), scratch, **SMALL, unit="person_id", order="due")
    declared = {"quantity": {"range": [1, 6]}, "shelf": {"levels": ["top", "middle", "low"]}}
    private = orders(rng)[["shelf", "price", "quantity", "returned"]]
    freeze_table("private", private, scratch, epsilon=5, columns=declared)
    freeze_table("groups", pupils(rng), scratch, **SMALL)
    freeze_table("series", sales(rng), scratch, **SMALL)
    freeze_table("calendar", claims(rng), scratch, **SMALL)
    freeze_table("panel", branches(np.random.default_rng(0)), scratch, **SMALL)
    freeze_table("invoices", invoices(np.random.default_rng(0)), scratch, **SMALL)
    freeze_table("subscriptions", subscriptions(), scratch, **SMALL)
    freeze_table("stays", stays(np.random.default_rng(0)), scratch, **SMALL)
    freeze_database(scratch)
    if "--ridge" in sys.argv:
        freeze_ridge(penguins)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
