"""A run of one forecaster among several, which must all stop at the same row if they are interrupted."""

import threading

import numpy as np

from streamkernl.models.blocks.columns import Table
from streamkernl.models.forecast.forecaster import Forecaster


class Run:
    """The rows of a joint run that belong to one forecaster. Nothing else may use that forecaster meanwhile."""

    def __init__(
        self, forecaster: Forecaster, rows: np.ndarray, values: np.ndarray, table: Table, results: np.ndarray
    ) -> None:
        """`table` is checked, and holds only the chosen `rows`. `values` and `results` hold all rows."""
        forecaster.compile()
        self._forecaster, self._first_tick = forecaster, forecaster.t
        self._rows, self._values, self._table, self._results = rows, values, table, results
        self._lock = threading.RLock()  # after an interrupt, the first attempt may still be going in another thread

    def advance(self, stop: int) -> None:
        """Learn its rows before `stop`. It goes on from where the forecaster stands, so it is safe to repeat."""
        with self._lock:
            done, due = self._forecaster.t - self._first_tick, int(self._rows.searchsorted(stop))
            if done < due:
                rows, horizon = self._rows[done:due], self._forecaster.horizon
                table = {name: column[done : due + horizon] for name, column in self._table.items()}
                self._results[rows] = self._forecaster._run(self._values[rows], table)
