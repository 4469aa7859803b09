"""`streamkernl forecast` on a million rows, beside reading them, `Forecaster.run` and writing the results."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ours import print_heading, print_row

import streamkernl as sk

ROWS = 1_000_000


def main(folder: Path) -> None:
    source, results, ticks = folder / "input.csv", folder / "output.csv", np.arange(ROWS)
    values = 100 + 10 * np.sin(ticks / 9) + np.random.default_rng(0).normal(size=ROWS)
    times = (np.datetime64("2020-01-01T00:00:00") + 60 * ticks).astype(str)
    pd.DataFrame({"time": times, "value": values.round(3)}).to_csv(source, index=False)
    sk.Forecaster().update(0.0)

    marks = [time.perf_counter()]
    frame = pd.read_csv(source)
    marks.append(time.perf_counter())
    table = sk.Forecaster().run(frame.value)
    marks.append(time.perf_counter())
    frame.assign(**table.expected._asdict(), surprise=table.surprise).to_csv(results, index=False)
    marks.append(time.perf_counter())
    costs = dict(zip(["`pandas.read_csv`", "`Forecaster.run`", "`DataFrame.to_csv`"], np.diff(marks), strict=True))
    costs["Those three together"] = marks[-1] - marks[0]

    for name, options in (("", []), (" --checkpoint", ["--checkpoint", str(folder / "saved")])):
        with results.open("w") as output:
            started = time.perf_counter()
            command = [sys.executable, "-m", "streamkernl", "forecast", str(source), *options]
            subprocess.run(command, stdout=output, stderr=subprocess.DEVNULL, check=True)
            costs[f"`streamkernl forecast{name}`, with its start"] = time.perf_counter() - started
    print_heading("A million rows", "Seconds")
    for name, cost in costs.items():
        print_row(name, f"{cost:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
