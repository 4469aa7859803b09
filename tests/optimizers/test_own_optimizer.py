"""An optimizer from outside the package needs only its direction."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from streamkernl.jit import Setting, where
from tests.catalog import flat, rows


class LionState(sk.OptimizerState):
    keeps_first_moment = True
    momentum: Setting

    def direction(self, gradient, first, second):
        sign = where(0.9 * first + 0.1 * gradient > 0, 1.0, -1.0)
        return sign, self.momentum * first + (1 - self.momentum) * gradient, second


@dataclass(frozen=True)
class Lion(sk.Optimizer):
    """Chen et al. (2023). It steps even where the gradient is zero, which the padding of the rows must not."""

    momentum: float = 0.99

    def start(self, parameters, outputs):
        return LionState(self, parameters, momentum=self.momentum)


@pytest.mark.parametrize("rule", [sk.TBPTT(4), sk.EProp()], ids=repr)
def test_it_takes_its_own_steps_and_resumes(rule, tmp_path):
    def make(optimizer):
        return sk.OnlineLearner(sk.LSTM(5), 3, 2, rule=rule, optimizer=optimizer, dtype="float64", standardize=False)

    (X, Y), learner, ticks, mean = rows(40, gaps=False), make(Lion(0.01, 0.8)), rule.ticks_per_update(), 0
    for x, y in zip(X.reshape(-1, ticks, 3), Y.reshape(-1, ticks, 2), strict=True):
        clean = make(sk.SGD())
        clean.set_weights(learner.weights)
        gradient = flat(sk.gradient(clean, x, y)) / ticks
        expected = flat(learner.weights) - 0.01 * np.where(0.9 * mean + 0.1 * gradient > 0, 1, -1)
        mean = 0.8 * mean + 0.2 * gradient
        learner.run(x, y), learner.reset()
        assert_allclose(flat(learner.weights), expected, atol=1e-12)
    learner.save(tmp_path / "lion")
    assert_array_equal(sk.load(tmp_path / "lion").run(X, Y).losses, learner.run(X, Y).losses)
