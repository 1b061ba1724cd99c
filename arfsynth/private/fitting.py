"""Fit a private model from the curator's answers: first each column, then their dependence.

The dependence comes from a loop of select, measure and fit, after McKenna and others 2022. Each round
chooses a marginal on which the model is far from the table, measures it with noise, and refits to all so far.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column
from arfsynth.columns.numbers import FloatScale
from arfsynth.constraints import ipc
from arfsynth.constraints.kinds import Lookup
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.rulebook import Combinations, Rulebook
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import plain_type, value_type
from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.executors import Progress
from arfsynth.core.settings import DELTA, UNIT_ROWS, ModelSettings
from arfsynth.density.density import Calibration, Density, Guarantee
from arfsynth.density.encoding import Encoding, in_forest_order
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.forest.forde.mixture import MixtureLeaves, one_leaf
from arfsynth.forest.forge import forge, log_density
from arfsynth.io.layout import Layout
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.private.calendars import learn_timing
from arfsynth.private.columns import cost, count_levels, is_noise, learn_columns, learn_unit
from arfsynth.private.curator import Curator
from arfsynth.private.grids import PublicColumn, learn_grid, public_column
from arfsynth.private.histograms import Allowance
from arfsynth.private.layout import NAME_QUERIES, learn_kinds, learn_names, learn_spellings
from arfsynth.private.marginals import BinnedColumn, Candidates, Views
from arfsynth.private.mixture import Loss, Measurement, Mixture
from arfsynth.private.noise import Noise

MOST_COLUMNS = 500
# A column's spelling, its levels or frequent values, a second look at those, and its format as an identifier.
_THRESHOLDS_PER_COLUMN = 4
_COUNT_SHARE = 0.01
_COLUMN_SHARE = 0.3
_MOST_COLUMN_SHARE = 0.5
_WANTED_SIGNAL = 60  # Rows per scale of noise. With fewer, levels and ranges are lost, and take more.
_SELECTION_SHARE = 0.1
_NOISE_PENALTY = 0.4  # In scales of noise per cell: half of what a measurement adds, since fitting smooths.
_MOST_ROUNDS = 80
_STEPS_PER_ROUND = 20
_FINAL_STEPS = 300
_FITS = 3  # Fits from different starts agree on what was measured, and their average is smoother elsewhere.
_LEAST_DEVIATION = 1e-4  # As a share of the rows. The mixture can get no closer.
_CALIBRATION_ROWS, _TRIAL_ROWS = 5_000, 50_000


def open_account(settings: ModelSettings, columns: int, noise: type[Noise] | None = None) -> Noise:
    """Open the account of the settings' budget, for a table of so many columns."""
    assert settings.epsilon is not None
    cap = (settings.unit_rows or UNIT_ROWS) if settings.unit else 1
    delta = settings.dp_delta or DELTA
    return (noise or Noise)(settings.epsilon, delta, cap, _THRESHOLDS_PER_COLUMN * columns)


def fit_model(curator: Curator, public: Layout, settings: ModelSettings, progress: Progress) -> Density:
    """Spend the account on which the curator answers."""
    account = curator.account
    with progress.stage("Columns"):
        rows = curator.count_rows(account.scale(account.rho * _COUNT_SHARE))
        delta = settings.dp_delta or 10.0 ** -math.ceil(math.log10(10 * rows))
        if curator.record_keys:  # Then even the number of columns is private, so plan for the most.
            account.tighten(delta, NAME_QUERIES + _THRESHOLDS_PER_COLUMN * MOST_COLUMNS)
            public = learn_names(public, settings, curator, rows)
        else:
            account.tighten(delta, None)
        kinds = learn_kinds(public, settings, curator, rows)
        every = {field.name: kind_of(field.type) for field in public.schema} | kinds
        histograms = sum(cost(kind, settings.column(name)) for name, kind in every.items())
        least, most = (account.scale_at(share, histograms) for share in (_MOST_COLUMN_SHARE, _COLUMN_SHARE))
        scale = min(max(rows / _WANTED_SIGNAL, least), most)
        allowance = Allowance(curator, rows, scale, account.left * (1 - _MOST_COLUMN_SHARE))
        encoding = _learn_encoding(learn_spellings(public, kinds, settings, allowance), settings, allowance)
    with threadpool_limits(1):  # The matrices are small, and their sums must not depend on the threads.
        leaves = _fit_mixture(encoding.columns, allowance, progress)
    parts = encoding.lawbook.residuals if encoding.lawbook else ()
    noisy = tuple(c.name for c in encoding.columns if c.name not in parts and is_noise(c, allowance))
    budget = account.epsilon, account.delta, account.rho, dict(account.spent)
    density = Density(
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
        guarantee=Guarantee(*budget, settings.unit or None, account.sensitivity, noisy),
        lawbook=encoding.lawbook,
    )
    if not encoding.lawbook:
        return density
    rng = np.random.default_rng(0)
    passing = encoding.keep_laws(forge(density.space, leaves, _TRIAL_ROWS, rng), rng, {}).mean()
    return replace(density, lawbook=replace(encoding.lawbook, passing=max(float(passing), 1e-3)))


