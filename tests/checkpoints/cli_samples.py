"""Commands whose checkpoints are stored, and their synthetic input.

To store those of a release, run `python cli_samples.py FOLDER` with that release installed.
"""

import contextlib
import io
import math
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np

from streamkernl.cli import main

COMMANDS = {
    "forecast": "forecast - --target value --features wind",
    "forecast_by": "forecast - --target value --by shop",
    "regression": "learn - --target value --features wind shop",
    "classification": "learn - --target sign --features wind shop",
    "text": "text {file} --units 4 --sample 12 --temperature 0",
}
LEARNED_ROWS, ALL_ROWS = 60, 80
LINE = b"abcd "
LEARNED_BYTES, ALL_BYTES = 6000, 7000


def table(rows):
    lines = ["when,shop,wind,value,sign"]
    for t in range(rows):
        wind = math.sin(t * t)
        value = 10 * math.sin(t / 4) + 3 * wind
        when = datetime(2024, 1, 1) + timedelta(hours=t)
        lines.append(f"{when},{'ab'[t % 2]},{wind:.3f},{value:.2f},{'up' if wind > 0 else 'down'}")
    return "\n".join([*lines, ""]).encode()


def run(name, checkpoint, *, whole):
    """Run a command on the beginning of its input, or on the whole. Returns standard output and standard error."""
    if name == "text":
        data = (LINE * ALL_BYTES)[: ALL_BYTES if whole else LEARNED_BYTES]
    else:
        data = table(ALL_ROWS if whole else LEARNED_ROWS)
    file = checkpoint.with_name("input")
    file.write_bytes(data)
    arguments = [word.format(file=file) for word in COMMANDS[name].split()]
    out, err = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    stdin = mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    with stdin, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([*arguments, "--checkpoint", str(checkpoint)])
    assert status == 0, err.getvalue()
    return out.buffer.getvalue().decode(), err.getvalue().replace(str(checkpoint), "CHECKPOINT")


def store(name, folder):
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        run(name, checkpoint, whole=False)
        with np.load(checkpoint) as arrays, (folder / f"{name}.checkpoint").open("wb") as file:
            np.savez_compressed(file, **arrays)
        for suffix, text in zip(("stdout", "stderr"), run(name, checkpoint, whole=True), strict=True):
            (folder / f"{name}.{suffix}").write_text(text, "utf-8")


if __name__ == "__main__":
    for command in COMMANDS:
        store(command, Path(sys.argv[1]))
