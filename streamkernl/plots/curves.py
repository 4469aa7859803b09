"""Loss and health over time, as means over seeds with confidence bands."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from streamkernl.continual import Comparison, Curve, Health, History
from streamkernl.continual.intervals import mean_interval
from streamkernl.plots.style import legend, log_scale, over_ticks
from streamkernl.settings import check_choice, check_whole

MOST_MARKS = 60  # lines at switches of task: any more would only grey the figure
Series = tuple[np.ndarray, np.ndarray]


def learning_curves(
    results: Any,
    ax: Axes | None = None,
    *,
    switches: Iterable[int] | None = None,
    points: int = 400,
    log: bool = True,
) -> Axes:
    """The loss over time, averaged into at most `points` bins, with a line at each switch of task.

    `results` is a `Comparison`, one run, a list of runs, or a mapping from names to either. A run is a
    `History`, a `Curve`, the result of `OnlineLearner.run` or an array of losses. Several runs are drawn as
    their mean, in a 95% band.
    """
    check_whole("points", points, 2, 1_000_000)
    groups, ax = _groups(results), over_ticks(ax, "loss")
    handles = {name: _band(ax, [_binned(run, points) for run in runs]) for name, runs in groups.items()}
    histories = (run for runs in groups.values() for run in runs if isinstance(run, History))
    marks = list(next((history.switches for history in histories), []) if switches is None else switches)
    if len(marks) <= MOST_MARKS:
        for mark in marks:
            ax.axvline(mark, color="0.85", linewidth=0.8, zorder=0)
    means = np.concatenate([np.asarray(line.get_ydata()) for line in handles.values()])
    if log and (means > 0).any():
        log_scale(ax)
        # A band that reaches toward zero would otherwise stretch the axis over many empty decades.
        ax.set_ylim(means[means > 0].min() / 1.6, np.nanmax(means) * 1.3)
    legend(ax, handles)
    return ax


def health(results: Any, measure: str = "saturated", ax: Axes | None = None) -> Axes:
    """One field of `Health` over time, from a `Comparison` or from histories grouped as for `learning_curves`."""
    check_choice("measure", measure, Health._fields[1:])
    ax, handles = over_ticks(ax, measure.replace("_", " ")), {}
    for name, runs in _groups(results).items():
        samples = [np.array([(past.tick, getattr(past, measure)) for past in run.health]) for run in runs]
        handles[name] = _band(ax, [(pairs[:, 0], pairs[:, 1]) for pairs in (each.reshape(-1, 2) for each in samples)])
    ax.set_ylim(0, 1 if measure in ("saturated", "dormant") else None)
    legend(ax, handles)
    return ax


def _groups(results: Any) -> dict[Any, list[Any]]:
    if isinstance(results, Comparison):
        results = {name: list(runs.values()) for name, runs in results.histories.items() if runs}
    named = results if isinstance(results, Mapping) else {"": results}
    if not named:
        raise ValueError("there is nothing to draw")
    return {name: _runs(value) for name, value in named.items()}


def _runs(value: Any) -> list[Any]:
    if hasattr(value, "losses"):
        return [value.losses]
    if isinstance(value, Sequence | np.ndarray) and len(value) and not np.isscalar(value[0]):
        return [getattr(run, "losses", run) for run in value]
    return [value]


def _binned(run: Any, points: int) -> Series:
    curve = run.loss if isinstance(run, History) else run
    curve = curve.coarsened(points) if isinstance(curve, Curve) else Curve(points).add(curve)
    ticks, means = curve.ticks, curve.means
    if 0 < curve.length % curve.width < curve.width / 2:
        # A last bin with few ticks is noisy, and would pass for a late trend. It joins the one before.
        start = (len(ticks) - 2) * curve.width
        return np.append(ticks[:-2], (start + curve.length - 1) / 2), np.append(
            means[:-2], curve.mean(start / curve.length)
        )
    return ticks, means


def _band(ax: Axes, runs: Sequence[Series]) -> Line2D:
    ticks = max((ticks for ticks, _ in runs), key=lambda ticks: ticks.max(initial=0))
    mean, low, high = mean_interval([_resampled(run, ticks) for run in runs])
    present = ~np.isnan(mean)  # sparse labels leave empty bins, and a line between single points is invisible
    (line,) = ax.plot(ticks[present], mean[present], linewidth=1.3)
    if len(runs) > 1:
        ax.fill_between(ticks[present], low[present], high[present], color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _resampled(run: Series, ticks: np.ndarray) -> np.ndarray:
    """Runs of different lengths have different bins."""
    own, values = run
    if np.array_equal(own, ticks):
        return values
    present = ~np.isnan(values)
    return np.interp(ticks, own[present], values[present], right=np.nan) if present.any() else ticks * np.nan
