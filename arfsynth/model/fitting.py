"""Fit a dataset: table after table, each given the parents that it refers to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.columns.learning import protect_layout, warn_of_losses, widen_dictionaries
from arfsynth.columns.scales import CategoryScale
from arfsynth.constraints.ipc import to_bytes
from arfsynth.constraints.kinds import Constraint
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import Longs
from arfsynth.core.errors import UsageError, in_table
from arfsynth.core.executors import SILENT, Executor, Progress, side_by_side
from arfsynth.core.settings import Settings
from arfsynth.core.streams import branch
from arfsynth.density.density import Density
from arfsynth.density.fitting import fit_density, survey_table, tied_to
from arfsynth.io.layout import Layout
from arfsynth.model.arrays import Arrays, is_quantity, take, to_rows
from arfsynth.model.censoring import find_censoring
from arfsynth.model.children import Children
from arfsynth.model.choosing import Changes, grids_of
from arfsynth.model.columns import (
    made_up_identifiers,
    named_as_things,
    with_keys,
    with_substitutes,
    without_rare_labels,
)
from arfsynth.model.grids import rolled_grids
from arfsynth.model.history import COUNT, choose_summaries, derived, flag, kind_of, summarize
from arfsynth.model.laws import Aggregate, ChildRows, Copy, follows, functions_in, totals_of_owners
from arfsynth.model.linking import choose_features, repeats_of
from arfsynth.model.model import (
    FAMILY_SIZE,
    MOST_ROWS,
    Model,
    TableModel,
    TableParts,
    column_of,
    extent,
    is_foreign_key,
    late_columns,
)
from arfsynth.model.outline import Outline, fixed_columns, hidden_columns, needed_early
from arfsynth.model.plan import (
    TableVetoes,
    choose_people,
    is_minor,
    key_columns,
    own_columns,
    waits_for,
    written,
)
from arfsynth.model.references import ParentFeature, ReferenceModel, class_of_rows, feature_values
from arfsynth.model.samples import RowSample, as_they_are, sample_series, sample_table, within_rules
from arfsynth.model.seasons import come_and_go
from arfsynth.model.series import PIECE_ROWS, Timeline, Timelines, learn_timeline, parts_of, series_in
from arfsynth.model.stages import StageFitter, real_rows, without_personal
from arfsynth.model.tables import FEW_ROWS, MADE_UP, ColumnPath, Link, row_name, with_columns
from arfsynth.model.units import check_rules, survey_people

_MOST_FEATURES = 24  # Of the owner, and of each other parent.
_MOST_LEVELS = 50  # Of a copied column of text that serves as a feature.


@dataclass
class DatasetFitter:
    """Fits an outline's tables, parents first, and keeps what each leaves for those that refer to it."""

    outline: Outline
    settings: Settings
    executor: Executor
    progress: Progress = SILENT
    calibrate: bool = False
    """Whether a root of people gets percentiles."""

    def __post_init__(self) -> None:
        self.tables = self.outline.tables
        self.schema = self.tables.schema
        self.models = dict(self.outline.models)
        self.plans = {name: model.plan for name, model in self.models.items()}
        self.vetoes = TableVetoes(self.settings.veto, self.schema)
        self.needed = needed_early(self.schema, self.models)
        self.features: dict[str, list[ParentFeature]] = {}
        """What each fitted table has for its children, with the columns that can make it coarse."""
        self.counts: dict[str, Column] = {}
        """The hidden columns that count children, by name."""

    def fit(self) -> Model:
        seed = np.random.SeedSequence(self.settings.seed)
        described = dict(self.schema.tables)

        def fit_table(name: str) -> None:
            fitter = TableFitter(self, name, branch(seed, list(self.plans).index(name)))
            self.features[name] = []
            with in_table(self.tables.sources[name].name if self.schema.is_one_table else name):
                self.models[name] = fitter.fit()
            described[name] = replace(described[name], layout=fitter.protected_layout())

        fitted = side_by_side(fit_table, waits_for(self.schema, self.plans), self.executor.callers)
        list(self.progress.track(fitted, "FORDE", len(self.plans)))
        return Model(self.settings.for_model(), replace(self.schema, tables=described), self.models)

    def parent(self, name: str, reference: int) -> str:
        return self.schema.tables[name].references[reference].parent

    def longest(self, name: str) -> int:
        """Find the most rows of a table that a synthetic owner gets."""
        if (owner := self.plans[name].owner) is None:
            return 1
        counts = self.counts.get(Link(name, owner).count_name)
        return max(extent(counts or self.models[self.parent(name, owner)].by_name[COUNT])[1], 1)

    def owner_features(self, name: str) -> list[ParentFeature]:
        """Select the columns of the owner, and of its own parents, that condition a table."""
        if (owner := self.plans[name].owner) is None:
            return []
        parent = self.parent(name, owner)
        own_count = Link(name, owner).count_name
        features = [replace(f, column=None) for f in self.features[parent] if f.cell.name != own_count]
        return _through(owner, [*features, *_inherited(self.models[parent])][:_MOST_FEATURES])

    def picked_features(self, name: str, pick: ReferenceModel) -> list[ParentFeature]:
        """Select the columns of another parent. k does not count it, so only a thing's are exact."""
        if pick.is_decided or pick.reference in self.plans[name].deferred:
            return []
        parent = self.parent(name, pick.reference)
        is_thing = not self.plans[parent].is_personal
        features = [
            replace(each, column=None) if is_thing and each.column and each.column.scale.ordered else each
            for each in self.features[parent][:_MOST_FEATURES]
        ]
        return _row_of(pick) + _through(pick.reference, features)


