"""A real stream that changes style: one network reads two texts in turns, a byte at a time.

With no files, it reads the prose of Python's built-in help and the source code of its standard library.
"""

import argparse
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import streamkernl as sk
from streamkernl import continual, plots

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="*", type=Path, help="texts of 200 kB or more")
parser.add_argument("--quick", action="store_true", help="a small network and short turns")
arguments = parser.parse_args()

texts = [path.read_bytes() for path in arguments.files]
if not texts:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:30]
    texts = ["".join(topics.values()).encode(), b"".join(path.read_bytes() for path in sources)]
symbols = [np.frombuffer(text, np.uint8) for text in texts]
turn, units, seeds = (1000, 16, 2) if arguments.quick else (50_000, 64, 3)
stream = continual.Cycle([continual.Recorded(text[:-1], text[1:]) for text in symbols], ticks=turn)

settings = {"Plastic (default)": {}, "Adam": {"optimizer": sk.Adam(3e-3)}}
network = {
    "cell": sk.LSTM(units, memory=4),
    "n_inputs": 256,
    "n_outputs": 256,
    "symbols": True,
    "loss": "cross_entropy",
}
result = continual.compare(settings, stream, 4 * len(texts) * turn, seeds=seeds, **network)
print(result.markdown("loss", "forgetting", "relearning"))
ax = plots.learning_curves(result, log=False, points=200)
ax.set_ylabel("nats a byte")
ax.figure.savefig("changing_text.png")
