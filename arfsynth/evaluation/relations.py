"""Measure and flag how rows hang together: a person's history, and the tables and keys of a database."""

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Array, Longs
from arfsynth.core.errors import listed
from arfsynth.evaluation import findings
from arfsynth.evaluation.datasets import ComparedTable, People, RelatedTables
from arfsynth.evaluation.estimates import (
    against,
    divergence_limit,
    kolmogorov_smirnov,
    leaks,
    midranks,
    percent,
)
from arfsynth.evaluation.fidelity import compare_columns
from arfsynth.evaluation.findings import Findings, Related, Relationship, lack, record
from arfsynth.evaluation.plots import number_histogram, trajectories
from arfsynth.evaluation.samples import count_matches
from arfsynth.model.arrays import differ, equal
from arfsynth.model.groups import UnitBatch
from arfsynth.model.laws import ChildRows, via_text
from arfsynth.model.model import TableModel
from arfsynth.model.plan import key_columns
from arfsynth.model.tables import ORPHAN, Link, LinkedTables, hash_source, row_name

_CONSTANT_SLIPS = 1  # The percentage of rows in which a constant may change.
_LAW_SLIPS = 2  # The points by which synthetic rows may break a law more often than real ones.
_COPIED_SETS = 0.25  # The leak that is flagged. A synthesizer that favours the common sets gives a lesser.
_LEAST_PARENTS = 20
_COMPARED = ("real", "synthetic")
_MOST_ROWS = 20_000


def measure_histories(result: Findings, people: People, rng: Generator) -> None:
    """Add the rows per person, and how closely each column follows its previous value."""
    real, synthetic = people.counts["real"], people.counts["synthetic"]
    distance, chance, flagged = _compare_counts(real, synthetic, rng)
    record(result, "counts", distance, chance)
    if flagged:
        result.flags["counts"] = "Synthetic people have clearly more or fewer rows than real ones."
    result.count_histogram = number_histogram(real * 1.0, synthetic * 1.0, pa.int64(), result.k)
    is_safe = not findings.reasons(result, "Privacy")  # Or synthetic people may be real ones in disguise.
    result.trajectories = trajectories(people, with_lines=is_safe) if people.order else []
    found = []
    for name in people.rows.names:
        is_number = pa.types.is_floating(people.rows.real.sample[name].type)
        measure = "constant" if name in (people.constants or ()) else "correlation" if is_number else "same"
        usual, made = (_persistence(people.starts[role], name, measure, result.k) for role in _COMPARED)
        if usual is not None:
            found.append(findings.Persistence(name, measure, usual, made or 0.0))
    sizes = {role: len(counts) for role, counts in people.counts.items()}
    worst_first = sorted(found, key=lambda each: -each.gap)
    result.histories = findings.Histories(people.unit, people.order, sizes, worst_first)
    if not found:
        result.unmeasured["persistence"] = f"{result.k} real people with more than one row"
        return
    record(result, "persistence", float(np.mean([each.gap for each in found])), None)
    limit = divergence_limit(min(len(real), len(synthetic)))
    if wrong := [e.column for e in found if e.gap > (_CONSTANT_SLIPS if e.measure == "constant" else limit)]:
        reason = f"A person's rows do not follow each other as real ones do in {listed(wrong, 3)}."
        result.flags["persistence"] = reason


def _persistence(starts: UnitBatch, name: str, measure: str, k: int) -> float | None:
    """Find, in percent, the rank correlation with the previous value, or the rows that repeat it."""
    values = starts.table[name].combine_chunks()
    previous = starts.groups.previous(values)
    pairs = np.asarray(values.is_valid()) & np.asarray(previous.is_valid())
    if starts.groups.count(pairs) < k:
        return None
    if measure != "correlation":
        return 100 * float(1 - differ(values, previous)[pairs].mean())
    x, y = (midranks(np.sort(known := each.filter(pairs).to_numpy()), known) for each in (values, previous))
    return 100 * float(np.corrcoef(x, y)[0, 1]) if x.std() and y.std() else 0.0


