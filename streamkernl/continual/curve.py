"""A quantity over time, in bounded memory."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from streamkernl.tasks.stream import require_whole

PIECE = 1 << 16


class Curve:
    """Means over at most `points` equal bins, which double in width as the stream grows. NaN is left out.

    >>> curve = Curve(points=4).add(range(8)).add([float("nan"), 9])
    >>> curve.width, curve.means.tolist()
    (4, [1.5, 5.5, 9.0])
    """

    def __init__(self, points: int = 1024) -> None:
        require_whole(2, points=points)
        self.length = 0
        self.width = 1
        self.sums = np.zeros(points + points % 2)
        self.counts = np.zeros(len(self.sums), np.int64)

    def add(self, values: ArrayLike) -> "Curve":
        """Append one value, or one for each of many ticks."""
        values = np.atleast_1d(values)
        if values.ndim != 1:
            raise ValueError(f"values must hold one number a tick, but has shape {values.shape}")
        while self.length + len(values) > self.width * len(self.sums):
            self._widen()
        for start in range(0, len(values), PIECE):
            self._add(values[start : start + PIECE].astype(float))
        return self

    def coarsened(self, points: int) -> "Curve":
        """A copy with at most `points` bins in use."""
        curve = copy.deepcopy(self)
        while curve.length > curve.width * points:
            curve._widen()
        return curve

    def _widen(self) -> None:
        self.width *= 2
        for bins in (self.sums, self.counts):
            bins[:] = np.concatenate([bins[::2] + bins[1::2], np.zeros(len(bins) // 2)])

    def _add(self, values: np.ndarray) -> None:
        first, filled = divmod(self.length, self.width)
        starts = np.arange(-filled, len(values), self.width).clip(0)
        bins = slice(first, first + len(starts))
        missing = np.isnan(values)
        values[missing] = 0
        self.sums[bins] += np.add.reduceat(values, starts)
        self.counts[bins] += np.add.reduceat(~missing, starts, dtype=np.int64)
        self.length += len(values)

    @property
    def ticks(self) -> np.ndarray:
        """The middle of each bin."""
        starts = np.arange(0, self.length, self.width)
        return (starts + np.minimum(starts + self.width, self.length) - 1) / 2

    @property
    def means(self) -> np.ndarray:
        used = -(-self.length // self.width)
        with np.errstate(invalid="ignore"):
            return self.sums[:used] / self.counts[:used]

    def mean(self, start: float = 0.0, stop: float = 1.0) -> float:
        """The mean between two shares of the length so far, to the nearest bin: `mean(0.9)` is the last tenth."""
        if not 0 <= start < stop <= 1:
            raise ValueError(f"start and stop must be rising shares within 0..1, not {start} and {stop}")
        used = -(-self.length // self.width)
        first = min(round(start * self.length / self.width), max(used - 1, 0))
        bins = slice(first, used if stop == 1 else max(round(stop * self.length / self.width), first + 1))
        count = self.counts[bins].sum()
        return float(self.sums[bins].sum() / count) if count else np.nan
