"""The River adapters beside River's own models, on the data sets that River bundles.

    python perf/river_models.py quality|memory|forecasts|speed

River's regressors and classifiers run behind a `StandardScaler`. Ours get the raw features.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from ours import print_heading, print_row
from river import (
    conf,
    datasets,
    ensemble,
    evaluate,
    forest,
    linear_model,
    metrics,
    neighbors,
    optim,
    preprocessing,
    stream,
    time_series,
    tree,
)

from streamkernl.river import Classifier, Forecaster, Regressor

SEEDS = range(3)
MOST_ROWS = 6000
Maker = Callable[[int], Any]


def scaled(model: Any) -> Any:
    return preprocessing.StandardScaler() | model


REGRESSORS: dict[str, Maker] = {
    "StreamKeRNL": lambda seed: Regressor(seed=seed),
    "Linear": lambda seed: scaled(linear_model.LinearRegression(intercept_lr=0.1)),
    "Hoeffding tree": lambda seed: scaled(tree.HoeffdingAdaptiveTreeRegressor(seed=seed)),
    "Forest": lambda seed: scaled(forest.ARFRegressor(seed=seed)),
    "Neighbours": lambda seed: scaled(neighbors.KNNRegressor(engine=neighbors.SWINN(seed=seed))),
}
CLASSIFIERS: dict[str, Maker] = {
    "StreamKeRNL": lambda seed: Classifier(seed=seed),
    "Linear": lambda seed: scaled(linear_model.SoftmaxRegression()),
    "Hoeffding tree": lambda seed: scaled(tree.HoeffdingAdaptiveTreeClassifier(seed=seed)),
    "Forest": lambda seed: scaled(forest.ARFClassifier(seed=seed)),
    "Neighbours": lambda seed: scaled(neighbors.KNNClassifier(engine=neighbors.SWINN(seed=seed))),
}


def show_best(name: str, errors: list[Any], form: str) -> None:
    print_row(name, *(f"**{error:{form}}**" if error == min(errors) else f"{error:{form}}" for error in errors))


def error_of(model: Any, rows: list[Any], delay: int | None = None) -> float:
    if isinstance(rows[0][1], float):
        return evaluate.progressive_val_score(rows, model, metrics.MAE(), delay=delay).get()
    return 1 - evaluate.progressive_val_score(rows, model, metrics.Accuracy(), delay=delay).get()


def rows_of(dataset: Any) -> list[Any]:
    return [(x, float(y) if dataset.task == datasets.base.REG else y) for x, y in dataset.take(MOST_ROWS)]


def forecasters(season: int) -> list[list[Any]]:
    """Two families, of which the best in hindsight is shown."""
    settings = itertools.product((0.3, 0.9), (0.01, 0.1), (0.05, 0.6), (False, True))
    smoothers = [time_series.HoltWinters(*rates, season, multiplicative) for *rates, multiplicative in settings]
    regressions = [
        time_series.SNARIMAX(p, 1, 0, m=season, sd=sd, regressor=scaled(linear_model.LinearRegression(optim.SGD(rate))))
        for p, sd, rate in itertools.product((2, season), (0, 1), (1e-4, 1e-3, 1e-2))
    ]
    return [smoothers, regressions]


def forecast_error(model: Any, series: list[float], steps: int) -> float:
    """The mean absolute error over the last 80% of the values."""
    errors = []
    for t, value in enumerate(series[:-steps]):
        model.learn_one(value)
        if t + steps >= len(series) // 5:
            errors.append(abs(model.forecast(steps)[-1] - series[t + steps]))
    return float(np.mean(errors))


def quality() -> None:
    print_heading("Mean absolute error, or mistakes", *REGRESSORS)
    for makers, form, cases in (
        (REGRESSORS, ".2f", [("TrumpApproval", None), ("TrumpApproval", 20), ("ChickWeights", None)]),
        (CLASSIFIERS, ".1%", [(name, None) for name in ("Phishing", "Bananas", "ImageSegments", "Shuttle")]),
        (CLASSIFIERS, ".1%", [("ImageSegments", 100)]),
    ):
        for name, delay in cases:
            rows = rows_of(getattr(datasets, name)())
            errors = [np.mean([error_of(make(seed), rows, delay) for seed in SEEDS]) for make in makers.values()]
            show_best(name + (f", `delay={delay}`" if delay else ""), errors, form)


def memory_error(model: Any, delay: int | None, seed: int) -> float:
    x, errors = np.random.default_rng(seed).normal(size=5000).tolist(), []
    for t, row, y in stream.simulate_qa([({"x": x[t]}, x[t - 2]) for t in range(len(x))], None, delay):
        if y is None:
            errors.append(abs(model.predict_one(row) - x[t - 2]))
        else:
            model.learn_one(row, y)
    return float(np.mean(errors[-1000:]))


def memory() -> None:
    print_heading("Over ten seeds", "Median", "Worst")
    cases: list[tuple[str, Callable[[Any], Any], int | None]] = [
        ("No delay", lambda model: model, None),
        ("`delay=1100`", lambda model: model, 1100),
        (
            "`EWARegressor`, `delay=10`",
            lambda model: ensemble.EWARegressor([model, linear_model.LinearRegression()]),
            10,
        ),
        ("`RegressionJackknife`, `delay=10`", conf.RegressionJackknife, 10),
        ("`BaggingRegressor` of 3", lambda model: ensemble.BaggingRegressor(model, 3, model.seed), None),
    ]
    for name, wrap, delay in cases:
        errors = [memory_error(wrap(Regressor(seed=seed)), delay, seed) for seed in range(10)]
        print_row(name, f"{np.median(errors):.3f}", f"{max(errors):.3f}")


def forecasts() -> None:
    print_heading("Mean absolute error", "StreamKeRNL", "`HoltWinters`", "`SNARIMAX`")
    for name, season in (("WaterFlow", 24), ("AirlinePassengers", 12)):
        series = [float(y) for _, y in getattr(datasets, name)()]
        for steps in (1, 12):
            peers = [min(forecast_error(model, series, steps) for model in family) for family in forecasters(season)]
            ours = np.mean([forecast_error(Forecaster(seed=seed), series, steps) for seed in SEEDS])
            show_best(f"{name}, {steps} ahead", [ours, *peers], ".2f")


def speed() -> None:
    print_heading("µs a row, to predict and learn", *REGRESSORS)
    for makers, name in ((REGRESSORS, "TrumpApproval"), (CLASSIFIERS, "Phishing"), (CLASSIFIERS, "ImageSegments")):
        rows, costs = rows_of(getattr(datasets, name)()), []
        for make in makers.values():
            error_of(make(0), rows[:10])
            started = time.perf_counter()
            error_of(make(0), rows)
            costs.append((time.perf_counter() - started) / len(rows) * 1e6)
        show_best(name, costs, ".0f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["quality", "memory", "forecasts", "speed"])
    {"quality": quality, "memory": memory, "forecasts": forecasts, "speed": speed}[parser.parse_args().table]()
