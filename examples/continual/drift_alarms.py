"""Raise an alarm when the stream changes, by feeding the learner's losses to one of River's detectors."""

import argparse
from itertools import islice

from river import drift

import streamkernl as sk
from streamkernl import continual, plots, tasks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="one switch in place of seven")
ticks = 40_000 if parser.parse_args().quick else 160_000

stream = tasks.SwitchingTeacher(period=20_000)
learner = sk.OnlineLearner(sk.LSTM(32), **stream.settings)
# A falling loss is only learning, so look for a rise alone.
detector = drift.PageHinkley(min_instances=2000, delta=0.2, threshold=50, mode="up")
curve, alarms = continual.Curve(), []
for tick in islice(learner.stream(stream), ticks):
    curve.add(tick.loss)
    detector.update(tick.loss)
    if detector.drift_detected:
        alarms.append(tick.t)
        print(f"alarm at tick {tick.t:,}, {tick.t % stream.period:,} ticks after a switch")

ax = plots.learning_curves(curve, switches=range(stream.period, ticks, stream.period))
ax.plot(alarms, [1] * len(alarms), "v", color="C3", transform=ax.get_xaxis_transform(), clip_on=False)
ax.figure.savefig("drift_alarms.png")
