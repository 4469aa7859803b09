"""Opens and reads a file or a pipe, whatever mode the calling program left it in."""

import contextlib
import io
import os
import select
import sys
from typing import cast


def open_input(name: str) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
    """A binary file, or standard input for `-`."""
    return contextlib.nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer)) if name == "-" else open(name, "rb")


def read_some(file: io.BufferedIOBase, most: int) -> bytes:
    """Whatever bytes have arrived, and none only at the end.

    In non-blocking mode, Python's buffered reader also returns none at a pause. The mode itself is left alone,
    because the calling program shares it.
    """
    if os.name == "posix" and isinstance(getattr(file, "raw", None), io.FileIO) and not os.get_blocking(file.fileno()):
        if block := file.read1(most):
            return block
        select.select([file], [], [])
    return file.read1(most)
