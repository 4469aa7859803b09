"""Tasks whose target depends on the inputs of a few fixed ticks ago."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkernl.tasks.stream import BLOCK_TICKS, Block, require_whole
from streamkernl.tasks.task import NORMAL_NODES, NORMAL_WEIGHTS, Task, entropy, with_history


@dataclass(frozen=True)
class DelayLine(Task):
    """Standard normal inputs; the target is `tanh(x[t - delay] @ mix)`, for a random matrix `mix`."""

    n_inputs: int = 4
    n_outputs: int = 1
    delay: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, n_inputs=self.n_inputs, n_outputs=self.n_outputs)
        require_whole(0, delay=self.delay)

    @property
    def settings(self) -> dict[str, Any]:
        return {"n_inputs": self.n_inputs, "n_outputs": self.n_outputs, "loss": "squared"}

    @property
    def mix(self) -> np.ndarray:
        mix = self._random(1).normal(0, self.n_inputs**-0.5, (self.n_inputs, self.n_outputs))
        return mix.astype(np.float32)

    @property
    def chance(self) -> float:
        spreads = np.linalg.norm(self.mix, axis=0)
        return float(np.mean(np.tanh(np.outer(spreads, NORMAL_NODES)) ** 2 @ NORMAL_WEIGHTS))

    def blocks(self) -> Iterator[Block]:
        random, mix = self._random(), self.mix
        shape = BLOCK_TICKS, self.n_inputs
        for lagged in with_history(lambda: random.standard_normal(shape, np.float32), self.delay):
            yield lagged(0), np.tanh(lagged(self.delay) @ mix)


@dataclass(frozen=True)
class DelayedBernoulli(Task):
    """A fair coin `x`; the target is the probability `0.5 + 0.5 x[t - near] - 0.25 x[t - far]`.

    From Marschall, Cho and Savin (2020). A learner that has found only the nearer lag scores 0.5192 nats.
    """

    near: int = 6
    far: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(0, near=self.near)
        require_whole(self.near + 1, far=self.far)

    @property
    def settings(self) -> dict[str, Any]:
        return {"n_inputs": 1, "n_outputs": 1, "loss": "binary_cross_entropy"}

    @property
    def floor(self) -> float:
        return sum(entropy(p, 1 - p) for p in (0.25, 0.5, 0.75, 1)) / 4

    @property
    def chance(self) -> float:
        return entropy(0.625, 0.375)

    def blocks(self) -> Iterator[Block]:
        random = self._random()
        for lagged in with_history(lambda: random.integers(2, size=(BLOCK_TICKS, 1)), self.far):
            probability = 0.5 + 0.5 * lagged(self.near) - 0.25 * lagged(self.far)
            yield lagged(0).astype(np.float32), probability.astype(np.float32)
