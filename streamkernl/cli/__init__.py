"""The `streamkernl` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(arguments)`. Only the chosen one is
imported, and it imports NumPy and Numba inside `run` or below, so that help answers at once.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from streamkernl import __version__
from streamkernl.cli.parsing import Parser
from streamkernl.cli.streams import write_any_text

COMMANDS = {
    "demo": "learn a recorded signal live, and plot the result",
    "forecast": "forecast a column of a CSV file or pipe",
    "learn": "predict one column of a CSV file or pipe from the others",
    "text": "learn a text in one pass, and write more like it",
    "bench": "time KeRNL against truncated BPTT on this machine",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    write_any_text()
    parser = Parser(prog="streamkernl", description="Train recurrent networks on streams that never end.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv[:1] == [name]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone. Python flushes once more at exit, and that must not complain either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, FloatingPointError) as refusal:
        print(f"streamkernl: {refusal}", file=sys.stderr)
        return 1
    return status
