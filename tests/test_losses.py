"""A loss is a class, and one from outside the package works as ours do."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from tests.catalog import flat, rows

X, Y = rows(40)


@dataclass(frozen=True)
class Pinball(sk.Loss):
    level: float = 0.5

    def value(self, output, target):
        return np.maximum(self.level * (target - output), (self.level - 1) * (target - output))


@dataclass(frozen=True)
class Poisson(sk.Loss):
    target_range = (0, np.inf)

    def link(self, output):
        return np.exp(output)

    def value(self, output, target):
        return np.exp(output) - target * output


class Hinge(sk.Loss):
    def value(self, output, target):
        return np.maximum(1 - output * target, 0)


class Squared(sk.Loss):
    def value(self, output, target):
        return np.square(target - output)


@dataclass(frozen=True)
class Tube(sk.Loss):
    tolerance: float

    def value(self, output, target):
        return np.maximum(abs(output - target) - self.tolerance, 0)


class LogCosh(sk.Loss):
    def value(self, output, target):
        return np.log(np.cosh(output - target))


class OfLogarithms(Squared):
    def link(self, output):
        return np.exp(output)


def make(loss, outputs=2, **settings):
    return sk.OnlineLearner(sk.LSTM(5), 3, outputs, loss=loss, **settings)


def test_ones_own_squared_loss_equals_ours():
    assert_allclose(make(Squared()).run(X, Y).losses, make("squared").run(X, Y).losses, rtol=1e-4)


def test_only_a_loss_of_the_difference_lets_the_targets_be_standardized():
    losses = Pinball(0.9), sk.Huber(2), Poisson(), Hinge()
    assert [loss.allows_standardizing for loss in losses] == [True, True, False, False]


@pytest.mark.parametrize("loss", [Pinball(0.8), Poisson(), sk.Huber(0.3)], ids=repr)
def test_the_gradient_matches_finite_differences_and_the_loss_is_saved(loss, tmp_path):
    learner, targets = make(loss, dtype="float64"), abs(Y)
    learner.run(X, targets), learner.reset(), learner.save(tmp_path / "learner")
    for other in (sk.load(tmp_path / "learner"), pickle.loads(pickle.dumps(learner))):
        assert_array_equal(other.evaluate(X, targets).losses, learner.evaluate(X, targets).losses)
    found, bias, totals = sk.gradient(learner, X, targets)["readout.bias"], learner.weights["readout.bias"], []
    for step in (1e-7, -1e-7):
        learner.set_weights({"readout.bias": bias + step})
        totals.append(np.nansum(learner.evaluate(X, targets).losses))
    assert_allclose((totals[0] - totals[1]) / 2e-7, found.sum(), rtol=1e-5)


@pytest.mark.learning
def test_a_quantile_of_raw_values_and_a_rate_of_counts_are_learned():
    inputs, rng = rows(30_000)[0], np.random.default_rng(1)
    raw, rate = 1e6 + 1e3 * (inputs[:, 0] + rng.normal(size=30_000)), np.exp(1 + np.tanh(inputs[:, 0]))
    below = raw < make(Pinball(0.9), 1).run(inputs, raw).predictions[:, 0]
    assert abs(below[-10_000:].mean() - 0.9) < 0.02
    assert np.median(abs(make(Poisson(), 1).run(inputs, rng.poisson(rate)).predictions[:, 0] / rate - 1)[-5000:]) < 0.15


def test_only_a_power_of_the_error_has_no_units():
    assert [loss.has_units for loss in (Pinball(0.9), Squared(), Tube(100), LogCosh())] == [False, False, True, True]


@pytest.mark.learning
@pytest.mark.parametrize(("loss", "scale"), [(Tube(100), 3e3), (Tube(1e-6), 1e-4), (LogCosh(), 1e-9), (LogCosh(), 1e9)])
def test_the_constants_of_a_loss_are_in_the_callers_units(loss, scale):
    inputs = rows(20_000)[0]
    raw = scale * (30 + inputs[:, 0])
    errors = make(loss, 1).run(inputs, raw).predictions[:, 0] - raw
    assert np.mean(errors[-2000:] ** 2) < 0.05 * raw.var()


@pytest.mark.learning
def test_a_link_does_not_stop_the_targets_being_standardized():
    inputs = rows(5000)[0]
    logs = 11.5 + 0.01 * inputs[:, 0]
    errors = np.log(make(OfLogarithms(), 1).run(inputs, logs).predictions[:, 0]) - logs
    assert np.mean(errors[-1000:] ** 2) < 0.1 * logs.var()


def test_a_logarithm_of_exponentials_does_not_overflow():
    result = make(LogCosh(), 1, standardize=False).run(X[:1], [5000.0])
    assert_allclose(result.losses, 5000 - result.predictions[0] - np.log(2), rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda self, output, target: (output, target), "must return only the loss"),
        (lambda self, output, target: output * target < 0, "zero everywhere"),
    ],
)
def test_a_loss_that_could_not_teach_is_refused(value, message):
    with pytest.raises(TypeError, match=message):
        make(type("Faulty", (sk.Loss,), {"value": value})())
    with pytest.raises(TypeError, match=r"subclass of sk\.Loss"):
        make(value)


def test_a_target_out_of_range_is_refused():
    with pytest.raises(ValueError, match="from 0 to inf"):
        make(Poisson()).step(X[0], [1, -1])


def test_a_loss_that_is_not_a_number_is_an_error_and_not_a_missing_label():
    class Undefined(sk.Loss):
        def value(self, output, target):
            return np.log(target) * output

    learner = make(Undefined())
    with pytest.raises(sk.DivergenceError):
        learner.step(X[0], [-1, 1])
    assert np.isfinite(flat(learner.weights)).all()
