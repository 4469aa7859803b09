"""Labels that arrive after their inputs."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamkernl.atomic import complete
from streamkernl.checkpoint import Arrays, Model, Recipe, take
from streamkernl.engine.ticks import CONTINUE, SCORE
from streamkernl.learner.online import DivergenceError, OnlineLearner, Tick
from streamkernl.settings import check_whole

MOST_NUMBERS = 200_000_000


class LateLabels(Model):
    """Predicts at once, and credits each label to its own tick, up to `max_delay` ticks later and in any order.

    The `learner` trails behind. It takes each tick in order, once that has its label or has waited too long, so it
    learns exactly as it would with prompt labels. Predictions come from its newest weights, on a second recurrent
    state that runs ahead. Feed the learner only through this object.

    >>> import streamkernl as sk
    >>> late = sk.LateLabels(sk.OnlineLearner(sk.LSTM(8), 1, 1), max_delay=10)
    >>> first, second = late.step(0.5), late.step(0.7)
    >>> late.label(first.t, 1.0).loss > 0
    True
    >>> late.learner.t, late.t
    (1, 2)
    """

    learner: OnlineLearner
    max_delay: int

    def __init__(self, learner: OnlineLearner, max_delay: int) -> None:
        super().__init__()
        self.learner = learner.build() if isinstance(learner, Recipe) else learner
        settings, network = self.learner.settings, self.learner._learner_state.network
        widths = {"x": settings.input_width, "y": settings.target_width, "settled": 1}
        widths |= {"sums": settings.n_outputs, "prediction": settings.n_outputs}
        check_whole("max_delay", max_delay, 0, MOST_NUMBERS // sum(widths.values()))
        self.max_delay, self._t = max_delay, self.learner.t
        self._rings = {name: np.zeros((max_delay + 1, width), settings.dtype) for name, width in widths.items()}
        self._spare = [layer.tape.state[network.depth] for layer in network.layers]
        self._front = [np.zeros_like(state) for state in self._spare]

    @property
    def t(self) -> int:
        """The ticks that have been predicted, which is the next tick's `t`."""
        return self._t

    def step(self, x: ArrayLike) -> Tick:
        """Predict for a new tick, whose `t` is the ticket for its label. Its loss is NaN for now."""
        learner, rings = self.learner, self._rings
        with self._lock, learner._lock:
            network, row = learner._learner_state.network, self._t % (self.max_delay + 1)
            front = self._front
            if self._t == learner.t:
                front = [layer.tape.state[network.latest] for layer in network.layers]
            for spare, state in zip(self._spare, front, strict=True):
                spare[...] = state
            t, prediction = self._t, learner._act(CONTINUE, x, None, self._t)
            given, sums = learner._row.inputs[0, 0].copy(), network.readout.scorer.outputs.copy()
            front = [state.copy() for state in self._spare]
            errors: list[DivergenceError] = []

            def add_tick() -> None:
                self._catch_up(t - self.max_delay, errors)
                if not errors:
                    rings["x"][row], rings["sums"][row], rings["prediction"][row] = given, sums, prediction
                    rings["y"][row], rings["settled"][row], self._front, self._t = math.nan, 0, front, t + 1

            complete(add_tick)
            _raise_any(errors)
            return Tick(t, prediction, math.nan)

    def label(self, t: int, y: ArrayLike) -> Tick:
        """Give tick `t` its label, or None if it will have none. Returns the prediction made then, with its loss."""
        learner, rings = self.learner, self._rings
        with self._lock, learner._lock:
            check_whole("t", t, 0, 2**63)
            row = t % (self.max_delay + 1)
            if t >= self._t:
                raise ValueError(f"tick {t} has not come yet")
            if t < learner.t or rings["settled"][row, 0]:
                raise ValueError(
                    f"tick {t} has had its label, or has waited more than max_delay={self.max_delay} ticks"
                )
            scorer = learner._learner_state.network.readout.scorer
            scorer.outputs[:], scorer.raw_prediction[:] = rings["sums"][row], rings["prediction"][row]
            learner._act(SCORE, rings["x"][row], y, t)
            tick = Tick(t, rings["prediction"][row].copy(), learner._row.losses.item())
            target = learner._row.targets[0, 0].copy()
            errors: list[DivergenceError] = []

            def add_label() -> None:
                rings["y"][row], rings["settled"][row] = target, 1
                self._catch_up(0, errors)

            complete(add_label)
            _raise_any(errors)
            return tick

    def flush(self) -> None:
        """Wait no longer: the learner takes every tick so far, with the labels that have come."""
        with self._lock:
            errors: list[DivergenceError] = []
            complete(self._catch_up, self._t, errors)
            _raise_any(errors)

    def _catch_up(self, overdue: int, errors: list[DivergenceError]) -> None:
        """Ticks before `overdue` go to the learner even without a label. It stops at one that overflows."""
        learner, rings = self.learner, self._rings
        while not errors and (t := learner.t) < self._t:
            row = t % (self.max_delay + 1)
            if t >= overdue and not rings["settled"][row, 0]:
                break
            try:
                learner.step(rings["x"][row], rings["y"][row])
            except DivergenceError as error:
                learner._learner_state.t = t + 1  # a tick that overflows is dropped, or it would block all the rest
                errors.append(error)

    def _own_arrays(self) -> Arrays:
        return {**self._rings, **{f"front.{index}": state for index, state in enumerate(self._front)}}

    def _arguments(self) -> dict[str, Any]:
        return {"learner": Recipe.of(self.learner), "max_delay": self.max_delay}

    def _state(self) -> Arrays:
        learner = {f"learner.{path}": array for path, array in self.learner._state().items()}
        return {"t": np.array(self._t), **{name: array.copy() for name, array in self._own_arrays().items()}, **learner}

    def _restore(self, arrays: Arrays, version: int) -> None:
        self.learner._restore(take(arrays, "learner."), version)
        self._t, own = int(arrays.pop("t")), self._own_arrays()
        layouts = [{name: (array.shape, array.dtype) for name, array in side.items()} for side in (arrays, own)]
        if layouts[0] != layouts[1] or not 0 <= self._t - self.learner.t <= self.max_delay + 1:
            raise ValueError("its waiting ticks do not match its settings")
        for name, array in own.items():
            array[...] = arrays[name]


def _raise_any(errors: list[DivergenceError]) -> None:
    if errors:
        raise errors[0]
