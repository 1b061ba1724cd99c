"""Given the same noisy answers, neighbouring tables give the same bytes, and no query moves too far."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tests.private.recording import record, written

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")

ROWS = 500
TYPES = {"age": "integer", "price": "number", "day": "date", "seen": "timestamp", "member": "boolean"}
COLUMNS = {name: {"type": type} for name, type in TYPES.items()}
USUAL = {
    "person": "P9999",
    "town": "Ayr",
    "age": "40",
    "price": "$12.50",
    "day": "14/02/2024",
    "seen": "2024-02-14 10:00:00+01:00",
    "member": "yes",
}
EXTRA_ROWS = {
    "new level": {"town": "Zzyzx", "person": "jo@example.com"},
    "level at the floor, and repeated key": {"town": "Lone", "person": "P1000"},
    "extreme": {"age": "1" + "0" * 19, "price": "-$9e300", "day": "31/12/9999"},
    "only missing cells": {"town": "", "age": "NA", "price": "", "day": "", "person": ""},
    "spellings": {"age": "1,040", "price": "($1,012.505)", "day": "1/2/2024", "member": "TRUE"},
    "other conventions": {
        "age": "40.5",
        "price": "12,5 €",
        "day": "02/14/2024",
        "seen": "2024-02-14T10:00:00.123456789+05:45",
    },
    "totals": {"person": "Total", "town": "1", "member": "1"},
}


def cells(rows=ROWS):
    rng = np.random.default_rng(0)
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, rows), "s")
    return pd.DataFrame(
        {
            "person": [f"P{1000 + row}" for row in range(rows)],
            "town": ["Lone", *rng.choice(["Ayr", "Bath"], rows - 1)],
            "age": rng.integers(18, 90, rows).astype(str),
            "price": [f"${cents / 100:.2f}" for cents in rng.integers(100, 9000, rows)],
            "day": moments.strftime("%d/%m/%Y"),
            "seen": moments.strftime("%Y-%m-%d %H:%M:%S+01:00"),
            "member": rng.choice(["yes", "no"], rows),
        }
    )


def assert_indistinguishable(table, neighbour, folder, sensitivity=1, /, **settings):
    model, queries = record(table, **settings)
    replayed, others = record(neighbour, replaying=queries, **settings)
    model.save(folder / "one.arf")
    replayed.save(folder / "other.arf")
    assert (folder / "one.arf").read_bytes() == (folder / "other.arf").read_bytes()
    moves = [moved(query, other, sensitivity) for query, other in zip(queries, others, strict=True)]
    assert 0 < max(moves) <= sensitivity
    return model


def moved(query, other, sensitivity):
    """In the norm that the mechanism's noise is set for, or a greater one."""
    if query.mechanism == "frequent":
        one, two = query.truth, other.truth
        alone = [one.get(key) or two[key] for key in one.keys() ^ two.keys()]
        assert len(alone) <= sensitivity and all(rows <= query.floor + sensitivity for rows in alone)
        assert [key for key in one if key in two] == [key for key in two if key in one]
        return sum(abs(one[key] - two[key]) for key in one.keys() & two.keys())
    assert query.truth.shape == other.truth.shape
    changes = abs(query.truth - other.truth)
    return changes.max() if query.mechanism == "choose" else changes.sum()


def as_files(folder, *frames):
    paths = [folder / f"{index}.csv" for index in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        frame.to_csv(path, index=False)
    return paths


@pytest.mark.parametrize("extra", EXTRA_ROWS)
def test_an_extra_row_of_a_file(extra, tmp_path):
    row = pd.DataFrame([USUAL | EXTRA_ROWS[extra]])
    files = as_files(tmp_path, cells(), pd.concat([cells(), row] if extra == "totals" else [row, cells()]))
    model = assert_indistinguishable(*files, tmp_path, columns=COLUMNS, percentiles=extra == "extreme")
    assert "$" in written(model, tmp_path / "made.csv", 5).read_text()  # The answers did decide something.


def test_one_row_cannot_change_how_the_others_are_read(tmp_path):
    """By itself, the ordinary reader would take the extra row to show that the commas are decimal."""
    table = pd.DataFrame({"amount": [f"{1 + row % 9},{100 + row}" for row in range(ROWS)], "kind": "a"})
    files = as_files(tmp_path, table, pd.concat([table, pd.DataFrame({"amount": ["1,5"], "kind": "a"})]))
    assert_indistinguishable(*files, tmp_path, columns={"amount": {"type": "number"}})


def test_one_row_cannot_make_the_empty_rows_count(tmp_path):
    table = pd.DataFrame({"a": ["x", "x", ""] * 100, "b": ["y", "", ""] * 100})
    files = as_files(tmp_path, table, pd.concat([table, pd.DataFrame({"a": [""], "b": ["y"]})]))
    assert_indistinguishable(*files, tmp_path)


def test_a_frame_keeps_nothing_that_pandas_inferred(tmp_path):
    def frame(extra):
        rows = [
            (f"level {row % 127}" if row < 127 else "level 0", Decimal("1.5"), True, row)
            for row in range(ROWS)
        ]
        return pd.DataFrame(rows + extra, columns=["level", "exact", "flag", "count"]).astype(
            {"level": "category"}
        )

    neighbour = frame([("new", Decimal("123456.789"), None, None)])
    assert_indistinguishable(
        frame([]),
        neighbour,
        tmp_path,
    )


def test_with_declarations_and_rules(tmp_path):
    table = cells().assign(twice=lambda table: 2 * table["age"].astype(int))
    row = USUAL | {"town": "Zzyzx", "age": "500", "day": "01/01/1900", "twice": 3}
    columns = COLUMNS | {"age": {"range": [18, 80]}, "day": {"range": ["2024-01-01", "2024-12-31"]}}
    rules = ["twice = 2 * age", "age < 400", "together(town, member)"]
    files = as_files(tmp_path, table, pd.concat([table, pd.DataFrame([row])]))
    assert_indistinguishable(*files, tmp_path, columns=columns, rules=rules)


def test_a_person_with_many_rows(tmp_path):
    table = cells(1200).assign(person=lambda table: table.index % 400)
    theirs = pd.DataFrame([USUAL | {"person": 400, "town": f"Town {row % 2}"} for row in range(300)])
    files = as_files(tmp_path, table, pd.concat([theirs[:100], table, theirs[100:]]))
    assert_indistinguishable(*files, tmp_path, 2, columns=COLUMNS, unit="person", unit_rows=2)


def test_the_replay_catches_a_leak(tmp_path, monkeypatch):
    monkeypatch.setattr("arfsynth.private.curator.Curator.count_rows", lambda curator, _: curator._rows)
    files = as_files(tmp_path, cells(), pd.concat([cells(), pd.DataFrame([USUAL])]))
    with pytest.raises(AssertionError):
        assert_indistinguishable(*files, tmp_path, columns=COLUMNS)
