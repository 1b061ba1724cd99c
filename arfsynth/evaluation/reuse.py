"""Measure and flag the single values of real people that reappear: their identifiers and rare constants.

Personal details are traced to any synthetic column, inside longer text too. They have decoys, which join the
start of one real value to the end of another, and so turn up as often as real values do by chance.
"""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, product
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.headers import REGION, Header
from arfsynth.columns.identifiers.identifier import storage_of
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.core.arrays import PLACEHOLDER, Bools, Longs, plain
from arfsynth.core.errors import listed
from arfsynth.core.settings import ReadSettings
from arfsynth.evaluation.datasets import People
from arfsynth.evaluation.estimates import SURE, against, count_people, exceeds, outnumbers, percent
from arfsynth.evaluation.findings import Findings, Reuse, lack, record
from arfsynth.evaluation.samples import MOST_ROWS, LevelCodes, Samples, in_any_case
from arfsynth.io.schema import Dataset
from arfsynth.model.groups import draw_rows

_NAMES = {"name", "first_name", "last_name"}
_PUNCTUATED = {"phone", "card", "iban", "account"}
# A value of these kinds points at one person, so it leaks even if held-out rows repeat it too.
_PERSONAL = {"email", "phone", "card", "iban", "account", "address", "ip"}
# These show how often a format matches by chance: the last digits or letters trade places, or the last is 1.
_SLIGHT_CHANGES = (r"(\d)(\d)(\D*)$|(\pL)(\pL)$", r"\2\1\3\5\4"), (r"\d(\D*)$", r"1\1")
_FEW_DIGITS = 4
_RECOGNISED_ROWS = 5000
_MOST_VALUES = 1_000_000
_DECOYS = (20_000, 300_000)
_SHORTEST = 7  # Shorter values coincide with ordinary words and numbers.
_MOST_WORDS = 10
_FALSE_ALARMS = 1e-5  # Of each pair of a real and a synthetic column.
_WORD = re.compile(r"[^\W_]+")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_NUMBERED_BOX = re.compile(r"([^@]*[^\d@])(\d+@)")
_WITH_COUNTRY = re.compile(r"(?<=\+)\d{9,}")
# Nobody makes up a real one of these by chance, but for addresses in the domains that are kept for examples.
_UNGUESSABLE = {
    "email": r"@(?!(.*\.)?(example\.(com|net|org)|example|invalid|test)$)",
    "card": r"[1-9]\d{12}",
    "iban": r"\w{15}",
    "uuid": r"[1-9a-f]\w{24}",
}


def measure_rare_values(result: Findings, samples: Samples, names: Sequence[str]) -> None:
    """Add the shares of members and of outsiders who have a rare constant that is in the synthetic table."""
    hits = {name: [*map(percent, _found_again(samples, name, result.k))] for name in names}
    leaking = [name for name, pair in hits.items() if exceeds(*pair)]
    members, outsiders = max((hits[n] for n in leaking or hits), key=lambda p: p[0].value - p[1].value)
    record(result, "rare_values", members, outsiders)
    if leaking:
        cause = f"People's own values of {listed(leaking, 3)} are in the synthetic table: those of "
        result.flags["rare_values"] = cause + against(members, "training people", outsiders, "outsiders")


def _found_again(samples: Samples, name: str, k: int) -> list[Bools]:
    """Mark the members, and the outsiders, whose rare value of this column a synthetic row has."""
    assert samples.holdout
    asked = [table.sample.select([name]) for table in (samples.real, samples.holdout)]
    real, synthetic, holdout = (np.concatenate(t.occurrences(*asked)) for t in samples.by_role.values())
    is_hit = pa.concat_tables(asked)[name].is_valid().to_numpy() & (real + holdout < k) & (synthetic > 0)
    return np.split(is_hit, [len(asked[0])])


def has_rare_levels(samples: Samples, name: str) -> bool:
    """Say whether the output has most of a column's rare levels, or most that one or two people repeat.

    Made-up levels hit real ones by chance. They show in levels that are not real, unless all states are.
    """
    real, synthetic, k = samples.real, samples.synthetic, samples.real.k[name]
    if not isinstance(real.encoders[name], LevelCodes) or Header.read(name).says(REGION):
        return False
    levels, own = (table.sample[name].drop_null().unique() for table in (real, synthetic))
    if not {PLACEHOLDER.decode(), *levels.to_pylist()}.issuperset(own.to_pylist()):
        return False
    codes = pc.index_in(real.sample[name], levels).fill_null(len(levels)).to_numpy()
    sampled, people = (count_people(codes, each)[: len(levels)] for each in (None, real.persons))
    rows, found = (table.occurrences(pa.table({name: levels}))[0] for table in (real, synthetic))
    kinds = rows < k, (sampled >= k) & (people <= 2)
    return any(2 * np.count_nonzero(found[each]) > each.sum() for each in kinds)


