"""Whether synthetic tables hang together as the real ones do: keys, children per parent, and laws."""

from collections.abc import Iterator, Mapping

import numpy as np

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Bools, Longs
from arfsynth.core.errors import listed
from arfsynth.evaluation.estimates import Estimate, divergence_limit
from arfsynth.evaluation.fidelity import kolmogorov_smirnov
from arfsynth.evaluation.result import Evaluation, KeptLaw, Related, Relationship
from arfsynth.model.laws import ChildRows, equal, via_text
from arfsynth.model.model import TableModel
from arfsynth.model.tables import ORPHAN, Link, LinkedTables, hash_source, row_name

_LEAST_PARENTS = 20
_SLIPS = 2  # The points by which synthetic rows may break a law more often than real ones.
_MOST_ROWS = 20_000


def measure(
    result: Evaluation,
    related: Related,
    real: LinkedTables,
    synthetic: LinkedTables,
    models: Mapping[str, TableModel],
    rng: np.random.Generator,
) -> None:
    _measure_keys(result, synthetic)
    for name, table in real.schema.tables.items():
        for number in range(len(table.references)):
            related.references.append(
                _relationship(Link(name, number), number == models[name].plan.owner, real, synthetic, rng)
            )
        of_real, of_synthetic = (dict(_broken(each, name, models[name], rng)) for each in (real, synthetic))
        related.laws += [
            KeptLaw(text, _percent(of_real[text]), _percent(rows)) for text, rows in of_synthetic.items()
        ]
    if compared := [each for each in related.references if each.distance is not None]:
        worst = max(compared, key=lambda each: (each.flagged, (each.distance or 0) - each.chance))
        result.metrics |= {
            "children": Estimate(worst.distance or 0),
            "children_chance": Estimate(worst.chance),
        }
    else:
        lacking = f"a reference to a table of {_LEAST_PARENTS} rows"
        result.unmeasured |= {"children": lacking, "children_chance": lacking}
    if wrong := [each.name for each in related.references if each.flagged]:
        result.flags["children"] = (
            f"Parents have clearly more or fewer rows than real ones by {listed(wrong, 3)}."
        )
    if not related.laws:
        result.unmeasured |= dict.fromkeys(
            ("across", "across_real"), "a law that holds across the real tables"
        )
        return
    law = max(related.laws, key=lambda each: each.synthetic - each.real)
    result.metrics |= {"across": Estimate(law.synthetic), "across_real": Estimate(law.real)}
    if wrong := [each.text for each in related.laws if each.synthetic > each.real + _SLIPS]:
        result.flags["across"] = f"Synthetic rows break {listed(wrong, 3)}."


def _measure_keys(result: Evaluation, tables: LinkedTables) -> None:
    faults = {}
    for name, table in tables.schema.tables.items():
        is_faulty = np.zeros(tables.size(name), bool)
        for number in range(len(table.references)):
            is_faulty |= tables.parents(name, number) == ORPHAN
        for columns in filter(None, (table.key, *table.unique)) if tables.size(name) else ():
            hashes, missing = map(
                np.concatenate, zip(*hash_source(tables.sources[name], columns), strict=True)
            )
            rows = np.flatnonzero(~missing)
            is_faulty[np.delete(rows, np.unique(hashes[rows], return_index=True)[1])] = True
        faults[name] = int(is_faulty.sum())
    result.metrics["orphans"] = Estimate(100 * sum(faults.values()) / max(sum(map(tables.size, faults)), 1))
    if wrong := [name for name, count in faults.items() if count]:
        result.flags["orphans"] = f"Rows refer to nothing, or repeat a key, in {listed(wrong, 3)}."


def _relationship(
    link: Link, is_owner: bool, real: LinkedTables, synthetic: LinkedTables, rng: np.random.Generator
) -> Relationship:
    reference = real.schema.tables[link.child].references[link.reference]
    name = f"{link.child}.{', '.join(reference.columns)} → {reference.parent}"
    counts = [
        tables.hidden[reference.parent][link.count_name].astype(np.int64) for tables in (real, synthetic)
    ]
    means = [float(each.sum() / max(len(each), 1)) for each in counts]
    if (parents := min(map(len, counts))) < _LEAST_PARENTS:
        return Relationship(name, means[0], means[1])
    if not is_owner:  # A holdout, or a scale, changes how often any other parent is picked.
        kept = min(means) / np.maximum(means, 1e-12)
        counts = [rng.binomial(each, share) for each, share in zip(counts, kept, strict=True)]
    both, is_real = np.concatenate(counts), np.arange(sum(map(len, counts))) < len(counts[0])
    distance, chance = (kolmogorov_smirnov(both, split) for split in (is_real, rng.permutation(is_real)))
    return Relationship(
        name, means[0], means[1], distance, chance, distance - chance > divergence_limit(parents)
    )


def _broken(
    tables: LinkedTables, name: str, model: TableModel, rng: np.random.Generator
) -> Iterator[tuple[str, Bools]]:
    """For each law, which rows of a sample break it."""
    schema, size = tables.schema, tables.size(name)
    rows: Longs = np.sort(rng.choice(size, min(size, _MOST_ROWS), replace=False))
    known = tables.take(name, rows)
    pairs = [(copy.text(schema, name), copy.name, copy.cell) for copy in model.copies if copy.is_exact]
    pairs += [
        (via_text(schema, name, p.reference, p.via), row_name(p.reference), p.via)
        for p in model.picks
        if p.via
    ]
    for text, column, cell in pairs:
        values = tables.fetch(name, known, [cell])[cell.label]
        is_linked = ~is_missing(known[row_name(cell.path[0])]) if cell.path else np.ones(len(rows), bool)
        yield text, ~equal(known[column], values)[is_linked]
    for each in (each for each in model.aggregates if each.name in known):
        computed = each.of(ChildRows(tables, each.link, rows, each.factors))
        yield each.text(schema, name), each.is_broken(known[each.name], computed)


def _percent(rows: Bools) -> float:
    return float(100 * rows.sum() / max(len(rows), 1))
