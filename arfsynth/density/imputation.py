"""Fill the open cells of a batch of rows.

The first pass draws them given the known cells alone, and so may draw "missing". The second gives those a
value, given all the others. Asking for values at once would skew the row: a date of leaving, which most
customers lack, would turn everyone into a leaver.

A cell that the first pass draws as `(rare)` is drawn again too.
"""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from arfsynth.columns.scales import CategoryScale, is_missing
from arfsynth.constraints.kinds import Constraint, Derivation, Equation, Implication, is_true
from arfsynth.core.arrays import Bools, plain, value_type
from arfsynth.density.completion import blank_rows, complete
from arfsynth.density.density import Density
from arfsynth.density.queries import Queries, conditions_of, evidence_of, real_values, replace_cells
from arfsynth.forest.forge import guess

_TRIES = 256


class Imputation:
    """A table with some of the model's columns, whose missing cells in the `chosen` ones are open."""

    def __init__(self, density: Density, table: pa.Table, chosen: Collection[str]) -> None:
        self._density = density
        self._conditions = conditions = conditions_of(density.encoding)
        self._count = len(table)
        self._encoding = density.encoding
        self.values = {name: table[name].combine_chunks() for name in table.column_names}
        self.open = {name: is_missing(table[name]) for name in chosen}
        self.remarks: Counter[str] = Counter()
        self._checks = [check for check in conditions.checks if self._has(check.columns)]
        self._derived = [name for name in density.encoding.rules.derivations if name in self.open]
        index_of = density.encoding.index_of
        modelled = [name for name in chosen if density.encoding.role(name) in ("modelled", "grouped")]
        self._drawn = [name for name in modelled if real_values(density.columns[index_of[name]]).shares.any()]

    def fill(self, best: bool, rng: Generator, optional: Collection[str] = ()) -> None:
        """Fill `values` with draws or best guesses, as far as the rules allow.

        In the `optional` columns, "missing" is an answer like any other.
        """
        self._remark_on_levels()
        self._close_zeros()
        self._pass(self._unfilled(self._drawn), best, rng, first=True)
        self.open |= dict.fromkeys(optional, np.zeros(self._count, bool))
        self._pass(self._pending(), best, rng)
        if best and (self._checks or self._density.lawbook):  # Where a guess breaks a rule, draws may not.
            for _ in range(2):
                self._pass(self._pending(), False, rng)
        for name, rows in self._unfilled(self._derived).items():
            if self._has([name]):
                self._put(name, rows, self._table([name])[name].combine_chunks())
        self._remark()

    def _close_zeros(self) -> None:
        """Leave a sum's blank terms as they are, since they count as 0, unless its total says otherwise."""
        for law in (law for law in self._encoding.laws.laws if isinstance(law, Equation)):
            if (names := self.open.keys() & law.zeroed) and self._has(law.columns):
                adds_up = law.passes(self._table(law.columns))
                for name in sorted(names):
                    remark = f"{name!r} stays missing, by the law {law.text!r}"
                    self.remarks[remark] += int((self.open[name] & adds_up).sum())
                    self.open[name] = self.open[name] & ~adds_up

    def _pass(self, asked: dict[str, Bools], best: bool, rng: Generator, first: bool = False) -> None:
        density, encoding = self._density, self._encoding
        rows = np.flatnonzero(np.any([np.zeros(self._count), *asked.values()], axis=0))
        if not len(rows):
            return
        derived = self._unfilled(self._derived)
        known = {name: ~(asked | derived).get(name, np.zeros(self._count, bool)) for name in self.values}
        queries = Queries(self._count, self.values, known, {} if first else asked).take(rows).solved(encoding)
        evidence, unseen = evidence_of(density.encoding, queries, self._conditions.regions)
        if best:
            drawn, possible = guess(density.space, density.leaves, evidence, rng)
            possible &= queries.keep_laws(encoding, np.arange(len(rows)), drawn, rng, exceptions=False)
        else:
            once = np.ones(len(rows), np.int64)
            drawn, possible = complete(density, self._conditions, queries, evidence, once, rng, tries=_TRIES)
        spread = np.zeros(self._count, np.int64)
        spread[rows] = np.arange(len(rows))
        for name, values in density.encoding.values(drawn, rows, 0, asked).items():
            index = density.encoding.index_of[name]
            column = density.columns[index]  # A law may give a number beyond the range.
            positions = column.bins.clip(drawn.positions[index])
            is_real = real_values(column).contains(drawn.codes[index], positions)
            is_real &= possible & ~unseen[index] if index in density.encoding.groups else possible
            self._put(name, asked[name] & is_real[spread], values.take(spread))
            solved = asked[name] & queries.known[name][spread]
            self._put(name, solved, queries.values[name].take(spread))
        self._retract(asked, best)
        for index, is_new in unseen.items() if first else ():
            name = density.columns[index].name
            if name in queries.values:
                count = int((is_new & ~is_missing(queries.values[name])).sum())
                self.remarks[f"{name!r} has a value new to the model, which is left out as evidence"] += count

    def _retract(self, filled: dict[str, Bools], best: bool) -> None:
        """Empty again, one at a time, the filled cells that make their row break a rule.

        A derivation may then be solved for the one cell. Guesses seldom allow that, so they all go.
        """
        for check in self._checks:
            broken = ~self._passes(check)
            for name in sorted(self._encoding.rules.needed_for(check.columns) & filled.keys()):
                self._put(name, filled[name] & broken, pa.nulls(self._count))
                if broken.any() and not (best and isinstance(check, Derivation)):
                    broken = ~self._passes(check)

    def _pending(self) -> dict[str, Bools]:
        """Mark the open cells that are still missing, less those that a rule or a law keeps missing."""
        pending = self._unfilled(self._drawn)
        for check in self._checks:
            for name in set(check.columns) & pending.keys() - check.values_read:
                table = self._table(check.columns)
                filled = table.set_column(check.columns.index(name), name, pa.repeat(True, self._count))
                pending[name] = pending[name] & (check.passes(filled) | ~check.passes(table))
        for law, rows in self._wanted_missing(dict(pending)):
            pending[law.column] = pending[law.column] & ~rows
        return pending

    def _wanted_missing(self, unfilled: dict[str, Bools]) -> Iterator[tuple[Implication, Bools]]:
        """Yield each law that keeps some of these cells missing, with its rows."""
        for law in (step.kept for step in self._encoding.laws.steps if isinstance(step.kept, Implication)):
            if law.missing and law.column in unfilled and self._has(law.columns):
                others = [unfilled[name] for name in law.columns if name != law.column and name in unfilled]
                premised = is_true(law.premise, self._table(law.columns)) & ~np.any(others, axis=0)
                yield law, unfilled[law.column] & premised

    def _remark_on_levels(self) -> None:
        """Note a column with far more unknown levels than the fit saw: it may be spelled otherwise."""
        for column in self._density.columns:
            name, bins, scale = column.name, column.bins, column.scale
            if isinstance(scale, CategoryScale) and scale.pooled and name in self.values:
                unknown = int(column.encode(self.values[name], self._encoding.type_of(column)).inexact.sum())
                rare_share = bins.atom_rows[bins.atoms == scale.positions[-1]].sum() / bins.rows.sum()
                if unknown > 2 + 3 * self._count * rare_share:
                    remark = f"{name!r} has many levels that the model lacks, which count as rare"
                    self.remarks[remark] += unknown

    def _remark(self) -> None:
        pending = self._pending()
        for name, rows in self._unfilled(self.open).items():
            if name in self._encoding.identifiers:
                cause = "it is an identifier"
            elif name in pending:
                rows, cause = pending[name], "no value was found that keeps the rules"
            elif name in self._encoding.index_of:
                cause = "the model has no values of it"
            else:
                cause = "so does what it needs"
            self.remarks[f"{name!r} stays missing, since {cause}"] += int(rows.sum())
        for law, rows in self._wanted_missing(self._unfilled(self._drawn)):
            if not law.declared:
                self.remarks[f"{law.column!r} stays missing, by the law {law.text!r}"] += int(rows.sum())
        broken: dict[str, Bools] = {}
        for check in self._checks:
            broken[check.title] = ~self._passes(check) | broken.get(check.title, False)
        for title, rows in broken.items():
            self.remarks[f"{title} is broken by cells that were already there"] += int(rows.sum())

    def _unfilled(self, names: Collection[str]) -> dict[str, Bools]:
        return {name: self.open[name] & is_missing(self.values[name]) for name in names}

    def _has(self, names: Collection[str]) -> bool:
        """Whether the table has these columns, or what they are derived from."""
        rules = self._encoding.rules
        return rules.needed_for(names) - rules.derivations.keys() <= self.values.keys()

    def _passes(self, check: Constraint) -> Bools:
        if isinstance(check, Derivation) and check.column not in self.values:
            return np.ones(self._count, bool)
        return check.passes(self._table(check.columns))

    def _table(self, names: Collection[str]) -> pa.Table:
        """Assemble these columns as they stand, in the density's types, with open derived cells computed."""
        density, arrays, known = self._density, {}, {}
        for name in density.encoding.rules.needed_for(names) & self.values.keys():
            known[name] = ~self.open.get(name, np.zeros(self._count, bool))
            if name not in density.encoding.rules.derivations:
                arrays[name], known[name] = self._blank(name), np.ones(self._count, bool)
        return Queries(self._count, self.values, known).assemble(density.encoding, arrays, names)

    def _blank(self, name: str) -> pa.Array:
        """Make a column of missing cells, with the density's order of levels where that matters."""
        type = self._density.layout.schema.field(name).type
        if not (pa.types.is_dictionary(type) and type.ordered) or name in self._encoding.identifiers:
            return pa.nulls(self._count, value_type(type))
        blank = blank_rows(self._density, self._count)
        return self._encoding.values(blank, np.zeros(0, np.int64), 0, [name])[name]

    def _put(self, name: str, rows: Bools, values: pa.Array) -> None:
        self.values[name] = fill_cells(self.values[name], rows, values)


def fill_cells(base: pa.Array, rows: Bools, values: pa.Array) -> pa.Array:
    """Put `values` into these rows of a column, rounded if it holds integers."""
    if not rows.any():
        return base
    values = plain(values)
    type = value_type(base.type)
    if pa.types.is_integer(type) and pa.types.is_floating(values.type):
        values = pc.round(pc.if_else(pc.is_finite(values), values, None))
    return replace_cells(base, rows, values.cast(type, safe=pa.types.is_integer(type)))
