"""Refuse what cannot be asked for together. Each job states its flags and its input here, before any work."""

from arfsynth.columns.identifiers.templates import check_locale
from arfsynth.core.errors import UsageError, listed
from arfsynth.core.hints import changes, values_of
from arfsynth.core.settings import PrivacySettings, ReadSettings, RunSettings, Settings
from arfsynth.io.reader import is_database

_ONE_TABLE = "Choose one with --table."

# What holds together, where "no_x" means that x does not, and the way out.
_CONFLICTS = {
    "rows given": "--given decides the number of rows. For several to each given row, use --per-row.",
    "units given": "--units does not go with --given. Give one of them.",
    "units rows": "--units does not go with --rows. Give one of them.",
    "scale sized": "--scale does not go with --rows, --units or --given. Give one of them.",
    "balance given": "--balance does not go with --given. Put the classes into the given table.",
    "per_row no_given": "--per-row counts the rows for each row of --given, which is absent.",
    "given_key": "--per-row would give several people one key. Take the key out of --given.",
    "shares no_balance": "shares are those of a column's classes. Name it with --balance.",
    "rows database": "--rows is for one table. Several are sized with --units or --scale.",
    "conditions no_root": "--where, --balance, --given and --units apply to the table of people, and this "
    "model has none to draw them from. Fit it again, and name that table with --unit.",
    "misplaced": "conditions work only on the columns that are drawn for each person, and {misplaced}.",
    "order epsilon no_unit": "--epsilon learns no series. Leave --order out, or name a unit with --unit.",
    "groups independent": "--no-unit says that the rows fall into no groups. Leave --group out.",
    "of_one_table database": "with several tables, columns, rules, order and groups go under "
    "[tables.NAME] in a config file.",
    "dropped": "the config drops {dropped}, which --unit, --order, --group or --weight needs. Keep it.",
    "unlinked related": "--unit, --order and databases need linked leaves: no others draw related rows.",
    "weight uncorrected": "--weight needs linked leaves and --max-rounds above 0, which correct the model.",
    "epsilon database": f"--epsilon works on one table. {_ONE_TABLE}",
    "epsilon unprotected": "--epsilon protects every column. Declare what is public by a range or levels.",
    "epsilon of_forest": "--epsilon fits no forest, so {of_forest} would have no effect. Leave it out.",
    "dp_delta no_epsilon": "--dp-delta belongs to a guarantee. Add --epsilon.",
    "unit_rows no_epsilon": "--unit-rows belongs to a guarantee. Add --epsilon.",
    "unit_rows no_unit": "--unit-rows caps the rows of each unit. Name the unit with --unit.",
    "target no_checks": "--target is for the checks. Add --report or --fail-if.",
    "predictors no_target": "--predictors needs --target, the column that they predict.",
    "draws best": "--draws does not go with --best, which has one answer.",
    "marginal child": "a person's rows are scored whole, so --columns and --given do not apply.",
    "per_table several": "{per_table} is for one table. " + _ONE_TABLE,
    "summary no_alone": f"a summary is of one table without an owner, such as the people. {_ONE_TABLE}",
    "child no_parents": "the rows of {child} are scored given their parents. Give the whole database.",
}

# The settings that a private fit uses. The rest steer ARF and FORDE. `k` is for the report.
_PRIVATE = ("rules", "laws", "locale", "k", "percentiles", "unit", "order")


def refuse_conflicts(**facts: object) -> None:
    """Raise UsageError for the first conflict among these facts. One that is left out is in no conflict."""
    for words, message in _CONFLICTS.items():
        named = [(word.removeprefix("no_"), word.startswith("no_")) for word in words.split()]
        if all(name in facts and bool(facts[name]) != is_negated for name, is_negated in named):
            raise UsageError(message.format_map(facts))


def check_settings(settings: Settings, data: object) -> None:
    """Refuse settings that do not go with each other, or with this input."""
    database = is_database(data, settings)
    groups = (PrivacySettings, ReadSettings, RunSettings)
    used = {*_PRIVATE, *(name for group in groups for name in values_of(settings, group))}
    needed = {settings.unit, settings.order, settings.weight, *(settings.groups or ())}
    refuse_conflicts(
        dropped=listed(name for name, own in (settings.columns or {}).items() if own.drop and name in needed),
        database=database,
        related=database or settings.unit or settings.order or settings.groups,
        unit=settings.unit,
        independent=settings.unit == "",
        groups=settings.groups,
        order=settings.order,
        of_one_table=settings.columns or settings.rules or settings.order or settings.groups,
        unlinked=settings.leaves != "linked" and settings.epsilon is None,
        weight=settings.weight,
        uncorrected=settings.leaves != "linked" or not settings.max_rounds,
        epsilon=settings.epsilon,
        unprotected=not settings.protect
        or any(own.protect is False for own in (settings.columns or {}).values()),
        of_forest=listed(name for name in changes(settings) if name not in used),
        dp_delta=settings.dp_delta,
        unit_rows=settings.unit_rows,
    )
    check_locale(settings.locale)
