"""Declared rules in a private model. They are public, and are never checked against the real rows.

Learn a table's encoding from what is declared and from the curator's answers. It replaces the survey.

The adversarial loop with a private adversary: select, measure, fit (after McKenna and others 2022).

Each round the adversary points at a marginal on which the model is far from the table. That marginal
is measured with noise, and the model is fitted to all the measurements so far.

Percentiles for a private model, from rows that it draws itself, which cost nothing.

From the curator's answers to a differentially private model.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column
from arfsynth.columns.numbers import FloatScale
from arfsynth.constraints import ipc
from arfsynth.constraints.kinds import Lookup
from arfsynth.constraints.rulebook import Combinations, Rulebook
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import Array, Floats, plain_type, value_type
from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.executors import Progress
from arfsynth.core.settings import DELTA, UNIT_ROWS, ColumnSettings, ModelSettings
from arfsynth.density import Density, Encoding
from arfsynth.density.calibration import Calibration
from arfsynth.density.density import Guarantee
from arfsynth.density.encoding import in_forest_order
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.forest.forde.mixture import MixtureLeaves, one_leaf
from arfsynth.forest.forge import forge, log_density
from arfsynth.io.layout import Layout
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.private.columns import cost, count_levels, is_noise, learn_columns, learn_presence, unit_key
from arfsynth.private.curator import Curator
from arfsynth.private.grids import Declared, declared_of, learn_grid
from arfsynth.private.histograms import Allowance, allow
from arfsynth.private.layout import learn_spellings
from arfsynth.private.marginals import BinnedColumn, Candidates, Views
from arfsynth.private.mixture import Loss, Measurement, Mixture
from arfsynth.private.noise import Noise


def check_rules(rules: Rules, schema: pa.Schema, unit: str | None) -> None:
    if unit in rules.derivations or any(unit in members for members in rules.groups):
        raise UsageError(f"the unit {unit!r} is made afresh, so no rule can derive it or tie it to others.")
    for rule in (rule for rule in rules.all if isinstance(rule, Lookup)):
        raise UsageError(f"In {rule.text!r}: --epsilon learns no lookups. Write together(...) instead.")
    if len(rules.derivations) == len(schema):
        raise UsageError("the rules derive every column, so none is left to learn. Write == in one of them.")
    for members in rules.groups:
        if _name(members) in schema.names:
            raise UsageError(f"a column is called {_name(members)!r}, just like a rule. Rename it.")


def learn_decimals(curator: Curator, rules: Rules, schema: pa.Schema, allowance: Allowance) -> dict[str, int]:
    """The places to which each derived float is rounded."""
    floats = [name for name in rules.derivations if pa.types.is_floating(schema.field(name).type)]
    grids = {name: learn_grid(curator, name, schema.field(name).type, allowance) for name in floats}
    return {
        name: g.decimals for name, g in grids.items() if isinstance(g, FloatScale) and g.decimals is not None
    }


def learn_group(
    curator: Curator,
    members: Sequence[str],
    schema: pa.Schema,
    declared: Mapping[str, Declared],
    allowance: Allowance,
) -> tuple[Combinations, Column]:
    """The frequent combinations that keep within what is declared, and the joint column that draws them."""
    name, found = _name(members), curator.frequent_combinations(members, allowance.scale / 1.2)
    found = [
        values for values in found if all(declared[m].allows(v) for m, v in zip(members, values, strict=True))
    ]
    if not found:
        raise DataError(
            f"{name} has no combination frequent enough for this budget. Drop the rule, or raise --epsilon."
        )
    arrays = [
        _array(values, schema.field(m).type)
        for m, values in zip(members, zip(*found, strict=True), strict=True)
    ]
    group = Combinations(name, ipc.to_bytes(pa.table(arrays, list(members))))
    curator.join(group)
    joint = count_levels(
        curator, name, pa.string(), [b"%d" % level for level in range(len(found))], allowance
    )
    curator.encode(name, joint.bins)
    return group, joint


def _array(values: Sequence[object], type: pa.DataType) -> pa.Array:
    return pa.array(values, plain_type(type), from_pandas=True).cast(type)


def _name(members: Sequence[str]) -> str:
    return f"together({', '.join(members)})"


THRESHOLDS_PER_COLUMN = 3
"""Its spelling or a second look at its levels, its frequent values, and its format as an identifier."""


class Encoded(NamedTuple):
    encoding: Encoding
    deviation: float
    """About that of the rows in a bin."""
    noisy_columns: tuple[str, ...]


def learn_encoding(curator: Curator, public: Layout, settings: ModelSettings, rows: int) -> Encoded:
    """Also has the curator encode its rows."""
    owns = {name: (settings.columns or {}).get(name, ColumnSettings()) for name in public.columns}
    allowance = allow(curator, rows, [cost(kind_of(field.type), owns[field.name]) for field in public.schema])
    layout = learn_spellings(curator, public, settings, allowance)
    schema = layout.schema
    types = {field.name: value_type(field.type) for field in schema}
    declared = {name: declared_of(name, types[name], own) for name, own in owns.items()}
    rules = Rules(settings.rules, schema, {})
    check_rules(rules, schema, settings.unit)

    joined = [learn_group(curator, members, schema, declared, allowance) for members in rules.groups]
    ruled = {*rules.derivations, *(name for members in rules.groups for name in members)}
    alone = {name: (types[name], declared[name]) for name in types if name not in {*ruled, settings.unit}}
    learned = [joint for _, joint in joined] + learn_columns(curator, alone, allowance)
    if settings.unit:
        learned.append(_learn_unit(curator, settings.unit, types[settings.unit], allowance))
    columns = in_forest_order(learned)
    rules.refuse_identifiers({column.name for column in columns if column.identifier})
    decimals = learn_decimals(curator, rules, schema, allowance)
    rulebook = Rulebook((0,) * len(rules.all), decimals, tuple(group for group, _ in joined))
    encoding = Encoding(settings, layout, columns, rulebook if settings.rules else None)
    return Encoded(encoding, allowance.scale, tuple(c.name for c in columns if is_noise(c, allowance)))


def _learn_unit(curator: Curator, name: str, type: pa.DataType, allowance: Allowance) -> Column:
    column = learn_presence(curator, name, type, unit_key(name, type), allowance)
    curator.encode(name, column.bins)
    return column


_SELECTION_SHARE = 0.1
_NOISE_PENALTY = 0.4  # In scales of noise per cell: half of what a measurement adds, since fitting smooths.
_MOST_ROUNDS = 80
_STEPS_PER_ROUND = 20
_FINAL_STEPS = 300
_FITS = 3  # Fits from different starts agree on what was measured, and their average is smoother elsewhere.
_LEAST_DEVIATION = 1e-4  # As a share of the rows. The mixture can get no closer.


def fit_mixture(
    curator: Curator, variables: Sequence[BinnedColumn], rows: int, progress: Progress
) -> tuple[Floats, list[Array]]:
    """Spend what is left of the budget. Returns the weights, and each column's (bins, components)."""
    rng, views = np.random.default_rng(0), Views(variables)
    measurements = [
        _measurement((views.full(column),), variable.rows / variable.rows.sum(), variable.deviation / rows)
        for column, variable in enumerate(variables)
    ]
    rounds = _rounds(len(variables), rows / curator.scale(curator.left))
    rho = curator.left / rounds * (1 - 1e-9)
    selecting, measuring = curator.scale(rho * _SELECTION_SHARE), curator.scale(rho * (1 - _SELECTION_SHARE))
    candidates = Candidates(views, 1.5 * rows / measuring, rng)
    curator.tabulate(variables, views, candidates)
    handicaps = np.multiply(candidates.sizes, _NOISE_PENALTY * measuring, dtype=np.float64)

    mixture = Mixture(variables, views, rng)
    for _ in progress.track(range(rounds if candidates.marginals else 0), "Measuring", rounds):
        mixture.fit(Loss(measurements, views), _STEPS_PER_ROUND)
        expected = rows * candidates.shares(mixture.weights, mixture.viewed)
        worst = curator.worst_marginal(expected, handicaps, selecting)
        shares = curator.marginal(worst, measuring) / rows
        measurements.append(_measurement(candidates.marginals[worst], shares, measuring / rows))

    mixtures = [mixture, *(Mixture(variables, views, rng) for _ in range(_FITS - 1))]
    for mixture in progress.track(mixtures, "Fitting", _FITS):
        mixture.fit(Loss(measurements, views), _FINAL_STEPS, settle=True)
    weights = np.concatenate([mixture.weights for mixture in mixtures]).astype(np.float64) / _FITS
    return weights, [np.hstack(parts) for parts in zip(*(m.histograms for m in mixtures), strict=True)]


