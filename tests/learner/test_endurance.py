"""Short forms of what `perf/endurance.py` does at length."""

import tracemalloc

import numpy as np
import pytest

import streamkernl as sk
from tests.catalog import flat

main_rules = pytest.mark.parametrize("rule", [sk.KeRNL(), sk.TracedBPTT()], ids=["kernl", "default"])
X, Y = sk.tasks.DelayLine(n_inputs=2, delay=1).take(20_000)


@main_rules
@pytest.mark.parametrize("cell", [sk.LSTM(16), sk.GRU(16), sk.RNN(16), sk.RNN(16, "relu")], ids=repr)
@pytest.mark.parametrize(("x", "y"), [(1e12, 0), (0, 1e12), (1e12, -1e12)])
@pytest.mark.learning
def test_the_loss_comes_back_after_a_spike(rule, cell, x, y):
    learner, noisy = sk.OnlineLearner(cell, 2, 1, rule=rule), Y + np.random.default_rng(0).normal(0, 0.2, Y.shape)
    before = learner.run(X, noisy).losses[-5000:].mean()
    learner.step([x, x], y)
    assert learner.run(X, noisy).losses[-5000:].mean() < 1.5 * before


@main_rules
@pytest.mark.learning
def test_it_learns_again_after_a_long_silence_that_leaves_no_denormals(rule):
    learner = sk.OnlineLearner(sk.LSTM(16), 2, 1, rule=rule)
    before = learner.run(X, Y).losses[-5000:].mean()
    learner.run(np.zeros((500_000, 2)), np.zeros(500_000))
    moments = abs(
        flat(
            {
                path: array
                for path, array in learner._state().items()
                if path.endswith(("mean", "traces.blocks.0.value"))
            }
        )
    )
    assert not ((moments > 0) & (moments < np.finfo("f4").tiny)).any()
    assert learner.run(X, Y).losses[-5000:].mean() < max(2 * before, 0.01)
    assert np.float32(1e-38) / np.float32(100) > 0  # the caller's floating-point mode is back


@main_rules
def test_memory_is_flat(rule):
    learner = sk.OnlineLearner(sk.LSTM(16), 2, 1, rule=rule)
    learner.step(X[0], Y[0])
    size = learner.nbytes
    tracemalloc.start()
    for _ in learner.stream(zip(X, Y, strict=True)):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 and learner.nbytes == size


@main_rules
@pytest.mark.learning
def test_counters_pass_two_to_the_32(rule, tmp_path):
    learner = sk.OnlineLearner(sk.LSTM(16), 2, 1, rule=rule, optimizer=sk.Adam(3e-3))
    learner._learner_state.t = learner._learner_state.network.optimizer.updates = 2**32 - 5
    assert learner.run(X, Y).losses[-1000:].mean() < 0.1
    learner.save(tmp_path / "learner")
    assert sk.load(tmp_path / "learner").step(X[0]).t == 2**32 - 5 + len(X)
