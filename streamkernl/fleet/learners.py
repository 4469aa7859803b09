"""Runs a fleet of `OnlineLearner`s."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from streamkernl.engine.intake import Feed, find_bad_row
from streamkernl.engine.online import LEARN
from streamkernl.fleet.crew import Crew
from streamkernl.fleet.streams import Streams, as_mask
from streamkernl.jit import entry
from streamkernl.learner import ADVICE, DivergenceError, OnlineLearner, Result, Tick
from streamkernl.rows import as_feed, as_rows, refuse_found

AXES = ("streams", "ticks")


class Processor:
    """Where the streams run. `streamkernl.cuda.Gpu` has the same methods."""

    def __init__(self, members: list[OnlineLearner], threads: int) -> None:
        routines = [member._serve.address for member in members]
        self._crew = Crew(routines, [member._machine.address for member in members], threads)
        self._intake = members[0]._machine.intake
        self._find = entry(find_bad_row, self._intake, members[0]._row).call

    def holds(self, array: Any) -> bool:
        """Whether this array is already on the device, and so is taken as it is."""
        return False

    def begin(self, feed: Feed) -> int:
        """Take in a feed, and return what `find_bad_row` does."""
        return self._find(self._intake.address, feed.address)

    def serve(self, feed: Feed, first: int, stop: int) -> int:
        return self._crew.serve(feed, LEARN, first, stop)

    def end(self, feed: Feed) -> np.ndarray:
        """Make the feed's results ready, and return each stream's outcome."""
        return self._crew.outcomes

    def fetch(self, index: int) -> None:
        pass

    def send(self, index: int) -> None:
        pass


class LearnerStreams(Streams):
    def __init__(self, members: list[OnlineLearner], device: str, threads: int) -> None:
        super().__init__(members, device, threads)
        self.settings = settings = members[0].settings
        if device == "cuda":
            from streamkernl.cuda import Gpu

            self.place: Any = Gpu([member._machine for member in members])
        else:
            self.place = Processor(members, threads)
        self.fetch, self.send = self.place.fetch, self.place.send  # type: ignore[method-assign]
        self.stride = max(1, settings.ticks_between_signals // len(members))
        self.tick = as_feed(settings, np.zeros((len(members), 1, settings.input_width)), None, AXES, AXES)
        self.tick.skip(np.zeros((len(members), 1), bool))
        self.x, self.y = self.tick.inputs[:, 0], self.tick.targets[:, 0]
        self.prediction, self.loss = self.tick.predictions[:, 0], self.tick.losses[:, 0]

    @staticmethod
    def structure(member: OnlineLearner) -> dict[str, Any]:
        settings = member.settings
        return {
            "cells": [f"{type(cell).__name__}({cell.units})" for cell in settings.cells],
            "rule": type(settings.rule).__name__,
            "optimizer": type(settings.optimizer).__name__,
            **{name: getattr(settings, name) for name in ("n_inputs", "n_outputs", "loss", "dtype", "symbols")},
        }

    def run(self, X: Any, Y: Any, active: Any) -> Result:
        if self.place.holds(X):
            feed = self.place.feed_of(self.settings, X, Y, per_tick=False)
        else:
            feed = as_feed(self.settings, X, Y, AXES, AXES)
        self._check_count(len(feed.inputs), "X")
        if active is not None:
            feed.skip(~as_mask(active, feed.losses.shape))
        faults, outcomes = self._serve(feed, self.slices(feed.inputs.shape[1]), ("X", "Y"))
        result = Result(feed.predictions, feed.losses)
        if faults:
            self._diverge(outcomes, result)
        return result

    def step(self, x: Any, y: Any, active: Any) -> Tick:
        feed = self.tick
        if self.place.holds(x):
            feed = self.place.feed_of(self.settings, x, y, per_tick=True)
            self._check_count(len(feed.inputs), "x")
            feed.skipped = self.tick.skipped
        else:
            self._put(self.x, x, "x")
            self._put(self.y, y, "y")
        feed.skipped[...] = 0 if active is None else ~as_mask(active, (len(self.x), 1))
        faults, outcomes = self._serve(feed, [(0, 1)], ("x", "y"))
        if feed is self.tick:
            prediction, loss = self.prediction.copy(), self.loss.copy()
        else:
            prediction, loss = feed.predictions.reshape(len(outcomes), -1), feed.losses.reshape(len(outcomes))
        tick = Tick(outcomes - 1, prediction, loss)  # type: ignore[arg-type]
        if faults:
            self._diverge(outcomes, tick)
        return tick

    def _put(self, own: np.ndarray, given: Any, name: str) -> None:
        if given is None and name == "y":
            given = np.nan
        elif not (type(given) is np.ndarray and given.dtype is own.dtype and given.shape == own.shape):
            given = as_rows(given, name, AXES[:1], own.shape[1], self.settings.dtype, missing_ok=name == "y")
            self._check_count(len(given), name)
        own[...] = given

    def _check_count(self, count: int, name: str) -> None:
        if count != len(self.members):
            raise ValueError(f"{name} must have a row for each of the {len(self.members)} streams, but has {count}")

    def _serve(self, feed: Feed, slices: Iterable[tuple[int, int]], names: tuple[str, str]) -> tuple[int, np.ndarray]:
        found, faults = self.place.begin(feed), 0
        if found >= 0:
            refuse_found(self.settings, feed, found, "stream", names)
        for first, stop in slices:
            faults = self.place.serve(feed, first, stop)
        return faults, self.place.end(feed)

    def _diverge(self, outcomes: np.ndarray, result: Any) -> NoReturn:
        streams = np.flatnonzero(outcomes < 0).tolist()
        listed = ", ".join(map(str, streams[:10])) + (f" and {len(streams) - 10} more" if streams[10:] else "")
        error = DivergenceError(
            f"stream {listed} overflowed and stopped, with finite weights and a cleared state. The others ran to the "
            f"end, and this error's `result` holds their rows. {ADVICE}"
        )
        error.streams, error.result = streams, result
        raise error
