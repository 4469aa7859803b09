"""The time scales that KeRNL has learned."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from streamkernl import continual
from streamkernl.learner.online import OnlineLearner
from streamkernl.plots.style import legend, log_scale, prepared

Learned = OnlineLearner | ArrayLike


def time_scales(learners: Learned | Mapping[str, Learned], ax: Axes | None = None, *, bins: int = 24) -> Axes:
    """A histogram of 1 / gamma, for a learner or an array of time scales, or for a mapping from names to those."""
    named = learners if isinstance(learners, Mapping) else {"": learners}
    scales = {
        name: continual.time_scales(source) if isinstance(source, OnlineLearner) else np.ravel(source)
        for name, source in named.items()
    }
    everything = np.concatenate(list(scales.values()))
    if not (len(everything) and np.isfinite(everything).all() and everything.min() > 0):
        raise ValueError("time scales must be positive and finite, and there must be at least one")
    edges = np.geomspace(everything.min() / 1.1, everything.max() * 1.1, bins + 1)
    ax = prepared(ax, "time scale, in ticks", "state variables")
    handles = {
        name: ax.stairs(np.histogram(values, edges)[0], edges, fill=True, alpha=0.55) for name, values in scales.items()
    }
    log_scale(ax, "x")
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(ax, handles)
    return ax
