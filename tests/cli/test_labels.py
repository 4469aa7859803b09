"""The task that `streamkernl learn` finds, and its measures."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamkernl as sk
from tests.cli.commands import parsed, piped, run


def learn(labels, *options):
    rows = "".join(f"{row % 7};{label}\n" for row, label in enumerate(labels))
    return run("learn", "-", "--target", "y", *options, stdin=f"x;y\n{rows}".encode())


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["0"] * 9000 + ["1", "0"], "classification into 2"),
        (["0.0", "1.0", "1", "0", "None"] * 20, "classification into 2"),
        (["-1", "+1"] * 40, "classification into 2"),
        (["1", "2", "2"], "classification into 2"),
        ([""] * 9000 + ["ok", "bad"], "classification into 2"),
        (["NA", "-", "True", "False"], "classification into 3"),
        (["1", "b", "c"], "classification into 3"),
        (["0"] * 9000 + ["1", "0", "0,4"], "regression"),
        (["0", "1", "1", "0", "3"], "regression"),
        ([""] * 200 + ["17", "18"], "regression"),
    ],
)
def test_the_labels_show_the_task(labels, task):
    result = learn(labels)
    assert (result.status, len(result.rows)) == (0, len(labels))
    assert f"\n  {task}" in result.err


@pytest.mark.parametrize(
    ("labels", "answered"),
    [
        (["0"] * 300, 0),
        ([""] * 300, 0),
        (["0", "1"] * 50 + ["2.5"], 100),
        (["", "1st", "2nd"], 1),
        (["pending", *(f"{k}.5" for k in range(20))], 10),
    ],
)
def test_doubt_about_the_task_is_refused_with_the_option_that_settles_it(labels, answered):
    result = learn(labels)
    assert (result.status, len(result.rows)) == (1, answered)
    assert "--task classification" in result.err and "--skip-bad-cells" not in result.err
    assert learn(labels, "--task", "classification").status == 0


def test_a_stray_word_among_codes_is_a_bad_cell():
    labels = ["0", "0", "oops", *"01" * 40]
    assert "line 4, column 2 (y): 'oops' is not a number" in learn(labels).err
    assert "classification into 2" in learn(labels, "--skip-bad-cells").err


def test_any_kind_of_space_is_a_space_unless_the_checkpoint_has_learned_otherwise(tmp_path):
    labels, saved = ["a b", "a\u00a0b", "a\u202fb"], tmp_path / "saved"
    learn(labels, "--checkpoint", saved)
    model = sk.load(saved)
    assert model.classes == ["a b"]
    del model.notes["plain_spaces"]  # as in a checkpoint of release 0.1
    model.save(saved)
    learn(labels, "--checkpoint", saved, "--rows-are", "new")
    assert sk.load(saved).classes == labels


def test_codes_keep_their_meaning_in_a_checkpoint(tmp_path):
    saving = ["--checkpoint", tmp_path / "saved", "--rows-are", "new"]
    learn(["0", "1"], *saving, "--max-classes", 3)
    assert learn(["0.0"] * 3, *saving).status == 0
    assert sk.load(tmp_path / "saved").classes == ["0", "1"]
    assert "taken for the classes 0 and 1, but this is 7" in learn(["7"], *saving).err
    assert learn(["7"], *saving, "--task", "classification").status == 0


@pytest.mark.learning
def test_a_rare_class_gets_measures_that_suit_it():
    x = np.random.default_rng(0).normal(size=20_000)
    result = piped("learn", pd.DataFrame({"x": x, "value": (x > 2.457).astype(int)}))
    answer = parsed(result)
    actual, predicted = answer.actual[1:], answer.prediction[1:]
    recall, precision = metrics.recall_score(actual, predicted), metrics.precision_score(actual, predicted)
    assert (
        f"'1', is {100 * answer.actual.mean():.3g}% of labels: recall {recall:.1%}, precision {precision:.1%}"
        in result.err
    )
    balanced = metrics.balanced_accuracy_score(answer.actual, answer.prediction.fillna(1 - answer.actual))
    assert f"balanced accuracy {balanced:.1%}" in result.err

    known = answer[answer.actual.duplicated()]
    log_loss = -np.log(
        known.probability.where(known.actual == known.prediction, 1 - known.probability).clip(1e-15)
    ).mean()
    base_rate = -np.log((answer.groupby("actual").cumcount() / np.arange(len(answer)))[known.index]).mean()
    assert f"log loss {log_loss:.4g}, against {base_rate:.4g} for the base rate" in result.err
    assert log_loss < 0.4 * base_rate
