"""What the figures share."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogFormatter, MaxNLocator


def prepared(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # it picks a backend, which a caller with its own Axes may not want

        _, ax = pyplot.subplots(figsize=(7, 3.5), layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


class _Ticks(EngFormatter):
    """As in 2.5M, with enough digits to tell neighbours apart late in a long stream."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = self.axis.get_view_interval()  # type: ignore[union-attr]
        return super().__call__(x, pos) if high - low > high / 2 else f"{x:,.0f}"


def over_ticks(ax: Axes | None, ylabel: str) -> Axes:
    ax = prepared(ax, "tick", ylabel)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(_Ticks(sep=""))
    ax.margins(x=0)
    return ax


class _PlainLog(LogFormatter):
    """Labels the ticks that `LogFormatter` would, as 0.2 and not as 2e-01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def log_scale(ax: Axes, which: str = "y") -> None:
    ax.set(**{f"{which}scale": "log"})
    axis = ax.yaxis if which == "y" else ax.xaxis
    axis.set_major_formatter(_PlainLog())
    axis.set_minor_formatter(_PlainLog(minor_thresholds=(2, 0.5)))


def legend(ax: Axes, handles: Mapping[Any, Any]) -> None:
    """Above the data. Names are shown as they are, with any dollar signs or leading underscores."""
    if list(handles) == [""]:
        return
    box = ax.legend(
        list(handles.values()),
        ["name"] * len(handles),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=len(handles) if sum(len(str(name)) + 6 for name in handles) < 75 else 3,
        frameon=False,
        borderaxespad=0,
        handlelength=1.4,
        columnspacing=1.4,
    )
    for text, name in zip(box.get_texts(), handles, strict=True):
        text.set(text=str(name), parse_math=False)
