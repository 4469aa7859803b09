"""Figures. Each function draws on `ax`, or on a new figure, and returns the `Axes`.

Long inputs are reduced to about as many points as a figure has pixels, so drawing stays quick.
"""

from streamkernl.plots.curves import health, learning_curves
from streamkernl.plots.live_view import LiveView, live
from streamkernl.plots.scales import time_scales
from streamkernl.plots.series import predictions

__all__ = ["LiveView", "health", "learning_curves", "live", "predictions", "time_scales"]
