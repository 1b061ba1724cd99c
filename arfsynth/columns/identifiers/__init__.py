"""Columns that point at people: recognise them, keep only their format, and make fresh values."""

from arfsynth.columns.identifiers.identifier import KINDS, Identifier
from arfsynth.columns.identifiers.recognition import recognise
from arfsynth.columns.identifiers.templates import check_locale

__all__ = ["KINDS", "Identifier", "check_locale", "recognise"]
