"""Measure any tool's synthetic table: its fidelity, its utility and what it gives away."""

from arfsynth.evaluation.report import write_report
from arfsynth.evaluation.result import Evaluation
from arfsynth.evaluation.run import evaluate
from arfsynth.evaluation.thresholds import parse_thresholds

__all__ = ["Evaluation", "evaluate", "parse_thresholds", "write_report"]
