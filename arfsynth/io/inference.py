"""Infer the type and spelling of columns of text, from their summaries, the settings and an earlier table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain, value_type
from arfsynth.core.errors import DataError, UsageError, suggest, warn
from arfsynth.core.settings import ColumnSettings, ReadSettings, UnitSettings
from arfsynth.io.compound import MIXED, SLOT
from arfsynth.io.layout import ColumnLayout, Layout
from arfsynth.io.source import ReadContext
from arfsynth.io.spellings import Hints, Levels, Match, Shapes, commonest, is_nearly_all, kinds, matching
from arfsynth.io.spellings.kinds import PROGRAM_MARKERS, Spelling, TextSummary
from arfsynth.io.spellings.numbers import NumberSpelling, Piece, find_literals, match_piece, usual_literals
from arfsynth.io.spellings.strftime import look_like_times, pattern_of
from arfsynth.io.spellings.times import MomentSpelling, is_day_first


@dataclass(frozen=True)
class ColumnRequest:
    """A column's settings, and its layout and type in the earlier table, if that had it."""

    name: str
    settings: ColumnSettings
    known: ColumnLayout | None = None
    known_type: pa.DataType | None = None
    is_extra: bool = False  # The earlier table lacks it, so it is probably not needed.
    was_typed: bool = False  # Its file stores it as text, so that in doubt it can stay text.
    is_private: bool = False  # No one cell may then split it into pieces, or make it unreadable.
    may_be_mixed: bool = False  # It is read to be synthesized or compared, and is not the unit.
    keeps_strays: bool = False  # A database declares it as text, so no cell is a typo.
    had_numbers: bool = False  # Some of its cells were stored as numbers, so their points are decimal marks.
    pieces: Mapping[int, "ColumnRequest"] = field(default_factory=dict)  # By index, those that are asked for.

    @property
    def missing(self) -> tuple[str, ...]:
        inherited = self.known.missing if self.known else ()
        return inherited if self.settings.missing is None else tuple(self.settings.missing)

    @property
    def may_split(self) -> bool:
        """Whether its cells alone decide if it is read as several columns."""
        is_configured = replace(self.settings, missing=None) != ColumnSettings()
        return not (self.known or self.is_extra or is_configured or self.is_private)

    @property
    def type(self) -> pa.DataType | None:
        if self.known_type is None and self.settings.type:
            return kinds.NATURAL_TYPES[self.settings.type]
        return self.known_type

    def summary(self) -> TextSummary:
        own = self.pieces.get(0, self)
        spelling = own.known and own.known.spelling
        earlier = spelling.format if isinstance(spelling, MomentSpelling) else None
        return TextSummary(self.missing, own.settings.format, earlier)


def matched_names(names: Sequence[str], settings: ReadSettings, like: Layout | None) -> list[str]:
    """Rename columns to the earlier table's names, where those differ only in case or padding.

    A name that either table or the settings could mean in another way stays as it is.
    """
    if like is None:
        return list(names)
    known = {*like.columns, *like.cell_names}
    absent = known - set(names)
    unknown = set(names) - known - set(settings.columns or ())
    folded = {name: name.strip().casefold() for name in absent | unknown}
    uses = Counter(folded.values())
    earlier = {folded[name]: name for name in absent if uses[folded[name]] == 2}
    matches = {name: earlier[folded[name]] for name in unknown if folded[name] in earlier}
    return [matches.get(name, name) for name in names]


def requests_for(names: Sequence[str], context: ReadContext) -> list[ColumnRequest]:
    """Build a request for each column that is not dropped."""
    like = context.like
    overrides = context.settings.columns or {}
    known = like.columns if like else {}
    present = set(names)

    def request(name: str) -> ColumnRequest:
        own = context.settings.column(name)
        if name in known:
            return ColumnRequest(name, own, known[name], value_type(context.known_type(name)))
        new = ColumnRequest(name, own, is_extra=like is not None, is_private=context.is_private)
        is_modelled = isinstance(context.settings, UnitSettings) and name != context.settings.unit
        return replace(new, may_be_mixed=is_modelled)

    pieces: dict[str, dict[int, ColumnRequest]] = defaultdict(dict)
    split = {name for name in known if like and like.cell_of(name) != name}
    for name in (overrides.keys() | split) - present:
        column, _, number = name.rpartition(".")
        if column in present and number in ("1", "2", "3"):
            pieces[column][int(number) - 1] = request(name)
        elif like is None:
            raise UsageError(f"the settings name a column {name!r} that it lacks.{suggest(name, names)}")
    for name, override in overrides.items():
        _check_format(name, override)
    requests = [replace(request(name), pieces=pieces[name]) for name in names]
    requests = [request for request in requests if not request.settings.drop]
    if not requests:
        raise UsageError("the settings drop every column.")
    return requests


