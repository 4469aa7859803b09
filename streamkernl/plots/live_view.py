"""The loss of a running stream, redrawn as it goes."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import Event

from streamkernl.continual import Curve
from streamkernl.plots.style import log_scale, over_ticks

DRAWING_SHARE = 0.2  # the largest share of the running time that goes to redrawing


class LiveView:
    """For a loop of your own: `add` losses as they come, and it redraws at most every `every` seconds."""

    def __init__(self, ax: Axes | None = None, *, every: float = 0.2, log: bool = True) -> None:
        self.ax, self.curve, self.closed = over_ticks(ax, "loss"), Curve(512), False
        self._every, self._due = every, 0.0
        self._waiting: list[float] = []
        (self._line,) = self.ax.plot([], [], linewidth=1.3)
        if log:
            log_scale(self.ax)
        canvas = self.ax.figure.canvas
        canvas.mpl_connect("close_event", self._close)
        self._on_screen = canvas.required_interactive_framework is not None
        if self._on_screen and canvas.manager:
            canvas.manager.show()

    def add(self, result: Any) -> Axes:
        """Take a `Tick`, the result of a `run`, a loss or an array of losses."""
        losses = result.loss if hasattr(result, "loss") else getattr(result, "losses", result)
        if isinstance(losses, float):
            self._waiting.append(losses)
        else:
            self._catch_up().add(losses)
        return self.draw() if time.monotonic() >= self._due else self.ax

    def draw(self) -> Axes:
        began, curve = time.monotonic(), self._catch_up()
        shown = curve.means > 0 if self.ax.get_yscale() == "log" else ~np.isnan(curve.means)
        if shown.any():
            self._line.set_data(curve.ticks[shown], curve.means[shown])
            self.ax.relim()
            self.ax.autoscale_view()
            self.ax.set_title(f"{curve.length:,} ticks, loss {curve.mean(0.95):.3g}", loc="left")
        if self._on_screen:
            self.ax.figure.canvas.draw_idle()
            self.ax.figure.canvas.flush_events()
        now = time.monotonic()
        self._due = now + max(self._every, (now - began) * (1 / DRAWING_SHARE - 1))
        return self.ax

    def _catch_up(self) -> Curve:
        waiting, self._waiting = self._waiting, []
        return self.curve.add(waiting)

    def _close(self, event: Event) -> None:
        self.closed = True


def live(results: Iterable[Any], ax: Axes | None = None, *, every: float = 0.2, log: bool = True) -> Axes:
    """Show `learner.stream(pairs)` or `monitor.chunks(ticks)` until it ends, the window closes or Ctrl-C."""
    view = LiveView(ax, every=every, log=log)
    with suppress(KeyboardInterrupt):
        for result in results:
            view.add(result)
            if view.closed:
                return view.ax
    return view.draw()
