"""Learn how a table's rows choose the parents that do not own them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Longs, unique
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import optional
from arfsynth.io.patterns import is_personal
from arfsynth.io.schema import Table
from arfsynth.model.arrays import Arrays, is_quantity, numbers_of, to_column, to_rows
from arfsynth.model.evidence import EVIDENCE, SLIPS, always_equal, is_law, level_codes
from arfsynth.model.laws import paths_from
from arfsynth.model.parents import depths, roots_of
from arfsynth.model.plan import TablePlan, deferred_links, own_columns, units_of
from arfsynth.model.references import Agreement, ParentFeature, ReferenceModel, Restriction
from arfsynth.model.samples import RowSample
from arfsynth.model.table_names import SHORT_LISTS, title_of
from arfsynth.model.tables import NOWHERE, OWN_ROW, ColumnPath, Link, LinkedTables, is_set, row_name

_MOST_FEATURES = 3
_MOST_CLASSES = 128
_ROWS_PER_CLASS = 40
_LEVELS = 16  # Of a column, when its dependence on another is measured.
_COMPARED_ROWS = 20_000
_MOST_PARENTS = 1_000_000
_BY_CHANCE = 1e-6


class ReferenceSearch:
    """Searches a sample of one table for what is true of its references, each known by its number."""

    def __init__(
        self, tables: LinkedTables, plans: Mapping[str, TablePlan], name: str, sample: RowSample
    ) -> None:
        self.tables, self.plans, self.name, self.sample = tables, plans, name, sample
        self.schema, self.table, self.plan = tables.schema, tables.schema.tables[name], plans[name]
        self.waiting = deferred_links(plans)
        self.parent = [reference.parent for reference in self.table.references]
        self.rows = [tables.parents(name, number) for number in range(len(self.parent))]
        self.counts = [tables.counts(Link(name, number)) for number in range(len(self.parent))]
        """By reference: the parent table, its row for each of this table's, and the children of its rows."""

    def picks(self, lawful: Collection[int], columns: Sequence[str]) -> list[ReferenceModel]:
        """Describe each reference but the owner, in the order of dealing: first those that may decide others.

        Only the `lawful` references, and these `columns`, are searched for laws that tie them to others.
        """
        placed, picks = list(self.plan.owning), []
        for number in sorted(set(range(len(self.parent))) - set(placed), key=self._turn):
            picks.append(self._pick(number, placed, [n for n in placed if n in lawful and number in lawful]))
            placed += [number] * (number not in self.plan.deferred)
        trees = [pick for pick in picks if pick.is_tree and self.plan.kind != "copied"]
        for pick in (pick for pick in trees if pick.reference in lawful):
            with optional("a law along a tree"):
                picks[picks.index(pick)] = self._along_tree(pick, trees, columns)
        return sorted(picks, key=lambda pick: bool(pick.thread))

    @optional("a value that all parents share")
    def restriction(self, number: int, k: int) -> Restriction | None:
        """Find the value that all the parents by a reference have, and that most others lack."""
        tables, plans, parent = self.tables, self.plans, self.parent[number]
        used, rng = self.counts[number].sum(np.sign), np.random.default_rng(0)
        if not (plans[parent].kind == "learned" and k <= used < 0.9 * tables.size(parent)):
            return None
        lots, share = np.random.default_rng(1), _MOST_PARENTS / used
        chosen = self.counts[number].where(lambda counts: (counts > 0) & (lots.random(len(counts)) < share))
        if len(unique(units_of(tables, plans, parent, chosen))) < k:
            return None
        table = self.schema.tables[parent]
        names = own_columns(self.schema, parent)
        names += [row_name(n) for n, r in enumerate(table.references) if plans[r.parent].kind == "copied"]
        chosen = rng.permutation(chosen)[:_COMPARED_ROWS]
        usual = rng.integers(tables.size(parent), size=_COMPARED_ROWS // 10)
        found = []
        for column, values in tables.take(parent, np.append(chosen, usual), names).items():
            own, others = values[: len(chosen)], values[len(chosen) :]
            if not own.null_count and len(own.unique()) == 1 and len(others.unique()) <= _LEVELS:
                share = pc.mean(pc.equal(others, own[0]).fill_null(False)).as_py()
                found.append((share, column, own[:1].cast(pa.string())[0].as_py()))
        share, column, text = min(found, default=(1, "", ""))
        is_evident = share ** len(chosen) < _BY_CHANCE
        return Restriction(number, column, text) if is_evident and not is_personal(text) else None

    def distinct(self, picks: Sequence[ReferenceModel]) -> Iterator[tuple[int, ...]]:
        """Find the pairs of references that make a link table, whether or not a key says so."""
        dealt = [p.reference for p in picks if not p.is_decided and p.reference not in self.plan.deferred]
        rng = np.random.default_rng(0)
        for pair in combinations([*self.plan.owning, *dealt], 2):
            rows = np.array([to_rows(self.sample.known[row_name(number)]) for number in pair])
            first, second = rows[:, (rows >= 0).all(axis=0)]
            repeats = [len(first) - len(unique(first << 32 | b)) for b in (second, rng.permutation(second))]
            if repeats[0] == 0 and repeats[1] >= EVIDENCE / 2:
                yield pair

    def apart(self) -> Iterator[tuple[int, ...]]:
        """Find the pairs of references to one table that never meet, as a sender and a recipient do not."""
        for a, b in combinations(set(range(len(self.rows))) - set(self.plan.deferred), 2):
            pairs = zip(self.rows[a].windows(), self.rows[b].windows(), strict=True)
            if self.parent[a] == self.parent[b] and not any(((x == y) & (x >= 0)).any() for x, y in pairs):
                yield a, b

    def _turn(self, number: int) -> tuple[int, ...]:
        reference = self.table.references[number]
        place = -list(self.plans).index(reference.parent)
        column = list(self.table.columns).index(reference.columns[0])
        is_optional = 2 * self.tables.linked(self.name, number) < self.tables.size(self.name)
        return number in self.plan.deferred, not reference.tag, is_optional, place, column

    def _pick(self, number: int, placed: Sequence[int], earlier: Sequence[int]) -> ReferenceModel:
        """Describe a reference that is dealt after those that are `placed`. The `earlier` may decide it."""
        pick, is_deferred = self._counted(number, placed), number in self.plan.deferred
        pick = self._closing(pick) if is_deferred else pick
        paths = paths_from(self.schema, self.name, earlier, self.waiting, steps=3)
        agreements = [*self._declared(number, placed), *pick.agreements]
        if not is_deferred and (decided := self._via(pick, paths) or self._sides(pick, earlier)):
            return replace(decided, is_one_to_one=False, agreements=tuple(agreements))
        with optional("a shared parent"):
            agreements += self._shared_parents(number, paths)
        parent = self.parent[number]
        is_listed = self.plans[parent].kind == "copied" and SHORT_LISTS.search(title_of(parent))
        if self.plan.kind == "made up" and is_listed:  # Keep which roles are in use, but not who has which.
            pick = replace(pick, by_row=True, classes=tuple(map(str, self.counts[number].where(np.sign))))
        return replace(pick, agreements=tuple(agreements))

    def _counted(self, number: int, placed: Collection[int]) -> ReferenceModel:
        table, rows = self.table, self.rows[number]
        columns = set(table.references[number].columns)
        is_declared = any(own and columns.issuperset(own) for own in (table.key, *table.unique))
        if earlier := [self.rows[other].windows() for other in table.alternatives(number) if other in placed]:
            windows = zip(rows.windows(), *earlier, strict=True)
            rows = DiskArray(own[np.equal(others, NOWHERE).all(axis=0)] for own, *others in windows)
        null_share = (len(rows) - rows.sum(is_set)) / max(len(rows), 1)
        is_one_to_one = is_declared or 0 < self.counts[number].sum() == self.counts[number].sum(np.sign)
        return ReferenceModel(number, null_share, is_one_to_one)

    def _closing(self, pick: ReferenceModel) -> ReferenceModel:
        """Find whether a reference forms a tree, or a cycle that always leads back to its first row."""
        tables, parent, rows = self.tables, self.parent[pick.reference], self.rows[pick.reference].whole()
        own = np.flatnonzero(rows >= 0)
        if parent != self.name:
            numbers = [each.reference for each in tables.links_to(self.name) if each.child == parent]
            back = [row_name(n) for n in numbers if (tables.parents(parent, n)[rows[own]] == own).all()]
            back = back if len(own) else []
            return replace(pick, agreements=tuple(Agreement(ColumnPath((), OWN_ROW), each) for each in back))
        if (depth := depths(rows)) is None:
            return pick
        tables.hidden[parent][pick.depth_name] = DiskArray([depth])
        has_own_roots = bool((rows[own] == own).any() and pick.null_share == 0)
        roots = float((depth == 0).sum() / max(len(rows), 1))
        return replace(pick, null_share=roots, is_tree=True, has_own_roots=has_own_roots)

    def _along_tree(
        self, pick: ReferenceModel, trees: Sequence[ReferenceModel], columns: Sequence[str]
    ) -> ReferenceModel:
        """Find that it leads to the root of another tree, or else the columns that rise or stay along it."""
        parents, hidden = self.rows[pick.reference].whole(), self.tables.hidden[self.name]
        for other in (other for other in trees if hidden[other.depth_name].whole().max(initial=0) > 1):
            if (parents == roots_of(self.rows[other.reference].whole(), pick.has_own_roots)).all():
                return replace(pick, is_tree=False, thread=(other.reference,))
        rows = np.random.default_rng(0).permutation(hidden[pick.depth_name].where(np.sign))[:_COMPARED_ROWS]
        own, above = (self.tables.take(self.name, each, columns) for each in (rows, parents[rows]))
        for name in sorted(columns, key=lambda name: not pa.types.is_temporal(own[name].type)):
            if always_equal(own[name], above[name]):
                pick = replace(pick, agreements=(*pick.agreements, Agreement(ColumnPath((), name), name)))
            elif is_quantity(own[name].type) and not pick.ranked_by:
                steps = numbers_of(own[name]) - numbers_of(above[name])
                falls, rises = np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)
                if (more := max(falls, rises)) >= 2 * EVIDENCE and min(falls, rises) <= SLIPS * more:
                    pick = replace(pick, ranked_by=name, is_falling=bool(falls > rises))
        return pick

    @optional("a reference that another decides")
    def _via(self, pick: ReferenceModel, paths: Sequence[ColumnPath]) -> ReferenceModel | None:
        """Find that one of these paths always leads to the same parent."""
        own = self.sample.known[row_name(pick.reference)]
        for cell, rows in self._rows_of(self.parent[pick.reference], paths):
            if always_equal(own, rows):
                is_together = is_missing(own).any() and (is_missing(own) == is_missing(rows)).all()
                return replace(pick, via=cell, is_null_with_via=bool(is_together))
        return None

    def _sides(self, pick: ReferenceModel, earlier: Sequence[int]) -> ReferenceModel | None:
        """Find two earlier references of which this one is always the one or the other."""
        number = pick.reference
        for pair in combinations((n for n in earlier if self.parent[n] == self.parent[number]), 2):
            own, *sides = (
                self.rows[each][self.rows[number].where(lambda rows: rows >= 0)] for each in (number, *pair)
            )
            shuffled = np.random.default_rng(0).permutation(own)
            misses, by_chance = ((each != sides).all(axis=0).sum() for each in (own, shuffled))
            if is_law(misses, by_chance):
                return replace(pick, sides=pair)
        return None

    def _declared(self, number: int, placed: Sequence[int]) -> list[Agreement]:
        """List the agreements of a reference that shares columns with earlier ones, or with itself."""
        references, others = self.table.references, set(placed).difference(self.table.alternatives(number))
        given = {column for each in others for column in references[each].all_columns}
        given |= set(references[number].columns) - self.schema.referring(self.name)
        pairs = zip(references[number].columns, references[number].parent_columns, strict=True)
        return [Agreement(ColumnPath((), own), theirs) for own, theirs in pairs if own in given]

    def _shared_parents(self, number: int, paths: Sequence[ColumnPath]) -> Iterator[Agreement]:
        """Find where two of a row's parents always share a parent, as a customer and their clerk a branch.

        Where the nearest path to that parent is null, another may lead there.
        """
        schema, parent = self.schema, self.parent[number]
        steps = sorted(self.plans[parent].early(len(schema.tables[parent].references)))
        agreed = set()  # All that lies beyond these agrees too.
        for path in paths_from(schema, parent, steps, self.waiting):
            if path.path[:1] in agreed or not (others := self._rows_of(path.table(schema, parent), paths)):
                continue
            (theirs,) = self.tables.fetch(self.name, self.sample.known, [path.row.via(number)]).values()
            is_open = ~is_missing(theirs)
            for cell, rows in others:
                if (is_open & ~is_missing(rows)).any() and always_equal(theirs, rows):
                    yield Agreement(cell, path.row.label)
                    agreed.add(path.path)
                    is_open &= is_missing(rows) & (number not in self.plan.deferred)

    def _rows_of(self, parent: str, paths: Sequence[ColumnPath]) -> list[tuple[ColumnPath, pa.Array]]:
        """Read the hidden columns along these paths that hold a row of `parent`."""
        cells = [path.row for path in paths if path.table(self.schema, self.name) == parent]
        fetched = self.tables.fetch(self.name, self.sample.known, cells)
        return [(cell, fetched[cell.label]) for cell in cells]


