"""Make loaded rows keep the constraints that only the database can evaluate."""

import datetime as dt
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from arfsynth.core.errors import DataError, warn
from arfsynth.io.schema import CheckDefinition, Reference, Relations, TableDefinition, quote
from arfsynth.io.sql.reflection import columns_in
from arfsynth.io.sql.session import Session

_DONORS = 10_000
_FEW_ROWS = 5
_PASSES = 3  # Mending one constraint may break another on the same columns.


def mend(session: Session, relations: Relations, name: str, row_id: Sequence[str]) -> None:
    """Give each row that breaks a check the cells of one that keeps it, or else drop it, or else fail.

    `row_id` is the SQL of the values that tell the table's rows apart.
    """
    relation = relations[name]
    for attempt in range(_PASSES + 1):
        counts = {check: _count(session, _broken(relation, check, row_id)) for check in relation.checks}
        if not any(counts.values()):
            return
        rows = _count(session, f"SELECT 1 FROM {relation.sql}")
        of_rows = f"of the {rows:,} rows made for {name!r}"
        for check in filter(counts.get, counts):
            if attempt < _PASSES and _is_of_spans(check):
                _move_apart(session, relation, check)
            elif attempt < _PASSES:
                is_replaced = _replace_cells(session, relations, name, check, row_id)
                if is_replaced and counts[check] > max(_FEW_ROWS, rows / 10):
                    warn(f"{counts[check]:,} {of_rows} broke {check.text}, and took other rows' cells.")
            elif _references_to(relations, name) or 2 * counts[check] > rows:
                raise DataError(
                    f"{counts[check]:,} {of_rows} break {check.text}.\n"
                    "Give the table a rule that implies it, set `identifier` for its columns, or set `copy`."
                )
            else:
                left_out = _leave_out(session, relation, check, row_id)
                warn(f"{left_out:,} {of_rows} are left out, to keep {check.text}.")


def require_parents(session: Session, relations: Relations) -> None:
    """Check the references, for an engine that does not do so by itself."""
    for name, relation in relations.items():
        for reference in relation.references:
            pairs = zip(reference.columns, reference.parent_columns, strict=True)
            is_set = " AND ".join(f"child.{quote(column)} IS NOT NULL" for column in reference.columns)
            is_parent = " AND ".join(f"parent.{quote(theirs)} = child.{quote(own)}" for own, theirs in pairs)
            parents = f"SELECT 1 FROM {relations[reference.parent].sql} parent WHERE {is_parent}"
            query = f"SELECT 1 FROM {relation.sql} child WHERE {is_set} AND NOT EXISTS ({parents})"
            if orphans := _count(session, query):
                raise DataError(f"{orphans:,} rows for {name!r} refer to no row of {reference.parent!r}.")


def _references_to(relations: Relations, name: str) -> list[Reference]:
    return [each for other in relations.values() for each in other.references if each.parent == name]


def _leave_out(
    session: Session, relation: TableDefinition, check: CheckDefinition, row_id: Sequence[str]
) -> int:
    """Delete the rows that break a check, and count them. A long range may overlap its next neighbour too."""
    broken = f"SELECT * FROM ({_broken(relation, check, row_id)}) broken"
    total = 0
    while count := _count(session, broken):
        session.run(f"DELETE FROM {relation.sql} WHERE ({', '.join(row_id)}) IN ({broken})")
        total += count
    return total


def _broken(relation: TableDefinition, check: CheckDefinition, row_id: Sequence[str]) -> str:
    """Build a query for the rows that break a check. Of those that clash with each other, one does not."""
    ids = ", ".join(f"{sql} AS id{at}" for at, sql in enumerate(row_id))
    names = ", ".join(f"id{at}" for at in range(len(row_id)))
    if not check.distinct:
        return f"SELECT {ids} FROM {relation.sql} WHERE NOT ({check.condition})"
    if _is_of_spans(check):  # If any ranges overlap, then so do two neighbours.
        span, equal = _span_and_group(check)
        clashes = f"{span} && lag({span}) OVER (PARTITION BY {equal} ORDER BY {span})"
    elif set(check.operators) <= {"="}:
        equal = ", ".join(check.distinct)
        clashes = f"row_number() OVER (PARTITION BY {equal} ORDER BY {', '.join(row_id)}) > 1"
    else:
        values = ", ".join(f"{sql} AS value{at}" for at, sql in enumerate(check.distinct))
        rows = f"(SELECT {ids}, {values} {_covered(relation, check)})"
        tests = [f"own.value{at} {operator} other.value{at}" for at, operator in enumerate(check.operators)]
        tests.append("(own.id0, own.id1) > (other.id0, other.id1)")
        others = f"SELECT FROM {rows} other WHERE {' AND '.join(tests)}"
        return f"SELECT {names} FROM {rows} own WHERE EXISTS ({others})"
    tested = f"SELECT {ids}, {clashes} AS clashes {_covered(relation, check)}"
    return f"SELECT {names} FROM ({tested}) tested WHERE clashes"


def _covered(relation: TableDefinition, check: CheckDefinition) -> str:
    tests = [f"({check.condition})", *(f"({each}) IS NOT NULL" for each in check.distinct)]
    return f"FROM {relation.sql} WHERE {' AND '.join(tests)}"


def _is_of_spans(check: CheckDefinition) -> bool:
    """Whether it keeps the ranges apart of rows that are otherwise equal, as a room's bookings are."""
    return [operator for operator in check.operators if operator != "="] == ["&&"]


def _span_and_group(check: CheckDefinition) -> tuple[str, str]:
    others = list(check.distinct)
    return others.pop(check.operators.index("&&")), ", ".join(others) or "1 = 1"


