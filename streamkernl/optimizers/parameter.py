"""A block of weights, with its gradient and the optimizer's memory of it."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.jit import IndexMatrix, Panels, Record, Scratch, Size, Vector, Weights, kernel, stored, zeros

FULL_STEP_UNITS = 8


class Parameter(Record):
    value: Weights = stored("value")  # [block, row, column]
    mean: Weights = stored("mean")  # the decaying sum of gradients; it has no columns if the optimizer keeps none
    square: Weights = stored("square")  # that of their squares, likewise
    gradient: Scratch[Weights]  # zero between updates
    spans: Scratch[IndexMatrix]  # [block, (first, stop)]: the columns that a block really has
    bias_column: Size  # spared by weight decay; -1 if there is none
    shares: Scratch[Vector]  # [column]: the share of the step that it takes, under `Plastic`
    live: int = stored("live")  # later columns belong to symbols that have not come yet, so they have nothing to learn

    def __init__(self, real: DTypeLike, shape: tuple[int, int, int], spans: Any = None, bias_column: int = -1) -> None:
        blocks, rows, columns = shape
        nothing = Panels.zeros(real, blocks, rows, 0)
        super().__init__(
            real,
            value=Panels.zeros(real, *shape),
            mean=nothing,
            square=nothing,
            gradient=Panels.zeros(real, *shape),
            spans=np.array(spans or [(0, columns)] * blocks, np.int64),
            bias_column=bias_column,
            shares=zeros(real, columns),
            live=columns,
        )
        self.shares[:] = 1

    def reads(self, units: int, columns: slice) -> None:
        """These columns read so many units. Their steps add up in each weighted sum, so each must be smaller."""
        self.shares[columns] = min(1, (FULL_STEP_UNITS / units) ** 0.5)

    def present(self) -> np.ndarray:
        """[block, 1, column]: which weights exist."""
        column = np.arange(self.value.shape[2])
        return ((self.spans[:, :1] <= column) & (column < self.spans[:, 1:]))[:, None]

    def is_sound(self) -> bool:
        finite = all(np.isfinite(panels.memory).all() for panels in (self.value, self.mean, self.square))
        return finite and 0 <= self.live <= self.value.shape[2] and not (self.square.memory < 0).any()


@kernel
def span(parameter: Parameter, block: int) -> tuple[int, int]:
    """The first column of this block that can learn, and the one past its last."""
    return parameter.spans[block, 0], min(parameter.spans[block, 1], parameter.live)
