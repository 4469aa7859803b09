import pickle
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from streamkernl import continual, tasks
from streamkernl.continual import history
from streamkernl.continual.intervals import mean_interval, student_quantile
from streamkernl.continual.recovery import Recovery
from tests.catalog import flat

cuts = st.lists(st.integers(0, 3000), max_size=6).map(sorted)
seeded = settings(max_examples=40, deadline=None, derandomize=True)


@seeded
@given(length=st.integers(1, 3000), points=st.integers(2, 50), cuts=cuts)
def test_a_curve_holds_the_means_of_its_bins(length, points, cuts):
    values = np.random.default_rng(length).normal(size=length)
    values[values > 1] = np.nan
    curve = continual.Curve(points)
    for piece in np.split(values, cuts):
        curve.add(piece)
    bins = np.split(np.ma.masked_invalid(values), range(curve.width, length, curve.width))
    assert len(bins) <= points + 1
    assert_allclose(curve.means, [piece.mean() if piece.count() else np.nan for piece in bins], atol=1e-12)
    assert_allclose(curve.coarsened(2).mean(), curve.mean())


def test_a_curve_gives_the_mean_of_a_stretch():
    curve = continual.Curve().add(np.arange(1000))
    assert (curve.mean(), curve.mean(0.9), curve.mean(0, 0.1)) == (499.5, 949.5, 49.5)
    assert np.isnan(continual.Curve().mean())


@seeded
@given(cuts=cuts, level=st.sampled_from([None, 1.25]))
def test_recovery_counts_ticks_until_the_labelled_loss_is_low(cuts, level):
    recovery, after = Recovery(level), np.where(np.arange(3000) < 700, 50.0, 1.0)
    after[1::2] = np.nan
    recovery.add(np.ones(2000))
    recovery.switch()
    for piece in np.split(after, cuts):
        recovery.add(piece)
    assert recovery.ticks == 700


def test_intervals_match_the_t_table():
    assert_allclose([student_quantile(n) for n in (1, 2, 4, 30, 1000)], [12.706, 4.303, 2.776, 2.042, 1.962], atol=1e-3)
    mean, low, high = mean_interval([[1, 5], [2, np.nan], [3, np.nan]])
    assert_allclose([mean, low, high], [[2, 5], [-0.484, np.nan], [4.484, np.nan]], atol=1e-3)


def test_health_counts_saturated_and_dormant_units():
    learner = sk.OnlineLearner(sk.LSTM(4), 1, 1)
    weights = {name: 0 * array for name, array in learner.weights.items()}
    bias, inputs = weights["layer0.bias"].reshape(4, 4), weights["layer0.input"].reshape(4, 4)
    bias[:, 0] = 30  # every gate of unit 0 is wide open, so its cell runs away
    inputs[2, 2:] = 1  # unit 1 hears nothing, and the last two follow the input
    learner.set_weights(weights)
    found = continual.health(learner, np.random.default_rng(0).normal(size=(5000, 1)))
    assert (found.saturated, found.dormant) == pytest.approx((0.25, 0.5), abs=0.001)
    assert found.weight_norm == pytest.approx(np.sqrt(4 * 900 + 2))
    assert learner.t == 0


def test_time_scales_are_kernls_alone():
    learner = sk.OnlineLearner(sk.LSTM(4), 1, 1, rule=sk.KeRNL())
    assert_allclose(continual.time_scales(learner) * learner.gamma, 1, rtol=1e-6)
    with pytest.raises(ValueError, match="KeRNL"):
        continual.time_scales(sk.OnlineLearner(sk.LSTM(4), 1, 1))


def signed(sign, seed):
    inputs = np.random.default_rng(seed).normal(size=(20_000, 1))
    return continual.Recorded(inputs, sign * inputs)


def test_measuring_changes_nothing_however_the_run_is_cut():
    stream = continual.Cycle([tasks.Teacher(0), tasks.Teacher(1)], 3001)
    plain, whole, cut = (sk.OnlineLearner(sk.LSTM(8), **stream.settings) for _ in range(3))
    losses = plain.run(*stream.take(20_000)).losses
    expected, monitor = continual.Monitor(whole, stream).run(20_000), continual.Monitor(cut, stream)
    for ticks in (2, 6499, 0, 13_499):
        found = monitor.run(ticks)
    assert_array_equal(flat(cut.weights), flat(plain.weights))
    assert_allclose(found.visits, expected.visits)
    assert_allclose([visit.loss for visit in found.visits], losses[:18_006].reshape(6, -1).mean(axis=1), rtol=1e-5)
    assert [visit.start for visit in found.visits[1:3]] == [3001, 6002]
    assert found.switches == [3001 * k for k in range(1, 7)]
    assert [sample.tick for sample in found.health] == [0, 8192, 16_384, 20_000]


@pytest.mark.learning
@pytest.mark.parametrize(("sign", "forgetting"), [(-1, 4), (1, 0)])
def test_forgetting_is_the_rise_in_loss_while_a_task_was_away(sign, forgetting):
    task = signed(1, 0)
    stream = continual.Chain([task, signed(sign, 1), task], 8000)
    result = continual.Monitor(sk.OnlineLearner(sk.LSTM(8), 1, 1), stream, level=0.1).run(10**12)
    first, _, again = result.visits
    assert np.isnan([first.recovery, first.forgetting, first.relearning]).all()
    assert again.forgetting == pytest.approx(forgetting, rel=0.3, abs=0.05)
    assert again.relearning == again.loss / first.loss
    assert (again.recovery > 0) == (sign < 0)
    assert result.summary()["forgetting"] == again.forgetting


@pytest.mark.parametrize("kind", [continual.Chain, continual.Cycle])
def test_equal_parts_that_were_built_twice_are_one_task(kind):
    def summary(*parts):
        return continual.Monitor(sk.OnlineLearner(sk.LSTM(8), 1, 1), kind(parts, 500)).run(1500).summary()

    task, other = signed(1, 0), signed(-1, 1)
    assert summary(signed(1, 0), other, signed(1, 0))["forgetting"] == summary(task, other, task)["forgetting"]


def test_a_learner_that_never_recovers_is_charged_the_whole_phase():
    learner = sk.OnlineLearner(sk.LSTM(8), 6, 1)
    assert continual.Monitor(learner, tasks.SwitchingTeacher(500), level=0).run(1700).summary()["recovery"] == 500


def test_a_live_source_is_not_read_ahead():
    clock = count()
    continual.Monitor(sk.OnlineLearner(sk.LSTM(8), 1, 1), ((t % 2, None) for t in clock)).run(10)
    assert next(clock) == 10


def test_the_history_stops_growing(monkeypatch):
    monkeypatch.setattr(history, "KEPT_VISITS", 20)
    monitor = continual.Monitor(sk.OnlineLearner(sk.LSTM(4), 6, 1), tasks.SwitchingTeacher(5000, cycle=3))
    early = len(pickle.dumps(monitor.run(262_144)))
    assert len(pickle.dumps(monitor.run(1_000_000))) < early + 100
    assert monitor.history.summary()["recovery"] != np.mean([visit.recovery for visit in monitor.history.visits])
