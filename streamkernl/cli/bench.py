"""`streamkernl bench`: time and memory of KeRNL, TracedBPTT and both truncated BPTTs, on this machine."""

import argparse
import json
from pathlib import Path

from streamkernl.io.printing import format_table

HEADER = ("units", "rule", "window", "run µs", "step µs", "step p99", "state bytes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    parser.add_argument("--cell", type=str.lower, choices=("rnn", "lstm", "gru"), default="lstm", help="kind of cell")
    parser.add_argument("--units", type=int, nargs="+", default=[32, 128], metavar="N", help="hidden sizes")
    parser.add_argument("--windows", type=int, nargs="+", default=[1, 2, 4, 16, 64], metavar="K", help="in ticks")
    parser.add_argument("--inputs", type=int, default=4, help="numbers in")
    parser.add_argument("--outputs", type=int, default=1, help="numbers out")
    parser.add_argument("--optimizer", type=str.lower, choices=("adam", "rmsprop", "sgd"), default="adam", help="kind")
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32", help="precision")
    parser.add_argument("--seconds", type=float, default=0.2, help="roughly how long to time each row")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the times against the window")


def run(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    import streamkernl as sk
    from streamkernl.cli import timing
    from streamkernl.settings import check_number

    check_number("--seconds", arguments.seconds, 0, 3600, above=True)
    cells = [getattr(sk, arguments.cell.upper())(units) for units in arguments.units]
    optimizer = {"adam": sk.Adam, "rmsprop": sk.RMSprop, "sgd": sk.SGD}[arguments.optimizer](1e-3)
    cases = [(cell, *case) for cell in cells for case in timing.rules_to_time(arguments.windows)]
    timings = []
    for cell, name, window, rule in tqdm(cases, "timing", leave=False, disable=None):
        sizes = arguments.inputs, arguments.outputs
        learner = sk.OnlineLearner(cell, *sizes, rule=rule, optimizer=optimizer, dtype=arguments.dtype)
        timings.append(timing.measure(name, window, learner, arguments.seconds))
    if arguments.json:
        print(json.dumps([row._asdict() for row in timings], indent=1))
    else:
        print(format_table(HEADER, map(timing.Timing.as_text, timings), style="plain", right=(0, 2, 3, 4, 5, 6)))
    if arguments.plot:
        timing.draw(timings).savefig(arguments.plot, dpi=110)
