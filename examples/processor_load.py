"""Predict this computer's processor load, live and for ever. Stop it with Ctrl-C. It needs `psutil`."""

import argparse
import contextlib
import itertools

import psutil

import streamkernl as sk


def loads(seconds):
    """Endless pairs: the load now, and the load a moment later."""
    now = psutil.cpu_percent(seconds) / 100
    while True:
        later = psutil.cpu_percent(seconds) / 100
        yield now, later
        now = later


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="stop after a few ticks")
quick = parser.parse_args().quick

learner = sk.OnlineLearner(sk.LSTM(32), n_inputs=1, n_outputs=1, rule=sk.KeRNL())
with contextlib.suppress(KeyboardInterrupt):
    for tick in itertools.islice(learner.stream(loads(seconds=0.1)), 10 if quick else None):
        print(f"tick {tick.t:6}   predicted {tick.prediction[0]:6.1%}   off by {tick.loss**0.5:6.1%}")