def find_reuse(samples: Samples, k: int) -> list[Reuse]:
    """Look for real values in each identifier column, and in each category that has personal levels."""
    return [_reuse(samples, name, k) for name in [*samples.identifiers, *samples.personal_levels]]


def measure_identifiers(
    result: Findings, people: People | None, second: Findings | None, traced: Sequence[Reuse]
) -> None:
    """Add the figures of the worst of the `identifiers`, and of the columns to which any were `traced`."""
    if people and people.starts:  # An identifier that never changes counts once for each person.
        constant = {each.column: each for each in find_reuse(people.summaries, result.k)}
        result.identifiers = [constant.get(each.column, each) for each in result.identifiers]
    if second:
        others = {each.column: each for each in second.identifiers}
        result.identifiers = [_beside(each, others.get(each.column, each)) for each in result.identifiers]
    found = {each.column: each for each in result.identifiers}
    for each in traced:
        if not (own := found.get(each.column, replace(each, flagged=False))).flagged:
            found[each.column] = replace(each, holdout=own.holdout)
    result.identifiers = list(found.values())
    if not result.identifiers:
        lack(result, "an identifier column in both tables", "identifiers")
        return
    worst = max(result.identifiers, key=lambda each: (each.flagged, not each.by_chance, each.synthetic.value))
    figures = (worst.synthetic, worst.holdout)
    record(result, "identifiers", *((0, 0 if worst.holdout else None) if worst.by_chance else figures))
    if leaking := [each.column for each in result.identifiers if each.flagged]:
        result.flags["identifiers"] = f"Real values reappear in {listed(leaking, 3)}."


def _beside(own: Reuse, second: Reuse) -> Reuse:
    """Take the baseline from a second fit. Only with that can real names be told from common ones."""
    judge = second if second.flagged or own.kind in _NAMES else own
    return replace(own, holdout=second.holdout, by_chance=judge.by_chance, flagged=judge.flagged)


def _reuse(samples: Samples, name: str, k: int) -> Reuse:
    identifier = samples.identifiers.get(name)
    kind = identifier.kind if identifier else "some cells"
    fold = _unpunctuated if kind in _PUNCTUATED else in_any_case
    cells = [table.sample[name].drop_null() for table in (samples.synthetic, samples.holdout) if table]
    if not identifier:
        cells = [each.filter(pc.is_in(each, samples.personal_levels[name])) for each in cells]
    changed = (pc.replace_substring_regex(cells[0], *change) for change in _SLIGHT_CHANGES)
    decoys = (each.filter(pc.not_equal(each, cells[0])) for each in changed)
    counts = samples.real.occurrences(*(pa.table({name: each}) for each in (*cells, *decoys)), fold=fold)
    of_synthetic, *of_holdout = counts[: len(cells)]
    found = percent(of_synthetic > 0)
    made_up = max((percent(each > 0) for each in counts[len(cells) :]), key=lambda each: each.value)
    usual = percent(of_holdout[0] > 0) if of_holdout else None
    if kind in _NAMES:
        flagged = _are_real_names(samples, name, of_synthetic, k)
        by_chance = not flagged and 0 < found.value < 100
    else:
        is_short = not pc.greater(pc.utf8_length(plain(cells[0])), _FEW_DIGITS).true_count
        is_crowded = made_up.value > 0 or is_short
        by_chance = kind != "email" and is_crowded and 0 < found.value <= 2 * made_up.high
        is_personal = not identifier or identifier.unique or kind in _PERSONAL
        is_above = (is_personal and found.low > 1) or (usual is not None and exceeds(found, usual))
        flagged = is_above and not by_chance
    return Reuse(name, kind, int(np.count_nonzero(of_synthetic)), found, usual, by_chance, flagged)


