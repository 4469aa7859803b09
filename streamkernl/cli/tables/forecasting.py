"""The job of `streamkernl forecast`."""

import argparse
from itertools import pairwise
from typing import Any

import numpy as np

from streamkernl.cli.tables.job import Job, beside
from streamkernl.cli.tables.selection import Selection
from streamkernl.csvio import output
from streamkernl.csvio.cells import date
from streamkernl.csvio.table import Batch, Table
from streamkernl.forecast.forecaster import Forecaster
from streamkernl.forecast.keyed import KeyedForecaster

BOUNDS = ("forecast", "lower", "upper")
TELLING_ROWS = 8


class Forecasting(Job):
    READS_ALL_COLUMNS = False

    def __init__(self, arguments: argparse.Namespace, table: Table, selection: Selection, saved: Any) -> None:
        super().__init__(arguments, table, selection, saved)
        kind = Forecaster if selection.by is None else KeyedForecaster
        self.adopt(kind(arguments.horizon, arguments.level, arguments.seed, known=selection.known), saved)
        table.is_numeric[selection.target] = True
        self._steps = range(arguments.horizon if arguments.horizon > 1 else 0)
        self.names = ["actual", *BOUNDS, "surprise", *(f"{name}+{k + 1}" for k in self._steps for name in BOUNDS)]
        self.rows_at_once = max(self.rows_at_once // arguments.horizon, 64)

    def answer(self, batch: Batch) -> list[Any]:
        values, by = batch.columns[self.selection.target], self.selection.by
        keys = [] if by is None else batch.texts(by)
        table = self.model.run(*([keys] if keys else []), values, self.features(batch))
        if self.picture:
            first_key = next(iter(self.model)) if keys else None
            shown = np.array([key == first_key for key in keys]) if keys else slice(None)
            self.picture.subject = first_key
            self.picture.add(*(column[shown] for column in (values, *table.expected)))
        future = (part[:, k] for k in self._steps for part in (table.point, table.lower, table.upper))
        return [output.numbers(column) for column in (values, *table.expected, table.surprise, *future)]

    def check_start(self, batch: Batch) -> None:
        """Many exports begin with the newest row, and would be forecast backwards."""
        if self.selection.time is not None:
            texts, by = batch.texts(self.selection.time), self.selection.by
            keys = [] if by is None else batch.texts(by)
            dates = [date(text) for row, text in enumerate(texts[:1000]) if not keys or keys[row] == keys[0]]
            times = list(dict.fromkeys(time for time in dates if time is not None))
            if len(times) >= TELLING_ROWS and all(later < earlier for earlier, later in pairwise(times)):
                raise ValueError(f"the rows run back in time, from {texts[0]}; put the oldest first")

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
