"""An optimizer from outside the package needs only its direction."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from streamkernl.jit import Setting
from tests.catalog import flat, rows


class LionState(sk.OptimizerState):
    momentum: Setting

    def direction(self, gradient, first, second):
        sign = np.where(0.9 * first + 0.1 * gradient > 0, 1.0, -1.0)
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


def optimizer_with(**methods):
    state = type("State", (sk.OptimizerState,), methods)
    return type("Own", (sk.Optimizer,), {"start": lambda self, parameters, outputs: state(self, parameters)})(0.01)


def test_the_moments_that_it_reads_are_kept():
    def adagrad(self, gradient, first, second):
        second = second + gradient**2
        return gradient / (np.sqrt(second) + 1e-8) * (1 - 0.5**self.updates), first, second

    optimizer, squares = optimizer_with(direction=adagrad), 0
    learner = sk.OnlineLearner(sk.RNN(2), 3, 2, rule=sk.EProp(), optimizer=optimizer, standardize=False)
    for t, (x, y) in enumerate(zip(*rows(10, gaps=False), strict=True), 1):
        before = learner.weights["readout.bias"]
        gradient = learner.step(x, y).prediction - y
        squares += gradient**2
        expected = before - 0.01 * gradient / np.sqrt(squares) * (1 - 0.5**t)
        assert_allclose(learner.weights["readout.bias"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({}, "must define direction"),
        ({"direction": lambda self, gradient, first, second: gradient}, "new first and second moments"),
        ({"direction": lambda self, gradient, first, second: 1 if gradient > 0 else -1}, "use np.where"),
    ],
)
def test_a_direction_that_cannot_be_compiled_gets_a_short_message(methods, message):
    with pytest.raises((TypeError, NotImplementedError), match=message) as caught:
        sk.OnlineLearner(sk.RNN(2), 3, 2, optimizer=optimizer_with(**methods))
    assert len(str(caught.value)) < 240


def test_a_subclass_is_traced_with_its_own_constants():
    def start(kind):
        return kind(sk.SGD(), sk.OnlineLearner(sk.RNN(2), 1, 1)._learner_state.network.optimizer.parameters)

    class Plain(sk.OptimizerState):
        factor = 2

        def direction(self, gradient, first, second):
            return self.factor * gradient, first, second

    class Bolder(Plain):
        factor = 3

    assert [start(kind).direction(1.0, 0.0, 0.0)[0] for kind in (Plain, Bolder)] == [2, 3]


def test_a_class_that_is_defined_again_is_compiled_again():
    for factor in (2, 3):
        optimizer = optimizer_with(
            direction=lambda self, gradient, *moments, k=factor: (k * np.sign(gradient), *moments)
        )
        learner = sk.OnlineLearner(sk.RNN(2), 1, 1, rule=sk.EProp(), optimizer=optimizer, standardize=False)
        learner.step(1.0, 5.0)
        assert_allclose(learner.weights["readout.bias"], 0.01 * factor, rtol=1e-6)
