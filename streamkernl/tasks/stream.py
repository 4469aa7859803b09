"""A stream of (x, y) pairs that can also be read in arrays of any length."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

Block = tuple[np.ndarray, np.ndarray]
"""Inputs and targets, one row a tick. A NaN target is no label."""

BLOCK_TICKS = 4096


def require_whole(least: int, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


class Phase(NamedTuple):
    """A stretch of a stream during which one task holds."""

    start: int
    stop: int | None
    task: int
    returns: bool = False  # whether a later phase has the same task


class Stream(ABC):
    """Every way of reading starts from the first tick, and gives the same values."""

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The stream in pieces of whatever lengths are convenient to make."""

    @property
    def settings(self) -> dict[str, Any]:
        """The sizes and the loss, as far as they are known: `OnlineLearner(cell, **stream.settings)`."""
        return {}

    def phases(self) -> Iterator[Phase]:
        """Which task holds from which tick. Learners are never told; measures are."""
        yield Phase(start=0, stop=None, task=0)

    def reseeded(self, seed: int) -> "Stream":
        """Another draw of all that is random in the stream. Seed 0 gives the stream itself."""
        return self

    def reader(self) -> "Reader":
        return Reader(self.blocks())

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for inputs, targets in self.blocks():
            yield from zip(inputs, targets, strict=True)

    def take(self, ticks: int) -> Block:
        """The first `ticks` ticks, ready for `OnlineLearner.run`; fewer if the stream ends."""
        require_whole(1, ticks=ticks)
        block = self.reader().read(ticks)
        if block is None:
            raise ValueError("the stream is empty")
        return block

    def chunks(self, size: int, ticks: int | None = None) -> Iterator[Block]:
        """Arrays of `size` ticks each, up to `ticks` in all, for a run too long to hold in memory."""
        require_whole(1, size=size)
        if ticks is not None:
            require_whole(0, ticks=ticks)
        return self.reader().chunks(size, ticks)


class Reader:
    """A position in a stream."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self._unread: Block | None = None

    def read(self, ticks: int) -> Block | None:
        """The next `ticks` ticks, or those that are left, or None at the end."""
        pieces = []
        while ticks > 0 and (block := self._unread or next(self._blocks, None)):
            inputs, targets = block
            self._unread = (inputs[ticks:], targets[ticks:]) if len(inputs) > ticks else None
            if len(inputs):
                pieces.append((inputs[:ticks], targets[:ticks]))
            ticks -= len(inputs)
        if not pieces:
            return None
        return np.concatenate([x for x, _ in pieces]), np.concatenate([y for _, y in pieces])

    def chunks(self, size: int, ticks: int | None = None) -> Iterator[Block]:
        """Read on in arrays of `size` ticks, up to `ticks` in all."""
        while block := self.read(size if ticks is None else min(size, ticks)):
            yield block
            if ticks is not None:
                ticks -= len(block[0])
