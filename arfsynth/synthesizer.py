"""The synthesizer as a scikit-learn estimator."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from arfsynth.arrays import Floats
from arfsynth.executors import open_executor
from arfsynth.fitting import fit
from arfsynth.generating import generate
from arfsynth.model import Model
from arfsynth.modelfile import load_model, save_model
from arfsynth.scoring import Scoring, check_scoring, score
from arfsynth.settings.config import read_config
from arfsynth.settings.declare import build, values_of
from arfsynth.settings.files import ReadSettings
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import TableLike, open_table, to_frame


@dataclass(kw_only=True, repr=False, eq=False)
class Synthesizer(DensityMixin, BaseEstimator, Settings):  # type: ignore[misc]
    """Learns a table, then makes rows like it and says how likely a row is.

    Its parameters are the keys of a config file. A table is a DataFrame, an Arrow table, a 2-D array or
    the path of a file.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # Equal settings do not make equal models.

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> Self:
        """An unfitted synthesizer with the settings of a TOML file."""
        return cls(**values_of(read_config(path)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a model file, which can run no code."""
        model = load_model(path)
        return cls(**values_of(model.settings))._hold(model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that the command line reads."""
        save_model(self._model, path)

    def fit(self, X: TableLike, y: Any = None) -> Self:
        """Learn a table. `y` is ignored."""
        settings = build(Settings, self.get_params())
        with open_table(X, settings) as source, open_executor(settings.jobs, settings.cluster) as executor:
            return self._hold(fit(source, settings, executor))

    def sample(self, n_samples: int | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """Synthetic rows: by default as many as were fitted, and different ones each time."""
        return to_frame(pa.concat_tables(self.sample_batches(n_samples, seed=seed)))

    def sample_batches(self, n_samples: int | None = None, *, seed: int | None = None) -> Iterator[pa.Table]:
        """The same rows as Arrow tables, in memory that does not grow with their number."""
        model = self._model
        with open_executor(self.jobs, self.cluster) as executor:
            for table in generate(model, n_samples, seed, executor):
                yield table.cast(model.layout.schema)

    def density(
        self, X: TableLike, *, keep: Sequence[str] = (), percentile: bool = False, explain: bool = False
    ) -> pd.DataFrame:
        """The `log_density` of each row, and whatever else the `density` command can add."""
        model, scoring = self._model, Scoring(keep, percentile, explain)
        reading = build(ReadSettings, values_of(self, ReadSettings))
        with (
            open_table(X, reading, like=model.layout) as source,
            open_executor(self.jobs, self.cluster) as executor,
        ):
            check_scoring(model, source, scoring)
            parts = list(score(model, source, scoring, executor)) or [scoring.schema(source).empty_table()]
        scores = to_frame(pa.concat_tables(parts))
        return scores.set_axis(X.index) if isinstance(X, pd.DataFrame) else scores

    def score_samples(self, X: TableLike) -> Floats:
        """The log-density of each row."""
        return np.array(self.density(X)["log_density"], np.float64)

    def score(self, X: TableLike, y: Any = None) -> float:
        """The mean log-density, which is what `GridSearchCV` maximises."""
        return float(self.score_samples(X).mean())

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.__model

    def _hold(self, model: Model) -> Self:
        self.__model = model
        self.feature_names_in_ = np.array(model.layout.schema.names, object)
        self.n_features_in_ = len(self.feature_names_in_)
        self.accuracies_ = model.rounds.accuracies
        self.stop_reason_ = model.rounds.stop
        return self
