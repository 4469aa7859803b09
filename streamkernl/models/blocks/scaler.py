"""From a row of raw features to numbers near one, by running statistics.

A row has a cell for each feature: its value, the column of its category, or NaN. A numeric feature has one
column, and a categorical one has a column for each category.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamkernl.jit import Indices, Record, Scratch, Vector, clamp, kernel, stored, subroutine, zeros
from streamkernl.models.blocks.gauge import PATIENCE, REACH, Gauges, measure, pace, widened

SPAN = 2000.0
_STATISTICS = ("center", "last", "count", "age", "presence", "far", "level", "change")


class Scaler(Record):
    source: Scratch[Indices]  # [column]: its cell in a row
    is_category: Scratch[Indices]
    spread: Gauges = stored("spread")  # of the distance from the center
    stride: Gauges = stored("stride")  # of the change from the last value; for a rare flag it is the better scale
    center: Vector = stored("center")
    last: Vector = stored("last")
    count: Vector = stored("count")  # values so far
    age: Vector = stored("age")  # ticks so far
    presence: Vector = stored("presence")  # the share of ticks with a value
    far: Vector = stored("far")  # the present run of outliers
    level: Scratch[Vector]  # what `read` gives
    change: Scratch[Vector]

    def __init__(self) -> None:
        nothing = np.zeros(0, np.int64)
        gauges = {name: Gauges(0, SPAN) for name in ("spread", "stride")}
        vectors = {name: zeros(np.float64, 0) for name in _STATISTICS}
        super().__init__(np.float64, source=nothing, is_category=nothing, **gauges, **vectors)

    def widen(self, sources: Sequence[int], are_categories: Sequence[bool]) -> None:
        self.source, self.is_category = np.array(sources, np.int64), np.array(are_categories, np.int64)
        self.spread.widen(len(sources))
        self.stride.widen(len(sources))
        for name in _STATISTICS:
            setattr(self, name, widened(getattr(self, name), len(sources)))


@kernel
def scale_of(scaler: Scaler, column: int) -> Any:
    return max(scaler.spread.size[column], scaler.stride.size[column])


@kernel
def in_units(distance: Any, unit: Any) -> Any:
    return clamp(distance / unit, -REACH, REACH) if unit > 0 else 0.0


@subroutine
def change_to(scaler: Scaler, column: int, cell: Any) -> Any:
    """The step from a column's last value to this cell, which is not missing."""
    if scaler.is_category[column]:
        return (1.0 if cell == column else 0.0) - scaler.last[column]
    return in_units(cell - scaler.last[column], scaler.stride.size[column])


@subroutine
def read(scaler: Scaler, row: Any) -> None:
    """Fill `level` and `change`, and learn nothing. A missing value reads as a typical one, and so does the first."""
    for column in range(len(scaler.source)):
        cell, level, change = row[scaler.source[column]], 0.0, 0.0
        if cell == cell and scaler.count[column] > 0:
            change = change_to(scaler, column, cell)
            if scaler.is_category[column]:
                level = 1.0 if cell == column else 0.0
            else:
                # Where a feature is usually left out, as words are from a count, its presence is the news.
                level = in_units(cell - scaler.center[column], scale_of(scaler, column)) + 1 - scaler.presence[column]
        scaler.level[column], scaler.change[column] = level, change


@subroutine
def adapt(scaler: Scaler, row: Any) -> None:
    for column in range(len(scaler.source)):
        cell = row[scaler.source[column]]
        if not scaler.is_category[column]:
            _adapt_number(scaler, column, cell)
        elif cell == cell:
            scaler.last[column] = 1.0 if cell == column else 0.0
            scaler.count[column] += 1


@kernel
def _adapt_number(scaler: Scaler, column: int, value: Any) -> None:
    scaler.age[column] += 1
    present = 1.0 if value == value else 0.0
    scaler.presence[column] += pace(scaler.age[column], SPAN) * (present - scaler.presence[column])
    if present == 0:
        return
    if scaler.count[column] > 0 and measure(scaler.stride, column, value - scaler.last[column]):
        scaler.count[column] = scaler.spread.size[column] = 0.0  # on a new scale the old center means nothing
    scaler.count[column] += 1
    scaler.last[column] = value
    distance, reach = value - scaler.center[column], REACH * scale_of(scaler, column)
    scaler.far[column] = scaler.far[column] + 1 if abs(distance) > reach else 0.0
    if scaler.count[column] == 1 or scaler.far[column] >= PATIENCE:  # the level is new, or has shifted for good
        scaler.center[column], scaler.far[column], scaler.count[column] = value, 0.0, 1.0
    elif scaler.far[column] <= 1:
        distance = clamp(distance, -reach, reach)
        scaler.center[column] += pace(scaler.count[column], SPAN) * distance
        measure(scaler.spread, column, distance)
