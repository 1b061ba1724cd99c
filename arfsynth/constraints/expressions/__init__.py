"""The one small language of conditions and rules: text -> tokens -> nodes -> Arrow arrays.

Nothing here runs code. A model file keeps a rule's text, which is parsed and checked again when loaded.
"""

from arfsynth.constraints.expressions.evaluation import columns_of, evaluate, holds
from arfsynth.constraints.expressions.parser import parse_condition, parse_formula

__all__ = ["columns_of", "evaluate", "holds", "parse_condition", "parse_formula"]