def _check_format(name: str, override: ColumnSettings) -> None:
    if override.format is None:
        return
    if override.type not in (None, "date", "timestamp", "time"):
        raise UsageError(f"column {name!r} has a format, which only dates, timestamps and times take.")
    try:
        pattern_of(override.format)
    except ValueError as error:
        raise UsageError(f"column {name!r} has the format {override.format!r}, but {error}.") from None


_FREE_TEXT = "not numbers, dates, times or booleans"
_SETTLE = "Set its type or missing to settle it."
_UNKNOWN_TIMES = (
    "read as text, though it looks like dates or times, in an unknown spelling. Its values will be pooled "
    'or replaced. Set its format, such as "%d|%m|%Y", in a config file, or its type to "text".'
)
_TWINS = (
    "levels that differ only in letter case, spaces, a period or their Unicode form are kept apart. "
    'Mend them, or set its type to "text".'
)
_SUSPECT_SHARE = 0.2  # Up to this share, the user is told why the column is text.


@dataclass(frozen=True)
class TextColumn:
    """The type and spelling that were recognised in a column of text."""

    field: pa.Field
    layout: ColumnLayout
    source: str  # The name of the column that holds its cells.
    slot: "TextColumn | None" = None  # In a mixed column, what takes the cells that have a type.

    def unparsed(self) -> "TextColumn":
        """Return the same column, to be read as text."""
        layout = replace(self.layout, spelling=None)
        return replace(self, field=self.field.with_type(pa.string()), layout=layout)

    def parse(self, cells: pa.DictionaryArray) -> pa.Array:
        try:
            values = self.layout.parse(cells, self.field.type)
        except DataError as error:
            raise DataError(f"column {self.field.name!r}: {error}") from None
        return pc.if_else(self.slot.parse(cells).is_valid(), SLOT, values) if self.slot else values


def infer_types(
    source: str,
    requests: Sequence[ColumnRequest],
    summaries: Mapping[str, TextSummary],
    hints: Hints,
    names: Collection[str],
) -> list[TextColumn]:
    """Infer a column for each request, or several for mixed cells or cells of pieces. `names` are taken."""
    columns = []
    for request in requests:
        inference = _TypeInference(source, request, summaries[request.name])
        several = inference.mixed(hints, names) or inference.pieces(hints, names)
        columns += several or [inference.column(hints)]
    return columns


