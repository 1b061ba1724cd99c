"""The synthesizer as a scikit-learn estimator."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from arfsynth.api.databases import check_related, sample_related
from arfsynth.api.generating import Generating
from arfsynth.api.imputing import Imputing
from arfsynth.api.running import Input, Job, stream_job
from arfsynth.api.scoring import Scoring
from arfsynth.api.sources import fit_any
from arfsynth.api.summarising import Summarising
from arfsynth.core.arrays import Floats
from arfsynth.core.config import for_table, read_config
from arfsynth.core.hints import as_list, build, check_number, values_of
from arfsynth.core.settings import ExecutorSettings, ReadSettings, Settings
from arfsynth.evaluation.batch import BatchSummary
from arfsynth.io import TableLike, to_frame
from arfsynth.io.reader import DatasetLike
from arfsynth.model.file import load_any_model, of_one_table, save_model
from arfsynth.model.model import DatabaseModel
from arfsynth.model.panel import AnyModel, Panel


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
        model = load_any_model(path)
        return cls(**values_of(model.settings))._hold(model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that the command line reads."""
        save_model(self._any_model, path)

    def fit(self, X: TableLike | DatasetLike, y: Any = None) -> Self:
        """Learn a table, or related ones: a dict of tables, a folder or a database. `y` is ignored."""
        return self._hold(fit_any(X, for_table(build(Settings, self.get_params()))))

    def sample(
        self,
        n_samples: int | None = None,
        *,
        seed: int | None = None,
        where: str | Sequence[str] = (),
        given: TableLike | None = None,
        per_row: int | None = None,
        balance: str | None = None,
        shares: Mapping[Any, float] | None = None,
        units: int | None = None,
        scale: float | None = None,
    ) -> pd.DataFrame | dict[str, pd.DataFrame]:
        """Synthetic rows: by default as many as were fitted, and different ones each time.

        Every row satisfies each condition in `where`. The table `given` fixes some columns, and gets
        `per_row` rows for each of its own. The classes of the column `balance` get equal shares, except
        for those in `shares`. A synthesizer with a `unit` makes whole ones: `units` of them, or as many as
        were fitted. `scale` is a multiple of that size. Related tables come as a dict.
        """
        if isinstance(model := self._any_model, DatabaseModel):
            job = Generating(n_samples, seed, as_list(where), balance, shares, per_row, units, scale)
            check_related(job, given is not None)
            return sample_related(job, model)
        batches = self.sample_batches(
            n_samples,
            seed=seed,
            where=where,
            given=given,
            per_row=per_row,
            balance=balance,
            shares=shares,
            units=units,
            scale=scale,
        )
        return to_frame(pa.concat_tables(batches))

    def sample_batches(
        self,
        n_samples: int | None = None,
        *,
        seed: int | None = None,
        where: str | Sequence[str] = (),
        given: TableLike | None = None,
        per_row: int | None = None,
        balance: str | None = None,
        shares: Mapping[Any, float] | None = None,
        units: int | None = None,
        scale: float | None = None,
    ) -> Iterator[pa.Table]:
        """The rows of `sample` as Arrow tables, in memory that does not grow with their number."""
        job = Generating(n_samples, seed, as_list(where), balance, shares, per_row, units, scale)
        job.check(given is not None)
        return self._run(job, given)

    def impute(
        self,
        X: TableLike,
        *,
        draws: int | None = None,
        best: bool = False,
        columns: str | Sequence[str] = (),
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The table with its missing cells filled: by a random draw, or by the `best` single guess.

        With `draws`, so many completed copies follow one another, numbered in a column `draw`.
        """
        check_number("draws", draws)
        check_number("seed", seed, least=0)
        completed = to_frame(pa.concat_tables(self._run(Imputing(as_list(columns), draws, best, seed), X)))
        return _restored(completed, X, draws or 1) if isinstance(X, pd.DataFrame) else completed

    def density(
        self,
        X: TableLike,
        *,
        columns: str | Sequence[str] = (),
        given: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        percentile: bool = False,
        explain: bool = False,
        keep_all: bool = False,
        below: float | None = None,
    ) -> pd.DataFrame:
        """The `log_density` of each row, or of some `columns` `given` others, as the command writes it.

        With `below`, only the rows under that percentile. They keep their index, or else their row number.
        """
        check_number("below", below, float)
        job = Scoring(
            as_list(keep),
            percentile,
            explain,
            as_list(columns),
            as_list(given),
            self._reading,
            keep_all,
            below,
        )
        ranked = replace(job, percentile=True, below=None) if below else job
        scores = to_frame(pa.concat_tables(self._run(ranked, X)))
        scores = scores.set_axis(X.index) if isinstance(X, pd.DataFrame) else scores
        if not below:
            return scores
        odd = scores[scores["percentile"].to_numpy() < below]
        return odd if percentile else odd.drop(columns="percentile")

    def summarize(
        self,
        X: TableLike,
        *,
        columns: str | Sequence[str] = (),
        given: str | Sequence[str] = (),
        below: float | None = None,
        fail_if: str | Sequence[str] = (),
    ) -> BatchSummary:
        """What is wrong with a batch of new rows. The conditions in `fail_if` end up in its `checks`."""
        check_number("below", below, float)
        scoring = Scoring(columns=as_list(columns), given=as_list(given), reading=self._reading, below=below)
        job = Summarising(scoring, as_list(fail_if))
        for _ in self._run(job, X):
            pass
        return job.summary

    def score_samples(self, X: TableLike) -> Floats:
        """The log-density of each row."""
        return np.array(self.density(X)["log_density"], np.float64)

    def score(self, X: TableLike, y: Any = None) -> float:
        """The mean log-density, which is what `GridSearchCV` maximises."""
        return float(self.score_samples(X).mean())

    @property
    def _model(self) -> AnyModel:
        return of_one_table(self._any_model)

    @property
    def _any_model(self) -> AnyModel | DatabaseModel:
        check_is_fitted(self)
        return self.__model

    @property
    def _reading(self) -> ReadSettings:
        return build(ReadSettings, values_of(self, ReadSettings))

    def _run(self, job: Job, X: TableLike | None) -> Iterator[pa.Table]:
        run = build(ExecutorSettings, values_of(self, ExecutorSettings))
        return stream_job(job, self._model, Input(X, self._reading), run)

    def _hold(self, model: AnyModel | DatabaseModel) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:  # Of an earlier fit.
            delattr(self, name)
        self.__model = model
        if isinstance(model, DatabaseModel):
            self.table_names_in_ = list(model.schema.tables)
            return self
        self.feature_names_in_ = np.array(model.layout.schema.names, object)
        self.n_features_in_ = len(self.feature_names_in_)
        rounds = (model.parent if isinstance(model, Panel) else model).rounds
        self.accuracies_, self.stop_reason_ = rounds.accuracies, rounds.stop
        return self


def _restored(completed: pd.DataFrame, original: pd.DataFrame, copies: int) -> pd.DataFrame:
    """With the original's index, and with its own columns wherever nothing was filled in."""
    repeated = pd.concat([original] * copies)
    completed = completed.set_axis(repeated.index)
    for label, column in repeated.items():
        if label not in completed:
            continue
        is_same = _same_cells(completed[label], column)
        if is_same.all():
            completed[label] = column
        elif column.dtype == object and column.notna().any():
            completed[label] = column.where(is_same, completed[label].to_numpy(object))
    return completed


def _same_cells(new: pd.Series, old: pd.Series) -> np.ndarray:
    """Which cells were not filled. Objects that Arrow has no type for come back as their text."""
    if new.equals(old):
        return np.ones(len(old), bool)
    after, before = (column.astype(object).where(column.notna(), None).to_numpy() for column in (new, old))
    is_same = np.asarray(after == before, bool)
    is_same[~is_same] = [a == str(b) for a, b in zip(after[~is_same], before[~is_same], strict=True)]
    return is_same
