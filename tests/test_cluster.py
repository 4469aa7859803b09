"""Against real worker processes on this machine."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import streamkernl as sk
from streamkernl import cluster, continual, tasks
from streamkernl.parallel.executors import Jobs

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


def within_a_minute(call):
    """What `call` returns or raises. A call that hangs fails the test, and does not block the suite."""
    outcome = []

    def attempt():
        try:
            outcome.append(call())
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(60)
    assert outcome, "it hangs"
    return outcome[0]


@pytest.mark.parametrize("call", ["forecast", "compare"])
def test_a_client_that_is_closed_in_mid_run_is_an_error(call, tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "set_as_default": False}
    client = distributed.Client(n_workers=0, processes=False, **options)  # with no worker, every job stays pending

    def close():
        while not client.cluster.scheduler.tasks:
            time.sleep(0.01)
        client.close()

    closer = threading.Thread(target=close, daemon=True)
    closer.start()
    calls = {
        "forecast": lambda: forecast(SERIES, tmp_path, client),
        "compare": lambda: continual.compare(
            {"a": {"cell": sk.LSTM(4)}}, tasks.Teacher(), 99, seeds=6, executor=client
        ),
    }
    assert "6 of 6" in within_a_minute(calls[call]).__notes__[-1]
    closer.join()


def test_a_client_that_is_closed_while_results_arrive_is_an_error(client, tmp_path):
    second = distributed.Client(client.scheduler.address, set_as_default=False)

    def close():
        while len(list(tmp_path.glob("*.npz"))) < 4:
            time.sleep(0.01)
        second.close()

    closer = threading.Thread(target=close, daemon=True)
    closer.start()
    series = dict.fromkeys("abcd", np.sin(np.arange(200_000)))
    assert "4 of 4" in within_a_minute(lambda: forecast(series, tmp_path, second)).__notes__[-1]
    closer.join()


@pytest.mark.parametrize("as_executor", [False, True])
def test_a_result_that_cannot_be_unpickled_fails_its_job(client, as_executor):
    def job():
        return type("Unreadable", (), {"__reduce__": lambda self: (int, ("no number",))})()

    with Jobs(client.get_executor() if as_executor else client) as jobs:
        jobs.submit("only", job)
        _, future = within_a_minute(lambda: next(jobs.finished()))
    assert "no number" in str(future.exception())


def test_the_scheduler_needs_no_streamkernl(tmp_path):
    program = """
import asyncio, sys, distributed
sys.modules["streamkernl"] = None
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            address = scheduler.stdout.readline().strip()
            with distributed.Client(address, set_as_default=False) as client:

                async def start_worker():
                    return await distributed.Worker(address, host="127.0.0.1", dashboard_address="127.0.0.1:0")

                worker = client.sync(start_worker)
                outcome = within_a_minute(lambda: forecast({1: SERIES[1]}, tmp_path, client))
                client.sync(worker.close)
        finally:
            scheduler.kill()
    assert_same(outcome.forecasts[1], sk.Forecaster().run(SERIES[1]))


def test_series_that_fail_part_way_are_counted_once(client, tmp_path):
    series, short = dict.fromkeys("abcd", SERIES[1]), {"x": np.zeros(500)}
    with pytest.raises(ValueError, match="4 of 4 series failed"):
        forecast(series, tmp_path / "all", client, features=dict.fromkeys("abcd", short))
    with pytest.warns(RuntimeWarning, match="3 of 4 series failed"):
        outcome = forecast(series, tmp_path / "most", client, features=dict.fromkeys("abc", short))
    assert len(outcome.forecasts["a"].point) == 400


@pytest.mark.skipif(os.name != "posix", reason="it forks")
def test_a_folder_serves_one_call_until_its_process_dies(tmp_path, python):
    program = """
import os, sys, time
from streamkernl import cluster

class Stuck:
    def submit(self, job):
        if not os.fork():  # like a worker of a process pool, it outlives its parent
            print(os.getpid(), flush=True)
        time.sleep(600)

cluster.forecast({1: [1.0]}, "models", Stuck())
"""
    with python("-c", program, wait=False) as holder:
        worker = int(holder.stdout.readline())
        try:
            with pytest.raises(ValueError, match="another call is using"):
                forecast({1: SERIES[1]}, tmp_path / "models")
            holder.kill()
            holder.wait()
            assert forecast({1: SERIES[1]}, tmp_path / "models").first_rows == {1: 0}
        finally:
            holder.kill()
            os.kill(worker, signal.SIGKILL)


def test_a_bad_series_harms_no_other(tmp_path):
    with pytest.warns(RuntimeWarning, match="2 of 3 series failed"):
        outcome = forecast(
            {"bad": [1, np.inf], "short": [1, 2], 1: SERIES[1]}, tmp_path, features={"short": {"x": [1]}}
        )
    assert set(outcome.failures) == {"bad", "short"}
    assert_same(outcome.forecasts[1], sk.Forecaster().run(SERIES[1]))
