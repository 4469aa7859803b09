"""The standard streams, whatever state the calling program left them in."""

import contextlib
import io
import sys
from typing import Any


def write_any_text() -> None:
    """Write UTF-8 to files and pipes, since the default on Windows lacks most of the world's letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def open_input(name: str) -> contextlib.AbstractContextManager[Any]:
    """A binary file, or standard input for `-`."""
    return contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb")
