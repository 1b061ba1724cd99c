"""Parse a whole condition or formula."""

from functools import lru_cache

import pyarrow as pa

from arfsynth.expressions import nodes
from arfsynth.expressions.analysis import columns_of
from arfsynth.expressions.evaluation import holds
from arfsynth.expressions.faults import fault
from arfsynth.expressions.nodes import Expression
from arfsynth.expressions.parser import Parser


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
        conclusion = parser.expression()
        root = nodes.Or(keyword.span.to(conclusion.span), (nodes.Not(root.span, (root,)), conclusion))
    parser.expect_end()
    return Expression(root, text, pa.schema([]))


def check_condition(condition: Expression) -> Expression:
    """Check types by evaluating on no rows, so that the check and the evaluator cannot disagree."""
    holds(condition, pa.Table.from_batches([], condition.schema))
    if not columns_of(condition):
        problem = "No column is named. A column's name goes bare or in `backticks`."
        raise fault(condition.source, condition.root.span, problem)
    return condition
