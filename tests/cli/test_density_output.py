import csv

import numpy as np
import pytest

from arfsynth import Synthesizer


def test_scores_are_plain_csv_however_the_input_is_spelled(arfsynth, fit, tmp_path):
    sizes = [f"{size:.1f}".replace(".", ",") for size in np.random.default_rng(0).normal(50, 9, 60)]
    table = tmp_path / "export.csv"
    table.write_text("log_density;b;\r\n" + "".join(f"{size};x;\r\n" for size in sizes), encoding="utf-8-sig")
    fit(table, tmp_path / "model.arf", seed=1, trees=2, percentiles=False)
    arfsynth("density", "model.arf", table, "--keep", "log_density", "-o", "scores.csv")
    header, *rows = csv.reader((tmp_path / "scores.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["log_density_input", "log_density"]
    assert [kept for kept, _ in rows] == sizes
    expected = Synthesizer.load(tmp_path / "model.arf").score_samples(table)
    assert [float(score) for _, score in rows] == pytest.approx(expected, rel=1e-12)
