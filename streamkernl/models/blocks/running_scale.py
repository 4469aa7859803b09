"""Running means of absolute values. They skip zeros, clip outliers, and restart when the scale itself changes."""

import numpy as np

from streamkernl.jit import Real, Record, Setting, Vector, kernel, stored, subroutine, zeros

OUTLIER_RATIO = 30.0  # a sample above this multiple of the scale is an outlier
SMALL_RATIO = 1e-3  # and so is one below this multiple
PATIENCE = 24  # this many consecutive outliers on one side mean that the scale has changed
SMALLEST = 1e-305  # anything less counts as zero, since a fraction of it would underflow
TINY = 1e-150  # a scale below this may come from an underflow, so one far larger sample replaces it


class RunningScales(Record):
    """Independent scales, one for each index."""

    window: Setting  # the samples that a mean averages over, in the long run
    scale: Vector = stored("size")  # [index]: the mean absolute value of the nonzero samples
    count: Vector = stored("count")
    outlier_run: Vector = stored("strays")  # consecutive outliers: negative if they are small

    def __init__(self, width: int, window: float) -> None:
        scale, count, outlier_run = zeros(np.float64, 3, width)
        super().__init__(np.float64, window=window, scale=scale, count=count, outlier_run=outlier_run)

    def widen(self, width: int) -> None:
        self.scale, self.count, self.outlier_run = (
            widened(old, width) for old in (self.scale, self.count, self.outlier_run)
        )


def widened(old: np.ndarray, *shape: int) -> np.ndarray:
    """A copy of `old`, extended with zeros to this shape."""
    new = zeros(old.dtype, *shape)
    new[tuple(map(slice, old.shape))] = old
    return new


@kernel
def averaging_rate(count: Real, window: Real) -> Real:
    """The weight of a running mean's `count`th sample. Early samples fade as count^-3, and later at 1 / window."""
    return max(3 / (count + 2), 1 / window)


@subroutine
def update_scale(scales: RunningScales, index: int, sample: Real) -> bool:
    """Returns whether the mean restarted, because the scale has changed."""
    sample, scale, outlier_run = abs(sample), scales.scale[index], scales.outlier_run[index]
    if sample < SMALLEST:
        return False
    if sample > OUTLIER_RATIO * scale:
        outlier_run = max(outlier_run, 0.0) + 1
    elif sample < SMALL_RATIO * scale:
        outlier_run = min(outlier_run, 0.0) - 1
    else:
        outlier_run = 0.0
    is_new_scale = abs(outlier_run) >= PATIENCE or 0 < scale < min(TINY, 1e-16 * sample)
    if scale == 0 or is_new_scale:
        scale, outlier_run, scales.count[index] = sample, 0.0, 0.0
    scales.count[index] += 1
    scales.scale[index] = scale + averaging_rate(scales.count[index], scales.window) * (
        min(sample, OUTLIER_RATIO * scale) - scale
    )
    scales.outlier_run[index] = outlier_run
    return is_new_scale
