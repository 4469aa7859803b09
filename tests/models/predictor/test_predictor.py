import numbers
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import streamkernl as sk
from streamkernl.checkpoint import rebuild
from streamkernl.engine.state import LearnerState
from streamkernl.models.blocks.columns import as_cells, as_number

SEED = 0  # the bounds of the learning tests hold for seeds 0 to 9


@numbers.Real.register
class OddNumber:
    def __float__(self):
        return 1.0

    def __le__(self, other):
        return True

    __ge__ = __le__


def rows_and_targets(task, ticks=400):
    rng = np.random.default_rng(0)
    rows = [{"a": rng.normal(), "kind": f"k{t // 90}"} | ({"b": t % 3} if t > 150 else {}) for t in range(ticks)]
    targets = [row["a"] * 3 if task == "regression" else f"{row['a'] > 0}{t // 170}" for t, row in enumerate(rows)]
    return rows, [None if t % 13 == 0 else target for t, target in enumerate(targets)]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_step_predict_run_and_a_loaded_copy_agree_exactly(task, tmp_path):
    rows, targets = rows_and_targets(task)
    bulk, single = sk.Predictor(task), sk.Predictor(task)
    table = bulk.run(rows, targets)
    for t, (row, target) in enumerate(zip(rows, targets, strict=True)):
        single.predict({"a": 9.0, "never": 1.0})
        asked, made = single.predict(row), single.step(row, target)
        if task == "classification":
            asked, made = ([probabilities.get(label, 0) for label in bulk.classes] for probabilities in (asked, made))
        np.testing.assert_array_equal(made, table[t])
        np.testing.assert_array_equal(asked, made)
        if t % 97 == 5:
            single.save(tmp_path / "p")
            single = sk.load(tmp_path / "p")
    assert pickle.dumps(single) == pickle.dumps(bulk)


def test_a_prediction_does_not_see_its_target():
    rows, targets = rows_and_targets("regression")
    first, second = (sk.Predictor().run(rows, [*targets[:-1], last]) for last in (0, 1e6))
    np.testing.assert_array_equal(first, second)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("law", "bound"),
    [(lambda x, z: 3 * x - z, 0.02), (lambda x, z: x * z, 0.2), (lambda x, z: np.roll(x, 3), 0.15)],
)
def test_it_learns_lines_curves_and_memories_in_any_units(law, bound):
    x, z = np.random.default_rng(SEED).normal(size=(2, 6000))
    target = law(x, z)
    predictions = sk.Predictor(seed=SEED).run({"x": 1e9 + x, "z": 1e-12 * z}, 1e6 * target + 5e8)
    assert np.abs((predictions - 5e8) / 1e6 - target)[4000:].mean() < bound * target.std()


@pytest.mark.learning
def test_a_late_class_is_learned():
    x = np.random.default_rng(SEED).uniform(0, 3, 3000)
    x[:2000] *= 2 / 3
    predictor = sk.Predictor("classification", SEED)
    probabilities = predictor.run({"x": x}, x.astype(int))
    np.testing.assert_allclose(probabilities[1:].sum(axis=1), 1)
    assert (probabilities[:2000, predictor.classes.index(2)] == 0).all()
    assert (np.array(predictor.classes)[probabilities.argmax(axis=1)] == x.astype(int))[2500:].mean() > 0.93


@pytest.mark.learning
def test_a_feature_that_is_left_out_when_zero_is_learned():
    words = np.random.default_rng(SEED).choice(["good", "bad", "fine"], 600)
    predictor = sk.Predictor("classification", SEED)
    predictor.run([{word: 1} for word in words], words == "bad")
    assert predictor.predict({"bad": 1})[True] > 0.9 > 0.1 > predictor.predict({"fine": 1})[True]


