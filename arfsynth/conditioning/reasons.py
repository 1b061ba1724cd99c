"""Why a column cannot satisfy a check, in a line. Where protection is the cause, it says so."""

import numpy as np
import pyarrow as pa

from arfsynth.arrow import plain
from arfsynth.columns.categories import PLACEHOLDER, CategoryScale
from arfsynth.columns.column import Column
from arfsynth.errors import suggest
from arfsynth.laws.law import Constraint
from arfsynth.model import Encoding

_WAY_OUT = "Fit with a lower --k, or with protect = false for the column."
_MOST_SUGGESTED = 10_000


def why_impossible(encoding: Encoding, index: int, check: Constraint) -> str:
    column, name = encoding.columns[index], check.columns[0]
    if not len(column.bins.low):
        return f"Column {name!r} is always missing in the model."
    if not check.values_read:
        return f"Column {name!r} is never missing in the model."
    asked = check.literals(name, encoding.layout.schema).values
    if column.bins.ordered and column.bins.finite.any():
        return _of_number(column, encoding.type_of(column), asked)
    if not isinstance(column.scale, CategoryScale):
        return f"The model saw no such value of {name!r}."
    if group := encoding.groups.get(index):
        levels, hidden = list(map(str, group.table[name].to_pylist())), "left out combinations"
    else:
        levels = [level.decode(errors="replace") for level in column.scale.levels]
        hidden = f"pooled as {PLACEHOLDER.decode()} the levels"
    unknown = sorted(set(map(str, asked.to_pylist())).difference(levels))
    hint = suggest(unknown[0], levels[:_MOST_SUGGESTED]) if unknown else ""
    if column.scale.pooled and encoding.settings.epsilon is not None:
        return (
            f"The private fit {hidden} too rare for its budget.{hint} Declare the levels, or raise --epsilon."
        )
    if column.scale.pooled:
        return f"Protection {hidden} seen in fewer than {encoding.settings.k} rows.{hint} {_WAY_OUT}"
    return f"The model saw no such value of {name!r}.{hint}"


def _of_number(column: Column, type: pa.DataType, asked: pa.Array) -> str:
    least, most = column.bins.extent
    low, high = plain(column.decode(np.append(least, most), np.zeros(2, bool), type)).to_pylist()
    extent = f"In the model {column.name!r} runs from {low} to {high}"
    positions = column.encode(asked, type).values
    if len(asked) and np.all((least < positions) & (positions < most)):
        return f"{extent}, but only through values like those that it saw. For any other, use --given."
    return f"{extent}, since protection capped its extremes. {_WAY_OUT}" if column.capped else f"{extent}."
