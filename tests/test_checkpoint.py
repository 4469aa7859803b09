import contextlib
import json
import os
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import streamkernl as sk
from tests.catalog import flat, rows


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    learner, path = sk.OnlineLearner(sk.LSTM(3), 3, 2, symbols=True), tmp_path_factory.mktemp("saved") / "learner"
    learner.run(np.arange(21) % 3, rows(21)[1])
    learner.save(path)
    return learner, path


def rewritten(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays["streamkernl"]))
    change(arrays, header)
    np.savez(path.with_suffix(".npz"), **{**arrays, "streamkernl": json.dumps(header)})
    return path.with_suffix(".npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, h: h.update(format=3), "format 3"),
        (lambda a, h: h.update(model="load"), "unknown model"),
        (lambda a, h: h["arguments"]["cell"].update({"class": "os.system"}), "needs the class"),
        (lambda a, h: h["arguments"]["cell"].update(units=4), "settings call for"),
        (lambda a, h: h["arguments"]["cell"].update(units=10**9), "units"),
        (lambda a, h: h["arguments"].update(dtype="float64"), "settings call for"),
        (lambda a, h: a.pop("t"), "do not match"),
        (lambda a, h: a.update(extra=1), "do not match"),
        (lambda a, h: a.update(t=np.array([{}])), "pickle"),
        (lambda a, h: a.update({"network.latest": 16}), "impossible"),
        (lambda a, h: a.update({"rule.filled": 17}), "impossible"),
        (lambda a, h: a.update({"network.layers.0.blocks.0.weights.live": 99}), "impossible"),
        (lambda a, h: a.update({"network.layers.0.blocks.0.weights.live": 0}), "impossible"),
        (lambda a, h: a["network.layers.0.symbol"].fill(-5), "impossible"),
        (lambda a, h: a["network.descent.pace.error"].fill(np.nan), "impossible"),
        (lambda a, h: a["network.readout.weights.value"].fill(np.nan), "impossible"),
    ],
)
def test_a_file_that_disagrees_with_itself_is_refused(saved, change, message):
    with pytest.raises(ValueError, match=message):
        sk.load(rewritten(saved[1], change))


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", a=1)
    (tmp_path / "empty").touch()
    for name in ("other.npz", "empty"):
        with pytest.raises(ValueError, match="not a StreamKeRNL checkpoint"):
            sk.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        sk.load(tmp_path / "missing")


@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_damaged_file_is_refused_or_loads_whole(saved, place, junk, cut):
    (learner, path), whole = saved, saved[1].read_bytes()
    at, damaged = int(place * len(whole)), path.with_name("damaged")
    damaged.write_bytes(whole[:at] + junk + (b"" if cut else whole[at + len(junk) :]))
    with contextlib.suppress(ValueError):
        loaded = sk.load(damaged)
        assert loaded.settings == learner.settings
        assert_array_equal(flat(loaded._state()), flat(learner._state()))


@pytest.mark.skipif(sys.platform == "win32", reason="cannot open a folder")
def test_a_save_syncs_the_folder_after_the_rename(saved, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, os.listdir(tmp_path))))
    saved[0].save(tmp_path / "learner")
    assert synced[-1] == (tmp_path.stat().st_ino, ["learner"])


def test_a_save_that_is_killed_leaves_a_whole_file(python, tmp_path):
    program = """
import streamkernl as sk
learner = sk.OnlineLearner(sk.LSTM(200), 1, 1)
while True:
    learner.save("learner")
    print(flush=True)
"""
    interrupted = 0
    while not interrupted:  # a draft that is left behind shows that the kill came in mid-save
        with python("-c", program, wait=False) as process:
            assert process.stdout.readline() == "\n"
            while not list(tmp_path.glob(".*.tmp")):
                time.sleep(0.0005)
            process.kill()
        interrupted = len(list(tmp_path.glob(".*.tmp")))
        assert sk.load(tmp_path / "learner").settings.cells[0].units == 200


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_earlier_file(python, tmp_path):
    program = """
import resource, pytest, streamkernl as sk
sk.OnlineLearner(sk.LSTM(2), 1, 1).save("learner")
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
with pytest.raises(OSError, match="learner"):
    sk.OnlineLearner(sk.LSTM(200), 1, 1).save("learner")
"""
    python("-c", program)
    assert [path.name for path in tmp_path.iterdir()] == ["learner"]
    assert sk.load(tmp_path / "learner").settings.cells[0].units == 2
