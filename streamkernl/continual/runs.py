"""One run of a comparison, and its file."""

import dataclasses
import hashlib
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streamkernl import __version__
from streamkernl.checkpoint import write_arrays
from streamkernl.continual.history import History
from streamkernl.continual.monitor import CHUNK, Monitor
from streamkernl.continual.sources import Generated
from streamkernl.learner import OnlineLearner
from streamkernl.tasks.stream import Stream


def run(
    settings: dict[str, Any], stream: Stream, ticks: int, level: float | None, advanced: Callable[[int], Any] | None
) -> History:
    monitor = Monitor(OnlineLearner(**settings), stream, level=level)
    for losses in monitor.chunks(ticks):
        if advanced:
            advanced(len(losses))
    return monitor.history


def fingerprint(value: Any, ticks: int) -> str:
    """A name that changes with anything that a run of so many ticks depends on."""
    digest = hashlib.sha256(f"{__version__} {ticks}".encode())
    for piece in _pieces(value, ticks):
        digest.update(piece + b"\0")
    return digest.hexdigest()[:32]


def _pieces(value: Any, ticks: int) -> Iterator[bytes]:
    yield type(value).__qualname__.encode()
    if isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape}".encode()
        yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
    elif isinstance(value, dict):
        yield from _pieces(sorted(value.items()), ticks)
    elif isinstance(value, list | tuple):
        for item in (len(value), *value):
            yield from _pieces(item, ticks)
    elif isinstance(value, Stream) and (isinstance(value, Generated) or not _is_ours(value)):
        # What a user's code will yield can only be known by running it.
        for block in value.chunks(CHUNK, ticks):
            yield from _pieces(block, ticks)
    elif dataclasses.is_dataclass(value):
        yield from _pieces([getattr(value, field.name) for field in dataclasses.fields(value)], ticks)
    else:
        yield repr(value).encode()


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("streamkernl.")


def save_run(path: Path, history: History) -> None:
    write_arrays(path, history.to_arrays())


def load_run(path: Path) -> History | None:
    """None if the run has not been made, or if its file is damaged and it must be made again."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return History.from_arrays(dict(archive))
    except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return None
