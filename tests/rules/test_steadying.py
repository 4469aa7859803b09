"""Batched KeRNL's centred and paced steps on a plain RNN, and the leaky start that goes with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from tests.catalog import flat

RATE, EPISODES = 0.01, 11


def make(cell, **rule):
    settings = {"optimizer": sk.SGD(RATE), "dtype": "float64", "seed": 1, "standardize": False}
    return sk.OnlineLearner(cell, 3, 2, rule=sk.KeRNL(**rule), **settings)


def batch(ticks):
    rng = np.random.default_rng(0)
    return rng.random((EPISODES, ticks, 3)), rng.normal(size=(EPISODES, 2))


def matrix(named):
    return np.column_stack([named[f"layer0.{part}"] for part in ("recurrent", "input", "bias")])


def mean_seen(weights, X):
    h, seen = np.zeros((len(X), len(weights))), []
    for x in X.swapaxes(0, 1):
        seen.append(np.column_stack([h, x, np.ones(len(X))]))
        h = np.tanh(seen[-1] @ weights.T)
    return np.mean(seen, axis=(0, 1))


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("pace", [False, True])
@pytest.mark.parametrize(("memory", "ticks"), [(40, 9), (4, 9), (1, 3)])
def test_the_step_is_a_plain_one_in_centred_coordinates(centre, pace, memory, ticks):
    learner, (X, Y) = make(sk.RNN(19, memory=memory), centre=centre, pace=pace), batch(ticks)
    before, gradient = matrix(learner.weights), matrix(sk.gradient(learner, X, Y)) / EPISODES
    centring = np.eye(before.shape[1])  # takes what the layer sees to the same less its mean
    centring[:-1, -1] = -mean_seen(before, X)[:-1] * centre
    span = min(1 / learner.gamma.min(), memory, ticks) if pace else 1
    learner.learn_batch(X, Y)
    assert_allclose(matrix(learner.weights), before - RATE / span * gradient @ centring.T @ centring, atol=1e-10)


@pytest.mark.parametrize(("cell", "literal"), [(sk.RNN(5), True), (sk.LSTM(5), False), (sk.GRU(5), False)], ids=repr)
def test_the_literal_form_and_gated_cells_take_plain_steps(cell, literal):
    learner, (X, Y) = make(cell, literal=literal), batch(9)
    expected = flat(learner.weights) - RATE * flat(sk.gradient(learner, X, Y)) / EPISODES
    learner.learn_batch(X, Y)
    assert_allclose(flat(learner.weights), expected, atol=1e-10)


def test_a_refused_or_unlabelled_batch_moves_nothing_and_leaves_nothing_behind():
    X, Y = batch(9)
    learner, other = (make(sk.RNN(5, "linear"), learn_beta=False, learn_gamma=False) for _ in range(2))
    with pytest.raises(sk.DivergenceError):
        learner.learn_batch(X * 1e100, Y)
    learner.learn_batch(X, None)
    for one in (learner, other):
        one.learn_batch(X, Y)
        one.run(X[0, :5], Y[:5])
    assert_array_equal(flat(learner.weights), flat(other.weights))


def test_gamma_starts_at_the_leaky_networks_own_decay():
    learner = make(sk.RNN(20, memory=200))
    own_weights, leak = np.diag(learner.weights["layer0.recurrent"]), -np.expm1(-learner.gamma)
    assert (abs(1 - own_weights - leak) < 0.25 * leak).all()
    assert_allclose([1 / learner.gamma.min(), 1 / learner.gamma.max()], [200, 0.3])


def test_an_irnn_starts_at_the_slowest_gamma_and_the_literal_form_at_random():
    irnn = sk.RNN(50, "relu", "identity", memory=30)
    assert_allclose(make(irnn).gamma, 1e-4)
    assert_array_equal(make(irnn).weights["layer0.recurrent"], np.eye(50))
    exponents = -np.log(make(irnn, literal=True).gamma) / np.log(30)
    assert 0 < exponents.min() < 0.2 < 1.8 < exponents.max() < 2


@pytest.mark.parametrize("units", [1, 2, 17, 100])
@pytest.mark.parametrize("memory", [1, 33, 1e4])
def test_the_leaky_start_is_stable_even_when_linear(units, memory):
    weights = make(sk.RNN(units, "linear", "leaky", memory=memory)).weights["layer0.recurrent"]
    assert abs(np.linalg.eigvals(weights)).max() < 1


@pytest.mark.learning
def test_defaults_solve_the_adding_problem_where_plain_steps_do_not():
    def error(rule):
        optimizer = sk.RMSprop(1e-3, clip=100)
        learner = sk.OnlineLearner(sk.RNN(100, memory=50), 2, 1, rule=rule, optimizer=optimizer, standardize=False)
        batches = sk.tasks.Adding(50).batches(8)
        return np.mean([learner.learn_batch(*next(batches)).losses for _ in range(5000)][-500:])

    assert error(sk.KeRNL()) < 0.008 < 0.03 < error(sk.KeRNL(centre=False, pace=False))