def calibrate(model: Density) -> Calibration | None:
    """Find percentiles from rows that the model draws itself, which cost nothing."""
    encoding = model.encoding
    if not encoding.modelled:
        return None
    drawn = model.draw(_CALIBRATION_ROWS, np.random.default_rng(0))
    rows = pa.table(encoding.values(drawn, np.arange(_CALIBRATION_ROWS), 0, encoding.scored_names))
    scores = log_density(model.space, model.leaves, encoding.observe(rows), by_column=True)
    return Calibration.summarise([scores])


def _learn_encoding(layout: Layout, settings: ModelSettings, allowance: Allowance) -> Encoding:
    """Learn every column, and have the curator encode it. Rules are never checked against the rows."""
    schema = layout.schema
    known = {f.name: public_column(f.name, value_type(f.type), settings.column(f.name)) for f in schema}
    rules = Rules(settings.rules, schema, {})
    _check_rules(rules, schema, settings.unit)
    joined = [_learn_group([known[name] for name in members], schema, allowance) for members in rules.groups]
    apart = {settings.unit, *rules.derivations, *(name for members in rules.groups for name in members)}
    learned = [joint for _, joint in joined]
    learned += learn_columns([known[name] for name in known if name not in apart], allowance)
    if settings.unit:
        learned.append(learn_unit(known[settings.unit], allowance))
    rules.refuse_identifiers({column.name for column in learned if column.identifier})
    decimals = {}
    for name in (name for name in rules.derivations if pa.types.is_floating(schema.field(name).type)):
        grid = learn_grid(name, known[name].type, allowance)
        if isinstance(grid, FloatScale) and grid.decimals is not None:
            decimals[name] = grid.decimals
    steps = []
    for place, column in enumerate(list(learned)):
        is_free = column.name in known and known[column.name].levels is None
        if timing := is_free and learn_timing(column, known[column.name].type, allowance):
            steps.append(timing[0])
            learned[place], *parts = timing[1]
            learned += parts
    rulebook = Rulebook((0,) * len(rules.all), decimals, tuple(group for group, _ in joined))
    columns, lawbook = in_forest_order(learned), Lawbook(tuple(steps)) if steps else None
    return Encoding(settings, layout, columns, rulebook if settings.rules else None, 0, lawbook)


def _check_rules(rules: Rules, schema: pa.Schema, unit: str | None) -> None:
    if unit in rules.derivations or any(unit in members for members in rules.groups):
        raise UsageError(f"the unit {unit!r} is made afresh, so no rule can derive it or tie it to others.")
    for rule in (rule for rule in rules.all if isinstance(rule, Lookup)):
        raise UsageError(f"In {rule.text!r}: --epsilon learns no lookups. Write together(...) instead.")
    if len(rules.derivations) == len(schema):
        raise UsageError("the rules derive every column, so none is left to learn. Write == in one of them.")


