"""Numbers and times that move slowly, or one way only, are drawn as steps from the previous value."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Floats, Longs, require
from arfsynth.columns.likelihood import RESERVE
from arfsynth.columns.positions import Positions, pack, unpack
from arfsynth.relational.groups import numbers_of
from arfsynth.relational.history import REMAINING, Known, derived
from arfsynth.relational.rulers import AnyRuler
from arfsynth.relational.tracks import Followed, Track

_WAYS = {1: ("never falls", "always rises"), -1: ("never rises", "always falls")}


@dataclass(frozen=True)
class Steps(Track):
    """The move is a whole number of strides. A unit that has had no value yet starts from an end."""

    ruler: AnyRuler
    stride: int = 1
    """In ticks, as 7 is for weekly dates."""
    direction: int = 0
    """1 if it never falls, -1 if it never rises."""
    least: int = 0
    """The fewest strides that it moves in that direction."""
    restarts: bool = False
    """Whether a fall is a new start, as in years at a job. The move is then `~` the height of the start."""
    fills: bool = False
    """Whether it often goes as far as it may, as to a survey's last wave. The move is then a step back."""
    floor: str | None = None
    ceiling: str | None = None
    """The parent's columns that it stays within."""
    clock: str | None = None
    rate: float = 0.0
    """The order, and the ticks that it moves on average as that grows by one."""

    def __post_init__(self) -> None:
        require(self.stride > 0 and self.least >= 0 and self.stride * max(self.least, 1) < 2**62, "steps")
        require(abs(self.direction) <= 1 and np.isfinite(self.rate), "steps")

    @property
    def description(self) -> str:
        notes = [_WAYS[self.direction][self.least > 0]] if self.direction else ["may restart"] * self.restarts
        notes += [f"at least {self.floor}"] if self.floor else []
        notes += [f"at most {self.ceiling}"] if self.ceiling else []
        return f"in steps ({', '.join(notes)})" if notes else "in steps"

    def hints(self, known: Known) -> Known:
        """Steps that the trees could not work out from bins.

        They are the one back to the unit's mean, the one that would use the room that is left evenly, and
        the one that would keep up the rate.
        """
        if not self.direction:
            back = numbers_of(known[derived("mean", self.name)]) - numbers_of(self._previous(known))
            return {derived("back", self.name): pack(back, np.isnan(back))}
        previous = self._ticks(known, "previous")
        low, high = self._bounds(known, self._previous(known).type)
        room = high - previous.values if self.direction > 0 else previous.values - low
        hints = {derived("room", self.name): pack(room / (known[REMAINING].to_numpy() + 1), previous.missing)}
        if self.clock:
            elapsed = numbers_of(known[self.clock]) - numbers_of(known[derived("first", self.clock)])
            first = self._ticks(known, "first")
            due = self.rate * elapsed - (previous.values - first.values)
            hints[derived("due", self.name)] = pack(due, first.missing)
        return hints

    def moves(self, known: Known) -> Known:
        ticks, previous = self._ticks(known), self._ticks(known, "previous")
        moves = self._strides(ticks.values - self._base(previous))
        if self.fills:
            moves = np.where(
                moves == self._range(known, previous)[self.direction > 0], -self.direction, moves
            )
        if self.restarts:
            moves = np.where(moves < 0, ~np.maximum(ticks.values - self.ruler.extent[0], 0), moves)
        return {derived("move", self.name): pack(moves, ticks.missing)}

    def log_factor(self, known: Known) -> Floats:
        """A value that no move leads to gets a column's reserve."""
        ticks, previous = self._ticks(known), self._ticks(known, "previous")
        steps = ticks.values - self._base(previous)
        off_stride = np.abs(steps - self._strides(steps) * self.stride) > self.ruler.slack
        unreached = ticks.inexact | (off_stride & ~previous.missing)
        log_factor = unreached * np.log(RESERVE) - (steps != 0) * self.ruler.log_width
        return np.where(ticks.missing, 0.0, log_factor)

    def results(self, known: Known) -> Known:
        """The step on the column's own grid, whatever the ruler counts, and the logarithm of its size."""
        values, grid = known[self.name], self.ruler.grid
        previous = known.get(derived("previous", self.name), pa.nulls(len(values), values.type))
        now, before = grid.ticks(values, values.type), grid.ticks(previous, values.type)
        steps, missing = now.values - before.values, now.missing | before.missing
        # Processors differ in a logarithm's last bit, and that would move a value at a bin's edge.
        jumps = np.log1p(np.abs(steps.astype(np.float64))).astype(np.float32).astype(np.float64)
        return {
            derived("step", self.name): pack(steps, missing),
            derived("jump", self.name): pack(jumps, missing),
        }

    def start(self, values: pa.Array, known: Known) -> Followed:
        ticks = self.ruler.ticks(values, values.type)
        nearest = ticks.values.clip(*self._reach(known, values.type))
        allowed = (nearest == ticks.values) | ticks.missing
        return Followed(self.ruler.values(nearest, ticks.missing, values.type), allowed)

    def follow(self, moves: Known, known: Known) -> Followed:
        (move, missing), before = unpack(moves[derived("move", self.name)]), self._previous(known)
        previous = self._ticks(known, "previous")
        base, restarted = self._base(previous), (move < 0) & self.restarts
        drawn = np.where(restarted, self.ruler.extent[0] + ~move - base, move)
        fewest, most = self._range(known, previous)
        if self.fills:  # A move that gets that far by itself is one too many.
            furthest = most if self.direction > 0 else fewest
            drawn = np.where(drawn == -self.direction, furthest, drawn + self.direction * (drawn == furthest))
        strides = drawn.clip(fewest, most)
        if self.direction:  # A row keeps its place in the order even if that takes it past the cap.
            strides = self.direction * np.maximum(self.direction * strides, self.least * ~previous.missing)
        allowed = (strides == drawn) & (fewest <= drawn) & (drawn <= most) & ~(restarted & (drawn >= 0))
        values = self.ruler.values(base + strides * self.stride, missing, before.type)
        stays = (strides == 0) & ~missing & ~previous.missing
        return Followed(pc.if_else(stays, before, values), allowed | missing)

    def _ticks(self, known: Known, kind: str | None = None) -> Positions:
        values = known[derived(kind, self.name) if kind else self.name]
        return self.ruler.ticks(values, values.type)

    def _base(self, previous: Positions) -> Longs:
        return np.where(previous.missing, self.ruler.extent[self.direction < 0], previous.values)

    def _strides(self, steps: Longs) -> Longs:
        return (steps + self.stride // 2) // self.stride

    def _range(self, known: Known, previous: Positions) -> tuple[Longs, Longs]:
        """The fewest and the most strides that stay within reach."""
        (low, high), base = self._reach(known, self._previous(known).type), self._base(previous)
        return -((base - low) // self.stride), (high - base) // self.stride

    def _reach(self, known: Known, type: pa.DataType) -> tuple[Longs, Longs]:
        """The bounds, less the room that the rows to come will need."""
        low, high = self._bounds(known, type)
        step = self.stride * self.least
        needed = np.minimum(known[REMAINING].to_numpy(), 2**62 // max(step, 1)) * step
        if self.direction < 0:
            return np.minimum(low + needed, high), high
        return low, np.maximum(high - needed, low)

    def _bounds(self, known: Known, type: pa.DataType) -> tuple[Longs, Longs]:
        """The first and the last tick of each row."""
        return self._bound(known, self.floor, 1, type), self._bound(known, self.ceiling, -1, type)

    def _bound(self, known: Known, name: str | None, inward: int, type: pa.DataType) -> Longs:
        end = self.ruler.extent[inward < 0]
        if name is None:
            return np.full(len(known[REMAINING]), end)
        ticks, missing, _ = self.ruler.ticks(known[name], type)
        ticks = ticks.clip(*self.ruler.extent)
        outside = inward * (numbers_of(known[name]) - numbers_of(self.ruler.values(ticks, missing, type))) > 0
        return np.where(missing, end, ticks + inward * outside)
