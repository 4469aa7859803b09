import pickle
import re
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamkernl import tasks

TASKS = [
    tasks.AnBn(),
    tasks.AnBn(5, symbols=True),
    tasks.DelayedRecall(7),
    tasks.Copy(3, delay=2),
    tasks.Adding(10),
    tasks.DelayLine(3, 2),
    tasks.DelayedBernoulli(),
    tasks.Teacher(3),
    tasks.SwitchingTeacher(3000, cycle=2),
]


@pytest.mark.parametrize("task", TASKS, ids=repr)
class TestEveryTask:
    @settings(max_examples=5, deadline=None, derandomize=True)
    @given(size=st.integers(50, 30_000))
    def test_is_the_same_however_it_is_cut(self, task, size):
        chunks = list(task.chunks(size, 20_000))
        assert all(len(x) == size for x, _ in chunks[:-1])
        for pieces, whole in zip(zip(*chunks, strict=True), task.take(20_000), strict=True):
            assert_array_equal(np.concatenate(pieces), whole)

    def test_pairs_are_the_rows_of_the_arrays(self, task):
        pairs = zip(*islice(task, 5000), strict=True)
        for rows, whole in zip(pairs, task.take(5000), strict=True):
            assert_array_equal(np.array(rows), whole)

    def test_follows_its_seed(self, task):
        inputs = task.take(500)[0]
        assert_array_equal(pickle.loads(pickle.dumps(task)).take(500)[0], inputs)
        assert not np.array_equal(task.reseeded(1).take(500)[0], inputs)

    def test_chance_is_the_loss_of_the_best_constant(self, task):
        targets = task.take(400_000)[1]
        if task.settings["loss"] == "squared":
            measured = np.nanvar(targets, axis=0).mean()
        elif task.settings["loss"] == "cross_entropy":
            shares = np.unique(targets[~np.isnan(targets)], return_counts=True)[1]
            measured = np.log(shares.sum()) - np.average(np.log(shares), weights=shares)
            assert len(shares) == task.settings["n_outputs"]
        else:
            measured = binary_entropy(targets.mean())
        assert measured == pytest.approx(task.chance, rel=0.02)
        assert task.floor < task.chance


def binary_entropy(p):
    return -sum(q * np.log(np.maximum(q, 1e-30)) for q in (p, 1 - p))


def test_anbn_balances_its_lines_and_an_ideal_counter_scores_the_floor():
    task = tasks.AnBn(symbols=True)
    symbols, targets = task.take(300_000)
    assert_array_equal(symbols[1:], targets[:-1])
    text = "".join("ab\n"[s] for s in symbols)
    trials = re.findall(r"(a+)\n(b+)\n", text)
    assert text.startswith("".join(f"{a}\n{'b' * len(a)}\n" for a, _ in trials))
    assert {len(a) for a, _ in trials} == set(range(1, 33))
    assert len(trials) * np.log(32) / len(text) == pytest.approx(task.floor, rel=0.02)
    assert task.floor / np.log(2) == pytest.approx(5 / 35)


def test_one_hot_rows_spell_the_same_symbols():
    assert_array_equal(tasks.Copy().take(99)[0], np.eye(4)[tasks.Copy(symbols=True).take(99)[0]])


def test_recall_labels_each_query_with_its_cue():
    symbols, targets = tasks.DelayedRecall(5, symbols=True).take(20_000)
    queries = np.flatnonzero(symbols == 8)
    cues = np.flatnonzero(symbols < 4)[: len(queries)]
    assert_array_equal(np.flatnonzero(~np.isnan(targets)), queries)
    assert_array_equal(targets[queries], symbols[cues])
    assert_array_equal(cues, [0, *(queries[:-1] + 1)])
    assert set(queries - cues) == set(range(5, 11))


def test_copy_asks_for_the_bits_after_the_marker():
    symbols, targets = (a.reshape(-1, 9) for a in tasks.Copy(3, delay=2, symbols=True).take(9000))
    assert_array_equal(targets[:, 6:], symbols[:, :3])
    assert np.isnan(targets[:, :6]).all()
    assert (symbols[:, 3:] == [2, 2, 3, 2, 2, 2]).all()


def test_adding_sums_two_marked_values_anywhere_in_the_episode():
    task = tasks.Adding(20)
    inputs, targets = task.episodes(2000)
    assert (inputs[..., 1].sum(axis=1) == 2).all()
    assert_allclose(inputs[..., 1].mean(axis=0), 0.1, atol=0.03)
    assert_allclose(inputs.prod(axis=2).sum(axis=1, keepdims=True), targets, rtol=1e-6)
    assert_array_equal(np.concatenate([x for x, _ in islice(task.batches(500), 4)]), inputs)


@pytest.mark.parametrize("delay", [0, 3, 5000])
def test_delay_line_looks_back_across_blocks(delay):
    task = tasks.DelayLine(delay=delay)
    inputs, targets = task.take(15_000)
    assert_allclose(targets[delay:], np.tanh(inputs[: len(inputs) - delay] @ task.mix), atol=1e-6)


def test_bernoulli_matches_its_published_levels():
    task = tasks.DelayedBernoulli()
    inputs, targets = task.take(100_000)
    assert_array_equal(targets[10:], 0.5 + 0.5 * inputs[4:-6] - 0.25 * inputs[:-10])
    assert binary_entropy(targets).mean() == pytest.approx(task.floor, abs=0.005)
    assert (task.floor, task.chance) == pytest.approx((0.4545, 0.6616), abs=1e-4)


def test_switching_teacher_changes_function_on_time_and_cycles():
    task = tasks.SwitchingTeacher(1500, cycle=3, seed=4)
    inputs, targets = task.take(9000)
    assert list(islice(task.phases(), 2, 4)) == [(3000, 4500, 2, True), (4500, 6000, 0, True)]
    for position in range(6):
        (near, far), hidden, readout = tasks.Teacher(position % 3, seed=4).network
        ticks = np.arange(max(5, 1500 * position), 1500 * (position + 1))
        expected = np.tanh(inputs[ticks - near] @ hidden[0] + inputs[ticks - far] @ hidden[1]) @ readout
        assert near != far
        assert_allclose(targets[ticks], expected, atol=1e-5)
    assert not np.allclose(task.teacher(0).network[1], task.teacher(1).network[1])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: tasks.DelayedRecall(0), "gap"),
        (lambda: tasks.Adding(1), "length"),
        (lambda: tasks.AnBn(seed=-1), "seed"),
        (lambda: tasks.DelayedBernoulli(4, 4), "far"),
        (lambda: tasks.SwitchingTeacher(2.5), "period"),
        (lambda: tasks.Copy().take(0), "ticks"),
        (lambda: tasks.Copy().chunks(0), "size"),
    ],
)
def test_a_bad_setting_is_refused_by_name(call, name):
    with pytest.raises(ValueError, match=name):
        call()