def _learn_group(
    members: Sequence[PublicColumn], schema: pa.Schema, allowance: Allowance
) -> tuple[Combinations, Column]:
    """Find the frequent combinations that the declarations allow, and the joint column that draws them."""
    names = [member.name for member in members]
    if (name := f"together({', '.join(names)})") in schema.names:
        raise UsageError(f"a column is called {name!r}, just like a rule. Rename it.")
    frequent = allowance.curator.frequent_combinations(names, allowance.scale / 1.2)
    if not (found := [values for values in frequent if all(map(PublicColumn.allows, members, values))]):
        way_out = "Drop the rule, or raise --epsilon."
        raise DataError(f"{name} has no combination frequent enough for this budget. {way_out}")
    arrays = [
        pa.array(values, plain_type(member.type), from_pandas=True).cast(schema.field(member.name).type)
        for member, values in zip(members, zip(*found, strict=True), strict=True)
    ]
    group = Combinations(name, ipc.to_bytes(pa.table(arrays, names)))
    allowance.curator.join(group)
    joint = count_levels(PublicColumn(name, pa.string()), [b"%d" % n for n in range(len(found))], allowance)
    allowance.curator.encode(name, joint.bins)
    return group, joint


def _fit_mixture(columns: Sequence[Column], allowance: Allowance, progress: Progress) -> MixtureLeaves:
    """Spend what is left of the budget on marginals, and average several mixtures that fit them."""
    variables = []
    for column in columns:
        codes = np.flatnonzero(column.bins.rows)
        line = (codes != MISSING) & column.bins.ordered
        variables.append(BinnedColumn(column.name, codes, column.bins.rows[codes], line))
    rng = np.random.default_rng(0)
    views = Views(variables)
    first, loss = _measure_marginals(variables, views, allowance, rng, progress)
    mixtures = [first, *(Mixture(variables, views, rng) for _ in range(_FITS - 1))]
    for mixture in progress.track(mixtures, "Fitting", _FITS):
        mixture.fit(loss, _FINAL_STEPS, settle=True)
    weights = np.concatenate([mixture.weights for mixture in mixtures]).astype(np.float64) / _FITS
    masses = [np.zeros((column.bins.size, len(weights)), np.float32) for column in columns]
    for index, variable in enumerate(variables):
        masses[index][variable.codes] = np.hstack([mixture.histogram(index) for mixture in mixtures])
    return MixtureLeaves(weights, np.array([len(of_column) for of_column in masses]), np.vstack(masses))


def _measure_marginals(
    variables: Sequence[BinnedColumn], views: Views, allowance: Allowance, rng: Generator, progress: Progress
) -> tuple[Mixture, Loss]:
    """Run the rounds. Returns the mixture that chose the marginals, and the loss of all measurements."""
    curator, account, rows = allowance.curator, allowance.curator.account, allowance.rows
    deviation = max(allowance.scale / rows, _LEAST_DEVIATION)
    own_shares = (variable.rows / variable.rows.sum() for variable in variables)
    measurements = [Measurement((views.full(j),), shares, deviation) for j, shares in enumerate(own_shares)]
    # There are more rounds where the rows stand far above the noise that the whole budget would leave.
    wanted = 0.1 * len(variables) ** 0.75 * (rows / account.scale_at(1)) ** 0.5
    rounds = int(np.clip(wanted, min(len(variables) / 2, _MOST_ROUNDS) + 1, _MOST_ROUNDS))
    rho = account.left / rounds * (1 - 1e-9)
    selecting, measuring = account.scale(rho * _SELECTION_SHARE), account.scale(rho * (1 - _SELECTION_SHARE))
    candidates = Candidates(views, 1.5 * rows / measuring, rng)
    curator.tabulate(variables, views, candidates)
    handicaps = np.multiply(candidates.sizes, _NOISE_PENALTY * measuring, dtype=np.float64)
    deviation = max(measuring / rows, _LEAST_DEVIATION)
    mixture = Mixture(variables, views, rng)
    for _ in progress.track(range(rounds if candidates.marginals else 0), "Measuring", rounds):
        mixture.fit(Loss(measurements, views), _STEPS_PER_ROUND)
        expected = rows * candidates.shares(mixture.weights, mixture.viewed)
        worst = curator.worst_marginal(expected, handicaps, selecting)
        shares = curator.marginal(worst, measuring) / rows
        measurements.append(Measurement(candidates.marginals[worst], shares, deviation))
    return mixture, Loss(measurements, views)
