"""Planted canaries, searched for in everything that leaves the program."""

import dataclasses
import json
import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import arfsynth
from arfsynth.core.errors import DataError
from tests.model.schemas import run
from tests.pipeline import density_of

LEAVES = ["linked", "gaussian", "kernel"]

# The person fills more than k rows, so counting rows would not hide them.
PERSON = {
    "full_name": "Zebulon Quixotry",
    "email": "zq.canary@quixotry-works.org",
    "iban": "GB82WEST12345698765432",
    "account_no": 7310588264,
    "notes": "Told the nurse about a xylophone accident in the garden last winter",
}
RARE_LEVEL = "Fibrodysplasia"
TOP_SALARY = 9876543.21
TOP_SHARES = 73915527
CANARIES = PERSON | {"diagnosis": RARE_LEVEL, "salary": TOP_SALARY, "shares": TOP_SHARES}
FRAGMENTS = ["Zebulon", "Quixotry", "quixotry", "xylophone", "98765432"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng, rows = np.random.default_rng(0), 300
    words = [
        "asked",
        "about",
        "the",
        "bill",
        "called",
        "again",
        "wants",
        "a",
        "refund",
        "for",
        "late",
        "visit",
    ]
    given, family = ["Anna", "Ben", "Carla", "David", "Emma"], ["Smith", "Jones", "Brown", "Clark", "Hall"]
    columns = {
        "full_name": [f"{rng.choice(given)} {rng.choice(family)}" for _ in range(rows)],
        "email": [f"user{n}@post.org" for n in range(rows)],
        "iban": [f"GB{rng.integers(10, 99)}BARC{rng.integers(10**13, 10**14)}" for _ in range(rows)],
        "account_no": rng.integers(10**9, 10**10, rows).tolist(),
        "notes": [" ".join(rng.choice(words, 8)) for _ in range(rows)],
        "diagnosis": rng.choice(["Asthma", "Influenza", "Migraine"], rows).tolist(),
        "ward": ["east", "west"] * (rows // 2),
        "salary": rng.uniform(20_000, 90_000, rows).round(2).tolist(),
        "shares": rng.integers(0, 5000, rows).tolist(),
    }
    for name, value in PERSON.items():
        columns[name][:8] = [value] * 8
    columns["diagnosis"][:4] = [RARE_LEVEL] * 4
    columns["salary"][0], columns["shares"][0] = TOP_SALARY, TOP_SHARES
    path = tmp_path_factory.mktemp("canaries") / "patients.csv"
    pyarrow.csv.write_csv(pa.table(columns), path)
    return path


def numeric_forms(value):
    """The number itself, and its ticks on a grid of cents."""
    return [] if isinstance(value, str) else [value, round(value * 100)]


def found_in(content):
    """The columns whose canary these bytes hold."""

    def spellings(value):
        yield str(value).encode()
        for number in numeric_forms(value):
            yield from (str(number).encode(), struct.pack("<d", number), struct.pack(">d", number))
            if isinstance(number, int):
                yield number.to_bytes(8, "little").rstrip(b"\0")  # As an int64, or narrower.

    return {name for name, value in CANARIES.items() if any(form in content for form in spellings(value))}


def leaves_of(value):
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item)
    else:
        yield value


def found_in_arrays(model):
    """The same among a model's decoded numbers, at whatever precision it keeps them."""
    arrays = [np.ravel(leaf) for leaf in leaves_of(model) if isinstance(leaf, np.ndarray | int | float)]
    return {
        name
        for name, value in CANARIES.items()
        for number in numeric_forms(value)
        if any(np.isclose(array.astype(float), number, rtol=1e-7, atol=0).any() for array in arrays)
    }


def uncompressed(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()


class Released(NamedTuple):
    model: object
    table: pa.Table
    files: dict


def release(data, folder, rows=5000, **settings):
    """Fit, save, load, generate and inspect."""
    model = arfsynth.Synthesizer(**{"seed": 1, "trees": 3, "percentiles": False} | settings).fit(data)
    model.save(folder / "model.arf")
    for name in ("rows.csv", "rows.parquet"):
        run("generate", folder / "model.arf", "-n", rows, "--seed", 2, "-o", folder / name)
    table, inspection = pq.read_table(folder / "rows.parquet"), arfsynth.inspect(folder / "model.arf")
    files = {name: (folder / name).read_bytes() for name in ("model.arf", "rows.csv", "rows.parquet")}
    files["decoded parquet"] = uncompressed(table)
    files["inspect"] = (json.dumps(inspection.to_dict()) + inspection.to_toml()).encode()
    return Released(density_of(model), table, files)


@pytest.mark.parametrize("leaves", LEAVES)
def test_no_canary_gets_out(data, tmp_path, leaves):
    model, table, files = release(data, tmp_path, leaves=leaves, percentiles=True)
    for name, content in files.items():
        assert found_in(content) == set(), name
        assert not [fragment for fragment in FRAGMENTS if fragment.encode() in content], name
    assert found_in_arrays(model) == set()
    assert max(table["salary"].to_pylist()) < 90_000 and max(table["shares"].to_pylist()) < 5000
    assert set(table["diagnosis"].to_pylist()) == {"Asthma", "Influenza", "Migraine", "(rare)"}


@pytest.mark.parametrize("leaves", LEAVES)
def test_without_protection_the_same_search_finds_them(data, tmp_path, leaves):
    model, table, files = release(data, tmp_path, leaves=leaves, protect=False)
    text = {name for name, value in CANARIES.items() if isinstance(value, str)}
    assert found_in(files["model.arf"]) == set(CANARIES)
    assert found_in_arrays(model) == set(CANARIES) - text
    assert found_in(files["rows.csv"]) >= text and found_in(files["decoded parquet"]) >= text
    assert found_in(files["inspect"]) >= {"email", "diagnosis", "salary", "shares"}
    assert max(table["salary"].to_pylist()) > 90_000


@pytest.mark.parametrize("leaves", LEAVES)
def test_the_top_salary_leaves_no_trace_at_all(data, tmp_path, leaves):
    """No search could find a mean or a variance that it had moved."""
    (other := tmp_path / "other.csv").write_text(data.read_text().replace(str(TOP_SALARY), "1234567.89"))
    assert other.read_text() != data.read_text()
    first, second = (release(path, tmp_path, 10, leaves=leaves).files for path in (data, other))
    assert first["model.arf"] == second["model.arf"]


@pytest.mark.parametrize("protect", [True, False])
def test_the_report_shows_no_canary(data, tmp_path, protect):
    page = tmp_path / "report.html"
    found = arfsynth.synthesize(data, tmp_path / "rows.csv", report=page, protect=protect, trees=3, seed=1)
    assert b"Asthma" in page.read_bytes()  # The search can read the plots.
    assert found_in(page.read_bytes() + json.dumps(found.to_dict()).encode()) == set()
    assert ("identifiers" in found.flags) == (not protect)


@pytest.mark.parametrize(
    ("settings", "exposed"),
    [
        ({"columns": {"email": {"protect": False}}}, {"email"}),
        ({"unit": "", "columns": {"full_name": {"identifier": "none"}}}, {"full_name"}),
        (
            {"columns": {"diagnosis": {"protect": False}, "salary": {"protect": False}}},
            {"diagnosis", "salary"},
        ),
        ({"k": 4}, set()),  # The four rows are one person's.
        ({"k": 4, "unit": ""}, {"diagnosis"}),
        ({"rules": ["together(diagnosis, ward)", "salary > 0"]}, set()),
        (
            {"protect": False, "columns": {"email": {"protect": True}, "shares": {"protect": True}}},
            set(CANARIES) - {"email", "shares"},
        ),
        (
            {"k": 4, "columns": {"diagnosis": {"identifier": "text"}}},
            set(),
        ),
    ],
)
def test_overrides_expose_just_what_they_name(data, tmp_path, settings, exposed):
    assert found_in(release(data, tmp_path, 10, **settings).files["model.arf"]) == exposed


@pytest.mark.parametrize("leaves", LEAVES)
def test_k_is_the_floor_for_the_rows_of_a_leaf(data, tmp_path, leaves):
    model = release(data, tmp_path, 10, leaves=leaves, k=25, min_leaf=1, min_rows=1, unit="").model
    assert len(model.forest.leaf_rows) > 3 and model.forest.leaf_rows.min() >= 25


def test_fewer_than_k_rows(tmp_path):
    table, out = pa.table({"age": [31, 45, 52, 67]}), tmp_path / "rows.csv"
    with pytest.raises(DataError, match=r"4 rows.*--k.*--no-protect"):
        arfsynth.synthesize(table, out)
    assert not out.exists()
    for way_out in ({"k": 4}, {"protect": False}):
        arfsynth.synthesize(table, out, **way_out)
        assert len(out.read_text().splitlines()) == 5


def test_too_few_unique_values_is_said_before_writing(tmp_path):
    table = pa.table({"patient_id": [f"P{n:03d}" for n in range(0, 900, 3)], "age": [30, 40, 50] * 100})
    out = tmp_path / "rows.parquet"
    with pytest.raises(DataError, match=r"'patient_id' is unique.*only 1,000 values"):
        arfsynth.synthesize(table, out, rows=1001)
    assert not list(tmp_path.iterdir())
    arfsynth.synthesize(table, out, rows=1000)
    assert len(pq.read_table(out)["patient_id"].unique()) == 1000
