"""The adding problem."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkernl.tasks.stream import BLOCK_TICKS, Block, require_whole
from streamkernl.tasks.task import Task


@dataclass(frozen=True)
class Adding(Task):
    """Episodes of `length` ticks. One input is uniform in [0, 1), and the other marks two of the ticks.

    The target, at the last tick, is the sum of the two marked values. As a stream, the episodes follow one
    another with no reset; `episodes` and `batches` give the same ones for `OnlineLearner.learn_batch`.
    """

    length: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(2, length=self.length)

    @property
    def settings(self) -> dict[str, Any]:
        return {"n_inputs": 2, "n_outputs": 1, "loss": "squared"}

    @property
    def chance(self) -> float:
        return 1 / 6

    def blocks(self) -> Iterator[Block]:
        random = self._random()
        count = 4 * BLOCK_TICKS // self.length + 1
        episode = np.arange(count)
        while True:
            values = random.random((count, self.length), np.float32)
            first = random.integers(self.length, size=count)
            second = (first + random.integers(1, self.length, count)) % self.length
            markers = np.zeros_like(values)
            markers[episode, first] = markers[episode, second] = 1
            targets = np.full_like(values, np.nan)
            targets[:, -1] = values[episode, first] + values[episode, second]
            yield np.stack([values, markers], axis=-1).reshape(-1, 2), targets.reshape(-1, 1)

    def batches(self, size: int) -> Iterator[Block]:
        """Endless batches: inputs `(size, length, 2)` and targets `(size, 1)`."""
        require_whole(1, size=size)
        return (
            (inputs.reshape(size, self.length, 2), targets[self.length - 1 :: self.length].copy())
            for inputs, targets in self.chunks(size * self.length)
        )

    def episodes(self, count: int) -> Block:
        """The first `count` episodes, as one batch."""
        return next(self.batches(count))
