import numpy as np
import pyarrow as pa
import pytest
from faker import Faker

from arfsynth.columns.identifiers import recognise


@pytest.fixture(scope="session")
def fake():
    """Seeded values of one of Faker's kinds."""

    def values(kind, count=200, locale="en_US"):
        faker = Faker(locale)
        faker.seed_instance(1)
        return [getattr(faker, kind)() for _ in range(count)]

    return values


@pytest.fixture(scope="session")
def identify():
    """Recognise a whole column."""

    def run(name, values, type=None, override=None):
        column = pa.array(values, type).take(np.random.default_rng(0).permutation(len(values)))
        present = [value for value in column.to_pylist() if value is not None]
        distinct = len(set(map(repr, present)))
        return recognise(name, column, rows=len(present), distinct=distinct, override=override)

    return run
