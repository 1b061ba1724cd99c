"""The columns of related tables that no law may read or give."""

from collections.abc import Sequence

from arfsynth.databases import Schema
from arfsynth.errors import UsageError
from arfsynth.relational.database.tables import Cell
from arfsynth.rules.parsed import parse_vetoes


class Vetoes:
    """A veto is `TABLE.COLUMN`, or a column's name, which stands for that column of every table."""

    def __init__(self, texts: Sequence[str], schema: Schema) -> None:
        vetoes = parse_vetoes(texts, {name: table.layout.schema for name, table in schema.tables.items()})
        for law in (veto for own in vetoes.values() for veto in own if not veto.is_column):
            raise UsageError(f"for related tables, a veto names a column, and {law.text!r} is none.")
        self._schema = schema
        self.columns = {(name, veto.text) for name, own in vetoes.items() for veto in own}

    def cover(self, table: str, *cells: Cell) -> bool:
        """Whether any of these cells, as a row of the table reaches them, is of a vetoed column."""
        return any((cell.table(self._schema, table), cell.name) in self.columns for cell in cells)
