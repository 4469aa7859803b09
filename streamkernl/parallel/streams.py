"""What a fleet asks of the adapter that runs its kind of model."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

SLICE_SECONDS = 0.15  # long enough for each stream to reuse its cached state, and short enough for Ctrl-C


class Streams:
    """An adapter lasts while the fleet's members and device stay the same."""

    def __init__(self, members: list[Any], device: str, threads: int) -> None:
        self.members = members
        self.stride = 1  # ticks in each slice, adjusted so that one takes about SLICE_SECONDS

    @staticmethod
    def structure(member: Any) -> dict[str, Any]:
        """What all members must agree on, by the names that an error should use."""
        raise NotImplementedError

    def run(self, X: Any, Y: Any, active: Any) -> Any:
        raise NotImplementedError

    def step(self, x: Any, y: Any, active: Any) -> Any:
        raise NotImplementedError

    def fetch(self, index: int) -> None:
        """Bring a member up to date, if its state lives on another device."""

    def send(self, index: int) -> None:
        """The reverse of `fetch`."""

    def slices(self, ticks: int) -> Iterator[tuple[int, int]]:
        """Cut a run into timed slices. Between two of them, all streams stand at the same tick."""
        first = 0
        while first < ticks:
            stop, started = min(first + self.stride, ticks), time.perf_counter()
            yield first, stop
            fitting = int((stop - first) * SLICE_SECONDS / max(time.perf_counter() - started, 1e-6))
            if stop - first == self.stride or fitting < self.stride:
                self.stride = max(1, min(fitting, 8 * self.stride))
            first = stop


def as_mask(active: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`active` as [stream, tick]. One flag a stream holds for all its ticks."""
    mask = np.asarray(active)
    if mask.dtype != bool or mask.shape not in (shape, shape[:1]):
        raise ValueError(
            f"active must hold a bool for each stream, or each tick of each, not {mask.dtype} {mask.shape}"
        )
    return np.broadcast_to(mask.reshape(shape[0], -1) if mask.size else mask, shape)
