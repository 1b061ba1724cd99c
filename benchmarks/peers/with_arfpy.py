"""Synthesize a table with arfpy, the reference implementation: with_arfpy.py TRAIN.csv.gz OUT.csv

arfpy models neither missing values nor integers, so it gets the plain treatment that a user would give:
a missing category is one more category; a missing number is filled with the median, noted in a flag column
and blanked again where the generated flag says so; and columns of whole numbers are rounded.
"""

import sys

import numpy as np
import pandas as pd
from arfpy.arf import arf

MISSING = "(missing)"

train_path, output_path = sys.argv[1:]
real = pd.read_csv(train_path)
numbers = real.select_dtypes("number")
categories = real.drop(columns=numbers.columns).fillna(MISSING).astype("category")
flags = numbers.isna().loc[:, numbers.isna().any()].astype("category")
complete = pd.concat([numbers.fillna(numbers.median()), categories, flags.add_suffix(MISSING)], axis=1)

np.random.seed(0)  # noqa: NPY002 (arfpy draws from the global generator)
model = arf(complete, num_trees=30, min_node_size=5)
model.forde()
synthetic = model.forge(len(real))

for name in numbers:
    if (numbers[name].dropna() % 1 == 0).all():
        synthetic[name] = synthetic[name].round().astype("Int64")
for name in flags:
    synthetic[name] = synthetic[name].mask(synthetic[name + MISSING].astype(bool))
for name in categories:
    synthetic[name] = synthetic[name].mask(synthetic[name] == MISSING)
synthetic[real.columns].to_csv(output_path, index=False)
