"""The compiled check on the values of rows."""

import math

import numpy as np

from streamkernl.engine.buffers import Buffers, is_skipped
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
    flattened,
    kernel,
    lanes,
    subroutine,
    where,
    zeros,
)


class Domain(Record):
    """The values that an input or a target may take."""

    low: Setting
    high: Setting
    rounder: Setting  # adding this and taking it away again rounds to a whole number, unless it is 0
    missing_ok: Size  # NaN
    room: Vector  # padded, as the caller's rows are not

    def __init__(self, real: str, indices: int, bounds: tuple[float, float], missing_ok: bool) -> None:
        info = np.finfo(real)
        low, high = (0, indices - 1) if indices else (max(bounds[0], float(info.min)), min(bounds[1], float(info.max)))
        rounder = 1 / info.eps if indices else 0
        super().__init__(real, low=low, high=high, rounder=rounder, missing_ok=missing_ok, room=zeros(real, 64))


class Validator(Record):
    inputs: Domain
    targets: Domain

    def __init__(self, real: str, config: Config) -> None:
        symbols, classes = config.n_inputs * config.symbols, config.n_outputs * config.classifies
        super().__init__(
            real,
            inputs=Domain(real, symbols, (-math.inf, math.inf), missing_ok=False),
            targets=Domain(real, classes, config.loss_function.target_range, missing_ok=True),
        )


@subroutine
def contains(domain: Domain, rows: Matrix | Cube) -> bool:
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
def accepts(validator: Validator, buffers: Buffers, stream: int, first: int, stop: int) -> bool:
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
