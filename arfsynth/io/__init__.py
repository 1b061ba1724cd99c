"""Read and write files, databases and frames. The packages above this one see only typed Arrow tables."""

from arfsynth.io.frames import keep_pandas_out as keep_pandas_out
from arfsynth.io.layout import Layout as Layout
from arfsynth.io.output import check_output as check_output
from arfsynth.io.output import replace_file as replace_file
from arfsynth.io.reader import open_table as open_table
from arfsynth.io.reader import read_table as read_table
from arfsynth.io.source import Part as Part
from arfsynth.io.source import Source as Source
from arfsynth.io.writer import open_writer as open_writer
