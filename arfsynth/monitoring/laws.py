"""A model's laws and rules, as things that a new row can break."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from arfsynth.arrays import Bools
from arfsynth.arrow import plain
from arfsynth.laws.law import Constraint, Equation, Expected, Lookup
from arfsynth.model import Model
from arfsynth.monitoring.profiles import Profile
from arfsynth.relational.panel import AnyModel

_MOST_VALUES = 6
_DIGITS = 10


@dataclass(frozen=True)
class Law:
    """A law that was found, or a rule that was declared."""

    title: str
    """Such as "the rule start <= end"."""
    columns: tuple[str, ...]
    usual: float
    """The share of the training rows that break it."""
    breaks: Callable[[pa.Table], Bools]
    expected: Callable[[pa.Table], Expected] | None = None
    """The value that it gives its first column, if it gives one."""

    def sentences(self, table: pa.Table, profiles: Mapping[str, Profile]) -> list[str]:
        """For each of these rows, which break it: their values, the law, and what it gives."""
        seen = zip(
            *(profiles[name].state(table) for name in self.columns if not profiles[name].is_identifier),
            strict=True,
        )
        starts = [f"{', '.join(cells[:_MOST_VALUES])}; that" for cells in seen] or ["this row"] * len(table)
        ends = [""] * len(table)
        if self.expected and len(table):
            values = plain(self.expected(table).values)
            if pa.types.is_floating(values.type):
                values = pa.array([v and float(f"{v:.{_DIGITS}g}") for v in values.to_pylist()], pa.float64())
            ends = [f", which gives {value}" for value in profiles[self.columns[0]].spell(values)]
        return [f"{start} breaks {self.title}{end}" for start, end in zip(starts, ends, strict=True)]


def laws_of(model: AnyModel, names: Collection[str]) -> list[Law]:
    """Those that read only these columns."""
    models = [model] if isinstance(model, Model) else model.models
    found = (model.lawbook.laws if model.lawbook else ()) if isinstance(model, Model) else model.laws
    laws = {law.title: law for law in [*(rule for each in models for rule in _rules(each)), *_found(found)]}
    return [law for law in laws.values() if set(law.columns) <= set(names)]


def _found(laws: Iterable[Constraint]) -> Iterator[Law]:
    for law in laws:
        if not law.declared:
            usual = law.exceptions / max(law.rows, 1)
            expected = law.expected if isinstance(law, Equation | Lookup) else None
            yield Law(f"the law {law.text}", law.columns, usual, law.breaks, expected)


def _rules(model: Model) -> Iterator[Law]:
    rules = (
        model.rulebook.constraints(model.encoding.rules, model.rows, model.columns) if model.rulebook else ()
    )
    for rule in rules:
        yield Law(f"the rule {rule.text}", rule.columns, rule.exceptions / max(rule.rows, 1), rule.breaks)
