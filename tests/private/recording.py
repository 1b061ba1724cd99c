"""Private fits whose noise is seeded and recorded, or played back."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.api.fitting import fit_private, open_to_fit
from arfsynth.core.hints import build
from arfsynth.core.settings import Settings
from arfsynth.private.noise import Noise


class Query(NamedTuple):
    mechanism: str
    scale: float
    truth: Any
    answer: Any
    floor: int = 0


def record(table, replaying=None, seed=0, **settings):
    """The model, and its queries. Those of another fit supply the answers if they are `replaying`."""
    queries, rng = [], np.random.default_rng(seed)

    def answer(mechanism, scale, truth, fresh, floor=0):
        if replaying is not None:
            earlier = replaying[len(queries)]
            assert (earlier.mechanism, earlier.scale, earlier.floor) == (mechanism, scale, floor)
            fresh = earlier.answer
        queries.append(Query(mechanism, scale, truth, fresh, floor))
        return fresh.copy() if hasattr(fresh, "copy") else fresh

    class Recorded(Noise):
        """OpenDP still sets the price of each query."""

        def counts(self, counts, scale, purpose):
            nothing = super().counts(counts[:0], scale, purpose)
            if not len(counts):
                return nothing
            return answer("counts", scale, counts, np.round(rng.normal(counts, scale)))

        def frequent(self, counts, scale, purpose, floor):
            super().frequent({}, scale, purpose, floor)
            noisy = {key: float(round(rng.normal(count, scale))) for key, count in counts.items()}
            kept = {key: count for key, count in noisy.items() if count >= self.threshold(scale, floor)}
            return answer("frequent", scale, counts, kept, floor)

        def choose(self, scores, scale, purpose):
            super().choose(scores[:1], scale, purpose)
            return answer("choose", scale, scores, int(np.argmax(rng.gumbel(scores, scale))))

    settings = build(Settings, {"epsilon": 5, "percentiles": False} | settings)
    with open_to_fit(pa.table(table) if isinstance(table, dict) else table, settings) as source:
        model = fit_private(source, settings.for_model(), calibrated=settings.percentiles, noise=Recorded)
    return model, queries


def learn(table, **settings):
    return record(table, **settings)[0]
