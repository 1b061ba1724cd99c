"""Protection beyond pooling and capping: made-up values, hidden labels, and warnings of what is lost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.column import Column
from arfsynth.columns.identifiers.identifier import Identifier, storage_of
from arfsynth.columns.identifiers.names import link_people
from arfsynth.columns.identifiers.recognition import find_substitute
from arfsynth.columns.scales import PLACEHOLDER, CategoryScale
from arfsynth.core.arrays import plain
from arfsynth.core.errors import listed, warn
from arfsynth.core.settings import ModelSettings, Settings
from arfsynth.io import Layout
from arfsynth.io.layout import Codebook
from arfsynth.io.spellings.kinds import plain_spelling

_ROWS_READ = 2000
_MOST_ORIGINALS = 20


def with_substitute(
    column: Column, field: pa.Field, sample: pa.Array, k: int, override: str | None
) -> Column:
    """Give a column made-up values for its pooled levels, where those are better than the placeholder."""
    scale = column.scale
    is_ordinal = pa.types.is_dictionary(field.type) and field.type.ordered
    if not (isinstance(scale, CategoryScale) and scale.pooled and storage_of(field.type) == "text"):
        return column
    if is_ordinal and override is None:  # A made-up level would have no place in the order.
        return column
    cells = plain(sample).drop_null()
    distinct = cells.unique()
    pooled = distinct.filter(pc.invert(pc.is_in(distinct.cast(pa.large_binary()), scale.kept)))
    substitute = find_substitute(column.name, cells, pooled, rare_share(column), k, override)
    return replace(column, substitute=substitute)


def made_up_whole(name: str, sample: pa.Array, k: int, override: str | None) -> Identifier | None:
    """Treat text with too many levels to count as an identifier, if values of its kind can be made up."""
    if storage_of(sample.type) != "text":
        return None
    found = find_substitute(name, sample.drop_null(), sample.drop_null(), 1.0, k, override)
    return found and replace(found, reason="too many different values", guessed=override is None)


def with_shared_substitutes(columns: Sequence[Column], sample: pa.Table) -> list[Column]:
    """Give a column that mostly repeats an earlier one the same made-up values."""
    done = []
    originals = list[Column]()
    for column in columns:
        if column.substitute:
            original = next((each for each in originals if _repeats(column, each, sample[:_ROWS_READ])), None)
            if original:
                column = replace(column, substitute=original.substitute, copy_of=original.name)
            elif len(originals) < _MOST_ORIGINALS:
                originals.append(column)
        done.append(column)
    return done


def _repeats(column: Column, other: Column, rows: pa.Table) -> bool:
    cells, others = (plain(rows[each.name]).cast(pa.large_string()) for each in (column, other))
    return bool((pc.mean(pc.equal(cells, others).filter(pa.array(column.hides(cells)))).as_py() or 0) > 0.5)


def with_linked_names(columns: Sequence[Column], sample: pa.Table) -> list[Column]:
    """Link the name, e-mail and login columns of one person, so that their fresh values agree."""
    linked = link_people({column.name: column.identifier for column in columns if column.identifier}, sample)
    return [replace(c, identifier=linked[c.name]) if c.name in linked else c for c in columns]


def warn_of_losses(columns: Sequence[Column], settings: ModelSettings) -> None:
    """Warn of columns that lose most of their content, unless that is to be expected or the user chose it."""
    lost: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        own = settings.column(column.name)
        if own.protect is None and own.rare is None and (loss := _loss(column, settings.k)):
            lost.setdefault(loss, []).append(repr(column.name))
    for (what, override), names in lost.items():
        warn(
            f"{'column' if len(names) == 1 else 'columns'} {listed(names)}: {what}.\n"
            f"In a config file, under [columns.NAME]: {override}; protect = true accepts this."
        )


def _loss(column: Column, k: int) -> tuple[str, str] | None:
    """Describe what a column loses, and the setting that prevents it. None if it loses little."""
    bins = column.bins
    keep = "protect = false keeps the real values"
    if (found := column.identifier) and found.kind == "blob":
        return f"{found.reason}, which cannot be learned, and comes out empty", "drop = true leaves it out"
    if found:
        what = f"taken for an identifier of the kind {found.kind!r} ({found.reason}), and replaced"
        return (what, 'identifier = "none" has it learned') if found.guessed else None
    if rare_share(column) > 0.5:
        what = f"most cells are personal or in fewer than k = {k} rows, and"
        if column.substitute:
            return f"{what} are made up", keep
        return f"{what} become {PLACEHOLDER.decode()}", f"{keep}; type or format reads numbers or dates"
    if column.capped and not bins.finite.any():
        return f"fewer than k = {k} cells have a value, so all come out missing", keep
    if column.capped and len(bins.atoms) == 1 and not len(bins.span_rows) and bins.atom_rows[0] < 3 * k:
        what = f"too few cells have a value to hide the k = {k} highest and lowest"
        return f"{what}, so all come out equal", keep
    return None


def rare_share(column: Column) -> float:
    """Compute the placeholder's share of the cells that are not missing."""
    scale = column.scale
    bins = column.bins
    if not (isinstance(scale, CategoryScale) and scale.pooled):
        return 0.0
    return float(np.sum(bins.atom_rows[bins.atoms == scale.positions[-1]]) / bins.atom_rows.sum())


def protect_layout(layout: Layout, columns: Sequence[Column], settings: Settings) -> Layout:
    """Drop the labels of rare codes, and the UTC offset of a column with fewer than k values.

    `columns` may have several models of one column, or none.
    """
    schema = layout.stored_schema
    layouts = dict(layout.columns)
    models: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        models[column.name].append(column)
    for index, (name, known) in enumerate(layout.columns.items()):
        field = schema.field(index)
        if not settings.protects(name):
            continue
        if known.codebook:
            layouts[name] = replace(known, codebook=_without_rare(known.codebook, models[name], settings.k))
        is_hidden = models[name] and not any(len(model.bins.low) for model in models[name])
        if is_hidden and known.spelling and getattr(field.type, "tz", None):
            in_utc = pa.timestamp(field.type.unit, "UTC")
            schema = schema.set(index, field.with_type(in_utc))
            layouts[name] = replace(layouts[name], spelling=plain_spelling(in_utc))
    return layout.with_schema(schema, layouts)


def _without_rare(codebook: Codebook, models: list[Column], k: int) -> Codebook:
    """Keep the labels that k rows have and, in a column of categories, that the model has as levels."""
    scales = [model.scale for model in models if isinstance(model.scale, CategoryScale)]
    if scales or any(model.identifier for model in models):
        levels = {level.decode(errors="replace") for scale in scales for level in scale.levels}
        codebook = codebook.keeping(lambda code: code.is_missing or bool(levels & {code.label, code.value}))
    return codebook.keeping(lambda code: code.rows >= k)
