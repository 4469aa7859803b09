"""Standardizes rows of raw features by robust running statistics.

A row has a cell for each feature: its value, the column of its category, or NaN. A numeric feature has one
column, and a categorical one has a column for each category.
"""

from collections.abc import Sequence

import numpy as np

from streamkernl.jit import Indices, Real, Record, Scratch, Vector, clamp, kernel, stored, subroutine, zeros
from streamkernl.models.blocks.running_scale import (
    OUTLIER_RATIO,
    PATIENCE,
    RunningScales,
    averaging_rate,
    update_scale,
    widened,
)

WINDOW = 2000.0
_STATISTICS = ("center", "last", "count", "age", "presence", "outlier_run", "scaled", "scaled_step")


class FeatureScaler(Record):
    source: Scratch[Indices]  # [column]: its cell in a row
    is_category: Scratch[Indices]
    spread: RunningScales = stored("spread")  # of the distance from the center
    step: RunningScales = stored("stride")  # of the change between values, which suits a rare flag better
    center: Vector = stored("center")
    last: Vector = stored("last")
    count: Vector = stored("count")  # values so outlier_run
    age: Vector = stored("age")  # ticks so outlier_run
    presence: Vector = stored("presence")  # the fraction of ticks with a value
    outlier_run: Vector = stored("far")  # consecutive outliers
    scaled: Scratch[Vector]  # [column]: the latest row, standardized or one-hot
    scaled_step: Scratch[Vector]  # its change from the row before

    def __init__(self) -> None:
        nothing = np.zeros(0, np.int64)
        scales = {name: RunningScales(0, WINDOW) for name in ("spread", "step")}
        vectors = {name: zeros(np.float64, 0) for name in _STATISTICS}
        super().__init__(np.float64, source=nothing, is_category=nothing, **scales, **vectors)

    def widen(self, sources: Sequence[int], are_categories: Sequence[bool]) -> None:
        self.source, self.is_category = np.array(sources, np.int64), np.array(are_categories, np.int64)
        self.spread.widen(len(sources))
        self.step.widen(len(sources))
        for name in _STATISTICS:
            setattr(self, name, widened(getattr(self, name), len(sources)))


@kernel
def scale_of(scaler: FeatureScaler, column: int) -> Real:
    return max(scaler.spread.scale[column], scaler.step.scale[column])


@kernel
def normalized(distance: Real, unit: Real) -> Real:
    """`distance / unit`, with outliers clipped."""
    return clamp(distance / unit, -OUTLIER_RATIO, OUTLIER_RATIO) if unit > 0 else 0.0


@subroutine
def step_to(scaler: FeatureScaler, column: int, cell: Real) -> Real:
    """The scaled change from a column's last value to this cell, which must not be NaN."""
    if scaler.is_category[column]:
        return (1.0 if cell == column else 0.0) - scaler.last[column]
    return normalized(cell - scaler.last[column], scaler.step.scale[column])


@subroutine
def scale_row(scaler: FeatureScaler, row: Vector) -> None:
    """Fill `scaled` and `scaled_step`, and learn nothing. A missing value gives 0, as does a column's first."""
    for column in range(len(scaler.source)):
        cell, scaled, scaled_step = row[scaler.source[column]], 0.0, 0.0
        if cell == cell and scaler.count[column] > 0:
            scaled_step = step_to(scaler, column, cell)
            if scaler.is_category[column]:
                scaled = 1.0 if cell == column else 0.0
            else:
                # A sparse feature, such as a word count, is informative just by being present.
                scaled = (
                    normalized(cell - scaler.center[column], scale_of(scaler, column)) + 1 - scaler.presence[column]
                )
        scaler.scaled[column], scaler.scaled_step[column] = scaled, scaled_step


@subroutine
def update_scaler(scaler: FeatureScaler, row: Vector) -> None:
    for column in range(len(scaler.source)):
        cell = row[scaler.source[column]]
        if not scaler.is_category[column]:
            _update_number(scaler, column, cell)
        elif cell == cell:
            scaler.last[column] = 1.0 if cell == column else 0.0
            scaler.count[column] += 1


@kernel
def _update_number(scaler: FeatureScaler, column: int, value: Real) -> None:
    scaler.age[column] += 1
    present = 1.0 if value == value else 0.0
    scaler.presence[column] += averaging_rate(scaler.age[column], WINDOW) * (present - scaler.presence[column])
    if present == 0:
        return
    if scaler.count[column] > 0 and update_scale(scaler.step, column, value - scaler.last[column]):
        scaler.count[column] = scaler.spread.scale[column] = 0.0  # on a new scale the old center means nothing
    scaler.count[column] += 1
    scaler.last[column] = value
    distance, limit = value - scaler.center[column], OUTLIER_RATIO * scale_of(scaler, column)
    scaler.outlier_run[column] = scaler.outlier_run[column] + 1 if abs(distance) > limit else 0.0
    if scaler.count[column] == 1 or scaler.outlier_run[column] >= PATIENCE:  # the first value, or a level shift
        scaler.center[column], scaler.outlier_run[column], scaler.count[column] = value, 0.0, 1.0
    elif scaler.outlier_run[column] <= 1:
        distance = clamp(distance, -limit, limit)
        scaler.center[column] += averaging_rate(scaler.count[column], WINDOW) * distance
        update_scale(scaler.spread, column, distance)