def _move_apart(session: Session, relation: TableDefinition, check: CheckDefinition) -> None:
    """Put off each range until the one before it has ended, and end an open one where the next starts."""
    span, equal = _span_and_group(check)
    names = columns_in(span, relation.columns)
    names = tuple(n for n in names if relation.columns[n].declared.startswith(("date", "timestamp"))) or names
    table, *starts, last = (sql.replace("%", "%%") for sql in (relation.sql, *map(quote, names)))
    value = f"coalesce(%(end)s, {last} + %(shift)s)"
    if relation.columns[names[-1]].compound == "range":
        type = session.value(f"SELECT pg_typeof({span})::text FROM {relation.sql} LIMIT 1")
        ends = f"lower({last}) + %(shift)s, coalesce(%(end)s, upper({last}) + %(shift)s)"
        value = f"{type}({ends}, left({last}::text, 1) || right({last}::text, 1))"
    finite = (
        f"CASE WHEN {end}({span})::text !~ 'nfinity' THEN {end}({span}) END" for end in ("lower", "upper")
    )
    rows = session.rows(
        f"SELECT dense_rank() OVER (ORDER BY {equal}), {', '.join(finite)}, upper_inc({span}), tableoid, "
        f"ctid::text {_covered(relation, check)} AND NOT isempty({span}) ORDER BY 1, {span}"
    )
    assignments = ", ".join([*(f"{name} = {name} + %(shift)s" for name in starts), f"{last} = {value}"])
    update = f"UPDATE {table} SET {assignments} WHERE tableoid = %(table)s AND ctid = %(row)s::tid"
    session.driver.cursor().executemany(update, _moves(rows))


def _moves(rows: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield each shift, with a new end for an open range. Rows are sorted by their group and their start."""
    type_: Any = next((type(value) for row in rows for value in row[1:3] if value is not None), int)
    step: Any = {dt.datetime: dt.timedelta(seconds=1), dt.date: dt.timedelta(days=1)}.get(type_, 1)
    free = None  # From when on the group is free.
    for (group, start, end, is_closed, table, row), following in zip_longest(rows, rows[1:]):
        after = following[1] if following and following[0] == group else None
        shift = 0 * step if start is None or free is None else max(free - start, 0 * step)
        new_end = None
        if end is None and after is not None:
            new_end = after if start is None else max(after, start + shift + step)
        if shift or new_end is not None:
            amount = shift.days if type_ is dt.date else shift
            yield {"shift": amount, "end": new_end, "table": table, "row": row}
        free = None if after is None else (new_end if end is None else end + shift) + is_closed * step


def _replace_cells(
    session: Session, relations: Relations, name: str, check: CheckDefinition, row_id: Sequence[str]
) -> bool:
    """Copy cells from rows that keep a check into rows that break it. Returns whether any row kept it."""
    relation = relations[name]
    free = list(check.columns) if check.lender else _free_columns(session, relations, name, check)
    if not free:
        return False
    kept = f"{relation.sql} WHERE ({check.condition}) IS NOT {'TRUE' if check.distinct else 'FALSE'}"
    kept, lent = relation.sql if check.operators else kept, tuple(free)
    if check.lender and not session.has_row(relation.sql, check.condition):
        kept, lent = relations[check.lender.parent].sql, check.lender.parent_columns
    cells = ", ".join(f"{quote(column)} AS cell{at}" for at, column in enumerate(lent))
    donors = f"SELECT {cells} FROM {kept} LIMIT {_DONORS}"
    if not (count := _count(session, donors)):
        _clear_cells(session, name, relation, check, [n for n in free if relation.columns[n].nullable])
        return False
    numbered = "(SELECT found.*, row_number() OVER () % {} AS number FROM ({}) found)".format
    assignments = "SET " + ", ".join(f"{quote(name)} = cell{at}" for at, name in enumerate(free))
    is_same = " AND ".join(f"{relation.sql}.{sql} = id{at}" for at, sql in enumerate(row_id))
    broken = numbered(count, _broken(relation, check, row_id))
    pairs = f"{broken} broken JOIN {numbered(count, donors)} donors USING (number)"
    clauses = f", {pairs} {assignments}" if session.dialect == "mysql" else f" {assignments} FROM {pairs}"
    session.run(f"UPDATE {relation.sql}{clauses} WHERE {is_same}")
    return True


def _free_columns(session: Session, relations: Relations, name: str, check: CheckDefinition) -> list[str]:
    """List the check's columns that may change: in a key (id, day), the day if no id repeats."""
    relation = relations[name]
    fixed = {column for each in relation.references for column in each.columns}
    fixed.update(*(each.parent_columns for each in _references_to(relations, name)))
    for group in (group for group in (relation.key, *relation.unique) if set(group) & set(check.columns)):
        rest = quote(*(column for column in group if column not in check.columns))
        counts = f"(SELECT count(*) AS n FROM {relation.sql} GROUP BY {rest}) counts"
        if not rest or session.has_row(counts, "n > 1"):
            fixed.update(group)
    return [column for column in check.columns if column in relation.given and column not in fixed]


def _clear_cells(
    session: Session, table: str, relation: TableDefinition, check: CheckDefinition, names: Sequence[str]
) -> None:
    """Set columns to null, which breaks few checks."""
    filled = " OR ".join(f"{quote(name)} IS NOT NULL" for name in names)
    nulls = ", ".join(f"{quote(name)} = NULL" for name in names)
    if names and not check.distinct and session.has_row(relation.sql, filled):
        session.run(f"UPDATE {relation.sql} SET {nulls}")
        warn(f"no row made for {table!r} keeps {check.text}, so {', '.join(names)} is left null.")


def _count(session: Session, query: str) -> int:
    return int(session.value(f"SELECT count(*) FROM ({query}) counted"))