@pytest.mark.parametrize(
    ("task", "call", "message"),
    [
        ("regression", lambda p: p.step({"new": 1}, np.inf), "target at row 400"),
        ("regression", lambda p: p.step({"new": 1}, "3"), "must be a number"),
        ("regression", lambda p: p.run({"new": [1, 2]}, [1]), "feature 'new' has 2"),
        ("classification", lambda p: p.step({"a": np.inf}, "fresh"), "feature 'a'"),
        ("classification", lambda p: p.step({}, [1]), "target at row 400"),
        ("classification", lambda p: p.run({}, ["p", "q"]), "max_classes=7"),
        ("classification", lambda p: p.run({"a": ["text"]}, ["fresh"]), "numeric so far"),
        ("classification", lambda p: p.run({}, "pq"), "must be a sequence"),
        ("classification", lambda p: p.run({}, pd.DataFrame({"p": ["True0"], "q": ["True0"]})), "one item in each"),
        ("classification", lambda p: p.step({"new": 1}, OddNumber()), "OddNumber, which a checkpoint cannot hold"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(task, call, message):
    predictor = sk.Predictor(task, max_classes=7)
    predictor.run(*rows_and_targets(task))
    before = pickle.dumps(predictor)
    with pytest.raises(ValueError, match=message):
        call(predictor)
    assert pickle.dumps(predictor) == before


@pytest.mark.parametrize(
    ("task", "classes", "message"), [("classification", "spam", "not a string"), ("regression", [0, 1], "no effect")]
)
def test_classes_that_cannot_be_meant_are_refused(task, classes, message):
    with pytest.raises(ValueError, match=message):
        sk.Predictor(task, classes=classes)


def test_a_frame_of_one_column_gives_its_values_as_labels():
    frame, predictor = pd.DataFrame({"label": ["b", None, "a"]}), sk.Predictor("classification")
    predictor.run({}, frame)
    assert predictor.classes == sk.Predictor("classification", classes=frame).classes == ["b", "a"]


def test_exact_numbers_stay_the_same_classes_through_a_checkpoint(tmp_path):
    labels, predictor = [Decimal("0.1"), 0.1, Fraction(1, 3), "0.1", 2**70, True], sk.Predictor("classification")
    predictor.run({}, labels)
    predictor.save(tmp_path / "p")
    loaded = sk.load(tmp_path / "p")
    loaded.run({}, labels)
    assert [(type(label), label) for label in loaded.classes] == [(type(label), label) for label in labels]


@pytest.mark.parametrize("missing", [pd.NaT, pd.NA, np.datetime64("NaT", "s"), np.timedelta64("NaT", "s")], ids=repr)
def test_each_way_to_say_missing_is_the_same_as_none(missing):
    def trained(gap):
        predictor, forecaster = sk.Predictor(), sk.Forecaster()
        for value in (1.0, gap, 3.0):
            predictor.step({"a": value}, value)
            forecaster.update(value, {"a": value})
        predictor.run({"a": [gap, 2.0], "b": np.array([gap, gap])}, [1.0, gap])
        forecaster.run([1.0, gap], {"a": [gap, 2.0], "b": np.array([gap, gap])})
        return pickle.dumps(predictor), pickle.dumps(forecaster)

    assert trained(missing) == trained(None)


def test_the_rows_of_a_frame_with_a_bool_column_are_features():
    frame = pd.DataFrame({"a": [1.5, 2.0, 0.5], "b": [True, False, True]})
    rows, targets = [frame.iloc[t] for t in range(3)], [1.0, 5.0, 2.0]
    expected, predictor, forecaster = sk.Predictor().run(frame, targets), sk.Predictor(), sk.Forecaster()
    np.testing.assert_array_equal(sk.Predictor().run(rows, targets), expected)
    np.testing.assert_array_equal(list(map(predictor.step, rows, targets)), expected)
    points = [forecast.point for forecast in map(forecaster.update, targets, rows)]
    np.testing.assert_array_equal(points, sk.Forecaster().run(targets, frame).point)


def test_compiled_code_never_reads_the_callers_array():
    values = np.arange(5.0)
    assert not np.shares_memory(as_cells(values, "targets", as_number), values)


@pytest.mark.parametrize("history", ["never late", "caught up", "overtaken by run", "loaded"])
def test_onward_is_the_same_as_predict_with_no_label_outstanding(history):
    predictor, (rows, targets) = sk.Predictor(), rows_and_targets("regression")
    predictor.run(rows[:355], targets[:355])
    if history != "never late":
        for row in rows[355:361]:  # the last of them brings a new category
            predictor.predict(row, onward=True)
        predictor = pickle.loads(pickle.dumps(predictor)) if history == "loaded" else predictor
        stop = 400 if history == "overtaken by run" else 361
        predictor.run(rows[355:stop], targets[355:stop])
    assert predictor.predict({"a": 1.0}) == predictor.predict({"a": 1.0}, onward=True)


@pytest.mark.learning
@pytest.mark.parametrize("start", ["with the delay", "in mid-delay", "from format 1"])
def test_onward_keeps_the_memory_while_labels_are_late(start, monkeypatch):
    x, predictor, errors = np.random.default_rng(SEED).normal(size=3200), sk.Predictor(seed=SEED), []
    predictor.run({"x": x[:3000]}, np.roll(x, 2)[:3000])
    for t in range(3010 if start == "in mid-delay" else 3000, 3200):
        errors.append(abs(predictor.predict({"x": x[t]}, onward=True) - x[t - 2]))
        if t >= 3010:
            predictor.step({"x": x[t - 10]}, x[t - 12])
        if t == 3050 and start == "from format 1":
            monkeypatch.setattr(LearnerState, "migrate", lambda *_: None)  # its weights are in blocks already
            kind, arguments, arrays, _ = predictor.__reduce__()[1]
            old = {"columns", "notes", *(path for path, _, _ in predictor._core.saved(version=1))}
            predictor = rebuild(kind, arguments, {path: arrays[path] for path in old})
    assert np.mean(errors[20:]) < 0.15  # 1.1 from a stale state


def test_a_state_that_the_caller_keeps_predicts_as_onward_does_and_changes_nothing():
    predictor, (rows, targets) = sk.Predictor(), rows_and_targets("regression")
    predictor.run(rows[:380], targets[:380])
    before, state = pickle.dumps(predictor), None
    onward = pickle.loads(before)
    for row in rows[380:]:
        prediction, state = predictor.predict_from(state, row)
        assert prediction == onward.predict(row, onward=True)
    assert prediction != predictor.predict(rows[-1])
    assert pickle.dumps(predictor) == before
