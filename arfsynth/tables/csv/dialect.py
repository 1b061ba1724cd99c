"""How a CSV file is punctuated."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: Literal[".", ","] = "."  # For columns that have no spelling of their own.
    line_end: Literal["\n", "\r\n", "\r"] = "\n"
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    header: str | None = None  # As it was written; empty if there was none; None once columns are dropped.
    trailing_separators: int = 0

    def __post_init__(self) -> None:
        if not is_separator(self.separator) or not 0 <= self.trailing_separators <= 1 << 16:
            raise ValueError("not a way to separate cells")
        if not is_encoding(self.encoding):
            raise ValueError("not a text encoding")


def is_separator(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
