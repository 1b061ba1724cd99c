"""Learn a table's encoding from what is declared and from the curator's answers. It replaces the survey."""

from typing import NamedTuple

import pyarrow as pa

from arfsynth.arrow import value_type
from arfsynth.columns.column import Column
from arfsynth.model import Encoding
from arfsynth.model.encoding import in_forest_order
from arfsynth.private.allowance import Allowance, allow
from arfsynth.private.columns import cost, is_noise, learn_columns, learn_presence
from arfsynth.private.curator import Curator
from arfsynth.private.declared import declared_of
from arfsynth.private.identifiers import unit_key
from arfsynth.private.rules import check_rules, learn_decimals, learn_group
from arfsynth.private.spellings import learn_spellings
from arfsynth.rules.book import Rulebook
from arfsynth.rules.parsed import Rules
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import ModelSettings
from arfsynth.tables.layout import Layout
from arfsynth.tables.spellings.kinds import kind_of

THRESHOLDS_PER_COLUMN = 3
"""Its spelling or a second look at its levels, its frequent values, and its format as an identifier."""


class Encoded(NamedTuple):
    encoding: Encoding
    deviation: float
    """About that of the rows in a bin."""
    noisy_columns: tuple[str, ...]


def learn_encoding(curator: Curator, public: Layout, settings: ModelSettings, rows: int) -> Encoded:
    """Also has the curator encode its rows."""
    owns = {name: (settings.columns or {}).get(name, ColumnSettings()) for name in public.columns}
    allowance = allow(curator, rows, [cost(kind_of(field.type), owns[field.name]) for field in public.schema])
    layout = learn_spellings(curator, public, settings, allowance)
    schema = layout.schema
    types = {field.name: value_type(field.type) for field in schema}
    declared = {name: declared_of(name, types[name], own) for name, own in owns.items()}
    rules = Rules(settings.rules, schema, {})
    check_rules(rules, schema, settings.unit)

    joined = [learn_group(curator, members, schema, declared, allowance) for members in rules.groups]
    ruled = {*rules.derivations, *(name for members in rules.groups for name in members)}
    alone = {name: (types[name], declared[name]) for name in types if name not in {*ruled, settings.unit}}
    learned = [joint for _, joint in joined] + learn_columns(curator, alone, allowance)
    if settings.unit:
        learned.append(_learn_unit(curator, settings.unit, types[settings.unit], allowance))
    columns = in_forest_order(learned)
    rules.refuse_identifiers({column.name for column in columns if column.identifier})
    decimals = learn_decimals(curator, rules, schema, allowance)
    rulebook = Rulebook((0,) * len(rules.all), decimals, tuple(group for group, _ in joined))
    encoding = Encoding(settings, layout, columns, rulebook if settings.rules else None)
    return Encoded(encoding, allowance.scale, tuple(c.name for c in columns if is_noise(c, allowance)))


def _learn_unit(curator: Curator, name: str, type: pa.DataType, allowance: Allowance) -> Column:
    column = learn_presence(curator, name, type, unit_key(name, type), allowance)
    curator.encode(name, column.bins)
    return column
