import csv
import multiprocessing
import sys
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamkernl as sk
from streamkernl import continual, tasks
from streamkernl.continual import comparing, fingerprints

SETTINGS = {"default": {}, "no renewal": {"optimizer": sk.Plastic(renewal=0)}}
STREAM = continual.Cycle([tasks.Teacher(0), tasks.Teacher(1)], 1000)


def compare(settings=SETTINGS, stream=STREAM, ticks=4000, **options):
    return continual.compare(settings, stream, ticks, **{"seeds": 3, "progress": False, "cell": sk.LSTM(8)} | options)


class Counting(ThreadPoolExecutor):
    submitted = 0

    def submit(self, job):
        self.submitted += 1
        return super().submit(job)


def runs_made(**options):
    with Counting(1) as executor:
        compare(executor=executor, **options)
    return executor.submitted


def test_the_table_holds_the_means_and_intervals_of_single_runs():
    losses = [
        sk.OnlineLearner(sk.LSTM(8), 6, 1, seed=seed).run(*STREAM.reseeded(seed).take(4000)).losses.mean()
        for seed in range(3)
    ]
    table = pd.DataFrame(compare()).set_index(["setting", "measure"])
    margin = 4.3027 * np.std(losses, ddof=1) / np.sqrt(3)
    assert_allclose(table.loc["default", "loss"], [*(np.mean(losses) + np.array([0, -margin, margin])), 3], rtol=1e-4)
    assert {"recovery", "forgetting", "relearning", "saturated", "dormant"} < set(table.loc["no renewal"].index)


def test_the_csv_reads_back_and_holds_no_formula(tmp_path):
    result = compare({'=1+1, "é"': {}}, seeds=1)
    result.to_csv(tmp_path / "table.csv")
    with open(tmp_path / "table.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {(row["setting"], row["low"], row["seeds"]) for row in rows} == {('\'=1+1, "é"', "", "1")}
    assert [float(row["mean"]) for row in rows] == [row["mean"] for row in result.table]


def test_an_interrupted_comparison_resumes_with_the_same_result(tmp_path, monkeypatch):
    def save_two(path, history, save=comparing.save_run):
        save(path, history)
        if len(list(tmp_path.iterdir())) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(comparing, "save_run", save_two)
        compare(folder=tmp_path)
    assert runs_made(folder=tmp_path) == 4
    resumed, whole = compare(folder=tmp_path), compare()
    assert resumed.table == whole.table
    assert_allclose(resumed.histories["default"][1].visits, whole.histories["default"][1].visits)


def test_an_interrupt_stops_the_runs_that_are_under_way(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(comparing, "save_run", interrupt)
    streams = [continual.Chain([tasks.Teacher()], 100), tasks.Teacher()]
    with pytest.raises(KeyboardInterrupt):
        compare({"one": {}}, streams.__getitem__, 10**15, seeds=2, folder=tmp_path)


def test_only_what_has_changed_or_is_damaged_is_run_again(tmp_path):
    assert runs_made(folder=tmp_path) == 6
    assert runs_made(folder=tmp_path) == 0
    damaged = next(tmp_path.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:500])
    assert runs_made(folder=tmp_path, seeds=4) == 3
    assert runs_made(folder=tmp_path, settings=SETTINGS | {"default": {"cell": sk.LSTM(9)}}) == 3
    for change in ({"ticks": 3000}, {"level": 0.5}, {"stream": continual.Chain(STREAM.parts, 1000)}):
        assert runs_made(folder=tmp_path, **change) == 6


@pytest.mark.parametrize("kind", [continual.Recorded, lambda x, y: lambda seed: zip(x, y, strict=True)])
def test_a_change_deep_in_the_users_data_is_noticed(tmp_path, kind):
    inputs, targets = tasks.Teacher().take(4000)
    options = {"folder": tmp_path, "seeds": 1, "stream": kind(inputs, targets), "n_inputs": 6, "n_outputs": 1}
    assert (runs_made(**options), runs_made(**options)) == (2, 0)
    targets[2500] += 1
    assert runs_made(**options) == 2


HELPERS = "def squash(x): return 2 * x"
OWN_CODE = """
from dataclasses import dataclass
import numba
import streamkernl as sk
import own_helpers
from streamkernl.rules.traces import TraceRule

LEAK = 0.8

@numba.njit
def gain(x, scale=3): return scale * x

class Base(sk.Cell):
    gates = (sk.Gate("drive"),)

@dataclass(frozen=True)
class OwnCell(Base):
    @staticmethod
    def step(net, state):
        return (LEAK * state[0] + gain(own_helpers.squash(net[0])),) in {"a", "b", "c"}

class OwnTraces(TraceRule):
    def observe(self): return [0.5 for _ in (OwnTraces, super())]

@dataclass(frozen=True)
class OwnRule(sk.RFLO):
    def start(self): return OwnTraces()

@dataclass(frozen=True)
class OwnOptimizer(sk.Adam):
    @property
    def boost(self): return 7

plan = {"cell": [OwnCell(4)], "rule": OwnRule(), "optimizer": OwnOptimizer(0.01)}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("] + gain", "] - gain"),
        ("0.8", "0.9"),
        ("scale=3", "scale=4"),
        ("2 * x", "3 * x"),
        ("drive", "other"),
        ("0.5", "0.6"),
        ("return 7", "return 8"),
    ],
)
def test_an_edit_to_the_users_code_is_noticed(old, new, monkeypatch):
    def name_of(*sources):
        for name, source in zip(("own_helpers", "own_code"), sources, strict=True):
            monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
            exec(source, vars(sys.modules[name]))
        return fingerprints.fingerprint(sys.modules["own_code"].plan, 100)

    before = name_of(HELPERS, OWN_CODE)
    assert name_of(HELPERS, "# moved down a line\n" + OWN_CODE) == before
    assert name_of(HELPERS.replace(old, new), OWN_CODE.replace(old, new)) != before


def test_runs_are_made_again_by_an_edited_library(tmp_path, monkeypatch):
    compare(folder=tmp_path, seeds=1)
    monkeypatch.setattr(fingerprints, "LIBRARY", "edited")
    assert runs_made(folder=tmp_path, seeds=1) == 2


def test_a_failed_run_loses_no_other(tmp_path):
    with pytest.warns(RuntimeWarning, match="3 of 9 runs failed"):
        result = compare({"bad": {"n_inputs": 5}} | SETTINGS, folder=tmp_path)
    assert sorted(result.failures) == [("bad", 0), ("bad", 1), ("bad", 2)]
    assert result.table == compare().table
    assert "bad, seed 0, failed: ValueError" in str(result)
    assert len(list(tmp_path.iterdir())) == 6


def test_processes_give_the_same_table():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert compare(executor=pool).table == compare().table


def test_it_shows_progress(capsys):
    compare(progress=True)
    assert "24.0k/24.0k" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": [sk.KeRNL()]}, "map names"),
        ({"seeds": 0}, "one seed"),
        ({"seed": 1}, "seeds="),
        ({"stream": iter(STREAM)}, "only once"),
        ({"executor": 4}, "executor"),
        ({"rules": None}, "rules"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(**options)
