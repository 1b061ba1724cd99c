"""The tokens and the syntax tree of an expression, and errors that point into its text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

import pyarrow as pa

from arfsynth.core.errors import UsageError


class Span(NamedTuple):
    """Where something stands in the text of an expression."""

    start: int
    stop: int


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
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
ARITHMETIC = ("+", "-", "*", "/", "^")
NUMBER = re.compile(r"(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:[eE][-+]?\d{1,3})?", re.ASCII)
QUOTING_HINT = "Text and dates go in quotes, and awkward column names in `backticks`."

_VISIBLE = re.compile(r"\S")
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
    while start := _VISIBLE.search(source, position):
        yield (token := _token_at(source, start.start()))
        position = token.span.stop
    yield Token("end", "", Span(len(source), len(source)))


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
class ColumnName:
    name: str
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Constant:
    value: Fraction | str | bool  # Quoted text has no type of its own: it takes that of the other operand.
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Operation:
    """A sign, a function, or one of "and", "or", "not", "in" and "is missing", with its operands.

    A comparison has two. Chains and `between` are parsed into an "and" of comparisons.
    """

    operator: str
    operands: tuple["Node", ...]
    span: Span = field(compare=False)


Node: TypeAlias = ColumnName | Constant | Operation


def operands_of(node: Node, *operators: str) -> tuple[Node, ...]:
    """List the operands of a node that applies one of these operators. Any other has none."""
    return node.operands if isinstance(node, Operation) and node.operator in operators else ()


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
        """Text that parses to this tree on its own.

        `text` may not: the links of a chain or of `between` share theirs, and so do a test and its `not`.
        """
        match self.root:
            case ColumnName(name):
                return quote_name(name)
            case Operation("and", operands):
                return " and ".join(self.part(each).spelled for each in operands)
            case Operation(operator, operands) if operator in (*COMPARISONS, "in", "is missing"):
                parts = map(self.part, operands)
                first, *others = (p.text if isinstance(p.root, Operation) else p.spelled for p in parts)
                rest = f"({', '.join(others)})" if operator == "in" else "".join(others)
                return f"{first} {operator} {rest}".rstrip()
        return self.text

    def part(self, node: Node) -> "Expression":
        return replace(self, root=node)
