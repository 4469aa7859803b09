import pickle
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from tests.catalog import every_rule, flat, rows

X, Y = rows(60)


def make(max_delay=8, **settings):
    return sk.LateLabels(sk.OnlineLearner(sk.LSTM(5), 3, 2, **settings), max_delay)


def feed(late, arrivals, ticks):
    """Returns the predictions, and the ticks that labels gave back."""
    predictions, scored = [], []
    for t in ticks:
        predictions.append(late.step(X[t]).prediction)
        scored += [late.label(int(due), Y[due]) for due in np.flatnonzero(arrivals == t)]
    return np.array(predictions), scored


@every_rule
def test_labels_in_any_order_teach_what_prompt_ones_would(rule):
    late, prompt = make(rule=rule), make(rule=rule).learner
    arrivals = np.arange(60) + np.random.default_rng(0).integers(0, 9, 60)
    arrivals[::7] = 999  # these never come
    predictions, scored = feed(late, arrivals, range(60))
    late.flush()
    prompt.run(X, np.where(arrivals[:, None] < 60, Y, np.nan))
    assert_array_equal(flat(late.learner.weights), flat(prompt.weights))
    for tick in (tick for tick in scored if not np.isnan(tick.loss)):
        assert_array_equal(tick.prediction, predictions[tick.t])
        assert_allclose(tick.loss, np.nanmean((tick.prediction - Y[tick.t]) ** 2), rtol=1e-5)


def test_without_delay_it_predicts_as_the_learner_does():
    assert_array_equal(feed(make(0), np.arange(60), range(60))[0], make().learner.run(X, Y).predictions)


@pytest.mark.parametrize("cell", [sk.LSTM(5), [sk.GRU(20), sk.LSTM(3)]], ids=["one layer", "unlike layers"])
def test_predictions_use_every_input_while_labels_are_awaited(cell):
    late, plain = sk.LateLabels(sk.OnlineLearner(cell, 3, 2), 8), sk.OnlineLearner(cell, 3, 2)
    assert_allclose(feed(late, np.full(60, -1), range(60))[0], plain.run(X).predictions, atol=1e-6)


def test_it_resumes_with_its_waiting_ticks_in_bounded_memory(tmp_path):
    late, arrivals = make(), np.arange(60) + 5
    feed(late, arrivals, range(23))
    late.save(tmp_path / "late")
    size = len(pickle.dumps(late))
    assert_array_equal(*(feed(one, arrivals, range(23, 60))[0] for one in (sk.load(tmp_path / "late"), late)))
    assert len(pickle.dumps(late)) == size


def test_an_interrupt_drops_no_tick(monkeypatch):
    late = make()
    late.step(X[0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(late.learner, "step", lambda *_: signal.default_int_handler(2, None))
        late.flush()
    assert late.learner.t == 0


def test_refusals():
    late = make(2)
    for x in X[:5]:
        late.step(x)
    late.label(3, Y[0])
    before = pickle.dumps(late)
    for t, y, message in [(5, Y[0], "not come"), (1, Y[0], "waited"), (3, Y[0], "had its"), (4, [np.inf, 0], "row 4")]:
        with pytest.raises(ValueError, match=message):
            late.label(t, y)
    with pytest.raises(ValueError, match="x at row 5"):
        late.step([np.nan, 0, 0])
    assert pickle.dumps(late) == before