def _compare_counts(real: Longs, synthetic: Longs, rng: Generator) -> tuple[float, float, bool]:
    """Compare numbers of rows per parent: the distance, that of a random split, and whether to flag it."""
    both = np.append(real, synthetic)
    is_real = np.arange(len(both)) < len(real)
    distance, chance = (kolmogorov_smirnov(both, split) for split in (is_real, rng.permutation(is_real)))
    return distance, chance, distance - chance > divergence_limit(min(len(real), len(synthetic)))


def list_tables(dataset: RelatedTables) -> Related:
    """Start the findings on related tables with each one's kind and size."""
    related = Related(dataset.top)
    for name, plan in dataset.plans.items():
        real, synthetic = (dataset.linked[role].size(name) for role in _COMPARED)
        related.tables.append(findings.TableFindings(name, plan.kind, real, synthetic))
    return related


def measure_table(found: findings.TableFindings, table: ComparedTable, rng: Generator) -> None:
    """Add the distances of the columns of one of several tables."""
    columns, pairs, flags = compare_columns(table.samples, table.own, rng)
    found.shape = float(np.mean([each.distance for each in columns]))
    found.furthest = max([*columns, *pairs], key=lambda each: each.excess)
    found.flags |= flags


def measure_references(result: Findings, related: Related, dataset: RelatedTables, rng: Generator) -> None:
    """Add the broken keys, the rows per parent and the laws across tables, and each table's flags."""
    real, synthetic = dataset.linked["real"], dataset.linked["synthetic"]
    faults = {name: _count_broken_keys(synthetic, name) for name in dataset.schema.tables}
    record(result, "orphans", 100 * sum(faults.values()) / max(sum(map(synthetic.size, faults)), 1), None)
    for name, table in dataset.schema.tables.items():
        for number in range(len(table.references)):
            related.references.append(_relationship(dataset, Link(name, number), rng))
        _flag_copied_sets(related.table(name), dataset)
        usual, made = (_broken_laws(t, name, dataset.models[name], rng) for t in (real, synthetic))
        related.laws += [findings.CrossTableLaw(text, usual[text], made[text]) for text in made]
    if compared := [each for each in related.references if each.distance is not None]:
        worst = max(compared, key=lambda each: (each.flagged, (each.distance or 0) - each.chance))
        record(result, "children", worst.distance or 0, worst.chance)
    else:
        lack(result, f"a reference to a table of {_LEAST_PARENTS} rows", "children")
    if law := max(related.laws, key=lambda each: each.synthetic - each.real, default=None):
        record(result, "across", law.synthetic, law.real)
    else:
        lack(result, "a law that holds across the real tables", "across")
    _flag_references(result, related, [name for name, count in faults.items() if count])
    others = {plan.top for plan in dataset.plans.values() if plan.is_personal} - {dataset.top}
    if others and dataset.top:
        rest = f"Those of {listed(sorted(others))} were only searched for real identifiers and copied rows."
        result.notes.append(f"The attacks ran on the families of {dataset.top}. {rest}")


def _flag_references(result: Findings, related: Related, with_broken_keys: list[str]) -> None:
    if with_broken_keys:
        result.flags["orphans"] = f"Rows refer to nothing, or repeat a key, in {listed(with_broken_keys, 3)}."
    if wrong := [each.name for each in related.references if each.flagged]:
        names = listed(wrong, 3)
        result.flags["children"] = f"Parents have clearly more or fewer rows than real ones by {names}."
    if wrong := [each.text for each in related.laws if each.synthetic > each.real + _LAW_SLIPS]:
        result.flags["across"] = f"Synthetic rows break {listed(wrong, 3)}."
    for table in related.tables:
        for metric, reason in table.flags.items():
            result.flags[metric] = f"{result.flags.get(metric, '')} {table.name}: {reason}".strip()
    # A check on `copies` must not pass because the people are new, while one of their tables is not.
    copied = max((table.copies or 0 for table in related.tables if "copies" in table.flags), default=0)
    if "copies" in result.metrics and copied > result.metrics["copies"].value:
        record(result, "copies", copied, None)


