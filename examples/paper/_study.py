"""What the paper's experiments share: their options, runs that can be kept on disk, tables and curves."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamkernl.io.printing import format_table

Run = dict[str, Any]


def parser(description: str | None, figure: str, seeds: int = 3) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    made.add_argument("--quick", action="store_true", help="a few seconds' worth, to see that it runs")
    made.add_argument("--seeds", type=count, default=seeds, help="runs of each method")
    made.add_argument("--first-seed", type=int, default=0, help="the defaults were chosen on seeds below 10")
    made.add_argument("--figure", type=Path, default=figure, help="where to draw")
    made.add_argument("--keep", type=Path, metavar="FOLDER", help="keep finished runs here, and do not repeat them")
    return made


def parse(made: argparse.ArgumentParser, **quick: Any) -> argparse.Namespace:
    """`quick` holds the defaults under --quick."""
    if made.parse_args().quick:
        made.set_defaults(seeds=1, **quick)
    options = made.parse_args()
    if not options.figure.parent.is_dir():
        made.error(f"there is no folder {options.figure.parent} for the figure")
    return options


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def over_seeds(options: argparse.Namespace, train: Callable[..., Run], *arguments: Any) -> list[Run]:
    """`train(*arguments, seed)` for each seed."""
    runs = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        name = "-".join(map(str, [train.__name__, *arguments, seed]))
        path = options.keep and options.keep / f"{name}.json"
        if path and path.exists():
            runs.append(json.loads(path.read_text()))
            continue
        runs.append(train(*arguments, seed))
        if path:
            options.keep.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".tmp").write_text(json.dumps(runs[-1]))
            path.with_suffix(".tmp").replace(path)
    return runs


def curve(values: Sequence[float] | np.ndarray, points: int = 100) -> list[float]:
    """The means of so many stretches of equal length."""
    return [float(np.mean(part)) for part in np.array_split(np.asarray(values, float), min(points, len(values)))]


def spread(values: Iterable[float], form: str = ".4f") -> str:
    """The median, and the range in brackets."""
    found = list(values)
    low, middle, high = (
        format(value, form) if value < 10 else "diverged" for value in (min(found), np.median(found), max(found))
    )
    return middle + f" ({low} to {high})" * (low != high)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(format_table(header, rows, style="compact"))


def panels(number: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((max(4.2 * number, 6), 3.6), layout="constrained")
    axes = list(figure.subplots(1, number, squeeze=False)[0])
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw(axes: Axes, length: float, curves: Sequence[Sequence[float]], label: str, **style: Any) -> None:
    """The median of some curves over a run of this length, with their range shaded."""
    x = np.linspace(0, length, len(curves[0]) + 1)[1:]
    (line,) = axes.plot(x, np.median(curves, axis=0), label=label, linewidth=1.3, **style)
    axes.fill_between(x, np.min(curves, axis=0), np.max(curves, axis=0), color=line.get_color(), alpha=0.15, lw=0)


def finish(figure: Figure, path: Path) -> None:
    """Save it, with the legend of its first panel underneath."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(figure.axes) + 2, frameon=False, fontsize=9)
    figure.savefig(path, dpi=90)
