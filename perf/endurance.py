"""A hundred million ticks with silences and spikes, and a process that is killed a hundred times."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from ours import print_heading, print_row

import streamkernl as sk

CHUNK = 100_000
SETTLING, JUDGED = 1000, 10_000  # ticks after a spike or a silence that are passed over, and that count
# Its stream is a function of the tick, so a whole checkpoint equals a fresh run of the same length.
VICTIM = """
import os, sys, numpy as np, streamkernl as sk
path = sys.argv[1]
learner = sk.load(path) if os.path.exists(path) else sk.OnlineLearner(sk.LSTM(32), 1, 1)
while True:
    series = np.sin(np.arange(learner.t, learner.t + 1002) / 7)
    learner.run(series[:-1], series[1:])
    learner.save(path)
    print(flush=True)
"""


def endure(name, rule, ticks):
    """In each hundred chunks, 20 are zeros, and three carry a spike: in an input, in a target, and in both."""
    learner, rng = sk.OnlineLearner(sk.LSTM(32), 4, 1, rule=rule), np.random.default_rng(0)
    seconds, recoveries, memory, level = {True: [], False: []}, [], [], None
    for number, (X, Y) in enumerate(sk.tasks.DelayLine().chunks(CHUNK, ticks)):
        Y = Y + rng.normal(0, 0.1, Y.shape)
        place = number % 100
        idle, spiked = 60 <= place < 80, place in (20, 30, 40)
        if idle:
            X, Y = 0 * X, 0 * Y
        if spiked:
            X = X.copy()
            X[0], Y[0] = X[0] + 1e12 * (place != 30), Y[0] + 1e12 * (place != 20)
        started = time.process_time()
        result = learner.run(X, Y)
        seconds[idle].append(time.process_time() - started)
        assert np.isfinite(result.predictions).all() and np.isfinite(result.losses).all()
        if spiked or place == 80:
            soon, later = result.losses[SETTLING : SETTLING + JUDGED], result.losses[-JUDGED:]
            recoveries.append([soon.mean() / level, later.mean() / level])
        if not idle:
            level = result.losses[-JUDGED:].mean()
        memory.append(psutil.Process().memory_info().rss)
    slowdown = np.median(seconds[True]) / np.median(seconds[False])
    print_row(
        name, f"{learner.t:,}", f"{(memory[-1] - memory[99]) / 1e6:.1f}", slowdown, *np.max(recoveries, axis=0).tolist()
    )


def kill(times):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "learner"
        for _ in range(times):
            with subprocess.Popen([sys.executable, "-c", VICTIM, path], stdout=subprocess.PIPE) as victim:
                assert victim.stdout.readline(), "it did not resume"
                time.sleep(random.uniform(0, 0.03))
                victim.kill()
        resumed, fresh = sk.load(path), sk.OnlineLearner(sk.LSTM(32), 1, 1)
        series = np.sin(np.arange(resumed.t + 1) / 7)
        fresh.run(series[:-1], series[1:])
        assert all((array == fresh.weights[name]).all() for name, array in resumed.weights.items())
        halfway = len(list(path.parent.glob(".*.tmp")))
        print(f"\nKilled {times} times, {halfway} of them in mid-save: the weights equal those of an unbroken run.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=100_000_000, help="at least ten million")
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    print_heading(
        "LSTM 32", "ticks", "memory growth, MB", "idle time over busy", "worst loss soon after", "90,000 ticks after"
    )
    for name, rule in {"default rule": None, "KeRNL": sk.KeRNL()}.items():
        endure(name, rule, arguments.ticks)
    kill(arguments.kills)
