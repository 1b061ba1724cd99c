"""Synthesize a table with SDV's Gaussian copula: with_gaussian_copula.py TRAIN.csv.gz OUT.csv

The settings are its defaults. SDV takes some columns for personal data by their names, such as `state`, and
would invent their values; those are declared as ordinary columns, so that it models them.
"""

import sys

import pandas as pd
from sdv.metadata import Metadata
from sdv.single_table import GaussianCopulaSynthesizer

MODELLED_TYPES = {"boolean", "categorical", "datetime", "numerical", "ordinal"}

train_path, output_path = sys.argv[1:]
real = pd.read_csv(train_path)

metadata = Metadata.detect_from_dataframes({"table": real}, infer_keys=None)
for name, column in metadata.to_dict()["tables"]["table"]["columns"].items():
    if column["sdtype"] not in MODELLED_TYPES:
        sdtype = "numerical" if pd.api.types.is_numeric_dtype(real[name]) else "categorical"
        print(f"{name}: {sdtype} instead of {column['sdtype']}")
        metadata.update_column(column_name=name, table_name="table", sdtype=sdtype)

model = GaussianCopulaSynthesizer(metadata)
model.fit({"table": real})
model.sample(len(real))["table"].to_csv(output_path, index=False)
