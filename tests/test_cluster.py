"""Against real worker processes on this machine."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import streamkernl as sk
from streamkernl import cluster, continual, tasks

distributed = pytest.importorskip("distributed")
RNG = np.random.default_rng(0)
SERIES = {key: np.sin(np.arange(900) / 5) + RNG.normal(0, 0.1, 900) for key in ("a", "A", "../b", 1, "1", ("x", 2))}
SERIES["a"][[100, 499]] = np.nan


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


@pytest.fixture
def death(client, tmp_path):
    """Kills the worker that starts the third job, once. The file shows that it happened."""
    started, died = tmp_path / "started", tmp_path / "died"

    class Mortal(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and not died.exists():
                with started.open("a") as file:
                    file.write("x")
                if started.stat().st_size >= 3:
                    died.touch()
                    os.kill(os.getpid(), signal.SIGTERM)

    client.register_plugin(Mortal(), name="mortal")
    yield died
    client.wait_for_workers(2, timeout=60)


def forecast(series, folder, *executor, **options):
    return cluster.forecast(series, folder, *executor, **{"progress": False, "every": 200} | options)


def assert_same(found, expected, first=0):
    for part in ("point", "lower", "upper"):
        assert_array_equal(getattr(found, part), getattr(expected, part)[first:])


def test_a_comparison_survives_a_workers_death(client, death):
    arguments = {"small": {"cell": sk.LSTM(4)}, "large": {"cell": sk.LSTM(9)}}, tasks.SwitchingTeacher(2000), 20_000
    local = continual.compare(*arguments, seeds=3, progress=False)
    assert continual.compare(*arguments, seeds=3, progress=False, executor=client).table == local.table
    assert death.exists()


def test_series_survive_a_workers_death_and_resume(client, death, tmp_path):
    expected = {key: sk.Forecaster().run(values) for key, values in SERIES.items()}
    early = forecast({key: values[:500] for key, values in SERIES.items()}, tmp_path / "models", client)
    late = forecast(SERIES, tmp_path / "models", client)
    assert death.exists()
    assert list(late.forecasts) == list(SERIES)
    assert late.first_rows == dict.fromkeys(SERIES, 500)
    for key in SERIES:
        assert_array_equal(early.forecasts[key].point, expected[key].point[:500])
        assert_same(late.forecasts[key], expected[key], 500)
        assert sk.load(cluster.checkpoint_path(tmp_path / "models", key)).t == 900


def test_known_features_reach_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "MOST_IN_FLIGHT", 1)
    frame = pd.DataFrame({"p": SERIES[1], "q": SERIES["A"]})
    features = {"hour": np.arange(903) % 7, "kind": list("xyz") * 301}
    outcome = forecast(frame, tmp_path, forecaster=sk.Forecaster(3, known=True), features={"q": features})
    assert_same(outcome.forecasts["q"], sk.Forecaster(3, known=True).run(SERIES["A"], features))
    assert_same(outcome.forecasts["p"], sk.Forecaster(3, known=True).run(SERIES[1]))


def test_an_interrupt_loses_at_most_a_piece(tmp_path):
    class Interrupting(ThreadPoolExecutor):
        jobs = 0

        def submit(self, job):
            self.jobs += 1
            if self.jobs == 3:
                raise KeyboardInterrupt
            return super().submit(job)

    with Interrupting(1) as executor, pytest.raises(KeyboardInterrupt):
        forecast({"a": SERIES["a"]}, tmp_path, executor)
    assert_same(forecast({"a": SERIES["a"]}, tmp_path).forecasts["a"], sk.Forecaster().run(SERIES["a"]), 400)
    assert len(forecast({"a": SERIES["a"]}, tmp_path).forecasts["a"].point) == 0


@pytest.mark.parametrize("start", [490, 500])
def test_only_new_rows_need_be_given_if_their_place_is_said(tmp_path, start):
    values = SERIES["a"]
    forecast({"a": values[:500]}, tmp_path)
    for rows, options, message in [
        (values[500:], {}, "start=500"),
        (values[::-1], {}, "does not hold"),
        (values[501:], {"start": 501}, "starts at row 501"),
        (values, {"forecaster": sk.Forecaster(2)}, "another folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            forecast({"a": rows}, tmp_path, **options)
    outcome = forecast({"a": values[start:]}, tmp_path, start={"a": start})
    assert_same(outcome.forecasts["a"], sk.Forecaster().run(values), 500)


def test_a_bad_series_harms_no_other(tmp_path):
    with pytest.warns(RuntimeWarning, match="2 of 3 series failed"):
        outcome = forecast(
            {"bad": [1, np.inf], "short": [1, 2], 1: SERIES[1]}, tmp_path, features={"short": {"x": [1]}}
        )
    assert set(outcome.failures) == {"bad", "short"}
    assert_same(outcome.forecasts[1], sk.Forecaster().run(SERIES[1]))
