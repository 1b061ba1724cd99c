"""The one small language of conditions and rules: text -> tokens -> nodes -> Arrow arrays.

Nothing here runs code. A model file keeps a rule's text, which is parsed and checked again when loaded.
"""

from arfsynth.expressions.analysis import Literals, columns_of, conjuncts, literals_of
from arfsynth.expressions.evaluation import breaks, derive, evaluate, holds
from arfsynth.expressions.nodes import Constraint, Derivation, Expression, Rule, Together
from arfsynth.expressions.statements import parse_condition, parse_rule

__all__ = [
    "Constraint",
    "Derivation",
    "Expression",
    "Literals",
    "Rule",
    "Together",
    "breaks",
    "columns_of",
    "conjuncts",
    "derive",
    "evaluate",
    "holds",
    "literals_of",
    "parse_condition",
    "parse_rule",
]
