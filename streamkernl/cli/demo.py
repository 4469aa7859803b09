"""`streamkernl demo`: KeRNL learns to predict a recording of a neuron, one sample at a time."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from streamkernl.io.printing import format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy import ndarray

SHOWN, SMOOTHING = 160, 1000  # ticks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, default=Path("streamkernl-demo.png"), help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)


def pairs(samples: Iterable[float]) -> Iterator[tuple[list[float], float]]:
    """The input is the latest value and the latest change. The target is the next change."""
    samples = iter(samples)
    level, change = next(samples), 0.0
    for sample in samples:
        x = [level, change]
        level, change = sample, sample - level
        yield x, change


def run(arguments: argparse.Namespace) -> None:
    import numpy as np
    from matplotlib.cbook import get_sample_data
    from tqdm import tqdm

    import streamkernl as sk

    signal = np.fromfile(str(get_sample_data("membrane.dat", asfileobj=False)), "<f4")
    optimizer = sk.Adam(1e-3, decay=0.01)
    learner = sk.OnlineLearner(sk.LSTM(32, memory=8), 2, 1, rule=sk.KeRNL(), optimizer=optimizer, seed=arguments.seed)
    print("Learning a neuron's membrane potential. The first run compiles for a few seconds.", file=sys.stderr)
    learner.predict([0, 0])
    ticks = tqdm(learner.stream(pairs(signal.tolist())), "KeRNL", len(signal) - 1, unit=" ticks")
    predicted = signal[:-1] + np.array([tick.prediction[0] for tick in ticks])
    errors = {"KeRNL": predicted - signal[1:], "last value": signal[:-1] - signal[1:]}
    print(f"Error over {len(predicted):,} samples, each predicted before it was seen:")
    rows = [[name, f"{np.sqrt(np.mean(error**2)):.5f}", f"{np.mean(abs(error)):.5f}"] for name, error in errors.items()]
    print(format_table(["", "root mean square", "mean absolute"], rows, style="plain", right=(1, 2)))
    draw(signal[1:], predicted, errors).savefig(arguments.plot, dpi=110)
    print(f"Wrote {arguments.plot}", file=sys.stderr)


def draw(actual: "ndarray", predicted: "ndarray", errors: dict[str, "ndarray"]) -> "Figure":
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.2), layout="constrained")
    close, whole = figure.subplots(2)
    late = len(actual) * 3 // 4
    shown = np.arange(SHOWN) + late + int(actual[late:].argmax()) - SHOWN // 2  # centred on a late spike
    close.plot(shown, actual[shown], color="0.25", label="recorded")
    close.plot(shown, predicted[shown], ".", color="C1", label="predicted one tick before")
    close.set(title="KeRNL learns a neuron's membrane potential as it streams in", ylabel="potential")
    bell = np.hanning(SMOOTHING)
    for (name, error), color in zip(errors.items(), ("C1", "0.55"), strict=True):
        smooth = np.convolve(error**2, bell / bell.sum(), "valid")
        whole.plot(np.arange(len(smooth)) + SMOOTHING // 2, smooth, color=color, label=name)
    whole.set(xlabel="tick", ylabel="squared error, smoothed")
    for axes in (close, whole):
        axes.legend(frameon=False, loc="upper right")
        axes.spines[["top", "right"]].set_visible(False)
    return figure
