"""Large effects of rare features, in the target's own units.

The other models clip a target that lies far out, so that a spike does no harm. That would also hide what a rare
flag does. So each column is watched on the rows where it is active: its category is present, or its number is not
the usual one. If three consecutive such rows are outliers of one sign, the column gets their median as a coefficient:

    effect = sum over the columns of coefficient * activation

A clipped running mean then refines it. A lone spike is never confirmed, and so changes nothing here.
"""

import numpy as np

from streamkernl.jit import Real, Record, Vector, clamp, kernel, stored, subroutine, zeros
from streamkernl.limits import LARGEST_VALUE
from streamkernl.models.blocks.running_scale import averaging_rate, widened
from streamkernl.models.blocks.scaler import FeatureScaler

OUTLIER = 5.0  # a residual above this multiple of the target's scale
CLIP = 3.0  # in units of `deviation`
WINDOW = 50.0  # active rows, for the running means
MOST_VOTES = 2000.0
_VECTORS = ("usual", "votes", "first", "second", "coefficient", "deviation", "count")


class Effects(Record):
    usual: Vector = stored("usual")  # [column]: its mode, by Boyer and Moore's majority vote
    votes: Vector = stored("votes")
    first: Vector = stored("first")  # the unconfirmed outliers, as residual over activation, or 0
    second: Vector = stored("second")
    coefficient: Vector = stored("coefficient")
    deviation: Vector = stored("deviation")  # the mean absolute residual over activation
    count: Vector = stored("count")  # active rows since the coefficient was confirmed, or 0 if it never was
    after_outlier: int = stored("after_outlier")  # whether the last residual was an outlier

    def __init__(self) -> None:
        super().__init__(np.float64, **{name: zeros(np.float64, 0) for name in _VECTORS})

    def widen(self, columns: int) -> None:
        for name in _VECTORS:
            setattr(self, name, widened(getattr(self, name), columns))


@kernel
def _activation(effects: Effects, scaler: FeatureScaler, row: Vector, column: int) -> Real:
    cell = row[scaler.source[column]]
    if scaler.is_category[column]:
        return 1.0 if cell == column else 0.0
    return cell - effects.usual[column] if cell == cell else 0.0


@subroutine
def total_effect(effects: Effects, scaler: FeatureScaler, row: Vector) -> Real:
    effect = 0.0
    for column in range(len(effects.count)):
        if effects.count[column] > 0:
            effect += effects.coefficient[column] * _activation(effects, scaler, row, column)
    return clamp(effect, -LARGEST_VALUE, LARGEST_VALUE)


@subroutine
def learn_effects(effects: Effects, scaler: FeatureScaler, row: Vector, residual: Real, scale: Real) -> None:
    """`residual` is that of the whole prediction, and `scale` is the target's."""
    threshold = OUTLIER * scale
    is_outlier = scale > 0 and abs(residual) > threshold
    for column in range(len(effects.count)):
        activation = _activation(effects, scaler, row, column)
        if activation != 0:
            before = effects.coefficient[column]
            if before != 0:
                _refine(effects, column, _ratio(residual, activation))
            if not is_outlier or abs(residual) <= threshold:
                effects.first[column] = effects.second[column] = 0.0
            elif not effects.after_outlier:  # a run of outliers counts once, since it may be a shift of the level
                _confirm(effects, column, _ratio(residual, activation), abs(_ratio(scale, activation)))
            residual -= (effects.coefficient[column] - before) * activation  # or two equal columns would both take it
        if effects.count[column] == 0:
            _vote(effects, column, row[scaler.source[column]])
    effects.after_outlier = 1 if is_outlier else 0


@kernel
def _ratio(amount: Real, activation: Real) -> Real:
    return clamp(amount / activation, -LARGEST_VALUE, LARGEST_VALUE)


@kernel
def _refine(effects: Effects, column: int, ratio: Real) -> None:
    effects.count[column] += 1
    rate, deviation = averaging_rate(effects.count[column], WINDOW), effects.deviation[column]
    ratio = clamp(ratio, -CLIP * deviation, CLIP * deviation)
    effects.coefficient[column] += rate * ratio
    effects.deviation[column] += rate * (abs(ratio) - deviation)


@kernel
def _confirm(effects: Effects, column: int, ratio: Real, least_deviation: Real) -> None:
    first, second = effects.first[column], effects.second[column]
    if first == 0 or (first > 0) != (ratio > 0):
        effects.first[column], effects.second[column] = ratio, 0.0
    elif second == 0:
        effects.second[column] = ratio
    else:
        low, high = min(first, min(second, ratio)), max(first, max(second, ratio))
        median = clamp(ratio, min(first, second), max(first, second))
        effects.coefficient[column] += median
        effects.deviation[column] = least_deviation + min(median - low, high - median)
        effects.first[column], effects.second[column], effects.count[column] = 0.0, 0.0, 3.0


@kernel
def _vote(effects: Effects, column: int, cell: Real) -> None:
    value = cell if cell == cell else 0.0  # a flag is often left out where it is off
    if effects.votes[column] == 0:
        effects.usual[column] = value
    effects.votes[column] = min(effects.votes[column] + (1.0 if value == effects.usual[column] else -1.0), MOST_VOTES)
