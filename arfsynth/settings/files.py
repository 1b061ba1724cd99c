"""Settings for reading and writing table files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from arfsynth.settings.declare import setting

ColumnType = Literal["integer", "number", "text", "boolean", "date", "timestamp", "time", "duration"]
Format = Literal["csv", "parquet", "jsonl", "json", "feather", "xlsx", "dta", "sav"]

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_FORMATS: dict[Format, tuple[str, ...]] = {
    "parquet": (".parquet", ".pq", "/"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "feather": (".feather", ".arrow", ".ipc"),
    "xlsx": (".xlsx",),
    "dta": (".dta",),
    "sav": (".sav", ".zsav"),
}


@dataclass(kw_only=True)
class ColumnSettings:
    """Overrides for one column: a `[columns.NAME]` table in a config file."""

    type: ColumnType | None = setting(None, "Read the column as this type.")
    format: str | None = setting(None, "How its dates or times are spelled, as in strftime.")
    missing: Sequence[str] | None = setting(None, "The cells that mean missing, beside the empty one.")
    drop: bool = setting(False, "Leave the column out.")
    protect: bool | None = setting(None, "Protect this column, or not, whatever holds for the table.")
    identifier: str | None = setting(None, "The kind of identifier that it holds, or 'none'.")
    range: Sequence[int | float | str] | None = setting(None, "With epsilon: its public [low, high].")
    levels: Sequence[bool | int | float | str] | None = setting(None, "With epsilon: its public levels.")
    rare: str | None = setting(None, "The kind of made-up value for its rare levels, or 'placeholder'.")


@dataclass(kw_only=True)
class ReadSettings:
    """How to read a table where the file does not say."""

    encoding: str | None = setting(
        None, "Text encoding of the input. Default: UTF-8.", metavar="NAME", panel="reading"
    )
    separator: str | None = setting(
        None,
        "Cell separator of CSV input: one ASCII character, or 'tab'. Default: sniffed.",
        metavar="CHAR",
        panel="reading",
    )
    decimal: Literal[".", ","] | None = setting(
        None,
        "Decimal mark, '.' or ',', where numbers such as 1,234 leave it open.",
        metavar="MARK",
        panel="reading",
    )
    day_first: bool | None = setting(
        None, "Whether 01/02/2024 is in February, where a column leaves it open.", panel="reading"
    )
    sheet: str | None = setting(
        None,
        "Name or number of a workbook's sheet. Default: the first with data.",
        metavar="NAME",
        panel="reading",
    )
    table: str | None = setting(
        None, "Read only this table of a database or a folder.", metavar="NAME", panel="reading"
    )
    header: bool | None = setting(
        None, "Whether the first row names the columns. Default: found.", panel="reading"
    )
    header_line: int | None = setting(
        None,
        "Line of the header, or 0 if there is none. Default: found.",
        metavar="N",
        least=0,
        panel="reading",
    )
    units_row: bool | None = setting(
        None, "Whether a row of units follows the header. Default: found.", panel="reading"
    )
    totals_row: bool | None = setting(
        None, "Whether the last row is totals, to leave out. Default: found.", panel="reading"
    )
    empty_rows: Literal["keep", "skip"] | None = setting(
        None, "What to do with rows whose cells are all empty. Default: by the other rows.", panel="reading"
    )
    columns: Mapping[str, ColumnSettings] | None = setting(
        None, "Overrides by column name.", flag=False, panel="reading"
    )

    def column(self, name: str) -> ColumnSettings:
        """Get a column's overrides, which are all defaults if it has none."""
        return (self.columns or {}).get(name) or ColumnSettings()


@dataclass(kw_only=True)
class WriteSettings:
    """How to write a table."""

    format: Format | None = setting(
        None, "Format of the output. Default: by its extension, else CSV.", panel="writing"
    )
    spreadsheet_safe: bool = setting(
        False, "Keep a spreadsheet from running CSV text cells as formulas.", panel="writing"
    )
    replace: bool = setting(
        False, "Replace tables that the output database or folder already has.", panel="writing"
    )
    output_table: str | None = setting(
        None,
        "The name of a single table in an output database. Default: the file's.",
        metavar="NAME",
        panel="writing",
    )

    def format_of(self, path: str) -> Format:
        """The format of output to this path. A folder's parts are Parquet."""
        name = split_compression(path)[0]
        return self.format or next((f for f, suffixes in _FORMATS.items() if name.endswith(suffixes)), "csv")

    def is_csv(self, path: str) -> bool:
        return self.format_of(path) == "csv"

    def is_parquet(self, path: str) -> bool:
        return self.format_of(path) == "parquet"


def split_compression(path: str) -> tuple[str, str]:
    """A name in lower case without its suffix of compression, and that suffix or nothing."""
    name, suffix = os.path.splitext(path.lower())  # noqa: PTH122
    return (name, suffix) if suffix in COMPRESSIONS else (path.lower(), "")
