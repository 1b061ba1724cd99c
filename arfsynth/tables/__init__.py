"""Table files in and out. Everything past this package sees typed Arrow tables."""

from arfsynth.tables.frames import keep_pandas_out, to_frame
from arfsynth.tables.layout import ColumnLayout, Layout
from arfsynth.tables.output import check_output, part_name, replace_file, replace_folder
from arfsynth.tables.reader import TableLike, open_table, read_table
from arfsynth.tables.source import Part, Source
from arfsynth.tables.spellings.kinds import value_type
from arfsynth.tables.writer import Writer, open_writer

__all__ = [
    "ColumnLayout",
    "Layout",
    "Part",
    "Source",
    "TableLike",
    "Writer",
    "check_output",
    "keep_pandas_out",
    "open_table",
    "open_writer",
    "part_name",
    "read_table",
    "replace_file",
    "replace_folder",
    "to_frame",
    "value_type",
]
