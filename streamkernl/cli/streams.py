"""The standard streams, whatever state the calling program left them in."""

import contextlib
import io
import select
import sys
from typing import Any


def write_any_text() -> None:
    """Write UTF-8 to files and pipes, since the default on Windows lacks most of the world's letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def open_input(name: str) -> contextlib.AbstractContextManager[Any]:
    """A binary file, or standard input for `-`. Its `read1` returns no bytes only at the end."""
    if name != "-":
        return open(name, "rb")
    if isinstance(getattr(sys.stdin.buffer, "raw", None), io.FileIO):
        return io.BufferedReader(_WaitingFile(sys.stdin.fileno(), closefd=False))
    return contextlib.nullcontext(sys.stdin.buffer)


class _WaitingFile(io.FileIO):
    """Waits for bytes even in non-blocking mode, where Python's buffered reader takes a pause for the end.

    The mode itself is left alone, because the calling program shares it.
    """

    def readinto(self, buffer: Any) -> int:
        while (count := super().readinto(buffer)) is None:
            select.select([self], [], [])
        return count
