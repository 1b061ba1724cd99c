"""Files of format 1 that every later version must open, whole. Never make them again.

The linked model learned a CSV file of fictional customers, with identifiers and each kind of rule. The other
two learned an Arrow table with each type of column. The scores are those that the first release gave.
"""

import pickle
from pathlib import Path

import pandas as pd
import pytest

from arfsynth import Synthesizer

FOLDER = Path(__file__).parent / "version_1"
INPUTS = {"linked": "linked.input.csv", "gaussian": "typed.input.parquet", "kernel": "typed.input.parquet"}


@pytest.mark.parametrize("leaves", INPUTS)
def test_a_released_file_gives_the_same_scores(leaves):
    path = FOLDER / f"{leaves}.arf"
    assert pickle.loads(path.read_bytes())["version"] == 1
    synthesizer = Synthesizer.load(path)
    found = synthesizer.density(FOLDER / INPUTS[leaves], percentile=True)
    expected = pd.read_csv(FOLDER / f"{leaves}.scores.csv")
    assert synthesizer.leaves == leaves
    assert found["log_density"].to_numpy() == pytest.approx(expected["log_density"].to_numpy(), abs=1e-5)
    assert found["percentile"].to_numpy() == pytest.approx(expected["percentile"].to_numpy(), abs=0.5)


@pytest.mark.parametrize("leaves", ["gaussian", "kernel"])
def test_a_released_file_keeps_its_types(leaves):
    rows = Synthesizer.load(FOLDER / f"{leaves}.arf").sample(50, seed=0)
    real = pd.read_parquet(FOLDER / INPUTS[leaves])
    assert rows.dtypes.astype(str).to_dict() == real.dtypes.astype(str).to_dict()
    assert (rows["count"] >= 2**60).all() and all(month.day == 1 for month in rows["month"])


def test_a_released_file_keeps_its_spelling_identifiers_and_rules(arfsynth, tmp_path):
    arfsynth("generate", FOLDER / "linked.arf", "-n", 50, "-o", "rows.csv", "--seed", 0)
    rows, real = (pd.read_csv(path, sep=";") for path in (tmp_path / "rows.csv", FOLDER / INPUTS["linked"]))
    assert list(rows) == list(real)
    assert rows["customer_id"].str.fullmatch(r"CUST-\d{7}").all() and rows["customer_id"].is_unique
    assert rows["total"].to_numpy() == pytest.approx((rows["price"] * rows["quantity"]).to_numpy())
    assert not (rows["signup_date"] > rows["last_order_date"]).any()
