import pickle

import numpy as np
import pytest

import streamkernl as sk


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
            asked, made = ([chances.get(label, 0) for label in bulk.classes] for chances in (asked, made))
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


@pytest.mark.parametrize(
    ("law", "bound"),
    [(lambda x, z: 3 * x - z, 0.02), (lambda x, z: x * z, 0.2), (lambda x, z: np.roll(x, 3), 0.15)],
)
def test_it_learns_lines_curves_and_memories_in_any_units(law, bound):
    x, z = np.random.default_rng(0).normal(size=(2, 6000))
    target = law(x, z)
    predictions = sk.Predictor().run({"x": 1e9 + x, "z": 1e-12 * z}, 1e6 * target + 5e8)
    assert np.abs((predictions - 5e8) / 1e6 - target)[4000:].mean() < bound * target.std()


def test_a_late_class_is_learned():
    x = np.random.default_rng(0).uniform(0, 3, 3000)
    x[:2000] *= 2 / 3
    predictor = sk.Predictor("classification")
    chances = predictor.run({"x": x}, x.astype(int))
    np.testing.assert_allclose(chances[1:].sum(axis=1), 1)
    assert (chances[:2000, predictor.classes.index(2)] == 0).all()
    assert (np.array(predictor.classes)[chances.argmax(axis=1)] == x.astype(int))[2500:].mean() > 0.93


def test_a_feature_that_is_left_out_when_zero_is_learned():
    words = np.random.default_rng(0).choice(["good", "bad", "fine"], 600)
    predictor = sk.Predictor("classification")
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
    ],
)
def test_bad_input_is_refused_and_changes_nothing(task, call, message):
    predictor = sk.Predictor(task, max_classes=7)
    predictor.run(*rows_and_targets(task))
    before = pickle.dumps(predictor)
    with pytest.raises(ValueError, match=message):
        call(predictor)
    assert pickle.dumps(predictor) == before
