"""Running magnitudes that ignore zeros, shrug off outliers and follow a change of scale."""

from typing import Any

import numpy as np

from streamkernl.jit import Record, Setting, Vector, kernel, stored, subroutine, zeros

REACH = 30.0  # in magnitudes: anything larger is an outlier
SLIGHT = 1e-3  # and anything smaller is suspiciously small
PATIENCE = 24  # so many of either in a row mean that the scale itself has changed
SMALLEST = 1e-305  # anything less counts as zero, since a share of it would underflow
TINY = 1e-150  # a magnitude below this may have come from a stray value, such as an underflow, so it gives way at once


class Gauges(Record):
    span: Setting
    size: Vector = stored("size")  # [gauge]: the mean of what was not zero
    count: Vector = stored("count")
    strays: Vector = stored("strays")  # the present run of outliers, counted downwards if they are small

    def __init__(self, gauges: int, span: float) -> None:
        size, count, strays = zeros(np.float64, 3, gauges)
        super().__init__(np.float64, span=span, size=size, count=count, strays=strays)

    def widen(self, gauges: int) -> None:
        self.size, self.count, self.strays = (widened(old, gauges) for old in (self.size, self.count, self.strays))


def widened(old: np.ndarray, *shape: int) -> np.ndarray:
    """A larger array that begins with `old`."""
    new = zeros(old.dtype, *shape)
    new[tuple(map(slice, old.shape))] = old
    return new


@kernel
def pace(count: Any, span: Any) -> Any:
    """The share of a running mean that its `count`th term takes. A wild start is forgotten as count^-3."""
    return max(3 / (count + 2), 1 / span)


@subroutine
def measure(gauges: Gauges, index: int, sample: Any) -> Any:
    """Returns whether the gauge has started afresh, on a new scale."""
    sample, size, strays = abs(sample), gauges.size[index], gauges.strays[index]
    if sample < SMALLEST:
        return False
    if sample > REACH * size:
        strays = max(strays, 0.0) + 1
    elif sample < SLIGHT * size:
        strays = min(strays, 0.0) - 1
    else:
        strays = 0.0
    is_new_scale = abs(strays) >= PATIENCE or 0 < size < min(TINY, 1e-16 * sample)
    if size == 0 or is_new_scale:
        size, strays, gauges.count[index] = sample, 0.0, 0.0
    gauges.count[index] += 1
    gauges.size[index] = size + pace(gauges.count[index], gauges.span) * (min(sample, REACH * size) - size)
    gauges.strays[index] = strays
    return is_new_scale
