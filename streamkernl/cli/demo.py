"""`streamkernl demo`: KeRNL learns to predict a recording of a neuron, one sample at a time."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

SHOWN, SMOOTHING = 160, 1000  # ticks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, default=Path("streamkernl-demo.png"), help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)


def pairs(samples: Iterable[float]) -> Iterator[tuple[list[float], float]]:
    """From the latest level and change, to the next change."""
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
    print(f"{'':12}{'root mean square':>18}{'mean absolute':>16}")
    for name, error in errors.items():
        print(f"{name:12}{np.sqrt(np.mean(error**2)):18.5f}{np.mean(abs(error)):16.5f}")
    draw(signal[1:], predicted, errors).savefig(arguments.plot, dpi=110)
    print(f"Wrote {arguments.plot}", file=sys.stderr)


def draw(actual: Any, predicted: Any, errors: dict[str, Any]) -> Any:
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.2), layout="constrained")
    close, whole = figure.subplots(2)
    late = len(actual) * 3 // 4
    shown = np.arange(SHOWN) + late + int(actual[late:].argmax()) - SHOWN // 2  # round a late spike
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
