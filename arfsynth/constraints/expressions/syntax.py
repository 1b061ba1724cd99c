"""The tokens and the syntax tree of an expression, and errors that point into its text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

import pyarrow as pa

from arfsynth.core.errors import UsageError


class Span(NamedTuple):
    """Where something stands in the text of an expression."""

    start: int
    stop: int

    def to(self, last: "Span") -> "Span":
        return Span(self.start, last.stop)


class OperandError(Exception):
    """Values that an operation cannot take. The evaluator adds where it happened."""


def fault(source: str, span: Span, problem: str) -> UsageError:
    """Make the error for a problem at a span of an expression's text."""
    culprit = source[span.start : span.stop]
    if not culprit:
        place = ", at the end"
    elif culprit == source.strip():
        place = ""
    else:
        place = f", at {_quote(culprit)} (character {span.start + 1})"
    return UsageError(f"In {_quote(source)}{place}:\n{problem}")


def _quote(text: str) -> str:
    return repr(text if len(text) <= 100 else f"{text[:97]}...")


LONGEST_TEXT = 10_000
KEYWORDS = frozenset({"and", "or", "not", "in", "is", "between", "if", "then", "true", "false"})
NUMBER = re.compile(r"(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:[eE][-+]?\d{1,3})?", re.ASCII)
QUOTING_HINT = "Text and dates go in quotes, and awkward column names in `backticks`."

_SIGN = re.compile(r"[=!<>]=|[-+*/^(),<>=]")
_QUOTED = re.compile(r"""(["'`])((?:(?!\1).|\1\1)*+)\1""", re.DOTALL)
_INSTEAD = {"&": "Write 'and'.", "|": "Write 'or'.", "!": "Write 'not'.", "[": "A list goes in ( )."}


class Token(NamedTuple):
    kind: Literal["word", "backticked", "text", "number", "sign", "end"]  # Keywords count as signs.
    value: str
    span: Span


def tokenize(source: str) -> Iterator[Token]:
    if len(source) > LONGEST_TEXT:
        problem = f"An expression may have {LONGEST_TEXT:,} characters at most."
        raise fault(source, Span(0, len(source)), problem)
    if broken := re.search(r"[\ud800-\udfff]", source):
        raise fault(source, Span(*broken.span()), "This is not valid Unicode text.")
    position = 0
    while position < len(source):
        if source[position].isspace():
            position += 1
        else:
            token = _token_at(source, position)
            position = token.span.stop
            yield token
    yield Token("end", "", Span(position, position))


def _token_at(source: str, start: int) -> Token:
    first = source[start]
    if match := _SIGN.match(source, start):
        return Token("sign", match[0], Span(*match.span()))
    if match := _QUOTED.match(source, start):
        kind: Literal["backticked", "text"] = "backticked" if first == "`" else "text"
        return Token(kind, match[2].replace(first * 2, first), Span(*match.span()))
    if first in "\"'`":
        raise fault(source, Span(start, len(source)), f"The closing {first} is missing.")
    if match := NUMBER.match(source, start):
        stop = _end_of_word(source, match.end())
        if stop > match.end():
            raise fault(source, Span(start, stop), f"This is not a number. {QUOTING_HINT}")
        return Token("number", match[0], Span(start, stop))
    if first.isidentifier():
        span = Span(start, _end_of_word(source, start))
        word = source[start : span.stop]
        return Token("sign", word.lower(), span) if word.lower() in KEYWORDS else Token("word", word, span)
    hint = _INSTEAD.get(first, QUOTING_HINT)
    raise fault(source, Span(start, start + 1), f"This character has no meaning here. {hint}")


def _end_of_word(source: str, position: int) -> int:
    # Unlike \w, Unicode's rule for identifiers admits the vowel signs of Indic scripts.
    while position < len(source) and (source[position] == "." or f"_{source[position]}".isidentifier()):
        position += 1
    return position


def quote_name(name: str) -> str:
    """Spell a column's name as an expression does."""
    is_word = name[:1].isidentifier() and _end_of_word(name, 0) == len(name)
    return name if is_word and name.lower() not in KEYWORDS else "`" + name.replace("`", "``") + "`"


def quote_text(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


@dataclass(frozen=True)
class Node:
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True)
class ColumnName(Node):
    name: str


@dataclass(frozen=True)
class Constant(Node):
    value: Fraction | str | bool  # Quoted text has no type of its own: it takes that of the other operand.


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
class Compare(Operation):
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
    source: str = field(compare=False)  # The text in which the nodes' spans lie.
    schema: pa.Schema = field(compare=False, repr=False)

    @property
    def text(self) -> str:
        """As the user wrote it."""
        return self.source[self.root.span.start : self.root.span.stop]

    @property
    def spelled(self) -> str:
        """Text that parses on its own, which that of a link of a chain or an end of `between` does not."""
        if isinstance(self.root, Compare):
            sides = [self.part(side) for side in self.root.operands]
            left, right = (side.text if isinstance(side.root, Compare) else side.spelled for side in sides)
            return f"{left} {self.root.operator} {right}"
        return quote_name(self.root.name) if isinstance(self.root, ColumnName) else self.text

    def part(self, node: Node) -> "Expression":
        return replace(self, root=node)
