"""Rows on their way in and out of compiled code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamkernl.jit import (
    Cube,
    Matrix,
    Record,
    each,
    kernel,
)


class Buffers(Record):
    """The caller's arrays, which have no padding. The first axis counts streams, or a batch's episodes."""

    inputs: Cube  # [stream, tick, input]
    targets: Cube  # [stream, tick, target]; an episode has one tick here, and below
    predictions: Cube  # [stream, tick, output]
    losses: Matrix  # [stream, tick]
    skipped: Matrix  # [stream, tick]: 1 where a stream sits the tick out; it has no rows if none does

    @classmethod
    def of(cls, inputs: Any, targets: Any, outputs: int, empty: Callable[..., Any] = np.empty) -> "Buffers":
        real, shape = inputs.dtype, targets.shape[:2]
        results = {"predictions": empty((*shape, outputs), real), "losses": empty(shape, real)}
        return cls(real, inputs=inputs, targets=targets, skipped=np.empty((0, 0), real), **results)

    def skip(self, mask: np.ndarray) -> None:
        self.skipped = np.ascontiguousarray(mask, self.real)


@kernel
def is_skipped(buffers: Buffers, stream: int, tick: int) -> bool:
    return len(buffers.skipped) > 0 and buffers.skipped[stream, tick] != 0


@kernel
def leave_blank(buffers: Buffers, stream: int, first: int, stop: int) -> None:
    for tick in range(first, stop):
        for k in each(buffers.predictions.shape[2]):
            buffers.predictions[stream, tick, k] = math.nan
        buffers.losses[stream, tick] = math.nan