def _rounds(columns: int, signal: float) -> int:
    """More where the rows stand far above the noise that the whole budget would leave on one count."""
    return int(np.clip(0.1 * columns**0.75 * signal**0.5, min(columns / 2, _MOST_ROUNDS) + 1, _MOST_ROUNDS))


def _measurement(marginal: tuple[int, ...], shares: Floats, deviation: float) -> Measurement:
    return Measurement(marginal, shares, max(deviation, _LEAST_DEVIATION))


_ROWS = 5_000


def calibrate(model: Density) -> Calibration | None:
    encoding = model.encoding
    if not encoding.modelled:
        return None
    drawn = forge(model.space, model.leaves, _ROWS, np.random.default_rng(0))
    rows = pa.table(encoding.values(drawn, np.arange(_ROWS), 0, encoding.scored_names))
    return Calibration.summarise(
        [log_density(model.space, model.leaves, encoding.observe(rows), by_column=True)]
    )


_COUNT_SHARE = 0.01


def open_account(settings: ModelSettings, columns: int, noise: type[Noise] = Noise) -> Noise:
    assert settings.epsilon is not None
    cap = (settings.unit_rows or UNIT_ROWS) if settings.unit else 1
    return noise(settings.epsilon, settings.dp_delta or DELTA, cap, THRESHOLDS_PER_COLUMN * columns)