def choose_features(
    candidates: Sequence[ParentFeature], of_parent: Arrays, context: Arrays, sample: RowSample
) -> list[ParentFeature]:
    """Choose the parent's features that depend most on the context, or on the sibling's parent."""
    codes = [_coarse(values[:_COMPARED_ROWS]) for values in context.values()]
    later, scored = np.flatnonzero(sample.groups.position[:_COMPARED_ROWS] > 0), []
    for feature in candidates:
        values = feature.of(of_parent[feature.cell.name])
        own = _coarse(values[:_COMPARED_ROWS])
        gains = [_dependence(own, other) for other in codes] + [_dependence(own[later], own[later - 1])]
        scored.append((max(gains), len(values.unique()), feature))
    chosen, classes = list[ParentFeature](), 1
    for gain, levels, feature in sorted(scored, key=lambda each: -each[0])[:_MOST_FEATURES]:
        fits = classes * levels <= min(_MOST_CLASSES, len(sample.rows) / _ROWS_PER_CLASS)
        if gain > 0 and (fits or not chosen):
            chosen, classes = [*chosen, feature], classes * levels
    return chosen


def repeats_of(table: Table, owner: int | None, pick: ReferenceModel, sample: RowSample) -> Arrays:
    """Mark the rows that have their previous sibling's parent, if that is more common than by chance."""
    if owner is None or pick.is_decided:
        return {}
    owning = {*table.references[owner].columns, row_name(owner)}
    if not all(each.cell.first_step in owning for each in pick.agreements):
        return {}
    rows, later = to_rows(sample.known[row_name(pick.reference)]), sample.groups.position > 0
    is_same = (rows == np.roll(rows, 1)) & (rows >= 0) & later
    shares = np.unique(rows[rows >= 0], return_counts=True)[1] / len(rows)
    by_chance = shares @ shares * later.sum()
    is_common = is_same.sum() > by_chance + 4 * np.sqrt(by_chance) + EVIDENCE
    return {pick.repeat_name: pa.array(is_same)} if is_common else {}


def _coarse(values: pa.Array) -> Longs:
    """Reduce a column to a few codes: for its commonest levels, or for bands of a quantity."""
    if is_quantity(values.type):
        numbers = np.nan_to_num(numbers_of(values), nan=-np.inf)
        values = to_column(np.searchsorted(np.sort(numbers), numbers) * _LEVELS // 2 // max(len(numbers), 1))
    codes = level_codes(values.cast(pa.large_string()) if pa.types.is_null(values.type) else values)
    return np.asarray(np.argsort(np.argsort(-np.bincount(codes)))[codes].clip(max=_LEVELS - 1))


def _dependence(a: Longs, b: Longs) -> float:
    """Compute the G statistic of two columns of codes, less a bound on what chance gives."""
    seen = np.bincount(a * _LEVELS + b, minlength=_LEVELS**2).reshape(_LEVELS, _LEVELS)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / max(len(a), 1)
    freedom = max(seen.any(axis=1).sum() - 1, 0) * max(seen.any(axis=0).sum() - 1, 0)
    statistic = 2 * np.sum(seen[seen > 0] * np.log(seen[seen > 0] / expected[seen > 0]))
    return float(statistic - freedom - 5 * np.sqrt(2 * freedom) - EVIDENCE)
