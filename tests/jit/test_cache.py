"""The compile cache, under each way in which Numba's own goes wrong."""

import shutil
from pathlib import Path

import pytest

import streamkernl
from streamkernl import jit

# A cell is the smallest entry point, and its code comes from several files.
PROGRAM = """
import sys, numba.core.event as event, streamkernl as sk
from streamkernl.cells.jacobian import jacobians_of
from streamkernl.jit import entry
from streamkernl.network.tape import Tape
with event.install_recorder("numba:compile") as compiles:
    for real in sys.argv[1:]:
        tape = Tape(real, sk.RNN(3), jacobians_of(sk.RNN(3)).diagonal_formula, False, 1, 1)
        tape.net[:] = 0.5
        entry(tape.kernel, tape, *[int] * 4, variant=tape.function).call(tape.address, 0, 0, 0, 1)
        print(f"{tape.state[0, 0, 0]:.3f}", end=" ")
print("compiled" if compiles.buffer else "loaded", end="")
"""


@pytest.fixture
def tick(python, tmp_path):
    def run(*reals, cache=tmp_path / "cache", **options):
        return python("-c", PROGRAM, *(reals or ["float32"]), NUMBA_CACHE_DIR=str(cache), **options)

    return run


def test_an_edit_to_a_callee_in_another_file_is_seen(tick, tmp_path):
    copied = shutil.copytree(Path(streamkernl.__file__).parent, tmp_path / "streamkernl")  # first on the path
    assert [tick(), tick()] == ["0.462 compiled", "0.462 loaded"]
    source = copied / "jit/functions.py"
    source.write_text(source.read_text().replace("_exponential(x + x)", "_exponential(x * 4)"))
    assert tick() == "0.762 compiled"


def test_processes_that_compile_at_once_store_the_right_code(tick):
    racers = [tick(*order, wait=False) for order in (("float32", "float64"), ("float64", "float32"))]
    assert all(racer.communicate()[0].startswith("0.462 0.462") for racer in racers)
    assert tick("float64", "float32") == "0.462 0.462 loaded"


def test_it_works_with_nowhere_to_write(tick, tmp_path):
    (tmp_path / "file").touch()
    assert tick(cache=tmp_path / "file" / "cache") == "0.462 compiled"


def test_a_damaged_file_or_another_cpu_compiles_anew(tick, tmp_path):
    tick()
    (stored,) = tmp_path.glob("cache/*/*")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert [tick(), tick(), tick(NUMBA_CPU_NAME="generic")] == ["0.462 compiled", "0.462 loaded", "0.462 compiled"]


def test_disabling_numba_is_refused_by_name(tick):
    assert "cannot work with NUMBA_DISABLE_JIT" in tick(wait=False, NUMBA_DISABLE_JIT="1").communicate()[1]


def test_records_of_one_name_do_not_share_code():
    def first_field(record):
        return record.wanted

    found = []
    for fields in ({"wanted": int, "other": int}, {"other": int, "wanted": int}):
        record = type("Twin", (jit.Record,), {"__annotations__": fields})("float32", wanted=1, other=2)
        found.append(jit.entry(first_field, record).call(record.address))
    assert found == [1, 1]


def test_another_size_or_rate_never_recompiles():
    small, large = (
        streamkernl.OnlineLearner(
            streamkernl.LSTM(n), n, n, rule=streamkernl.TBPTT(n), optimizer=streamkernl.Adam(1 / n)
        )
        for n in (3, 50)
    )
    assert small._run_ticks is large._run_ticks