class TableFitter:
    """Fits one table, whose parents are fitted."""

    def __init__(self, dataset: DatasetFitter, name: str, seed: np.random.SeedSequence) -> None:
        self.dataset, self.name, self.seed = dataset, name, seed
        self.tables, self.schema = dataset.tables, dataset.schema
        self.model = dataset.models[name]
        self.table = self.schema.tables[name]
        self.settings = replace(self.table.settings(dataset.settings), seed=int(seed.generate_state(1)[0]))
        if is_minor(self.schema, self.model.plan):
            self.settings = replace(self.settings, max_rounds=0, trees=self.settings.trees or 2)
        self.rules = Rules(self.settings.rules, self.table.layout.schema, {}).all

    def fit(self) -> TableModel:
        plan = self.model.plan
        if self.schema.is_one_table and plan.owner is None:
            return replace(self.model, density=self._fit_lone_root())
        if plan.kind == "copied":
            return self._copy()
        computed = {a.name for a in self.model.aggregates} | {copy.name for copy in self._exact_copies}
        values = {name: cells for name, cells in self._own.items() if name not in computed}
        return self._learn(values) if plan.kind == "learned" else self._make_up(values)

    def protected_layout(self) -> Layout:
        """Remove from the fitted table's layout what it says of rare values."""
        model = self.dataset.models[self.name]
        if model.plan.kind == "copied":
            return self.table.layout
        if model.density and self.schema.is_one_table:
            return model.density.layout
        own = [column_of(self.dataset.models, self.schema, self.name, name) for name in self.table.columns]
        columns = [column for column in own if column]
        staged = [c for each in model.densities for c in each.columns if c.name in self.table.columns]
        return protect_layout(widen_dictionaries(self._layout, columns), [*columns, *staged], self.settings)

    @cached_property
    def sample(self) -> RowSample:
        longest = self.dataset.longest(self.name)
        if self.dataset.outline.sample:
            return self.dataset.outline.sample.cut(longest)
        rng = np.random.default_rng(self.seed)
        if self.model.plan.owner is None and self.model.order:
            labels, k = self.model.labels, self.settings.k_for(*self.model.labels)
            sample = sample_series(self.tables, self.name, self.model.order, labels, k, rng)
            return replace(sample, known=within_rules(sample.known, self.rules, self.model.order))
        sample = sample_table(self.tables, self.dataset.plans, self.name, longest, self.settings.k_for(), rng)
        return replace(sample, known=sample.known | self._gaps_in_copies(sample.known))

    def _gaps_in_copies(self, known: Arrays) -> Arrays:
        """Fill each exact copy that many rows leave empty, and say in `missing(x)` which do."""
        filled: Arrays = {}
        for copy in (copy for copy in self._exact_copies if known[copy.name].null_count):
            own, (theirs,) = known[copy.name], self.tables.fetch(self.name, known, [copy.cell]).values()
            if own.type == theirs.type and own.null_count > theirs.null_count + len(own) // 100:
                filled |= {copy.name: theirs, derived("missing", copy.name): own.is_null()}
        return filled

    @cached_property
    def _own(self) -> Arrays:
        return {name: self.sample.known[name] for name in own_columns(self.schema, self.name)}

    @cached_property
    def _layout(self) -> Layout:
        """The table's, with only the value labels that k units have. A made-up table keeps none."""
        learned = self._own if self.model.plan.kind == "learned" else {}
        return without_rare_labels(self.table.layout, learned, self.sample.row_units, self.settings)

    @property
    def _exact_copies(self) -> list[Copy]:
        return [copy for copy in self.model.copies if copy.is_exact]

    def _copy(self) -> TableModel:
        """Store the table, less what is withheld. Only its references to other copied tables stay."""
        plans, rows = self.dataset.plans, np.arange(self.model.rows)
        parents = [each.parent for each in self.table.references]
        kept = [row_name(number) for number, parent in enumerate(parents) if plans[parent].kind == "copied"]
        cells = self.tables.take(self.name, rows, [*self._own, *kept])
        withheld, rng = self.tables.withheld.get(self.name, {}), np.random.default_rng(self.seed)
        for each in self.model.fillers:
            cells[each.name] = each.withhold(cells[each.name], withheld[each.name], self.settings.locale, rng)
        table = pa.table(cells or {row_name(-1): rows})
        if any(plans[link.child].owner == link.reference for link in self.tables.links_to(self.name)):
            self._fit_counts([])
        made_up = {name for name, sources in withheld.items() if MADE_UP in sources}
        hidden = key_columns(self.schema, self.name) | made_up
        free = {name: cells for name, cells in self._own.items() if name not in hidden}
        levels = min(_MOST_LEVELS, len(rows) - 1)  # A label says no more than the row itself.
        most = {name: np.inf if is_quantity(cells.type) else levels for name, cells in free.items()}
        varied = [name for name, cells in free.items() if 1 < len(cells.unique()) <= most[name]]
        self.dataset.features[self.name] += [ParentFeature(ColumnPath((), name)) for name in varied]
        return replace(self.model, is_list=True, stored=to_bytes(table))

    def _make_up(self, values: Arrays) -> TableModel:
        found = made_up_identifiers(values, self.sample.people, self.table, self.settings.k_for())
        found = named_as_things(found, values, self.model.plan.is_personal)
        columns = with_keys(found, values, self.table, None, self.model.fillers)
        children = (self.dataset.plans[link.child] for link in self.tables.links_to(self.name))
        return replace(self.model, columns=tuple(columns), is_list=any(p.kind != "made up" for p in children))

    def _learn(self, values: Arrays) -> TableModel:
        """Fit the columns that no reference or law decides, and then the counts of children."""
        plan, sample = self.model.plan, self.sample
        totals = self._totals()
        followers = self._followers(values, totals)
        early = {name: cells for name, cells in values.items() if name not in {c.name for c in followers}}
        # A thing's own columns may follow by a law from the parents that it picks, which are context then.
        is_root = plan.owner is None and (plan.is_personal or len(self.model.picks) == len(plan.deferred))
        is_root &= not sample.is_series
        columns = (is_root and self._fit_root(early)) or self._fit_children(early)
        self._fit_counts(columns)
        context = feature_values(self.tables, self.name, sample.known, self.model.row_features) | totals
        context |= {count: sample.known[count] for count in self.model.mean_children}
        last = self._part(sample.alone(), {c.name: values[c.name] for c in followers}, followers, context)
        parts = replace(self.model.parts, followers=last)
        return replace(self.model, parts=parts, columns=(*self.model.columns, *followers), order=sample.order)

    def _fit_lone_root(self) -> Density:
        dataset, source = self.dataset, self.tables.sources[self.name]
        executor, progress = dataset.executor, dataset.progress
        settings = self._root_settings(source.schema.names)
        table = survey_people(source, settings, dataset.outline.structure, executor, progress)
        density = fit_density(table, settings, executor, progress, calibrate=dataset.calibrate)
        warn_of_losses([c for c in density.columns if c.name in density.encoding.index_of], settings)
        return density

    def _fit_root(self, values: Arrays) -> list[Column]:
        """Fit a density as to a lone table. Returns its columns, or none if all are identifiers."""
        dataset, name = self.dataset, self.name
        picks, classes = self._classify(values)
        rows = np.arange(self.model.rows, dtype=np.int32)
        hidden = hidden_columns(self.tables, name, self.model, rows)
        drawn = [pick for pick in picks if pick.class_name in classes]
        hidden |= {pick.class_name: class_of_rows(self.tables, name, pick, rows) for pick in drawn}
        if not (values or hidden):
            return []
        source = with_columns(self.tables.sources[name], self._layout, list(values), hidden)
        settings = as_they_are(self._root_settings(values), hidden)
        people = self.tables.people.get(name)
        table = survey_table(source, settings, dataset.executor, units=people)
        columns = self._for_an_application([c for c in table.columns if c.name in values], values)
        columns += [column for column in table.columns if column.name in hidden]
        if not (modelled := {column.name for column in columns if not column.identifier}):
            return []
        settings = replace(settings, rules=[rule.text for rule in self._rules_of(modelled, ())])
        table = table._replace(columns=columns)
        density = fit_density(table, settings, dataset.executor, calibrate=dataset.calibrate)
        features = [feature for pick in picks for feature in dataset.picked_features(name, pick)]
        self.model = replace(self.model, density=density, picks=tuple(picks), picked_features=tuple(features))
        return [column for column in columns if column.name in values]

    def _root_settings(self, names: Collection[str]) -> Settings:
        """Only the table of people gets percentiles, and only if its rows are not split off."""
        dataset = self.dataset
        sizes = {name: model.rows for name, model in dataset.models.items()}
        is_scored = self.name == choose_people(dataset.plans, sizes, dataset.settings.unit)
        percentiles = dataset.settings.percentiles and is_scored and self.name in written(self.schema)
        vetoes = [v.text for v in dataset.vetoes.among(self.name, names) if v.columns.issubset(names)]
        return replace(self.settings, veto=vetoes, seed=dataset.settings.seed, percentiles=percentiles)

    def _fit_children(self, values: Arrays) -> list[Column]:
        """Fit what siblings share, then the classes of their other parents, then each row's values."""
        dataset, name, sample = self.dataset, self.name, self.sample
        columns = self._columns(values)
        constant = {c.name for c in columns if not sample.is_series and sample.is_shared(values[c.name])}
        tied = constant and constant & self._tied_to_picks()
        shared = [column for column in columns if column.name in constant - tied]
        own = [column for column in columns if column.name not in {each.name for each in shared}]
        of_owner = dataset.owner_features(name)
        context = feature_values(self.tables, name, sample.known, of_owner)
        context |= totals_of_owners(self.tables, self.model.owner_totals, self.model.plan.owner, sample.known)

        firsts = sample.groups.first[:-1]
        common = take(self._drawn(shared), firsts)
        # Summaries read later rows, and a history's density must not. A hidden owner has effects instead.
        has_effects = any(kind_of(each.cell.name) == "effect" for each in of_owner)
        if not (self.schema.is_one_table or sample.is_series or has_effects):
            varying = {c.name: values[c.name] for c in own if _varies(c) or c.name == sample.order}
            varying = {name: cells for name, cells in varying.items() if name not in tied}
            order = sample.order if sample.order in varying else None  # Else it copies a parent's.
            summaries = choose_summaries(varying, sample.groups, order)
            common |= summarize(summaries, varying, sample.groups, order)
        of_family = take(context, firsts) | {FAMILY_SIZE: pa.array(sample.counts)}
        of_siblings = self._part(sample.alone(firsts), common, columns, of_family)
        context |= take(common, sample.groups.unit)

        picks, classes = self._classify(context)
        looked_up = {name for each in self.model.lookups for name in (*each.key, *each.constants)}
        if (order := sample.order) and not sample.is_series:
            varying = {column.name: values[column.name] for column in own} | {order: sample.known[order]}
            looked_up |= {order} if come_and_go(classes, varying, order, sample.groups) else set()
        early = self._drawn([column for column in own if column.name in looked_up])
        of_classes = self._part(sample, classes | early, columns, context, laws=bool(early))
        if sample.is_series:
            early |= self._fit_timeline(columns)
        of_picks = [feature for pick in picks for feature in dataset.picked_features(name, pick)]
        context |= feature_values(self.tables, name, sample.known, of_picks) | self._known_copies | early
        copied = {copy.cell.label for copy in self.model.copies if copy.name in self._known_copies}
        context = {label: cells for label, cells in context.items() if label not in copied}

        drawn = self._drawn([column for column in own if column.name not in early])
        drawn |= hidden_columns(self.tables, name, self.model, sample.rows)
        gaps = (derived("missing", copy.name) for copy in self.model.copies)
        drawn |= {gap: sample.known[gap] for gap in gaps if gap in sample.known}
        self.model = replace(
            self.model,
            parts=TableParts(of_siblings, of_classes, self._part(sample, drawn, columns, context)),
            columns=tuple(columns),
            shared=tuple(column.name for column in shared),
            picks=tuple(picks),
            owner_features=tuple(of_owner),
            picked_features=tuple(of_picks),
        )
        return columns

    def _tied_to_picks(self) -> set[str]:
        """List the numbers that laws tie to a copy of a picked parent. They cannot be drawn before it."""
        picked = {c.name for c in self._exact_copies if c.cell.path[0] != self.model.plan.owner}
        return tied_to(picked, functions_in(self._own)) if picked else picked

    def _fit_timeline(self, columns: Sequence[Column]) -> Arrays:
        """Fit the times of each series, and return the real ones with their parts and labels."""
        sample, known, k = self.sample, self.sample.known, self.settings.k_for()
        (order,) = (column for column in columns if column.name == sample.order)
        grids = list(grids_of(Changes(order, real_rows(sample, known, [order.name], k))))
        parts = parts_of(known[order.name], {c.name: known[c.name] for c in columns if not c.identifier})
        every = self.tables.take(self.name, np.arange(self.model.rows), [order.name, *sample.labels])
        every = take(every, np.flatnonzero(every[order.name].is_valid()))  # The sample may lack pieces.

        def fit(rows: Longs, sampled: Longs) -> Timeline:
            times, alone = every[order.name].take(rows), sample.alone(sampled)
            timeline = learn_timeline([*grids, *rolled_grids(order, times)], times, k)
            drawn = {} if timeline.stride else {order.name: alone.known[order.name]}
            density, is_whole = self._part(alone, drawn, [order], {}), bool(sample.counts.max() > PIECE_ROWS)
            return replace(timeline, density=density, is_whole=is_whole, parts=parts)

        series = series_in(every, sample.labels, self.settings.k_for(*sample.labels))
        timelines = tuple(map(fit, series, series_in(known, sample.labels)))
        labels = to_bytes(pa.table(every).select(sample.labels).take([rows[0] for rows in series]))
        sizes = np.array(list(map(len, series)))
        timeline = Timelines(labels, sizes, timelines) if sample.labels else timelines[0]
        self.model = replace(self.model, timeline=timeline)
        return {name: known[name] for name in timeline.names}

    def _columns(self, values: Arrays) -> list[Column]:
        settings = as_they_are(self.settings, list(filter(None, [self.sample.order])))
        columns = self.sample.learn_columns(values, self.model.rows, settings)
        if not self.schema.is_one_table:
            return self._for_an_application(columns, values)
        warn_of_losses(columns, self.settings)
        identifiers = [column.name for column in columns if column.identifier]
        identifiers += self.table.columns.keys() - values.keys() - self._known_copies.keys()
        check_rules(self.rules, self.table.columns.keys() - values.keys(), identifiers)
        return columns

    def _for_an_application(self, columns: Sequence[Column], values: Arrays) -> list[Column]:
        """Make keys unique, and make up text that would show as placeholders or as people's names."""
        columns = named_as_things(columns, values, self.model.plan.is_personal)
        columns = with_substitutes(columns, self.table, self.model.fillers)
        return with_keys(columns, values, self.table, self.sample.order, self.model.fillers)

    def _drawn(self, columns: Sequence[Column]) -> Arrays:
        """Select what is drawn of these columns: of an identifier, only its gaps and its changes."""
        drawn = {column.name: self._own[column.name] for column in columns if not column.identifier}
        flags = []
        for name, found in ((column.name, column.identifier) for column in columns if column.identifier):
            flags += [derived("missing", name)] if self._own[name].null_count else []
            flags += [derived("changed", name)] if self.schema.is_one_table and not found.unique else []
        return drawn | {name: flag(name, self._own, self.sample.groups) for name in flags}

    @cached_property
    def _known_copies(self) -> Arrays:
        """The copies that are context for the row's own columns. In a database, levels are features."""
        late = late_columns(self.dataset.models, self.schema, self.name)
        known = {}
        for copy in self._exact_copies:
            values = self._own[copy.name]
            source = column_of(self.dataset.models, self.schema, self.name, copy.name)
            is_context = is_quantity(values.type) or self.schema.is_one_table
            is_context &= not is_foreign_key(self.dataset.models, self.schema, self.name, copy.name)
            if is_context and copy.name not in late and not (source and source.identifier):
                known[copy.name] = without_personal(source, values) if source else values
        return known

    def _classify(self, context: Arrays) -> tuple[list[ReferenceModel], Arrays]:
        """Divide the parents of each reference into classes. Also returns the columns to learn of them."""
        picks, drawn = [], Arrays()
        for pick in self.model.picks:
            if pick.reference not in self.model.plan.deferred and not pick.sides:
                pick = pick if pick.via else self._with_features(pick, context | drawn)
                classes = class_of_rows(self.tables, self.name, pick, self.sample.rows)
                if len(classes.unique()) > 1 or (pick.by_row and not classes.null_count):
                    drawn[pick.class_name] = classes
                    pick = replace(pick, classes=self._common(classes))
                drawn |= repeats_of(self.table, self.model.plan.owner, pick, self.sample)
            picks.append(pick)
        return picks, drawn

    def _with_features(self, pick: ReferenceModel, context: Arrays) -> ReferenceModel:
        """Choose what tells the parents' classes apart. In a list, each row is one."""
        parent = self.dataset.parent(self.name, pick.reference)
        if self.dataset.models[parent].is_list and not pick.is_one_to_one:
            return replace(pick, by_row=True)
        coarse = [each for each in self.dataset.features[parent] if each.column or each.is_row]
        rows = self.tables.parents(self.name, pick.reference)[self.sample.rows]
        of_parent = self.tables.take(parent, rows, [each.cell.name for each in coarse])
        return replace(pick, features=tuple(choose_features(coarse, of_parent, context, self.sample)))

    def _common(self, classes: pa.Array) -> tuple[str, ...]:
        """List the classes that k units have."""
        (column,) = self._as_they_are(self.sample, {"": classes})
        assert isinstance(column.scale, CategoryScale)
        return tuple(level.decode() for level in column.scale.kept.to_pylist() if level)

    def _fit_counts(self, columns: Sequence[Column]) -> None:
        """Fit how many rows refer to each of the table's, and list the features that it has for them."""
        dataset, name, model, known = self.dataset, self.name, self.model, self.sample.known
        links = [link for link in self.tables.links_to(name) if dataset.plans[link.child].kind == "learned"]
        owned = [link.count_name for link in links if dataset.plans[link.child].owner == link.reference]
        if not (self.tables.links_to(name) or model.aggregates):
            return
        columns = [*columns, *self._as_they_are(self.sample, self._known_copies)]
        features = [ParentFeature(ColumnPath((), c.name), c) for c in columns if _varies(c)]
        features += [feature for pick in model.picks for feature in _row_of(pick)]
        dataset.features[name] = features
        is_plain = not (features or owned or model.plan.is_personal or model.plan.owner is not None)
        if links and model.rows < FEW_ROWS and is_plain:
            self.model = replace(model, is_list=True)
            return
        of_row = [*(replace(each, column=None) for each in features), *_inherited(model)[:_MOST_FEATURES]]
        counts = {n: pa.array(to_rows(known[n]).clip(max=MOST_ROWS)) for n in (e.count_name for e in links)}
        alone = self.sample.alone()
        counted = self._as_they_are(alone, counts)
        context = feature_values(self.tables, name, known, of_row)
        own = {column.name: known[column.name] for column in columns}
        found = (find_censoring(own, n, to_rows(counts[n]), self.settings.k_for()) for n in owned)
        censorings = tuple(filter(None, found))
        flags = {name: cells for each in censorings for name, cells in each.flags(own | counts).items()}
        part = self._part(alone, flags | counts, counted, context, laws=False)
        features += [ParentFeature(ColumnPath((), c.name), c) for c in counted if _varies(c)]
        dataset.counts |= {column.name: column for column in counted}
        means = {count: self.tables.hidden[name][count].sum() / model.rows for count in owned}
        parts = replace(model.parts, counts=part)
        self.model = replace(
            model, parts=parts, row_features=tuple(of_row), mean_children=means, censorings=censorings
        )

    def _totals(self) -> Arrays:
        """Compute the sums and means of children, which other columns may follow."""
        totals = {}
        for each in filter(Aggregate.has_followers, self.model.aggregates):
            stated = self.sample.known.get(each.name)
            if stated is None:
                stated = each.of(ChildRows(self.tables, each.link, self.sample.rows, each.factors))
            totals[each.name] = stated
        return totals

    def _followers(self, values: Arrays, totals: Arrays) -> list[Column]:
        """Learn the columns that go with a sum, and that nothing needs before the children are drawn."""
        needed = fixed_columns(self.schema, self.name, self.sample.order)
        needed |= {column for table, column in self.dataset.needed if table == self.name}
        free = {name: cells for name, cells in values.items() if name not in needed}
        close = {name: cells for name, cells in free.items() if follows(cells, list(totals.values()))}
        close = {name: cells for name, cells in close.items() if not self.sample.is_shared(cells)}
        columns = self.sample.learn_columns(close, self.model.rows, self.settings)
        return [column for column in columns if not column.identifier]

    def _part(
        self, sample: RowSample, values: Arrays, columns: Sequence[Column], context: Arrays, laws: bool = True
    ) -> Children | None:
        """Fit `values` given `context`. Those that `columns` lacks are learned as they are."""
        if not values:
            return None
        learned = [column for column in columns if column.name in values]
        others = {name: values[name] for name in values if name not in {column.name for column in learned}}
        learned += self._as_they_are(sample, others)
        rules = self._rules_of(values, context)
        for rule in (rule for rule in rules if sample.order in rule.decides):
            raise UsageError(f"In {rule.text!r}: the order is drawn first, so no rule can decide it.")
        vetoes = self.dataset.vetoes.among(self.name, [*values, *context])
        settings = replace(self.settings, laws=laws and self.settings.laws, percentiles=False)
        order = next((c for c in columns if c.name == sample.order and c.name in context), None)
        fitter = StageFitter(sample, context | values, learned, rules, vetoes, settings, order)
        return fitter.fit(self.dataset.executor)

    def _rules_of(self, drawn: Collection[str], context: Collection[str]) -> list[Constraint]:
        """List the rules that a model of these columns is the first to see whole."""
        whole = [rule for rule in self.rules if {*drawn, *context}.issuperset(rule.columns)]
        return [r for r in whole if set(r.decides).issubset(drawn) and set(r.columns).intersection(drawn)]

    def _as_they_are(self, sample: RowSample, values: Arrays) -> list[Column]:
        return sample.learn_columns(values, len(sample.rows), as_they_are(self.settings, values))


def _varies(column: Column) -> bool:
    return not (column.identifier or column.personal) and bool(np.count_nonzero(column.bins.rows) > 1)


def _through(reference: int, features: Sequence[ParentFeature]) -> list[ParentFeature]:
    """Restate a parent's features as its child reaches them."""
    return [replace(each, cell=each.cell.via(reference)) for each in features]


def _inherited(model: TableModel) -> list[ParentFeature]:
    """List the features that a table has from its own parents."""
    return [each for each in (*model.owner_features, *model.picked_features) if each.cell.path]


def _row_of(pick: ReferenceModel) -> list[ParentFeature]:
    """Make the parent's row a feature, if each is a class of its own."""
    return [ParentFeature(ColumnPath((), row_name(pick.reference)), is_row=True)] * pick.by_row
