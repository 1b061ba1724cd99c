"""The synthesizer as a scikit-learn estimator."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from arfsynth.api.fitting import fit
from arfsynth.api.generating import Generating
from arfsynth.api.imputing import Imputing
from arfsynth.api.running import Input, Job, collect, open_run, stored_batches
from arfsynth.api.scoring import Scoring, Summarizing
from arfsynth.core.arrays import Floats
from arfsynth.core.config import for_table, read_config
from arfsynth.core.hints import as_list, build, values_of
from arfsynth.core.settings import ExecutorSettings, ReadSettings, Settings
from arfsynth.evaluation.batch import BatchSummary
from arfsynth.io.frames import to_frame
from arfsynth.io.reader import DatasetLike, TableLike
from arfsynth.model.aliases import real_layout
from arfsynth.model.file import load_model, save_model
from arfsynth.model.model import Model


@dataclass(kw_only=True, repr=False, eq=False)
class Synthesizer(DensityMixin, BaseEstimator, Settings):  # type: ignore[misc]
    """Learns a table or a database, then makes rows like it and says how likely a row is.

    Its parameters are the keys of a config file. A table is a DataFrame, an Arrow table, a 2-D array or
    the path of a file. A database is a dict of tables, a folder, an SQLite file or a URL.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # Equal settings do not make equal models.

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> Self:
        """Make an unfitted synthesizer with the settings of a TOML file."""
        return cls(**values_of(read_config(path)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a model file, which can run no code."""
        model = load_model(path)
        return cls(**values_of(model.settings))._hold(model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that the command line reads."""
        save_model(self._model, path)

    def fit(self, X: DatasetLike, y: Any = None) -> Self:
        """Learn a table, or related ones: a dict of tables, a folder or a database. `y` is ignored."""
        return self._hold(fit(X, for_table(build(Settings, self.get_params()))))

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
        password: str | None = None,
        table: str | None = None,
    ) -> Any:
        """Draw synthetic rows: by default as many as were fitted, and different ones each time.

        Sizes and conditions apply to the people, who in a plain table are the rows. There are `units` of
        them, or `scale` times as many as were fitted. Each satisfies the conditions in `where`. The table
        `given` fixes some columns, and gets `per_row` people for each of its rows. The classes of the column
        `balance` get equal shares, except for those in `shares`. Related tables come as a dict of frames,
        unless `table` names one. Every account gets the `password`, if one is given.
        """
        job = Generating(n_samples, units, scale, seed, as_list(where), balance, shares, per_row, password)
        return collect(self._run(job, given, table), to_frame)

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
        password: str | None = None,
        table: str | None = None,
    ) -> Iterator[Any]:
        """Stream the rows of `sample` as Arrow tables. Related tables come as (name, batch) pairs."""
        job = Generating(n_samples, units, scale, seed, as_list(where), balance, shares, per_row, password)
        job.check(given=given is not None, database=not self._model.schema.is_one_table)
        return self._run(job, given, table)

    def impute(
        self,
        X: DatasetLike,
        *,
        draws: int | None = None,
        best: bool = False,
        columns: str | Sequence[str] = (),
        seed: int | None = None,
        table: str | None = None,
    ) -> Any:
        """Fill the missing cells of a table or a database: by a random draw, or by the `best` guess.

        With `draws`, so many completed copies follow one another, numbered in a column `draw`.
        """
        completed = collect(self._run(Imputing(as_list(columns), draws, best, seed), X, table), to_frame)
        if isinstance(completed, dict):
            return {name: _restored(frame, _frame_in(X, name), 1) for name, frame in completed.items()}
        return _restored(completed, _frame_in(X, table), draws or 1)

    def density(
        self,
        X: DatasetLike,
        *,
        columns: str | Sequence[str] = (),
        given: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        percentile: bool = False,
        explain: bool = False,
        keep_all: bool = False,
        below: float | None = None,
        table: str | None = None,
    ) -> pd.DataFrame:
        """Compute the `log_density` of each row, or of some `columns` `given` others, as the command does.

        With `below`, only the rows under that percentile. They keep their index, or else their row number.
        Of related tables, all rows follow one another with their table's name, unless `table` names one.
        """
        job = Scoring(as_list(keep), percentile, explain, as_list(columns), as_list(given), keep_all, below)
        ranked = replace(job, percentile=True, below=None) if below else job
        scores = collect(self._run(ranked, X, table), to_frame)
        scores = scores if (original := _frame_in(X, table)) is None else scores.set_axis(original.index)
        if not below:
            return scores
        odd = scores[scores["percentile"].to_numpy() < below]
        return odd if percentile else odd.drop(columns="percentile")

    def summarize(
        self,
        X: DatasetLike,
        *,
        columns: str | Sequence[str] = (),
        given: str | Sequence[str] = (),
        below: float | None = None,
        fail_if: str | Sequence[str] = (),
        table: str | None = None,
    ) -> BatchSummary:
        """Say what is wrong with a batch of new rows. The conditions in `fail_if` end up in its `checks`."""
        scoring = Scoring(columns=as_list(columns), given=as_list(given), below=below)
        job = Summarizing(scoring, as_list(fail_if))
        for _ in self._run(job, X, table):
            pass
        return job.summary

    def score_samples(self, X: DatasetLike) -> Floats:
        """Compute the log-density of each row."""
        return np.array(self.density(X)["log_density"], np.float64)

    def score(self, X: DatasetLike, y: Any = None) -> float:
        """Compute the mean log-density, which is what `GridSearchCV` maximises."""
        return float(self.score_samples(X).mean())

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.__model

    def _run(self, job: Job, X: DatasetLike | None, table: str | None) -> Iterator[Any]:
        reading = build(ReadSettings, values_of(self, ReadSettings) | {"table": table or self.table})
        with open_run(build(ExecutorSettings, values_of(self, ExecutorSettings))) as run:
            yield from stored_batches(job.start(self._model, Input(X, reading), run), self._model.schema)

    def _hold(self, model: Model) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:  # Of an earlier fit.
            delattr(self, name)
        self.__model = model
        if model.schema.is_one_table:
            self.feature_names_in_ = np.array(real_layout(model.layout).schema.names, object)
            self.n_features_in_ = len(self.feature_names_in_)
        else:
            self.table_names_in_ = list(model.schema.tables)
        if model.root:
            self.accuracies_ = model.root.rounds.accuracies
            self.stop_reason_ = model.root.rounds.stop
        return self


def _frame_in(data: object, table: str | None) -> pd.DataFrame | None:
    """Find the caller's own frame, whose index a result keeps."""
    frame = data.get(table) if isinstance(data, Mapping) else data
    return frame if isinstance(frame, pd.DataFrame) else None


def _restored(completed: pd.DataFrame, original: pd.DataFrame | None, copies: int) -> pd.DataFrame:
    """Restore the original's index, and its own columns wherever nothing was filled in."""
    if original is None:
        return completed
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
    """Mark the cells that were not filled. Objects that Arrow has no type for come back as their text."""
    if new.equals(old):
        return np.ones(len(old), bool)
    after, before = (column.astype(object).where(column.notna(), None).to_numpy() for column in (new, old))
    is_same = np.asarray(after == before, bool)
    is_same[~is_same] = [a == str(b) for a, b in zip(after[~is_same], before[~is_same], strict=True)]
    return is_same
