"""The default on raw values, beside the plain algorithm on the same values standardized with hindsight."""

import argparse
from pathlib import Path

import forecast_series
import numpy as np
from ours import print_heading, print_row
from speed_peers import Shape, microseconds

import streamkernl as sk

TICKS = 30_000
RULES = {"default": None, "KeRNL": sk.KeRNL()}


def ahead(series, steps=1):
    return series[:-steps, None], series[steps:, None]


def synthetic(seed):
    rng, t = np.random.default_rng(seed), np.arange(TICKS) + 13 * seed
    noise, flag = rng.normal(size=(2, TICKS)), rng.random(TICKS) < 0.01
    X, Y = sk.tasks.DelayLine(seed=seed).take(TICKS)
    return {
        "A wave in kelvin": ahead(290 + 5 * np.sin(t / 7) + 0.5 * noise[0], 5),
        "Delay line, scales from 1e-9 to 1e9": ((X + 1e4) * [1e-9, 1e-3, 1e3, 1e9], 1e6 * (Y + 0.05 * noise[:1].T)),
        "A wave with a period of 1,900 ticks": ahead(np.sin(t / 300) + 0.02 * noise[0], 5),
        "A random walk": ahead(np.cumsum(noise[0])),
        "A level that switches every 700 ticks": ahead(100.0 * (t // 700 % 2) + noise[0]),
        "A level that switches every 12,000 ticks": ahead(100.0 * (t // 12_000 % 2) + noise[0]),
        "A flag on 1% of rows": (np.c_[flag, noise[0]], (100 * np.roll(flag, 1) + noise[1])[:, None]),
    }


def error(X, Y, rule, seed, standardize):
    """Squared, over the second half, as a share of the variance."""
    if not standardize:
        X, Y = ((values - values.mean(0)) / values.std(0) for values in (X, Y))
    learner = sk.OnlineLearner(sk.LSTM(32), X.shape[1], 1, rule=rule, seed=seed, standardize=standardize)
    return learner.run(X, Y).losses[len(X) // 2 :].mean(dtype=float) / Y.var()


def quality(folder):
    seeds, real = range(10, 20), {name: ahead(series) for name, series in forecast_series.development(folder).items()}
    streams = {seed: synthetic(seed) | real for seed in seeds}
    print_heading("Raw error over standardized, median (worst)", *RULES)
    for name in streams[seeds[0]]:
        ratios = [
            [np.divide(*(error(*streams[seed][name], rule, seed, on) for on in (True, False))) for seed in seeds]
            for rule in RULES.values()
        ]
        print_row(name, *(f"{np.median(found):.2f} ({max(found):.2f})" for found in ratios))


def cost():
    print_heading("Time added to a tick, 32 units", *RULES)
    for shape in (Shape("rnn", 32, 4, 1), Shape("lstm", 32, 4, 1), Shape("lstm", 32, 100, 10)):
        cell, added = getattr(sk, shape.cell.upper())(32), []
        for rule in RULES.values():
            pair = {
                on: sk.OnlineLearner(cell, shape.inputs, shape.outputs, rule=rule, standardize=on)
                for on in (True, False)
            }
            t = microseconds(
                {on: lambda x, y, one=one: one.run(x, y).losses for on, one in pair.items()}, shape, 8192, 30
            )
            added.append(f"{t[True] / t[False] - 1:.1%}")
        print_row(f"{type(cell).__name__}, {shape.inputs} inputs", *added)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of the eight series; without it, the cost is timed")
    folder = parser.parse_args().folder
    quality(folder) if folder else cost()
