"""The tree of a parsed expression."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from fractions import Fraction

import pyarrow as pa

from arfsynth.expressions.faults import Span
from arfsynth.expressions.tokens import quote_name


@dataclass(frozen=True)
class Node:
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True)
class ColumnName(Node):
    name: str


@dataclass(frozen=True)
class Constant(Node):
    value: Fraction | str | bool
    """Quoted text has no type of its own: it takes that of the other operand."""


@dataclass(frozen=True)
class Operation(Node):
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Arithmetic(Operation):
    operator: str


@dataclass(frozen=True)
class Call(Operation):
    function: str


@dataclass(frozen=True)
class Comparison(Operation):
    """Of two operands. Chains and `between` are parsed into an `And` of these."""

    operator: str


class In(Operation):
    """Whether the first operand equals one of the others."""


class IsMissing(Operation):
    pass


class Not(Operation):
    pass


class And(Operation):
    pass


class Or(Operation):
    pass


@dataclass(frozen=True)
class Expression:
    """A tree that has been checked against a schema."""

    root: Node
    source: str = field(compare=False)
    """The text in which the nodes' spans lie."""
    schema: pa.Schema = field(compare=False, repr=False)

    @property
    def text(self) -> str:
        """As the user wrote it."""
        return self.source[self.root.span.start : self.root.span.stop]

    @property
    def spelled(self) -> str:
        """Text that parses on its own, which that of a link of a chain or an end of `between` does not."""
        if isinstance(self.root, Comparison):
            sides = [self.part(side) for side in self.root.operands]
            left, right = (side.text if isinstance(side.root, Comparison) else side.spelled for side in sides)
            return f"{left} {self.root.operator} {right}"
        return quote_name(self.root.name) if isinstance(self.root, ColumnName) else self.text

    def part(self, node: Node) -> Expression:
        return replace(self, root=node)
