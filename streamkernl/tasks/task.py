"""What the synthetic tasks share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from streamkernl.tasks.stream import Stream, require_whole

_NODES, _WEIGHTS = hermegauss(48)
NORMAL_NODES, NORMAL_WEIGHTS = _NODES, _WEIGHTS / _WEIGHTS.sum()
"""The mean of f(z) over a standard normal z is close to `f(NORMAL_NODES) @ NORMAL_WEIGHTS`."""


@dataclass(frozen=True)
class Task(Stream):
    """An endless seeded stream. `floor` and `chance` are in the learner's units: nats for cross-entropy."""

    seed: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        require_whole(0, seed=self.seed)

    def reseeded(self, seed: int) -> Self:
        return replace(self, seed=shifted_seed(self.seed, seed))

    @property
    def floor(self) -> float:
        """The lowest mean loss that any predictor can have on the labelled ticks."""
        return 0.0

    @property
    @abstractmethod
    def chance(self) -> float:
        """The mean loss of the best constant prediction."""

    def _random(self, *purpose: int) -> np.random.Generator:
        # A spawn key keeps the data independent of a learner that was given the same seed.
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(0x7A5C, *purpose)))


def shifted_seed(own: int, run: int) -> int:
    """A part's seed in one run. The runs' seeds lie far apart, so that no two runs share a part."""
    return own + (run << 32)


def with_history(draw: Callable[[], np.ndarray], depth: int) -> Iterator[Callable[[int], np.ndarray]]:
    """For each drawn block, a function from a lag to the rows that long ago. Before the start they are 0."""
    block = draw()
    past = np.zeros((depth, *block.shape[1:]), block.dtype)
    while True:
        rows = np.concatenate([past, block])

        def lagged(lag: int, rows: np.ndarray = rows) -> np.ndarray:
            return rows[depth - lag : len(rows) - lag]

        past = rows[len(block) :].copy()
        yield lagged
        block = draw()


def entropy(*probabilities: float) -> float:
    return float(-sum(p * np.log(p) for p in probabilities if p > 0))
