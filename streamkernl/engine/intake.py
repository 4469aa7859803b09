"""Rows on their way in and out of compiled code, and the check on their values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamkernl.engine.blueprint import Blueprint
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


class Intake(Record):
    inputs: Domain
    targets: Domain

    def __init__(self, real: str, blueprint: Blueprint) -> None:
        symbols, classes = blueprint.n_inputs * blueprint.symbols, blueprint.n_outputs * blueprint.classifies
        super().__init__(
            real,
            inputs=Domain(real, symbols, probabilities=False, missing_ok=False),
            targets=Domain(real, classes, blueprint.loss == "binary_cross_entropy", missing_ok=True),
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
def accepts(intake: Intake, feed: Feed, stream: int, first: int, stop: int) -> Any:
    inputs, targets = feed.inputs[stream, first:stop], feed.targets[stream, first:stop]
    return contains(intake.inputs, inputs) and (first >= feed.targets.shape[1] or contains(intake.targets, targets))


@kernel
def first_bad_row(intake: Intake, feed: Feed, stream: int) -> int:
    """The tick of a stream's first row that must be refused, or -1."""
    ticks = feed.inputs.shape[1]
    if not accepts(intake, feed, stream, 0, ticks):
        for tick in range(ticks):
            if not is_skipped(feed, stream, tick) and not accepts(intake, feed, stream, tick, tick + 1):
                return tick
    return -1


def find_bad_row(intake: Intake, feed: Feed) -> int:
    """stream * ticks + tick for the first bad row of all, or -1."""
    if contains(intake.inputs, feed.inputs) and contains(intake.targets, feed.targets):
        return -1
    for stream in range(len(feed.inputs)):
        tick = first_bad_row(intake, feed, stream)
        if tick >= 0:
            return stream * feed.inputs.shape[1] + tick
    return -1
