"""Synthesize a table with MOSTLY AI's TabularARGN: with_tabular_argn.py TRAIN.csv.gz OUT.csv

The settings are its defaults, except that training is cut short and that rare categories, which it hides,
are replaced by common ones instead of by a token that no real row holds.
"""

import sys

import pandas as pd
from mostlyai.engine import TabularARGN

TRAINING_MINUTES = 2

train_path, output_path = sys.argv[1:]
real = pd.read_csv(train_path)

model = TabularARGN(max_training_time=TRAINING_MINUTES, device="cpu", random_state=0, verbose=1)
model.fit(real)
synthetic = model.sample(len(real), rare_category_replacement_method="SAMPLE")
synthetic[real.columns].to_csv(output_path, index=False)
