"""Columns that point at people: recognise them, keep only their format, and make fresh values."""

from arfsynth.identifiers.identifier import KINDS, Identifier
from arfsynth.identifiers.recognition import recognise
from arfsynth.identifiers.vocabulary import check_locale

__all__ = ["KINDS", "Identifier", "check_locale", "recognise"]
