"""Make loaded rows keep the constraints that only the database can evaluate."""

from collections.abc import Sequence

from arfsynth.core.errors import DataError, warn
from arfsynth.io.schema import CheckDefinition, Relations, TableDefinition, quote
from arfsynth.io.sql.session import Session

_DONORS = 10_000
_FEW_ROWS = 5
_PASSES = 3  # Mending one constraint may break another on the same columns.


def mend(session: Session, relations: Relations, name: str, row_id: Sequence[str]) -> None:
    """Give each row that breaks a check the cells of one that keeps it, or else drop it, or else fail.

    `row_id` is the SQL of the values that tell the table's rows apart.
    """
    relation = relations[name]
    is_parent = any(each.parent == name for other in relations.values() for each in other.references)
    for attempt in range(_PASSES + 1):
        counts = {check: _count(session, _broken(relation, check, row_id)) for check in relation.checks}
        if not any(counts.values()):
            return
        rows = _count(session, f"SELECT 1 FROM {relation.sql}")
        for check in filter(counts.get, counts):
            these = f"{counts[check]:,} of the {rows:,} rows made for {name!r}"
            if attempt < _PASSES:
                is_replaced = _replace_cells(session, relation, check, row_id)
                if is_replaced and counts[check] > max(_FEW_ROWS, rows / 10):
                    warn(f"{these} broke {check.text}, and took other rows' cells.")
            elif is_parent or 2 * counts[check] > rows:
                raise DataError(
                    f"{these} break {check.text}.\n"
                    "Give the table a rule that implies it, set `identifier` for its columns, or set `copy`."
                )
            else:
                broken = _broken(relation, check, row_id)
                session.run(f"DELETE FROM {relation.sql} WHERE ({', '.join(row_id)}) IN ({broken})")
                warn(f"{these} are left out, to keep {check.text}.")


def _broken(relation: TableDefinition, check: CheckDefinition, row_id: Sequence[str]) -> str:
    """Build a query for the rows that break a check. Of those that repeat in a unique index, one does not."""
    ids = ", ".join(f"{sql} AS id{at}" for at, sql in enumerate(row_id))
    if not check.distinct:
        return f"SELECT {ids} FROM {relation.sql} WHERE NOT ({check.condition})"
    covered = " AND ".join([f"({check.condition})", *(f"({each}) IS NOT NULL" for each in check.distinct)])
    place = f"row_number() OVER (PARTITION BY {', '.join(check.distinct)} ORDER BY {', '.join(row_id)})"
    ranked = f"SELECT {ids}, {place} AS place FROM {relation.sql} WHERE {covered}"
    names = ", ".join(f"id{at}" for at in range(len(row_id)))
    return f"SELECT {names} FROM ({ranked}) ranked WHERE place > 1"


def _replace_cells(
    session: Session, relation: TableDefinition, check: CheckDefinition, row_id: Sequence[str]
) -> bool:
    """Copy cells from rows that keep a check into rows that break it. Returns whether any row kept it."""
    free = [n for n in check.columns if n not in relation.keyed and not relation.columns[n].is_generated]
    if not free:
        return False
    kept = f"({check.condition}) IS NOT {'TRUE' if check.distinct else 'FALSE'}"
    cells = ", ".join(f"{quote(name)} AS cell{at}" for at, name in enumerate(free))
    donors = f"SELECT {cells} FROM {relation.sql} WHERE {kept} LIMIT {_DONORS}"
    if not (count := _count(session, donors)):
        _clear_cells(session, relation, check, [name for name in free if relation.columns[name].nullable])
        return False
    numbered = "(SELECT *, row_number() OVER () % {} AS number FROM ({}) found)".format
    assignments = ", ".join(f"{quote(name)} = cell{at}" for at, name in enumerate(free))
    is_same = " AND ".join(f"{relation.sql}.{sql} = id{at}" for at, sql in enumerate(row_id))
    broken = numbered(count, _broken(relation, check, row_id))
    session.run(
        f"UPDATE {relation.sql} SET {assignments} FROM {broken} broken "
        f"JOIN {numbered(count, donors)} donors USING (number) WHERE {is_same}"
    )
    return True


def _clear_cells(
    session: Session, relation: TableDefinition, check: CheckDefinition, names: Sequence[str]
) -> None:
    """Set columns to null, which breaks few checks."""
    filled = " OR ".join(f"{quote(name)} IS NOT NULL" for name in names)
    nulls = ", ".join(f"{quote(name)} = NULL" for name in names)
    update = f"UPDATE {relation.sql} SET {nulls} WHERE {filled}"
    if names and not check.distinct and session.run(update).rowcount:
        warn(f"no row made for {relation.name!r} keeps {check.text}, so {', '.join(names)} is left null.")


def _count(session: Session, query: str) -> int:
    return int(session.value(f"SELECT count(*) FROM ({query}) counted"))
