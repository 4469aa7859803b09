"""What a tick costs on this machine, for KeRNL and for the rules that have a window."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from streamkernl.learner.online import OnlineLearner
from streamkernl.rules import TBPTT, KeRNL, Rule, TracedBPTT

ROUNDS = 5


class Timing(NamedTuple):
    """Times are in microseconds a tick."""

    rule: str
    units: int
    window: int | None
    run_mean: float
    step_mean: float
    step_p99: float
    state_bytes: int

    def as_text(self) -> list[str]:
        times = (f"{value:.2f}" for value in (self.run_mean, self.step_mean, self.step_p99))
        return [str(self.units), self.rule, str(self.window or "-"), *times, f"{self.state_bytes:,}"]


def rules_to_time(windows: Sequence[int]) -> Iterator[tuple[str, int | None, Rule]]:
    yield "KeRNL", None, KeRNL()
    yield from (("TracedBPTT", window, TracedBPTT(window)) for window in windows)
    yield from (("TBPTT", window, TBPTT(window)) for window in windows)
    yield from (("sliding TBPTT", window, TBPTT(window, sliding=True)) for window in windows)


def measure(name: str, window: int | None, learner: OnlineLearner, seconds: float) -> Timing:
    """Time `run`, as the median of several rounds, and each `step`, over whole windows of labelled ticks."""
    settings, rng, depth = learner.settings, np.random.default_rng(0), window or 1

    def rows(ticks: int) -> tuple[np.ndarray, np.ndarray]:
        ticks = -(-ticks // depth) * depth
        X, Y = (rng.uniform(-1, 1, (ticks, width)) for width in (settings.n_inputs, settings.n_outputs))
        return X.astype(settings.dtype), Y.astype(settings.dtype)

    def run_seconds(X: np.ndarray, Y: np.ndarray) -> float:
        started = time.perf_counter()
        learner.run(X, Y)
        return (time.perf_counter() - started) / len(X)

    learner.predict(np.zeros(settings.n_inputs))  # compiles
    learner.run(*rows(depth))  # fills the window
    ticks = int(seconds / (ROUNDS + 3) / run_seconds(*rows(64)))
    X, Y = rows(min(max(ticks, 100), 10**7 // (settings.n_inputs + settings.n_outputs)))
    run = np.median([run_seconds(X, Y) for _ in range(ROUNDS)])
    stamps = [time.perf_counter(), *(time.perf_counter() for _ in learner.stream(zip(X, Y, strict=True)))]
    steps = np.diff(stamps)
    run_mean, step_mean, step_p99 = (float(1e6 * value) for value in (run, steps.mean(), np.percentile(steps, 99)))
    return Timing(name, settings.cells[0].units, window, run_mean, step_mean, step_p99, learner.nbytes)


def draw(timings: Sequence[Timing]) -> Figure:
    """A column for each size: the mean time above, and the time of a slow tick below, against the window."""
    sizes = sorted({timing.units for timing in timings})
    windows = sorted({timing.window for timing in timings if timing.window})
    figure = Figure(figsize=(1.5 + 3.2 * len(sizes), 6), layout="constrained")
    grid = figure.subplots(2, len(sizes), sharex=True, squeeze=False)
    fields = {"run_mean": "run: mean µs a tick", "step_p99": "step: 99th percentile, µs"}
    for row, (field, label) in zip(grid, fields.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, units in zip(row, sizes, strict=True):
            for number, rule in enumerate(dict.fromkeys(timing.rule for timing in timings)):
                found = {t.window: getattr(t, field) for t in timings if (t.rule, t.units) == (rule, units)}
                values = [found.get(window, found.get(None)) for window in windows]
                axes.plot(windows, values, "--" if None in found else ".-", color=f"C{number}", label=rule)
            axes.set(xscale="log", yscale="log")
            axes.set_xticks(windows, map(str, windows))
            axes.set_xticks([], minor=True)
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    for top, bottom, units in zip(*grid, sizes, strict=True):
        top.set_title(f"{units} units")
        bottom.set_xlabel("window, ticks")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
