"""The columns of related tables that no law may read or give."""

from collections.abc import Sequence

from arfsynth.databases import Schema
from arfsynth.errors import UsageError, suggest
from arfsynth.relational.database.tables import Cell


class Vetoes:
    """A veto is `TABLE.COLUMN`, or a column's name, which stands for that column of every table."""

    def __init__(self, texts: Sequence[str], schema: Schema) -> None:
        places = [(name, column) for name, table in schema.tables.items() for column in table.columns]
        known = {text for name, column in places for text in (f"{name}.{column}", column)}
        if unknown := [text for text in texts if text not in known]:
            raise UsageError(
                f"for related tables, a veto names a column, as in TABLE.COLUMN, and {unknown[0]!r} is none."
                + suggest(unknown[0], sorted(known))
            )
        self._schema = schema
        self.columns = {(name, column) for name, column in places if {f"{name}.{column}", column} & {*texts}}

    def cover(self, table: str, *cells: Cell) -> bool:
        """Whether any of these cells, as a row of the table reaches them, is of a vetoed column."""
        return any((cell.table(self._schema, table), cell.name) in self.columns for cell in cells)
