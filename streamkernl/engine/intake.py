"""Rows on their way in and out of compiled code, and the check on their values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.engine.blueprint import Blueprint
from streamkernl.jit import Cube, Matrix, Record, Size, Vector, copy, each, kernel, lanes, total, where, zeros


class Feed(Record):
    """The caller's arrays, which have no padding. The first axis counts streams, or a batch's episodes."""

    inputs: Cube  # [stream, tick, input]
    targets: Cube  # [stream, tick, target]; an episode has one tick here, and below
    predictions: Cube  # [stream, tick, output]
    losses: Matrix  # [stream, tick]
    skipped: Matrix  # [stream, tick]: 1 where a stream sits the tick out; it has no rows if none does

    @classmethod
    def of(cls, inputs: Any, targets: Any, outputs: int, empty: Callable[..., Any] = np.empty) -> "Feed":
        real, shape = inputs.dtype, targets.shape[:2]
        results = {"predictions": empty((*shape, outputs), real), "losses": empty(shape, real)}
        return cls(real, inputs=inputs, targets=targets, skipped=np.empty((0, 0), real), **results)

    def skip(self, mask: np.ndarray) -> None:
        self.skipped = np.ascontiguousarray(mask, self.real)


@kernel
def is_skipped(feed: Feed, stream: int, tick: int) -> Any:
    return len(feed.skipped) > 0 and feed.skipped[stream, tick] != 0


@kernel
def leave_blank(feed: Feed, stream: int, first: int, stop: int) -> None:
    for tick in range(first, stop):
        for k in each(feed.predictions.shape[2]):
            feed.predictions[stream, tick, k] = math.nan
        feed.losses[stream, tick] = math.nan


class Intake(Record):
    """Padded room for one row."""

    symbols: Size  # how many there are, or 0 for rows of numbers
    classes: Size  # likewise
    probabilities: Size
    x: Vector
    y: Vector

    def __init__(self, real: DTypeLike, blueprint: Blueprint) -> None:
        super().__init__(
            real,
            symbols=blueprint.n_inputs * blueprint.symbols,
            classes=blueprint.n_outputs * blueprint.classifies,
            probabilities=blueprint.loss == "binary_cross_entropy",
            x=zeros(real, blueprint.input_width),
            y=zeros(real, blueprint.target_width),
        )


@kernel
def is_index(value: Any, count: int) -> Any:
    return 0 <= value < count and value == int(value)


@kernel
def accept_input(intake: Intake, x: Any) -> Any:
    copy(intake.x, x)
    if intake.symbols:
        return is_index(intake.x[0], intake.symbols)
    poison = 0.0
    for j in lanes(len(intake.x)):
        poison += 0 * intake.x[j]
    return total(poison) == 0


@kernel
def accept_target(intake: Intake, y: Any) -> Any:
    """NaN is welcome here: it means no label."""
    copy(intake.y, y)
    if intake.classes:
        return intake.y[0] != intake.y[0] or is_index(intake.y[0], intake.classes)
    poison = 0.0
    for j in lanes(len(intake.y)):
        target = where(intake.y[j] == intake.y[j], intake.y[j], 0.0)
        poison += max(-target, 0.0) + max(target - 1, 0.0) if intake.probabilities else 0 * target
    return total(poison) == 0


@kernel
def first_bad_row(intake: Intake, feed: Feed, stream: int) -> int:
    """The tick of a stream's first row that would be refused, or -1."""
    for tick in range(feed.inputs.shape[1]):
        if is_skipped(feed, stream, tick):
            continue
        if not accept_input(intake, feed.inputs[stream, tick]):
            return tick
        if tick < feed.targets.shape[1] and not accept_target(intake, feed.targets[stream, tick]):
            return tick
    return -1


def find_bad_row(intake: Intake, feed: Feed) -> int:
    """stream * ticks + tick for the first bad row of all, or -1."""
    for stream in range(len(feed.inputs)):
        tick = first_bad_row(intake, feed, stream)
        if tick >= 0:
            return stream * feed.inputs.shape[1] + tick
    return -1
