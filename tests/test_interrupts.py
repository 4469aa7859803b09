"""An interrupt at any line leaves a model whole or unchanged, and no caller can send compiled code out of bounds."""

import io

import numpy as np
import pytest

import streamkernl as sk
from streamkernl.engine.ticks import LEARN
from tests.catalog import flat, rows
from tests.interrupts import assert_whole_or_unchanged

X, Y = rows(30, gaps=False)
EPISODES = 300 + X.reshape(10, 3, 3)
NEW_WEIGHTS = sk.OnlineLearner(sk.RNN(3), 3, 2, seed=9).weights


def learner(rule=None, ticks=7, **settings):
    made = sk.OnlineLearner(sk.RNN(3), 3, 2, rule=rule, **settings)
    made.run(X[:ticks], Y[:ticks])
    return made


def overflow(model):
    with pytest.raises(sk.DivergenceError):
        model.step(X[0], [1e30, 0])


@pytest.mark.parametrize("rule", [sk.TracedBPTT(), sk.KeRNL()], ids=["default", "kernl"])
@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.step(X[8], Y[8]),
        lambda model: model.run(X, Y),
        lambda model: (model.predict(X[0]), model.evaluate(X, Y), model.weights, sk.gradient(model, X, Y)),
        lambda model: model.reset(),
        lambda model: model.set_weights(NEW_WEIGHTS),
        lambda model: model.learn_batch(EPISODES - 300, Y[:10]),
        lambda model: model.learn_batch(EPISODES, Y[:10]),
        overflow,
    ],
    ids=["step", "run", "looking", "reset", "set_weights", "batch", "batch on a new scale", "overflow"],
)
def test_a_learner(rule, call):
    def go_on(model):
        model.run(X, Y), model.learn_batch(EPISODES, Y[:10])

    assert_whole_or_unchanged(lambda: learner(rule), call, then=go_on)


@pytest.mark.parametrize(
    "call", [lambda late: late.step(X[9]), lambda late: late.label(8, Y[0]), lambda late: late.flush()]
)
def test_late_labels(call):
    def make():
        late = sk.LateLabels(learner(), 2)
        for x in X[:3]:
            late.step(x)
        late.label(9, Y[1])
        return late

    assert_whole_or_unchanged(make, call, then=lambda late: (late.step(X[0]), late.flush()))


@pytest.mark.parametrize(
    "call",
    [
        lambda fleet: fleet.step(X[:2], Y[:2]),
        lambda fleet: fleet.run([X, X], [Y, -Y]),
        lambda fleet: fleet.reset(),
        lambda fleet: fleet.add(fleet._members[0]),
        lambda fleet: fleet.remove(0),
        lambda fleet: fleet.to("cpu"),
    ],
    ids=["step", "run", "reset", "add", "remove", "to"],
)
def test_a_fleet(call):
    def make():
        fleet = sk.Fleet([learner(), learner(seed=1)], threads=1)
        fleet.step(X[:2], Y[:2])
        return fleet

    assert_whole_or_unchanged(make, call, then=lambda fleet: fleet.step(X[: len(fleet)], Y[: len(fleet)]))


def test_a_text_model():
    def make():
        model = sk.TextModel(sk.LSTM(2))
        list(model.learn_file(io.BytesIO(b"ab")))
        return model

    assert_whole_or_unchanged(make, lambda model: model.learn(b"xyz"), then=lambda model: model.learn(b"z"))
    assert_whole_or_unchanged(make, lambda model: list(model.learn_file(io.BytesIO(b"abcd"))))


@pytest.mark.parametrize("junk", [1e9, -1e9, 3e38, np.nan, np.inf, 3.0])
def test_rows_that_are_overwritten_after_their_check_stay_in_bounds(junk):
    def after(junk):
        model = sk.OnlineLearner(sk.LSTM(4), 3, 3, loss="cross_entropy", symbols=True)
        symbols, classes = np.zeros((2, 40, 1), "f4")
        feed, batch = model._checked_rows(symbols, classes), model._checked_batch(symbols[None], classes[:1])
        symbols[:], classes[:] = junk, np.nan_to_num(junk, posinf=np.inf)  # as another thread might
        model._run_all(feed, LEARN), model._batcher.learn(batch, 1)
        return flat(model._state())

    np.testing.assert_array_equal(after(junk), after(2.0 if junk > 0 else 0.0))
