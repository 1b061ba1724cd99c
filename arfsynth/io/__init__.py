"""Table files in and out. Everything past this package sees typed Arrow tables."""

from arfsynth.io.frames import keep_pandas_out, to_frame, to_kind_of
from arfsynth.io.layout import ColumnLayout, Layout
from arfsynth.io.output import Writer, check_output, replace_file
from arfsynth.io.reader import TableLike, open_table, read_table
from arfsynth.io.source import Part, Source
from arfsynth.io.stored import as_stored
from arfsynth.io.writer import open_writer

__all__ = [
    "ColumnLayout",
    "Layout",
    "Part",
    "Source",
    "TableLike",
    "Writer",
    "as_stored",
    "check_output",
    "keep_pandas_out",
    "open_table",
    "open_writer",
    "read_table",
    "replace_file",
    "to_frame",
    "to_kind_of",
]
