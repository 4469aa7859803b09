"""How long the loss takes to come down after a switch."""

import numpy as np

WINDOW = 100
BASELINE = 1000
TOLERANCE = 1.25


class Recovery:
    """Finds the first run of `WINDOW` labelled ticks after a switch whose mean loss is at most `level`.

    With no `level`, it is `TOLERANCE` times the mean of the `BASELINE` labelled ticks before the switch.
    """

    def __init__(self, level: float | None = None) -> None:
        self.level = level
        self._losses = np.empty(0)
        self.switch()

    def switch(self) -> None:
        before = TOLERANCE * self._losses.mean() if len(self._losses) else np.nan
        self._goal = before if self.level is None else self.level
        self._losses, self._ticks, self._elapsed = np.empty(0), np.empty(0, int), 0
        self.ticks: int | None = None
        """From the switch to the start of that run; None until it is found."""

    def add(self, losses: np.ndarray) -> None:
        labelled = np.flatnonzero(~np.isnan(losses))
        values = np.concatenate([self._losses, losses[labelled]])
        ticks = np.concatenate([self._ticks, labelled + self._elapsed])
        if self.ticks is None:
            totals = np.concatenate([[0], np.cumsum(values)])
            low = np.flatnonzero(totals[WINDOW:] - totals[:-WINDOW] <= WINDOW * self._goal)
            self.ticks = int(ticks[low[0]]) if len(low) else None
        self._losses, self._ticks = values[-BASELINE:], ticks[-BASELINE:]
        self._elapsed += len(losses)
