"""Types that are learned through noise, against the chance that the noise misleads."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from arfsynth.core.settings import Settings
from arfsynth.io.layout import Layout
from arfsynth.private.cells import CELL_TYPES
from arfsynth.private.layout import learn_kinds


def kinds_of(columns, **cells):
    """Learn the types of so many columns that each have these cells, with seeded noise of about 150."""
    rng = np.random.default_rng(0)
    curator = SimpleNamespace(
        account=SimpleNamespace(scale_at=lambda share, count: 15 / share**0.5),
        count_types=lambda name, scale: {
            kind: cells.get(kind, 0) + rng.normal(0, scale) for kind in CELL_TYPES
        },
    )
    layout = Layout.plain(pa.schema({f"x{number}": pa.string() for number in range(columns)}))
    return learn_kinds(layout, Settings(), curator, 6000)


def test_noise_alone_makes_no_column_of_numbers_text():
    assert len(kinds_of(5000, integer=6000)) == 5000


def test_a_column_with_many_words_among_its_numbers_stays_text():
    assert not kinds_of(200, integer=4500, text=1500)
