"""The sample that a long child table is learned from."""

import numpy as np

from arfsynth.core.disk import DiskArray
from arfsynth.model import samples, tables


def test_a_long_table_is_thinned_by_whole_families(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_ROWS", 2_000)
    rng = np.random.default_rng(0)
    owners = rng.integers(20_000, size=80_000).astype(np.int32)
    owners[::10] = tables.NOWHERE
    linked = tables.LinkedTables.__new__(tables.LinkedTables)
    linked.size = lambda _: len(owners)
    linked.parents = lambda *_: DiskArray([owners])
    linked.counts = lambda *_: DiskArray([np.bincount(owners[owners >= 0])])
    chosen = np.isin(np.arange(len(owners)), samples._some_families(linked, "visits", 0, 5, rng))
    is_owned = owners >= 0
    assert not set(owners[chosen & is_owned]) & set(owners[~chosen])
    assert abs(chosen[is_owned].mean() - 0.1) < 0.01 and abs(chosen[~is_owned].mean() - 0.1) < 0.015
