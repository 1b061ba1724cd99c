"""Linked leaves: in each ARF leaf, a chain of link trees that each predict a column from the earlier ones."""

import json
import os

T = dict(
    alpha=0.5,
    gain=1.0,
    half=0.5,
    resid=1,
    nu=1.0,
    kappa=5.0,
    lam=1.0,
    cand=24,
    ridge=10.0,
    scale=1.0,
    mu=1.0,
    cal=0,
) | json.loads(os.environ.get("TUNE", "{}"))
