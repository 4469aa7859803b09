import copy
import multiprocessing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamkernl as sk
from tests.catalog import every_rule, flat, rows


def learners(count=5, **settings):
    return [
        sk.OnlineLearner(sk.LSTM(5, memory=3 + k), 3, 2, seed=k, **{"optimizer": sk.Adam(1e-3 * (k + 1)), **settings})
        for k in range(count)
    ]


def streams(count=5, ticks=37):
    X, Y = zip(*(rows(ticks, seed=k) for k in range(count)), strict=True)
    return np.array(X), np.array(Y)


def assert_as_alone(result, alone, X, Y):
    for k, learner in enumerate(alone):
        for ours, theirs in zip(result, learner.run(X[k], Y[k]), strict=True):
            assert_array_equal(ours[k], theirs)


@every_rule
@pytest.mark.parametrize("threads", [1, 3])
def test_streams_give_the_bits_of_lone_learners(rule, threads):
    alone, (X, Y) = learners(rule=rule), streams()
    fleet = sk.Fleet(alone, threads=threads)
    assert_as_alone(fleet.run(X, Y), alone, X, Y)
    t, predictions, losses = zip(*(fleet.step(X[:, k], Y[:, k]) for k in range(37)), strict=True)
    assert_array_equal(np.array(t).T, np.tile(np.arange(37, 74), (5, 1)))
    assert_as_alone((np.stack(predictions, 1), np.stack(losses, 1)), alone, X, Y)


def test_many_short_jobs_lose_no_stream():
    fleet, (X, Y) = sk.Fleet(learners(23), threads=4), streams(23, 1)
    for _ in range(3000):
        tick = fleet.step(X[:, 0], Y[:, 0])
    assert (tick.t == 2999).all()


def test_streams_may_differ_in_window():
    alone = [sk.OnlineLearner(sk.LSTM(5), 3, 2, rule=sk.TBPTT(window)) for window in (2, 7)]
    assert_as_alone(sk.Fleet(alone).run(*streams(2)), alone, *streams(2))


def test_a_skipped_tick_is_as_if_it_never_came():
    alone, (X, Y) = learners(), streams()
    fleet, active = sk.Fleet(alone), np.random.default_rng(0).random((5, 37)) < 0.6
    stepped = copy.deepcopy(fleet)
    X[~active] = np.inf
    result = fleet.run(X, Y, active=active)
    assert np.isnan(result.predictions[~active]).all() and np.isnan(result.losses[~active]).all()
    for k, learner in enumerate(alone):
        assert_array_equal(result.predictions[k, active[k]], learner.run(X[k, active[k]], Y[k, active[k]]).predictions)
    for t in range(37):
        assert_array_equal(stepped.step(X[:, t], Y[:, t], active=active[:, t]).prediction, result.predictions[:, t])


def test_reset_add_remove_and_take_out():
    alone, (X, Y) = learners(), streams()
    fleet = sk.Fleet(alone[:4])
    assert_as_alone(fleet.run(X[:4], Y[:4]), alone[:4], X, Y)
    fleet.reset(1)
    alone[1].reset()
    assert fleet.add(alone[4]) == 4
    removed, taken = fleet.remove(0), fleet[0]
    assert_array_equal(removed.run(X[0], Y[0]).losses, alone.pop(0).run(X[0], Y[0]).losses)
    result = fleet.run(X[:4], Y[:4])
    assert_as_alone(result, alone, X, Y)
    assert_as_alone(result, [taken], X, Y)


def test_save_and_load(tmp_path):
    fleet = sk.Fleet([*learners(2), *learners(3, rule=sk.TracedBPTT(5))])
    fleet.run(*streams())
    fleet.save(tmp_path / "fleet")
    assert_array_equal(sk.load(tmp_path / "fleet").run(*streams()).predictions, fleet.run(*streams()).predictions)


def test_a_bad_row_is_named_and_harms_no_stream():
    fleet, (X, Y) = sk.Fleet(learners()), streams()
    bad = X.copy()
    bad[3, 11, 1] = np.nan
    with pytest.raises(ValueError, match="X at stream 3, row 11"):
        fleet.run(bad, Y)
    with pytest.raises(ValueError, match="x at stream 3"):
        fleet.step(bad[:, 11], Y[:, 11])
    with pytest.raises(ValueError, match="each of the 5 streams"):
        fleet.run(X[:4], Y[:4])
    with pytest.raises(ValueError, match="active"):
        fleet.run(X, Y, active=[0, 2])
    assert_as_alone(fleet.run(X, Y), learners(), X, Y)


def test_one_stream_that_overflows_stops_alone():
    alone, (X, Y) = learners(), streams()
    Y[2, 25] = 1e30
    fleet = sk.Fleet(alone)
    with pytest.raises(sk.DivergenceError, match="stream 2 overflowed") as caught:
        fleet.run(X, Y)
    assert caught.value.streams == [2] and np.isnan(caught.value.result.predictions[2, 25:]).all()
    assert_as_alone(caught.value.result, alone[:2], X, Y)
    assert [learner.t for learner in fleet] == [37, 37, 25, 37, 37] and np.isfinite(flat(fleet[2].weights)).all()
    assert np.isfinite(fleet.run(X, None).predictions).all()


@pytest.mark.parametrize(
    ("other", "named"), [({"loss": "huber"}, "loss"), ({"rule": sk.KeRNL()}, "rule"), ({"dtype": "float64"}, "dtype")]
)
def test_learners_must_share_a_structure(other, named):
    with pytest.raises(ValueError, match=f"stream 1 has {named}"):
        sk.Fleet([*learners(1), *learners(1, **other)])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_fleet_runs_on():
    fleet, (X, Y), context = sk.Fleet(learners(), threads=2), streams(), multiprocessing.get_context("fork")
    fleet.run(X, Y)
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(fleet.run(X, Y).losses))
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert_array_equal(answers.get(), fleet.run(X, Y).losses)


def test_threads_work_on_after_the_main_one_has_ended(python):
    program = """
import threading, numpy as np, streamkernl as sk
learner = sk.OnlineLearner(sk.LSTM(64), 1, 1)
fleet, ones = sk.Fleet([learner] * 2, threads=2), np.ones((16, 50, 1))
def work():
    print(fleet.run(ones[:2], ones[:2]).losses.shape, learner.learn_batch(ones, ones[:, 0], threads=2).losses.shape)
work()
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
"""
    assert python("-c", program) == "(2, 50) (16,)\n" * 2


def test_no_more_threads_spin_than_a_quota_allows(python):
    program = """
import os, threading, numpy as np, streamkernl as sk
os.sched_getaffinity, os.cpu_count = lambda _: set(range(64)), lambda: 64  # a large host
from joblib.externals.loky.backend import context
context._cpu_count_cgroup = lambda _: 1
for threads in (None, 16):
    fleet = sk.Fleet([sk.OnlineLearner(sk.LSTM(2), 1, 1)] * 32, threads=threads)
    fleet.step(np.ones(32), np.ones(32))
    print(fleet.threads, threading.active_count())
"""
    assert python("-c", program).split() == ["1", "1", "16", "1"]