@dataclass(frozen=True)
class _TypeInference:
    source: str
    request: ColumnRequest
    summary: TextSummary

    @property
    def _origin(self) -> str:
        return "as in the settings" if self.request.known is None else "as in the model"

    def column(self, hints: Hints) -> TextColumn:
        wanted = self.request.type
        shapes = self.summary.shapes
        if wanted is not None and kinds.kind_of(wanted) == "text":
            return self._text(self._origin)
        if shapes is not None and not shapes:
            return self._without_values(hints)
        match = self._best_match(self._column_hints(hints))
        if wanted is not None or self.request.settings.format:
            return self._as_asked(match, shapes)
        column = self._as_found(match, shapes) if match and shapes else self._text(_FREE_TEXT)
        is_unknown = shapes and (match is None or match.cells < (1 - _SUSPECT_SHARE) * shapes.total())
        if is_unknown and not self.request.is_extra and look_like_times(self.summary.levels):
            self._warn(_UNKNOWN_TIMES)
        if not (column.layout.spelling or self.request.is_extra):
            warn_of_twins(self.source, self.request.name, self.summary.levels, self.summary.levels.values)
        return column

    def mixed(self, hints: Hints, taken: Collection[str]) -> list[TextColumn]:
        """Infer a column of words such as `<5`, and one for the numbers or times among them; or none."""
        request, name = self.request, f"{self.request.name}.1"
        is_named = request.settings.type == "text" and list(request.pieces) == [0]
        is_known = request.known.compound == MIXED if request.known else is_named
        is_open = request.may_split and (request.may_be_mixed or request.keeps_strays)
        if name in taken or not (is_known or is_open):
            return []
        asked = request.pieces.get(0, ColumnRequest(name, ColumnSettings()))
        if request.is_private or asked.settings.drop:
            raise self._error(f"{name!r} cannot be dropped alone, or set under epsilon. Remove its settings.")
        inference = replace(self, request=replace(asked, had_numbers=request.had_numbers))
        match = inference._best_match(inference._column_hints(hints))
        if not (is_known or (match and self._is_mixed(match))):
            return []
        if match and match.spelling:
            type = match.type if isinstance(match.spelling, NumberSpelling) else asked.type or match.type
            slot = TextColumn(pa.field(name, type), ColumnLayout(match.reason, match.spelling), request.name)
        else:
            slot = replace(inference._without_values(hints), source=request.name)
        slot = replace(slot, layout=replace(slot.layout, missing=request.missing))
        words = self._text(f"words, or {SLOT} for the value in {name}")
        return [replace(words, layout=replace(words.layout, compound=MIXED), slot=slot), slot]

    def _is_mixed(self, match: Match[Spelling | None]) -> bool:
        if match.spelling is None or pa.types.is_boolean(match.type) or match.doubt:
            return False
        shapes = self.summary.shapes or Counter()
        if self.request.keeps_strays and isinstance(match.spelling, NumberSpelling):
            markers = (n for marker, n in self.summary.markers.items() if marker not in self.summary.missing)
            if 0 < shapes.total() + sum(markers) - match.cells <= match.cells:
                return True
        return not is_nearly_all(match.cells, shapes) and self.summary.is_mixed(match.pattern)

    def pieces(self, hints: Hints, taken: Collection[str]) -> list[TextColumn]:
        """Infer a column for each number in cells such as 125/95; none if the cells are something else."""
        request = self.request
        shapes = self.summary.shapes or Counter()
        literals = self._asked_literals(shapes) if request.pieces else self._found_literals(shapes, hints)
        pieces = [Piece(request.name, index, literals) for index in range(len(literals) - 1)]
        if any(piece.name in taken for piece in pieces):
            return []
        asked = [request.pieces.get(p.index, ColumnRequest(p.name, ColumnSettings())) for p in pieces]
        pairs = zip(pieces, asked, strict=True)
        return [self._piece(piece, own, shapes) for piece, own in pairs if not own.settings.drop]

    def _asked_literals(self, shapes: Shapes) -> tuple[str, ...]:
        known = [own.known.piece for own in self.request.pieces.values() if own.known and own.known.piece]
        literals = known[0].literals if known else usual_literals(shapes)
        if not literals or 2 * match_piece(shapes, Piece("", 0, literals)).cells < shapes.total():
            raise self._error("most of its cells are not several numbers, as its pieces need.")
        return literals

    def _found_literals(self, shapes: Shapes, hints: Hints) -> tuple[str, ...]:
        if not self.request.may_split or not (literals := find_literals(shapes, self.summary.levels)):
            return ()
        cells = match_piece(shapes, Piece("", 0, literals)).cells
        other = self._best_match(hints)
        is_other = other is not None and 2 * other.cells > cells
        return literals if is_nearly_all(cells, shapes) and not is_other else ()

    def _piece(self, piece: Piece, asked: ColumnRequest, shapes: Shapes) -> TextColumn:
        match = match_piece(shapes, piece)
        layout = self._typed(match, shapes).layout
        if asked.known and not shapes:
            layout = replace(layout, spelling=asked.known.spelling)
        is_number = asked.type is not None and kinds.kind_of(asked.type) == "number"
        layout = replace(layout, piece=piece, missing=layout.missing or asked.missing)
        type = pa.float64() if is_number else match.type
        return TextColumn(pa.field(piece.name, type), layout, piece.column)

    def _column_hints(self, hints: Hints) -> Hints:
        """Fill gaps in the table's hints from the column's spelling in the earlier table."""
        known = self.request.known and self.request.known.spelling
        if isinstance(known, NumberSpelling) and not (hints.decimal or hints.evident_decimal):
            hints = replace(hints, decimal=known.decimal)
        if self.request.had_numbers and any("." in shape for shape in self.summary.shapes or ()):
            hints = replace(hints, decimal=".")
        if isinstance(known, MomentSpelling) and hints.day_first is None:
            hints = replace(hints, day_first=is_day_first(known.format))
        return replace(hints, type=self.request.type)

    def _best_match(self, hints: Hints) -> Match[Spelling | None] | None:
        family = object if hints.type is None else type(kinds.plain_spelling(hints.type))
        allowed = [match for match in self.summary.matches(hints) if isinstance(match.spelling, family)]
        return max(allowed, key=lambda match: match.cells, default=None)

    def _as_asked(self, match: Match[Spelling | None] | None, shapes: Shapes | None) -> TextColumn:
        wanted = self.request.type
        if match is None or shapes is None or 2 * match.cells < shapes.total():
            format = self.request.settings.format
            what = f"in the format {format}" if wanted is None else f"of type {kinds.kind_of(wanted)}"
            raise self._error(f"most of its cells are not {what}, {self._origin}. Check its type and format.")
        type = match.type
        if isinstance(match.spelling, NumberSpelling):
            if self.request.settings.type == "integer" and not pa.types.is_integer(type):
                type = pa.int64()
        elif wanted is not None and (self.request.known or kinds.kind_of(wanted) != kinds.kind_of(type)):
            type = wanted
        return self._typed(replace(match, type=type, reason=self._origin), shapes)

    def _as_found(self, match: Match[Spelling | None], shapes: Shapes) -> TextColumn:
        cells = shapes.total()
        unreadable = cells - match.cells
        is_rare = is_nearly_all(match.cells, shapes)
        if match.spelling is None:
            if match.doubt and is_rare:
                self._warn(match.doubt)
            return self._text(match.reason if is_rare else _FREE_TEXT)
        if self.request.is_extra and (match.doubt or unreadable):
            return self._text("not in the model, and not plainly of one type")
        if pa.types.is_boolean(match.type) and self._odd_markers():
            return self._text("more than the two words of a boolean")
        if is_rare and match.doubt and self.request.was_typed:
            self._warn(f"read as text, since {match.doubt}")
            return self._text("ambiguous")
        if is_rare:
            return self._typed(match, shapes)
        reason = f"{unreadable:,} of its {cells:,} cells are not {match.reason}"
        unmatched = shapes - matching(shapes, match.pattern)
        if unreadable <= _SUSPECT_SHARE * cells or (len(unmatched) == 1 and unreadable <= match.cells):
            self._warn(f"read as text, since {reason}{_example(unmatched)}. {_SETTLE}")
        return self._text(reason)

    def _typed(self, match: Match[Spelling | None], shapes: Shapes) -> TextColumn:
        if match.doubt and self.request.is_private:
            self._warn(match.doubt)
            return self._text("ambiguous")
        if match.doubt:
            raise self._error(match.doubt)
        if match.remark:
            self._warn(match.remark)
        odd = self._odd_markers()
        reason = match.reason
        if count := shapes.total() - match.cells + odd.total():
            example = _example(shapes - matching(shapes, match.pattern) or odd)
            counted = f"{count:,} unreadable {'cell' if count == 1 else 'cells'}"
            self._warn(f"{counted}{example} taken as missing. {_SETTLE}")
            reason += f"; {counted} taken as missing"
        # A spreadsheet's error is no way to write a missing cell.
        markers = [marker for marker in self.summary.markers if marker[:1] != "#"]
        return self._column(match.type, reason, match.spelling, [*markers, *self.request.missing])

    def _without_values(self, hints: Hints) -> TextColumn:
        wanted = self.request.type
        if wanted is not None:
            # Cells that are filled in later look like the model's, unless this file has another decimal mark.
            known = self.request.known.spelling if self.request.known else None
            mark = hints.decimal or hints.evident_decimal
            suits = known and not (isinstance(known, NumberSpelling) and mark and mark != known.decimal)
            spelling = known if suits else kinds.plain_spelling(wanted, "," if mark == "," else ".")
            return self._typed(Match(spelling, wanted, 0, "", self._origin), Counter())
        is_empty = self.summary.markers.keys() <= set(self.summary.missing)
        return self._text("every cell is missing" if is_empty else _FREE_TEXT)

    def _text(self, reason: str) -> TextColumn:
        return self._column(pa.string(), reason, None, self.summary.missing)

    def _column(
        self, type: pa.DataType, reason: str, spelling: Spelling | None, markers: Sequence[str]
    ) -> TextColumn:
        """Build the result. Missing cells will be written as the commonest of `markers`."""
        seen = Counter({marker: n for marker, n in self.summary.markers.items() if marker in markers})
        layout = ColumnLayout(reason, spelling, self.request.missing, commonest(seen) if seen else "")
        layout = replace(layout, width=self.request.known.width) if self.request.known else layout
        return TextColumn(pa.field(self.request.name, type), layout, self.request.name)

    def _odd_markers(self) -> Counter[str]:
        usual = (*self.summary.missing, *PROGRAM_MARKERS)
        return Counter({m: n for m, n in self.summary.markers.items() if m not in usual})

    def _warn(self, message: str) -> None:
        warn(f"{self.source}: column {self.request.name!r}: {message}")

    def _error(self, message: str) -> DataError:
        return DataError(f"column {self.request.name!r}: {message}")


def warn_of_twins(source: str, name: str, levels: Levels, cells: pa.Array | pa.ChunkedArray) -> None:
    """Warn if a categorical column spells one level in several ways. None is quoted."""
    if not (len(levels) and levels.is_categorical()):
        return
    distinct = plain(cells).cast(pa.string()).unique()
    folded = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(distinct, "NFKC")), ". ")
    if len(folded.unique()) < len(distinct):
        warn(f"{source}: column {name!r}: {_TWINS}")


def _example(shapes: Shapes) -> str:
    return f" (like {commonest(shapes)[:20]!r})" if shapes else ""
