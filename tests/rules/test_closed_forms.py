"""The compiled recursions equal their sums over the past, and the kernel's gradients equal finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamkernl as sk
from streamkernl.jit import next_key
from tests.catalog import rows
from tests.reference.network import Network
from tests.reference.rules import noise

cells = st.builds(lambda kind, units: kind(units), st.sampled_from([sk.RNN, sk.LSTM]), st.integers(1, 20))


def still(cell, inputs, seed, rule):
    """A learner whose weights do not move, and its NumPy copy."""
    learner = sk.OnlineLearner(cell, inputs, 2, rule=rule, optimizer=sk.Adam(0), dtype="float64", seed=seed)
    return learner, Network(learner)


def kernl_after(cell, inputs, ticks, seed, log_gamma):
    learner, network = still(cell, inputs, seed, sk.KeRNL(optimizer=sk.Adam(0), noise=1e-8))
    part, (X, Y) = learner._learner_state.rule.layers[0], rows(ticks, inputs, seed=seed)
    part.rule.log_gamma.value[...] = log_gamma.reshape(-1, cell.units, 1)
    learner.run(X, Y)
    return part, [network.tick(x, y)[0][0] for x, y in zip(X, Y, strict=True)]


@given(cells, st.integers(1, 5), st.integers(1, 30), st.integers(0, 999), st.floats(0.02, 5))
def test_kernl_trace_omega_and_gamma(cell, inputs, ticks, seed, fastest):
    gamma = fastest * np.random.default_rng(seed).uniform(0.01, 1, cell.units * len(cell.variables))
    part, past = kernl_after(cell, inputs, ticks, seed, np.log(gamma))
    lags = np.arange(ticks)[::-1, None]
    weights = np.exp(-gamma * lags)
    trace = sum(np.outer(w[tick.driven] * tick.slope, tick.seen) for w, tick in zip(weights, past, strict=True))
    assert_allclose(np.concatenate(np.array(part.traces.blocks[0].value)), trace, atol=1e-10)
    assert (part.norm_bound.ravel() >= np.linalg.norm(trace, axis=1) - 1e-10).all()

    keys = [next_key(next_key(next_key(seed, 0), t) & -2 | t & 1, 0) for t in range(ticks)]
    draws = np.array(
        [np.ravel([noise(next_key(key, v), cell.units) for v in range(len(cell.variables))]) for key in keys]
    )
    twin = part.rule.twin
    assert_allclose(twin.omega.ravel(), (weights * draws).sum(0), atol=1e-10)
    assert_allclose(twin.omega_by_gamma.ravel(), -(lags * weights * draws).sum(0), atol=1e-9)

    up, down = (kernl_after(cell, inputs, ticks, seed, np.log(gamma + h))[0].rule.twin.omega for h in (1e-6, -1e-6))
    assert_allclose(twin.omega_by_gamma, (up - down) / 2e-6, atol=1e-5, rtol=1e-6)


@given(cells, st.integers(1, 5), st.integers(1, 6), st.integers(1, 5), st.integers(0, 999))
def test_the_window_form_of_the_trace(cell, inputs, window, windows, seed):
    learner, network = still(cell, inputs, seed, sk.TracedBPTT(window))
    X, Y = rows(window * windows, inputs, seed=seed)
    learner.run(X, Y)
    past = [network.tick(x, y)[0][0] for x, y in zip(X, Y, strict=True)]
    decays = np.array([tick.own_decay(network.parameters[0])[tick.driven] for tick in past])
    trace = sum(np.outer(decays[t + 1 :].prod(0) * tick.slope, tick.seen) for t, tick in enumerate(past))
    assert_allclose(
        np.concatenate(np.array(learner._learner_state.rule.pasts[0].traces.blocks[0].value)), trace, atol=1e-10
    )


@pytest.mark.parametrize("cell", [sk.RNN(3), sk.LSTM(3)], ids=["rnn", "lstm"])
@pytest.mark.parametrize("cost", ["squared", "cosine"])
def test_the_gradients_of_beta_and_gamma(cell, cost):
    def after_the_rows(beta_change=0, log_gamma_change=0):
        # At a rate of zero, Adam's mean with next to no momentum is the last gradient.
        learner, _ = still(cell, 3, 0, sk.KeRNL(cost=cost, beta="xavier", optimizer=sk.Adam(0, momentum=1e-30)))
        fit = learner._learner_state.rule.layers[0].rule
        fit.beta.value[...] = np.array(fit.beta.value) + beta_change
        fit.log_gamma.value[...] = np.array(fit.log_gamma.value) + log_gamma_change
        learner.run(*rows(8))
        return fit, learner.beta @ fit.basis.ravel(), fit.twin.gap.ravel() / fit.twin.sigma

    def cost_of(**change):
        _, estimate, gap = after_the_rows(**change)
        if cost == "cosine":
            return -estimate @ gap / np.linalg.norm(estimate) / np.linalg.norm(gap)
        return ((estimate - gap) ** 2).sum() / 2 / (1 + (fit.basis**2).sum())

    fit = after_the_rows()[0]
    for name, parameter in (("beta_change", fit.beta), ("log_gamma_change", fit.log_gamma)):
        gradient = np.array(parameter.first_moment)
        nudges = 1e-6 * np.eye(gradient.size).reshape(-1, *gradient.shape)
        differences = [(cost_of(**{name: nudge}) - cost_of(**{name: -nudge})) / 2e-6 for nudge in nudges]
        assert_allclose(gradient.ravel(), differences, atol=1e-7)
