"""The job of `streamkernl forecast`."""

import argparse
from itertools import repeat

import numpy as np

from streamkernl.checkpoint import Model
from streamkernl.cli.tables.job import Job
from streamkernl.cli.tables.scores import beside
from streamkernl.io import output
from streamkernl.io.order import OrderCheck
from streamkernl.io.selection import Selection
from streamkernl.io.table import Batch, Table
from streamkernl.limits import LONGEST_HORIZON
from streamkernl.models.forecast.forecaster import Forecaster
from streamkernl.models.forecast.keyed import KeyedForecaster
from streamkernl.settings import check_whole

BOUNDS = ("forecast", "lower", "upper")


class Forecasting(Job[Forecaster | KeyedForecaster]):
    READS_ALL_COLUMNS = False

    def __init__(self, arguments: argparse.Namespace, table: Table, selection: Selection, saved: Model | None) -> None:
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
        self._order: OrderCheck | None = OrderCheck()  # None once the order is no longer in doubt

    def answer(self, batch: Batch) -> list[output.OutputColumn]:
        values, by, time = batch.columns[self.selection.target], self.selection.by, self.selection.time
        keys = [] if by is None else batch.texts(by)
        order = (
            None if self._order is None or time is None else self._order.after(batch.texts(time), keys or repeat(""))
        )
        if isinstance(self.model, KeyedForecaster):
            table = self.model.run(keys, values, self.features(batch))
        else:
            table = self.model.run(values, self.features(batch))
        self._order = order  # only now, since a refused batch is tried again in halves
        if self.plot:
            first_key = next(iter(self.model)) if isinstance(self.model, KeyedForecaster) else None
            shown = np.array([key == first_key for key in keys]) if keys else slice(None)
            self.plot.subject = first_key
            self.plot.add(*(column[shown] for column in (values, *table.expected)))
        future = (part[:, k] for k in self._steps for part in (table.point, table.lower, table.upper))
        return [output.numbers(column) for column in (values, *table.expected, table.surprise, *future)]

    def summary(self) -> list[str]:
        model = self.model
        forecasters = [model[key] for key in model] if isinstance(model, KeyedForecaster) else [model]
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