def fit_model(
    curator: Curator, account: Noise, public: Layout, settings: ModelSettings, progress: Progress
) -> Density:
    """Spend the account, on which the curator answers."""
    with progress.stage("Columns"):
        rows = curator.count_rows(account.scale(account.rho * _COUNT_SHARE))
        if settings.dp_delta is None:
            account.lower_delta(10.0 ** -math.ceil(math.log10(10 * rows)))
        encoding, deviation, noisy = learn_encoding(curator, public, settings, rows)
    variables = [_variable(column, deviation) for column in encoding.columns]
    with threadpool_limits(1):  # The matrices are small, and their sums must not depend on the threads.
        leaves = _leaves(encoding.columns, variables, *fit_mixture(curator, variables, rows, progress))
    spent = dict(account.spent)
    guarantee = Guarantee(
        account.epsilon, account.delta, account.rho, spent, settings.unit or None, account.sensitivity, noisy
    )
    return Density(
        settings=settings,
        min_leaf=1,
        min_rows=1,
        rows=rows,
        layout=encoding.layout,
        columns=encoding.columns,
        rounds=Rounds((), "cap on rounds"),
        forest=one_leaf(),
        leaves=leaves,
        calibration=None,
        rulebook=encoding.rulebook,
        guarantee=guarantee,
    )


def _variable(column: Column, deviation: float) -> BinnedColumn:
    codes = np.flatnonzero(column.bins.rows)
    return BinnedColumn(
        column.name, codes, column.bins.rows[codes], deviation, (codes != MISSING) & column.bins.ordered
    )


def _leaves(
    columns: Sequence[Column], variables: Sequence[BinnedColumn], weights: Floats, histograms: Sequence[Array]
) -> MixtureLeaves:
    masses = [np.zeros((column.bins.size, len(weights)), np.float32) for column in columns]
    for of_column, variable, histogram in zip(masses, variables, histograms, strict=True):
        of_column[variable.codes] = histogram
    return MixtureLeaves(weights, np.array([len(of_column) for of_column in masses]), np.vstack(masses))