def _count_broken_keys(tables: LinkedTables, name: str) -> int:
    """Count a table's rows that refer to no row, or repeat a key."""
    table = tables.schema.tables[name]
    is_broken = np.zeros(tables.size(name), bool)
    for number in range(len(table.references)):
        is_broken |= tables.parents(name, number).whole() == ORPHAN
    for columns in filter(None, (table.key, *table.unique)) if tables.size(name) else ():
        hashes, missing = map(np.concatenate, zip(*hash_source(tables.sources[name], columns), strict=True))
        rows = np.flatnonzero(~missing)
        is_broken[np.delete(rows, np.unique(hashes[rows], return_index=True)[1])] = True
    return int(is_broken.sum())


def _flag_copied_sets(found: findings.TableFindings, dataset: RelatedTables) -> None:
    """Flag owners whose rows are together a real owner's, though each row alone may be common."""
    name = found.name
    plan, table = dataset.plans[name], dataset.schema.tables[name]
    if plan.kind != "learned" or plan.owner is None or "copies" in found.flags:
        return
    labels = key_columns(dataset.schema, name) - dataset.schema.referring(name)
    labels |= set(table.references[plan.owner].columns)
    if not (columns := [column for column in table.columns if column not in labels]):
        return
    real, synthetic = (_hash_sets(dataset.linked[role], name, plan.owner, columns) for role in _COMPARED)
    copies, usual = percent(np.isin(synthetic, real)), percent(count_matches(real, real) > 1)
    if leaks(copies, usual, _COPIED_SETS):
        what = f"{table.references[plan.owner].parent} with several rows have just those of a real one"
        found.copies, found.flags["copies"] = copies.value, against(copies, what, usual, "real ones")


def _hash_sets(tables: LinkedTables, name: str, owner: int, columns: list[str]) -> Array:
    """Hash the rows of each owner that has several, in any order."""
    owners = tables.parents(name, owner).whole()
    hashes = [each for each, _ in hash_source(tables.sources[name], columns)]
    sizes = np.bincount(owners[owners >= 0])
    sums = np.zeros(len(sizes), np.uint64)
    np.add.at(sums, owners[owners >= 0], np.concatenate([sums[:0], *hashes])[owners >= 0])
    return sums[sizes > 1]


def _relationship(dataset: RelatedTables, link: Link, rng: Generator) -> Relationship:
    reference = dataset.schema.tables[link.child].references[link.reference]
    name = f"{link.child}.{', '.join(reference.columns)} → {reference.parent}"
    counts = [dataset.linked[role].counts(link).whole() for role in _COMPARED]
    means = [float(each.sum() / max(len(each), 1)) for each in counts]
    if min(map(len, counts)) < _LEAST_PARENTS:
        return Relationship(name, means[0], means[1])
    real, synthetic = (each.astype(np.int64) for each in counts)
    if link.reference != dataset.plans[link.child].owner:
        # A holdout, or a scale, changes how often any other parent is picked, so both are thinned alike.
        real, synthetic = map(rng.binomial, counts, min(means) / np.maximum(means, 1e-12))
    return Relationship(name, means[0], means[1], *_compare_counts(real, synthetic, rng))


def _broken_laws(tables: LinkedTables, name: str, model: TableModel, rng: Generator) -> dict[str, float]:
    """Find the percentage of sampled rows that break each of a table's laws across tables."""
    schema, size = tables.schema, tables.size(name)
    rows: Longs = np.sort(rng.choice(size, min(size, _MOST_ROWS), replace=False))
    known = tables.take(name, rows)
    pairs = [(copy.text(schema, name), copy.name, copy.cell) for copy in model.copies if copy.is_exact]
    routes = [(pick.reference, pick.via) for pick in model.picks if pick.via]
    pairs += [(via_text(schema, name, number, via), row_name(number), via) for number, via in routes]
    broken = {}
    for text, column, cell in pairs:
        values = tables.fetch(name, known, [cell])[cell.label]
        is_linked = ~is_missing(known[row_name(cell.path[0])]) if cell.path else np.ones(len(rows), bool)
        broken[text] = percent(~equal(known[column], values)[is_linked]).value
    for each in (each for each in model.aggregates if each.name in known):
        computed = each.of(ChildRows(tables, each.link, rows, each.factors))
        broken[each.text(schema, name)] = percent(each.is_broken(known[each.name], computed)).value
    return broken