def _unpunctuated(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(in_any_case(cells), r"[-+ ./()]", "")


def _are_real_names(samples: Samples, name: str, matches: Longs, k: int) -> bool:
    """Tell real names from invented ones, which are common names, and as often an outsider's as a member's.

    `matches` counts the training rows that have each synthetic name.
    """
    # Names that were passed through all match, and the rare ones more often than real people share theirs.
    others = samples.real.occurrences(samples.real.sample.select([name]).drop_null())[0] - 1
    rare, usual = (percent((each > 0) & (each < k)) for each in (matches, others))
    if percent(matches > 0).value >= 90 and exceeds(rare, usual):
        return True
    return bool(samples.holdout) and exceeds(*(percent(e, SURE) for e in _found_again(samples, name, k)))


class _Details(NamedTuple):
    """The `values` of a real column, and their `decoys`, spelled as `_phrases` spells them."""

    kind: str
    values: set[str]
    decoys: list[str]

    def count_in(self, phrases: set[str]) -> int:
        """Count the values among these phrases, or give 0 if chance explains them."""
        if not (hits := self.values & phrases):
            return 0
        is_certain = self.kind in _UNGUESSABLE and any(re.search(_UNGUESSABLE[self.kind], h) for h in hits)
        usual = sum(decoy in phrases for decoy in self.decoys)
        are_many = outnumbers(len(hits), len(self.values), usual, len(self.decoys), _FALSE_ALARMS)
        return len(hits) if is_certain or are_many else 0


def trace(real: Dataset, synthetic: Dataset, readings: Mapping[str, ReadSettings]) -> list[Reuse]:
    """List the synthetic columns that hold details from the real tables named in `readings`."""
    rng, kinds, details, traced = np.random.default_rng(0), {}, list[_Details](), []
    for table, source in (each for each in real.sources.items() if each[0] in readings and each[1].rows):
        source = source.with_dropped()
        found = identifiers_in(draw_rows(source, _RECOGNISED_ROWS, rng), source.rows, readings[table])
        kinds[table] = own = {name: each.kind for name, each in found.items()}
        for name, cells in _texts(source.read(list(own)), own):
            details += _details(cells, own.get(name, "name"))
    wanted = set(chain.from_iterable(chain(each.values, each.decoys) for each in details))
    for table, source in (each for each in synthetic.sources.items() if wanted and each[1].rows):
        rows = draw_rows(source, MOST_ROWS, rng)
        for name, cells in _texts(rows, kinds.get(table, {})):
            phrases = wanted.intersection(chain.from_iterable(map(_phrases, cells)))
            count, kind = max((each.count_in(phrases), each.kind) for each in details)
            if count:
                column = name if real.schema.is_one_table else f"{table}.{name}"
                share = percent(np.arange(len(rows)) < count)
                traced.append(Reuse(column, kind, count, share, None, by_chance=False, flagged=True))
    return traced


def _texts(rows: pa.Table, kinds: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the different cells of each column, as text. A given and a family name also make a full one."""
    columns = {f.name: plain(rows[f.name]) for f in rows.schema if storage_of(f.type) in ("text", "number")}
    names = ([n for n in columns if kinds.get(n) == kind] for kind in ("first_name", "last_name"))
    for pair in zip(*names, strict=False):
        parts = (columns[name].cast(pa.string()) for name in pair)
        columns[" and ".join(pair)] = pc.binary_join_element_wise(*parts, " ")
    for name, cells in columns.items():
        if storage_of(cells.type) == "text" or (pc.max(cells).as_py() or 0) >= 10 ** (_SHORTEST - 1):
            yield name, in_any_case(cells.unique()[:_MOST_VALUES].cast(pa.string())).drop_null().to_pylist()


def _details(cells: list[str], kind: str) -> Iterator[_Details]:
    """Take the values of a personal identifier, and the e-mail addresses in one of any kind."""
    emails = [found for cell in cells if "@" in cell for found in _EMAIL.findall(cell)]
    halves = {"email": [re.split(r"(?=[\W\d_])", email, maxsplit=1) for email in emails]}
    # A mask may swap only the domain. A name that is made up has no number of the real one's.
    boxes = (_NUMBERED_BOX.match(email) for email in emails)
    halves["mailbox"] = [list(box.groups()) for box in boxes if box]
    if kind in ("name", "address"):  # A lone word, such as Florence, may be anything.
        halves[kind] = [list(map(_bare, cell.split(" ", 1))) for cell in cells if " " in cell]
    elif kind in {*_PERSONAL, "uuid"} - {"email"}:
        halves[kind] = [[value[:-2], value[-2:]] for value in map(_bare, cells)]
    for each, found in halves.items():
        if pairs := [pair for pair in found if len("".join(pair)) >= _SHORTEST]:
            count, rng = np.clip(10 * len(pairs), *_DECOYS), Random(0)
            starts, ends = (rng.choices(half, k=count) for half in zip(*pairs, strict=True))
            yield _Details(each, set(map("".join, pairs)), list(map(operator.add, starts, ends)))


def _bare(text: str) -> str:
    return "".join(_WORD.findall(text))


def _phrases(cell: str) -> Iterator[str]:
    """Yield a cell's e-mail addresses, with any that a mask has added to, and its runs of words, bare."""
    for email in _EMAIL.findall(cell) if "@" in cell else ():
        box, _, domain = email.partition("@")
        boxes, domains = (
            (box, re.split(r"[_+]", box, maxsplit=1)[-1]),
            ("", domain, domain.rpartition(".")[0]),
        )
        yield from map("@".join, product(boxes, domains))
    words = _WORD.findall(cell)
    yield from (number[at:] for number in _WITH_COUNTRY.findall(cell) for at in (1, 2, 3))
    yield from map(operator.add, words[1:], words)  # As in "Smith, Ann".
    for start in range(len(words)):
        yield from accumulate(words[start : start + _MOST_WORDS])
