import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, linear_model, metrics, preprocessing, stream, time_series

from streamkernl.river import Classifier, Forecaster, Regressor

SEED = 0  # the bounds of the learning tests hold for seeds 0 to 9


@pytest.mark.parametrize("model", [Regressor(), Classifier(), Forecaster()], ids=str)
def test_rivers_own_checks_pass_with_none_skipped(model):
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_no_label_is_used_before_it_arrives():
    rng = np.random.default_rng(0)
    rows = [({"x": rng.normal()}, rng.normal()) for _ in range(300)]

    def predictions(rows):
        model, made = Regressor(), []
        for _, x, y in stream.simulate_qa(rows, None, 20):
            made.append(model.predict_one(x)) if y is None else model.learn_one(x, y)
        return made

    first, second = predictions(rows), predictions(rows[:200] + [(x, y + 5) for x, y in rows[200:]])
    assert first[:220] == second[:220] and first[221] != second[221]


@pytest.mark.parametrize("extra", ["again", "another before", "another after", "another instead", "a burst", "many"])
def test_asking_changes_nothing_while_labels_are_prompt(extra):
    rng, plain, asked = np.random.default_rng(SEED), Regressor(), Regressor()
    for t, (x, y) in enumerate(datasets.TrumpApproval().take(400)):
        other = {name: value + rng.normal() for name, value in x.items()}
        questions = {
            "again": [x, x],
            "another before": [other, x],
            "another after": [x, other],
            "another instead": [other],
            "many": [other, other, other, x],
        }
        for question in questions.get(extra, [other] * 50 * (t == 200) + [x]):
            assert asked.predict_one(question) == plain.predictor.predict(question)
        plain.learn_one(x, y)
        asked.learn_one(x, y)


@pytest.mark.learning
def test_it_beats_rivers_linear_models_on_raw_features():
    for data, ours, theirs, metric in [
        (datasets.TrumpApproval(), Regressor(seed=SEED), linear_model.LinearRegression(), metrics.MAE()),
        (datasets.ImageSegments(), Classifier(seed=SEED), linear_model.SoftmaxRegression(), metrics.Accuracy()),
    ]:
        peer = preprocessing.StandardScaler() | theirs
        mine, other = (evaluate.progressive_val_score(data, model, metric.clone()) for model in (ours, peer))
        assert mine.is_better_than(other)


@pytest.mark.learning
def test_features_may_have_any_name_and_hold_dates():
    model, start = Regressor(seed=SEED), datetime.datetime(2024, 1, 1)
    for hour in range(1000):
        moment = start + datetime.timedelta(hours=hour)
        model.learn_one({"at": moment, 1: 2.0, "1": "two", (0, 1): None}, 10.0 * (moment.hour == 8))
    assert model.predict_one({"at": moment.replace(hour=8)}) > 8 > 2 > model.predict_one({"at": moment})


@pytest.mark.learning
def test_the_forecaster_is_on_time_and_goes_past_its_horizon():
    model = Forecaster(horizon=3, seed=SEED)
    assert model.forecast(2) == [0.0, 0.0]
    for t in range(700):
        model.learn_one(t % 7)
    before = model.forecast(2)
    np.testing.assert_allclose(model.forecast(10), np.arange(10) % 7, atol=0.1)
    assert model.forecast(2) == before


@pytest.mark.learning
def test_the_forecaster_uses_future_features_when_it_is_given_them():
    model, prices = Forecaster(horizon=2, seed=SEED), np.random.default_rng(SEED).normal(size=600)
    for price in prices:
        model.learn_one(100 - 5 * price, {"price": price})
    np.testing.assert_allclose(model.forecast(3, [{"price": price} for price in (1, -2, 0)]), [95, 110, 100], atol=0.5)
    np.testing.assert_allclose(model.forecast(2), 100, atol=2)
    with pytest.raises(ValueError, match="xs"):
        model.forecast(3, [{}])


@pytest.mark.learning
def test_the_forecaster_works_in_rivers_evaluation_and_pipelines():
    scores = evaluate.evaluate if hasattr(evaluate, "evaluate") else time_series.evaluate
    errors = scores(datasets.AirlinePassengers(), Forecaster(seed=SEED), metrics.MAE(), horizon=3).get()
    assert max(errors) < 60
    piped = preprocessing.StandardScaler() | Forecaster(seed=SEED)
    for t in range(300):
        piped.learn_one({"phase": t % 4}, t % 4)
    np.testing.assert_allclose(piped.forecast(2, [{"phase": 0}, {"phase": 1}]), [0, 1], atol=0.2)


@pytest.mark.parametrize(("kind", "name"), [(Regressor, "units"), (Classifier, "max_classes"), (Forecaster, "horizon")])
def test_a_setting_cannot_be_assigned_but_a_clone_takes_it(kind, name):
    model = kind()
    with pytest.raises(AttributeError, match="clone"):
        setattr(model, name, 5)
    assert getattr(model.clone({name: 5}), name) == 5 != getattr(model.clone(include_attributes=True), name)


def test_a_row_of_a_frame_is_a_row():
    row, first, second = pd.DataFrame({"a": [1.5], "b": [True], "at": [pd.NaT]}).iloc[0], Regressor(), Regressor()
    first.learn_one(row, 1.0)
    second.learn_one({"a": 1.5, "b": True}, 1.0)
    assert pickle.dumps(first.predictor) == pickle.dumps(second.predictor)
