"""A recursive-descent parser. Each method is one line of the grammar, from loosest to tightest.

disjunction = conjunction {"or" conjunction}
conjunction = negation {"and" negation}
negation    = "not" negation | test
test        = sum [comparator sum {comparator sum} | "is" ["not"] "missing"
                   | ["not"] "in" list | ["not"] "between" sum "and" sum]
sum         = product {("+" | "-") product}
product     = signed {("*" | "/") signed}
signed      = ("+" | "-") signed | power
power       = atom ["^" signed]
atom        = number | text | "true" | "false" | column | function list | "(" disjunction ")"
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import pyarrow as pa

from arfsynth.constraints.expressions import syntax
from arfsynth.constraints.expressions.evaluation import columns_of, holds
from arfsynth.constraints.expressions.numeric import REAL_FUNCTIONS
from arfsynth.constraints.expressions.operations import PARTS
from arfsynth.constraints.expressions.syntax import Expression, Node, Operation, Span, Token, fault
from arfsynth.core.errors import UsageError, suggest

DEEPEST_NESTING = 25
TALLEST_TREE = 150
_NODES_PER_TOKEN = 5
# The fewest and most arguments, and an example.
FUNCTIONS = {
    "abs": (1, 1, "abs(x)"),
    "round": (1, 2, "round(x) or round(x, 2)"),
    "min": (2, None, "min(x, y, ...)"),
    "max": (2, None, "max(x, y, ...)"),
    "coalesce": (2, None, "coalesce(x, 0)"),
    "mod": (2, 2, "mod(x, 100)"),
    "date": (1, 3, "date(timestamp) or date(year, month, day)"),
    **{name: (1, 1, f"{name}(x)") for name in ("floor", *REAL_FUNCTIONS, *PARTS)},
}


class Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = list(syntax.tokenize(source))
        self.position = 0
        self.nesting = 0

    def expression(self) -> Node:
        """Parse an expression. Refuse a tree that is too tall to recurse on, or far larger than its text."""
        root = self._disjunction()
        waiting = [(root, 1)]
        # The links of a chain share their middle operands, so each chain inside another doubles the work.
        for _ in range(_NODES_PER_TOKEN * len(self.tokens)):
            node, height = waiting.pop()
            if height > TALLEST_TREE:
                raise fault(self.source, root.span, f"Over {TALLEST_TREE} operations are applied in a row.")
            if isinstance(node, Operation):
                waiting += [(operand, height + 1) for operand in node.operands]
            if not waiting:
                return root
        raise fault(self.source, root.span, "A chain of comparisons cannot be part of another.")

    def _disjunction(self) -> Node:
        return self._joined("or", self._conjunction)

    def _conjunction(self) -> Node:
        return self._joined("and", self._negation)

    def _joined(self, keyword: str, operand: Callable[[], Node]) -> Node:
        first, others = operand(), []
        while self.accept(keyword):
            others.append(operand())
        return self.applied(keyword, first, first, *others) if others else first

    def _negation(self) -> Node:
        if keyword := self.accept("not"):
            return self.applied("not", keyword, self._nested(self._negation))
        return self._test()

    def _test(self) -> Node:
        left = self._sum()
        asks_missing, negated = self.accept("is"), self.accept("not")
        if asks_missing:
            if self.next.kind != "word" or self.next.value.lower() != "missing":
                raise self.unexpected("'missing' or 'not missing'")
            self.position += 1
            test = self.applied("is missing", left, left)
        elif self.accept("in"):
            test = self.applied("in", left, left, *self.parenthesized_list())
        elif self.accept("between"):
            low = self._sum()
            self.expect("and")
            at_most = self.applied("<=", left, left, self._sum())
            test = self.applied("and", left, self.applied(">=", left, left, low), at_most)
        elif negated:
            raise self.unexpected("'in' or 'between'")
        else:
            return self._chain(left)
        return self.applied("not", left, test) if negated else test

    def _chain(self, left: Node) -> Node:
        links = []
        while sign := self.accept("=", *syntax.COMPARISONS):
            links.append(self.applied("==" if sign.value == "=" else sign.value, left, left, self._sum()))
            left = links[-1].operands[1]
        if len(links) <= 1:
            return links[0] if links else left
        chain = self.applied("and", links[0], *links)
        if {link.operator[0] for link in links} not in ({"<"}, {">"}):
            problem = "A chain of comparisons must run one way, as in 1 <= x < 5. Join others with 'and'."
            raise fault(self.source, chain.span, problem)
        return chain

    def _sum(self) -> Node:
        return self._arithmetic(("+", "-"), self._product)

    def _product(self) -> Node:
        return self._arithmetic(("*", "/"), self._signed)

    def _arithmetic(self, signs: tuple[str, str], operand: Callable[[], Node]) -> Node:
        left = operand()
        while sign := self.accept(*signs):
            left = self.applied(sign.value, left, left, operand())
        return left

    def _signed(self) -> Node:
        if sign := self.accept("+", "-"):
            factor = syntax.Constant(Fraction(f"{sign.value}1"), sign.span)
            return self.applied("*", sign, factor, self._nested(self._signed))
        base = self._atom()
        return self.applied("^", base, base, self._nested(self._signed)) if self.accept("^") else base

    def _atom(self) -> Node:
        token = self.next
        if self.accept("("):
            inner = self._nested(self._disjunction)
            self.expect(")")
            return replace(inner, span=self._since(token))
        if self.accept("true", "false"):
            return syntax.Constant(token.value == "true", token.span)
        if token.kind in ("sign", "end"):
            raise self.unexpected("a column or a value")
        self.position += 1
        if token.kind in ("number", "text"):
            value = Fraction(token.value) if token.kind == "number" else token.value
            return syntax.Constant(value, token.span)
        if token.kind == "word" and self.next[:2] == ("sign", "("):
            return self._call(token)
        return syntax.ColumnName(token.value, token.span)

    def _call(self, name: Token) -> Node:
        function = name.value.lower()
        if function not in FUNCTIONS:
            hint = suggest(function, [*FUNCTIONS, "together"])
            problem = f"The functions are {', '.join(FUNCTIONS)}.{hint}"
            if function in ("lookup", "bands", "together"):
                rule = "together" if function == "together" else f"column = {function}"
                problem = f"{rule}(...) is a whole rule, and cannot be part of an expression."
            raise fault(self.source, name.span, problem)
        call = self.applied(function, name, *self.parenthesized_list())
        fewest, most, example = FUNCTIONS[function]
        if not fewest <= len(call.operands) <= (most or len(call.operands)):
            raise fault(self.source, call.span, f"The number of arguments is wrong. Write {example}.")
        return call

    def parenthesized_list(self) -> tuple[Node, ...]:
        self.expect("(")
        items = [self._nested(self._sum)]
        while self.accept(",") and self.next[:2] != ("sign", ")"):
            items.append(self._nested(self._sum))
        self.expect(")")
        return tuple(items)

    def _nested(self, parse: Callable[[], Node]) -> Node:
        self.nesting += 1
        if self.nesting > DEEPEST_NESTING:
            raise fault(self.source, self.next.span, f"This is nested more than {DEEPEST_NESTING} deep.")
        node = parse()
        self.nesting -= 1
        return node

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def accept(self, *signs: str) -> Token | None:
        """Take the next token if it is one of these signs or keywords."""
        token = self.next
        if token.kind != "sign" or token.value not in signs:
            return None
        self.position += 1
        return token

    def expect(self, sign: str) -> None:
        if not self.accept(sign):
            raise self.unexpected(repr(sign))

    def expect_end(self) -> None:
        if self.next.kind != "end":
            raise self.unexpected("an operator, or the end")

    def unexpected(self, wanted: str) -> UsageError:
        could_be_a_name = self.next.kind in ("word", "number") or self.next.value in syntax.KEYWORDS
        hint = f" {syntax.QUOTING_HINT}" if could_be_a_name else ""
        return fault(self.source, self.next.span, f"Expected {wanted}.{hint}")

    def applied(self, operator: str, start: Node | Token, *operands: Node) -> Operation:
        """Make the node that spans the text from `start` to the last token that was taken."""
        return Operation(operator, operands, self._since(start))

    def _since(self, start: Node | Token) -> Span:
        return Span(start.span.start, self.tokens[self.position - 1].span.stop)


def parse_condition(text: str, schema: pa.Schema) -> Expression:
    """Parse a condition on rows. Raises UsageError if the text is anything else."""
    parser = Parser(text)
    root = parser.expression()
    parser.expect_end()
    return check_condition(Expression(root, text, schema))


@lru_cache(maxsize=2**17)  # A wide table has thousands of laws, and each block reads them all in turn.
def parse_formula(text: str) -> Expression:
    """Parse an expression of any type, or `if A then B`. Its types are checked when it is evaluated."""
    parser = Parser(text)
    keyword = parser.accept("if")
    root = parser.expression()
    if keyword:
        parser.expect("then")
        root = parser.applied("or", keyword, Operation("not", (root,), root.span), parser.expression())
    parser.expect_end()
    return Expression(root, text, pa.schema([]))


def check_condition(condition: Expression) -> Expression:
    """Check types by evaluating on no rows, so that the check and the evaluator cannot disagree."""
    holds(condition, pa.Table.from_batches([], condition.schema))
    if not columns_of(condition):
        problem = "No column is named. A column's name goes bare or in `backticks`."
        raise fault(condition.source, condition.root.span, problem)
    return condition
