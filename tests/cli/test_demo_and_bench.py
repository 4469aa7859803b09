import json

import pytest

from streamkernl.cli import COMMANDS, main


def test_the_demo_beats_the_last_value(tmp_path, capsys):
    assert main(["demo", "--plot", str(tmp_path / "demo.png")]) == 0
    ours, baseline = ([float(cell) for cell in line.split()[-2:]] for line in capsys.readouterr().out.splitlines()[-2:])
    assert ours[0] < 0.85 * baseline[0] and ours[1] < baseline[1]
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_bench(tmp_path, capsys):
    options = ["bench", "--units", "4", "9", "--windows", "2", "5", "--seconds", "0.001"]
    assert main([*options, "--json", "--plot", str(tmp_path / "bench.png")]) == 0
    rows = {(row["rule"], row["units"], row["window"]): row for row in json.loads(capsys.readouterr().out)}
    assert len(rows) == 14 and (tmp_path / "bench.png").exists()
    assert (
        rows["TBPTT", 4, 2]["state_bytes"]
        < rows["TBPTT", 4, 5]["state_bytes"]
        < rows["TracedBPTT", 4, 5]["state_bytes"]
    )
    assert main(options) == 0 and len(capsys.readouterr().out.splitlines()) == 15
    assert main(["bench", "--units", "0"]) == 1 and "units must be" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_does_not_wait_for_numba(python, command):
    program = f"""
import contextlib, sys, streamkernl.cli
with contextlib.suppress(SystemExit):
    streamkernl.cli.main("{command} --help".split())
assert not {{"numba", "matplotlib"}} & set(sys.modules)
"""
    assert "usage: streamkernl" in python("-c", program)
