"""The job of `streamkernl forecast`."""

import argparse
import math
from typing import Any, NamedTuple

import numpy as np

from streamkernl.cli.tables.job import Job, WrongFromTheStart, beside
from streamkernl.cli.tables.selection import Selection
from streamkernl.io import output
from streamkernl.io.cells import date
from streamkernl.io.table import Batch, Table
from streamkernl.limits import LONGEST_HORIZON
from streamkernl.models.forecast.forecaster import Forecaster
from streamkernl.models.forecast.keyed import KeyedForecaster
from streamkernl.settings import check_whole

BOUNDS = ("forecast", "lower", "upper")
TELLING_ROWS = 8  # so many dates in a row do not run backwards by chance
MOST_ROWS_CHECKED = 1000


class _Descent(NamedTuple):
    """The first rows, for as long as each date of their first key is earlier than the last."""

    rows: int = 0
    key: str = ""
    earliest: float = math.inf
    dates: tuple[str, ...] = ()


class Forecasting(Job):
    READS_ALL_COLUMNS = False

    def __init__(self, arguments: argparse.Namespace, table: Table, selection: Selection, saved: Any) -> None:
        super().__init__(arguments, table, selection, saved)
        check_whole("horizon", arguments.horizon, 1, LONGEST_HORIZON)
        self._arguments = arguments
        table.is_numeric[selection.target] = True
        self._steps = range(arguments.horizon if arguments.horizon > 1 else 0)
        self.names = ["actual", *BOUNDS, "surprise", *(f"{name}+{k + 1}" for k in self._steps for name in BOUNDS)]
        self.rows_at_once = max(self.rows_at_once // arguments.horizon, 64)

    def make_model(self) -> Forecaster | KeyedForecaster:
        kind, arguments = Forecaster if self.selection.by is None else KeyedForecaster, self._arguments
        return kind(arguments.horizon, arguments.level, arguments.seed, known=self.selection.known)

    def start(self) -> None:
        super().start()
        self._descent: _Descent | None = _Descent()  # None once the order is no longer in doubt

    def answer(self, batch: Batch) -> list[Any]:
        values, by = batch.columns[self.selection.target], self.selection.by
        keys = [] if by is None else batch.texts(by)
        descent = self._checked_order(batch, keys)
        table = self.model.run(*([keys] if keys else []), values, self.features(batch))
        self._descent = descent
        if self.picture:
            first_key = next(iter(self.model)) if keys else None
            shown = np.array([key == first_key for key in keys]) if keys else slice(None)
            self.picture.subject = first_key
            self.picture.add(*(column[shown] for column in (values, *table.expected)))
        future = (part[:, k] for k in self._steps for part in (table.point, table.lower, table.upper))
        return [output.numbers(column) for column in (values, *table.expected, table.surprise, *future)]

    def _checked_order(self, batch: Batch, keys: list[str]) -> _Descent | None:
        """Many exports begin with the newest row, and would be forecast backwards. The first key's dates tell."""
        descent = self._descent
        if descent is None or self.selection.time is None:
            return None
        for row, text in enumerate(batch.texts(self.selection.time)):
            key = keys[row] if keys else ""
            descent = descent._replace(rows=descent.rows + 1, key=descent.key if descent.rows else key)
            time = date(text) if key == descent.key else None
            if descent.rows > MOST_ROWS_CHECKED or (time is not None and time > descent.earliest):
                return None
            if time is not None and time < descent.earliest:
                descent = descent._replace(earliest=time, dates=(*descent.dates, text))
            if len(descent.dates) == TELLING_ROWS:
                raise WrongFromTheStart(f"the rows run back in time, from {descent.dates[0]}; put the oldest first")
        return descent

    def summary(self) -> list[str]:
        forecasters = [self.model] if self.selection.by is None else [self.model[key] for key in self.model]
        scores = [forecaster.score for forecaster in forecasters]
        lines = [] if self.selection.by is None else [f"keys: {len(forecasters):,}"]
        for step in sorted({0, self.model.horizon - 1}):
            scored = [score for score in scores if score.values[step]]
            if not scored:
                return [*lines, "too few values to score a forecast"]
            counts = [score.values[step] for score in scored]
            means = [(score.error[step], score.baseline[step], score.coverage[step]) for score in scored]
            error, baseline, coverage = np.average(means, axis=0, weights=counts)
            lines += [
                f"{step + 1} ahead, over {sum(counts):,.0f} forecasts:",
                f"  mean absolute error {beside(error, baseline, 'the last value')}",
                f"  the {self.model.level * 100:g}% intervals held {coverage:.1%}",
            ]
        return lines
