"""What new rows are held against: rows drawn from a model, its columns' profiles, and its constraints."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.detectors import personal_cells
from arfsynth.constraints.kinds import Constraint
from arfsynth.core.arrays import Floats, Longs, plain
from arfsynth.density.density import Calibration, Density
from arfsynth.evaluation import profiles as profiling
from arfsynth.evaluation.estimates import count_people, identify_people
from arfsynth.evaluation.explanations import Explainer
from arfsynth.evaluation.profiles import ColumnProfile, exception_share, law_title
from arfsynth.model.arrays import Hashes, hash_keys
from arfsynth.model.generating import reference_rows
from arfsynth.model.groups import Groups
from arfsynth.model.model import Model

_MOST_ROWS = 40_000
_LEAST_ROWS = 1_000
_MOST_CELLS = 2_000_000
_SCORED_ROWS = 3_000
_UNCAPPED_WEIGHT = 0.25
_STRAYS = 0.005
_MOST_UNSEEN = 100  # Levels kept for each column of a part, the commonest first.


@dataclass(frozen=True)
class Baseline:
    """A model's view of the columns `names`. Each part is worked out when it is first needed."""

    model: Model
    names: Sequence[str]

    @cached_property
    def reference(self) -> tuple[pa.Table, Groups | None]:
        """Rows drawn from the model, the same in every run; and, with a unit, each person's run of them."""
        count = np.clip(_MOST_CELLS // len(self.model.layout.columns), _LEAST_ROWS, _MOST_ROWS)
        return reference_rows(self.model, int(count))

    @cached_property
    def profiles(self) -> list[ColumnProfile]:
        model = self.model
        rows, people = self.reference
        found = []
        for name in self.names:
            known = profiling.counted_profile(model.encoding_of(name), name)
            if people or not known:  # With a unit, counts are thinned by person, and give only the values.
                layout, cells = model.layout.columns[name], plain(rows[name])
                known = profiling.estimated_profile(name, layout, cells, model.units, model.settings.k, known)
            found.append(known)
        return found

    @cached_property
    def laws(self) -> list[Constraint]:
        """The rules and laws that read only these columns."""
        rows, people = self.reference
        laws = {law_title(law): law for law in _constraints(self.model)}.values()
        known = [law for law in laws if set(law.columns) <= set(self.names)]
        if not people:
            return known
        # With a unit, a law may hold for only some of the rows, such as each person's first.
        return [law for law in known if law.breaks(rows).mean() <= 2 * exception_share(law) + _STRAYS]

    def explainer(self, scored: Collection[str]) -> Explainer:
        """Prepare to judge the cells of the `scored` columns."""
        rows, people = self.reference
        judged = []
        for each in (each for each in self.profiles if each.name in scored and not each.is_identifier):
            # A few numbers are no longer levels if the leaves draw others between them, as Gaussians do.
            strays = each.has_levels and (each.encode(rows[each.name]) == len(each.values)).any()
            judged.append(replace(each, ordered=True) if strays and each.is_numeric else each)
        return Explainer(judged, rows, people, self.laws, self.profiles)

    def tallier(self, below: float) -> "BatchCounter":
        """Prepare to count a batch, in which a row is odd `below` this percentile."""
        settings = self.model.settings
        unit = self.model.unit_column if self.model.unit_column in self.names else None
        kinds = {p.name: p.identifier for p in self.profiles if p.identifier and settings.unit != ""}
        return BatchCounter(self.profiles, self.laws, below, unit, kinds, settings.k)


def _constraints(model: Model) -> list[Constraint]:
    densities = model.densities
    books = (d.rulebook.constraints(d.encoding.rules, d.rows, d.columns) for d in densities if d.rulebook)
    return [*(rule for rules in books for rule in rules), *(law for law in model.laws if not law.declared)]


def marginal_calibration(
    model: Density, whole: Calibration, names: Collection[str], score: Callable[[pa.Table], Floats]
) -> Calibration:
    """Approximate how held-out rows would do under a `score` of the columns `names`.

    A model stores held-out scores of whole rows only. They fall short of the scores of its own rows, rank
    for rank, mostly because a few cells lie beyond what it saw. So its own rows are scored on these
    columns, and bear that shortfall with the probability that such a cell is among them.
    """
    rows = model.usual_rows(_SCORED_ROWS)
    own = model.score(rows).log_density
    shortfall = np.sort(own) - np.quantile(whole.quantiles, np.linspace(0, 1, len(rows)))
    scores = np.sort(score(rows))
    # A capped column counts for more, since k real rows at each end lie beyond its range.
    counts = np.array([1 if column.capped else _UNCAPPED_WEIGHT for column in model.encoding.modelled])
    chosen = list({model.encoding.index_of[name] for name in names})
    share = min(float(counts[chosen].sum() / counts.sum()), 1)
    levels = np.linspace(0, 1, len(whole.quantiles))
    weights = np.repeat([1 - share, share], len(rows))
    mixed = np.quantile(np.append(scores, scores - shortfall), levels, weights=weights, method="inverted_cdf")
    return replace(whole, quantiles=mixed)


@dataclass
class BatchCounts:
    """Numbers of rows, which add up over a batch's parts. A person with rows in several counts in each."""

    totals: Counter[str] = field(default_factory=Counter)  # Of people, and of odd, unseen and broken rows.
    rows: int = 0
    buckets: dict[str, Longs] = field(default_factory=dict)  # By column.
    levels: dict[str, Counter[str]] = field(default_factory=dict)  # By column, the commonest unseen levels.
    holders: Counter[tuple[str, str]] = field(default_factory=Counter)  # The people who have each of those.
    laws: Counter[str] = field(default_factory=Counter)
    keys: dict[str, list[Hashes]] = field(default_factory=dict)  # By unique column, each part's values.

    def add(self, other: "BatchCounts") -> None:
        self.totals += other.totals
        self.rows += other.rows
        self.laws += other.laws
        self.holders.update(other.holders)
        for name, counts in other.buckets.items():
            self.buckets[name] = self.buckets.get(name, 0) + counts
        for name, levels in other.levels.items():
            self.levels.setdefault(name, Counter()).update(levels)
        for name, keys in other.keys.items():
            self.keys.setdefault(name, []).extend(keys)

    def add_unseen(self, profile: ColumnProfile, cells: pa.Array, persons: Longs | None) -> None:
        """Count a column's commonest levels, without those that identify someone, as a card number does."""
        levels = cells.unique()
        codes = pc.index_in(cells, levels).to_numpy().astype(np.int64)
        rows = np.bincount(codes)
        order = np.argsort(-rows, kind="stable")[:_MOST_UNSEEN]
        order = order[~personal_cells(profile.name, levels.take(order), rows[order])]
        spelled = profile.spell(levels.take(order))
        self.levels[profile.name] = Counter(dict(zip(spelled, rows[order].tolist(), strict=True)))
        for level, people in zip(spelled, count_people(codes, persons)[order].tolist(), strict=True):
            self.holders[profile.name, level] = people


@dataclass(frozen=True)
class BatchCounter:
    """Counts one part of a batch."""

    profiles: Sequence[ColumnProfile]
    laws: Sequence[Constraint]
    below: float
    unit: str | None
    identifiers: Mapping[str, str]  # Their kinds. They tell people apart, as the unit does.
    k: int

    def __call__(self, table: pa.Table, percentiles: Floats) -> BatchCounts:
        found = BatchCounts(rows=len(table))
        unseen, broken = np.zeros((2, len(table)), bool)
        units = hash_keys(table[self.unit]).astype(np.int64) if self.unit else None
        persons = identify_people(table, self.identifiers, self.k, units)
        for profile in self.profiles:
            buckets = profile.buckets(profile.encode(table[profile.name]))
            found.buckets[profile.name] = profile.count(buckets)
            if profile.is_unique:
                found.keys[profile.name] = [hash_keys(table[profile.name])[buckets > 0]]
            if profile.has_levels and (is_new := buckets > len(profile.tops)).any():
                cells = plain(table[profile.name]).filter(is_new)
                found.add_unseen(profile, cells, None if persons is None else persons[is_new])
                unseen |= is_new
        for law in self.laws:
            breaks = law.breaks(table)
            found.laws[law_title(law)] = int(breaks.sum())
            broken |= breaks
        people = len(plain(table[self.unit]).unique()) if self.unit else len(table)
        odd = int((percentiles < self.below).sum())
        found.totals.update(people=people, odd=odd, unseen=int(unseen.sum()), broken=int(broken.sum()))
        return found
