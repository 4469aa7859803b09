"""Watch the loss on an endless stream that keeps changing. Close the window or press Ctrl-C to stop."""

import argparse
from itertools import islice

import streamkernl as sk
from streamkernl import plots, tasks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="stop after 250,000 ticks")
ticks = 250_000 if parser.parse_args().quick else None

stream = tasks.SwitchingTeacher(period=100_000)
learner = sk.OnlineLearner(sk.LSTM(32), **stream.settings)
plots.live(islice(learner.stream(stream), ticks)).figure.savefig("live_view.png")
