"""Rows on their way in and out of compiled code, and the check on their values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamkernl.engine.config import Config
from streamkernl.jit import (
    Cube,
    Matrix,
    Record,
    Setting,
    Size,
    Vector,
    anywhere,
    copy,
    each,
    flattened,
    kernel,
    lanes,
    subroutine,
    where,
    zeros,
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
def is_skipped(buffers: Buffers, stream: int, tick: int) -> Any:
    return len(buffers.skipped) > 0 and buffers.skipped[stream, tick] != 0


@kernel
def leave_blank(buffers: Buffers, stream: int, first: int, stop: int) -> None:
    for tick in range(first, stop):
        for k in each(buffers.predictions.shape[2]):
            buffers.predictions[stream, tick, k] = math.nan
        buffers.losses[stream, tick] = math.nan


class Domain(Record):
    """The values that an input or a target may take."""

    low: Setting
    high: Setting
    rounder: Setting  # adding this and taking it away again rounds to a whole number, unless it is 0
    missing_ok: Size  # NaN
    room: Vector  # padded, as the caller's rows are not

    def __init__(self, real: str, indices: int, probabilities: bool, missing_ok: bool) -> None:
        info = np.finfo(real)
        low, high = (0, indices - 1) if indices else (0, 1) if probabilities else (info.min, info.max)
        rounder = 1 / info.eps if indices else 0
        super().__init__(real, low=low, high=high, rounder=rounder, missing_ok=missing_ok, room=zeros(real, 64))


class Validator(Record):
    inputs: Domain
    targets: Domain

    def __init__(self, real: str, config: Config) -> None:
        symbols, classes = config.n_inputs * config.symbols, config.n_outputs * config.classifies
        super().__init__(
            real,
            inputs=Domain(real, symbols, probabilities=False, missing_ok=False),
            targets=Domain(real, classes, config.loss == "binary_cross_entropy", missing_ok=True),
        )


@subroutine
def contains(domain: Domain, rows: Any) -> Any:
    values, faults = flattened(rows), 0.0
    for start in range(0, len(values), len(domain.room)):
        part = domain.room[: len(values) - start]
        copy(part, values[start:])
        for j in lanes(len(part)):
            value = where(part[j] != part[j], 0.0, part[j]) if domain.missing_ok else part[j]
            valid = (domain.low <= value) & (value <= domain.high) & (value + domain.rounder - domain.rounder == value)
            faults += where(j < len(part), where(valid, 0.0, 1.0), 0.0)
    return not anywhere(faults > 0)


@kernel
def accepts(validator: Validator, buffers: Buffers, stream: int, first: int, stop: int) -> Any:
    inputs, targets = buffers.inputs[stream, first:stop], buffers.targets[stream, first:stop]
    return contains(validator.inputs, inputs) and (
        first >= buffers.targets.shape[1] or contains(validator.targets, targets)
    )


@kernel
def first_bad_row(validator: Validator, buffers: Buffers, stream: int) -> int:
    """The tick of a stream's first row that must be refused, or -1."""
    ticks = buffers.inputs.shape[1]
    if not accepts(validator, buffers, stream, 0, ticks):
        for tick in range(ticks):
            if not is_skipped(buffers, stream, tick) and not accepts(validator, buffers, stream, tick, tick + 1):
                return tick
    return -1


def find_bad_row(validator: Validator, buffers: Buffers) -> int:
    """stream * ticks + tick for the first bad row of all, or -1."""
    if contains(validator.inputs, buffers.inputs) and contains(validator.targets, buffers.targets):
        return -1
    for stream in range(len(buffers.inputs)):
        tick = first_bad_row(validator, buffers, stream)
        if tick >= 0:
            return stream * buffers.inputs.shape[1] + tick
    return -1
