"""The one small language of conditions and rules: text -> tokens -> nodes -> Arrow arrays.

Nothing here runs code. A model file keeps a rule's text, which is parsed and checked again when loaded.
"""

from arfsynth.expressions.analysis import columns_of
from arfsynth.expressions.evaluation import evaluate, holds
from arfsynth.expressions.nodes import Expression
from arfsynth.expressions.statements import parse_condition, parse_formula
from arfsynth.expressions.tokens import quote_name, quote_text

__all__ = [
    "Expression",
    "columns_of",
    "evaluate",
    "holds",
    "parse_condition",
    "parse_formula",
    "quote_name",
    "quote_text",
]
