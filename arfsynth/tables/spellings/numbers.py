"""Parse and spell integers and other numbers, with their marks, signs and units."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.errors import DataError
from arfsynth.tables.spellings.strings import join

THOUSANDS = ("", ",", ".", " ", "\u00a0", "\u202f", "'", "’")
_INFINITY = "[-+]?(?i:inf|infinity)"


@dataclass(frozen=True)
class NumberSpelling:
    decimal: Literal[".", ","] = "."
    thousands: str = ""
    decimals: int = 0  # The fewest that are written, as in 12.50. Spelling never rounds.
    exponents: bool = False  # Whether very large and very small numbers may have one.
    prefix: str = ""
    suffix: str = ""
    negative: Literal["-1", "−1", "1-", "(1)"] = "-1"
    plus: bool = False  # Whether positive numbers have their sign.

    def __post_init__(self) -> None:
        if self.thousands not in THOUSANDS or not 0 <= self.decimals <= 400:
            raise ValueError("not a way to spell numbers")

    @property
    def pattern(self) -> str:
        prefix, rest = re.escape(self.prefix), f"(?:{self._digits}){re.escape(self.suffix)}"
        return rf"(?:[-+−]?{prefix}|{prefix}[-−]){rest}|\({prefix}{rest}\)|{prefix}{rest}-|{_INFINITY}"

    @property
    def _digits(self) -> str:
        mark = re.escape(self.decimal)
        grouped = rf"[1-9]\d{{0,2}}(?:[{self.thousands}]\d{{3}})+|" if self.thousands else ""
        return rf"(?:(?:{grouped}\d+)(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d{{1,3}})?"

    def parse(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        is_bare = pc.match_substring_regex(text, r"^-?\d+$" if self.decimal == "," else r"^-?\d+(\.\d+)?$")
        if self.prefix or self.suffix or is_bare.false_count:
            text = self._bare(text)
        if not pa.types.is_integer(type):
            return text.cast(type)
        if pc.match_substring(text, ".").true_count:
            text = pc.replace_substring_regex(text, r"\.0*$", "")
        try:
            return text.cast(type)
        except pa.ArrowInvalid:
            raise DataError('not all its numbers are 64-bit integers. Set its type to "number".') from None

    def _bare(self, text: pa.Array) -> pa.Array:
        """The numbers as Arrow reads them, and null for anything else."""
        text = pc.if_else(pc.match_substring_regex(text, f"^(?:{self.pattern})$"), text, None)
        digits = pc.extract_regex(text, f"(?P<digits>{self._digits}|(?i:inf))").flatten()[0]
        if self.thousands:
            digits = pc.replace_substring(digits, self.thousands, "")
        sign = pc.if_else(pc.match_substring_regex(text, r"^\D*[-−(]|-$"), "-", "")
        return join(sign, pc.replace_substring(digits, ",", "."))

    def spell(self, values: pa.Array) -> pa.Array:
        text = self._arrow_text(values)
        if self != NumberSpelling(decimals=self.decimals, exponents=self.exponents):
            return self._restyled(text)
        if not self.decimals:
            return text
        is_short = pc.invert(pc.match_substring_regex(text, rf"\.\d{{{self.decimals}}}")).fill_null(False)
        return pc.replace_with_mask(text, is_short, self._restyled(text.filter(is_short)))

    def _restyled(self, text: pa.Array) -> pa.Array:
        pattern = r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<fraction>\d*)(?P<exponent>.*)$"
        sign, whole, fraction, exponent = pc.extract_regex(text, pattern).flatten()
        fraction = pc.ascii_rpad(fraction, self.decimals, "0")
        mark = pc.if_else(pc.equal(fraction, ""), "", self.decimal)
        number = join(self.prefix, self._grouped(whole), mark, fraction, exponent, self.suffix)
        before, after = self.negative.split("1")
        positive = pc.if_else(pc.equal(text, "0"), number, join("+", number)) if self.plus else number
        return pc.coalesce(pc.if_else(pc.equal(sign, "-"), join(before, number, after), positive), text)

    def _arrow_text(self, values: pa.Array) -> pa.Array:
        """The shortest text that reads back as the same value."""
        text = values.cast(pa.string())
        if pa.types.is_integer(values.type) or (self.exponents and pa.types.is_floating(values.type)):
            return text
        scientific = pc.match_substring(text, "e", ignore_case=True).fill_null(False)
        in_full = [
            np.format_float_positional(value, trim="-") if isinstance(value, np.floating) else f"{value:f}"
            for value in values.filter(scientific).to_numpy(zero_copy_only=False)
        ]
        return pc.replace_with_mask(text, scientific, pa.array(in_full, pa.string()))

    def _grouped(self, whole: pa.Array) -> pa.Array:
        if not self.thousands:
            return whole
        backwards = pc.replace_substring_regex(pc.utf8_reverse(whole), r"\d{3}", rf"\0{self.thousands}")
        return pc.utf8_ltrim(pc.utf8_reverse(backwards), self.thousands)
