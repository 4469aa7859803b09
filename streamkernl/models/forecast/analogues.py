"""Forecasts from what followed similar moments in the recent past.

For each lag, a running mismatch says how unlike the present the series looked that long ago:

    mismatch += (|change now - change then| + pull * |level now - level then| - mismatch) / span
    weight    ~ (softness / (mismatch - least mismatch + softness))^8

A view with a short span finds look-alikes of the last few ticks, which suits chaotic and spiky signals. One
with a long span finds the periods, however many there are, with no need to name them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamkernl.jit import (
    Matrix,
    Record,
    Scratch,
    Size,
    Vector,
    clamp,
    kernel,
    lanes,
    largest,
    sqrt,
    stored,
    subroutine,
    total,
    where,
    zeros,
)  # fmt: skip

LAGS = 2048
FARTHEST = 1e5  # in units; it keeps float32 finite when the unit collapses


class View(NamedTuple):
    span: float
    pull: float  # how much the levels count beside the changes
    cap: float  # on one tick's mismatch
    of_least: float  # the softness, as shares of the least mismatch and of its distance from the mean
    of_range: float


VIEWS = (View(4, 1, 1000, 1, 0.01), View(24, 0.1, 100, 1, 0.01), View(2000, 0, 10, 0, 0.5))


class Analogues(Record):
    now: Size  # the present's place in the trail, chosen so that the past begins on a cache line
    views: Scratch[Matrix]
    trail: Vector = stored("trail")  # room for forecasts, then the present and the past: levels less the present one
    lags: int = stored("lags")  # that the trail is long enough for
    mismatch: Matrix = stored("mismatch")  # [view, lag - 1]
    typical: Vector = stored("typical")  # [view]: the mean mismatch
    scatter: Matrix = stored("scatter")  # [view, step - 1]: how much the analogues' changes over so many steps differ
    weights: Scratch[Vector]  # [lag - 1]
    paths: Scratch[Matrix]  # [view, step]: the analogues' mean level, so many steps on, less the present one

    def __init__(self, horizon: int) -> None:
        now = horizon | 15
        super().__init__(
            np.float32,
            now=now,
            views=np.array(VIEWS, np.float32),
            trail=zeros(np.float32, now + LAGS + 32),  # packs are read at every offset
            mismatch=zeros(np.float32, len(VIEWS), LAGS),
            typical=zeros(np.float32, len(VIEWS)),
            scatter=zeros(np.float32, len(VIEWS), horizon),
            weights=zeros(np.float32, LAGS),
            paths=zeros(np.float32, len(VIEWS), horizon + 1),
        )

    def is_sound(self) -> bool:
        return 0 <= self.lags <= LAGS


@kernel
def past_change(analogues: Analogues, ago: int) -> Any:
    return analogues.trail[analogues.now + ago] - analogues.trail[analogues.now + ago + 1]


@subroutine
def extend(analogues: Analogues, change: Any, rescale: Any) -> None:
    """Move on by a change, in the new unit. `rescale` is the old unit over the new one."""
    now, before = analogues.trail[analogues.now :], analogues.trail[analogues.now + 1 :]
    analogues.weights[0], analogues.weights[1] = change, min(rescale, FARTHEST)  # rounds them to float32
    step, factor = analogues.weights[0], analogues.weights[1]
    for j in lanes(LAGS + 1, True):
        before[j] = clamp(now[j] * factor - step, -FARTHEST, FARTHEST)
    if analogues.lags < LAGS:
        for view in range(len(analogues.typical)):
            analogues.mismatch[view, analogues.lags] = analogues.typical[view]
        analogues.lags += 1


@subroutine
def consult(analogues: Analogues, view: int) -> None:
    """Update a view's mismatches, and fill its path and its scatter."""
    now, lags, trail, weights = analogues.now, analogues.lags, analogues.trail, analogues.weights
    mismatch, settings, path = analogues.mismatch[view], analogues.views[view], analogues.paths[view]
    then, before = trail[now + 1 :], trail[now + 2 :]
    rate, pull, cap, change = 1 / settings[0], settings[1], settings[2], past_change(analogues, 0)
    mass, best = 0.0, -math.inf
    for j in lanes(lags):
        unlike = min(abs(then[j] - before[j] - change) + pull * abs(then[j]), cap)
        updated = mismatch[j] + rate * (unlike - mismatch[j])
        mismatch[j] = updated
        mass += where(j < lags, updated, 0.0)
        best = max(best, where(j < lags, -updated, -math.inf))
    least, typical = -largest(best), total(mass) / lags
    analogues.typical[view] = typical
    softness = settings[3] * least + settings[4] * max(typical - least, 0.0) + 1e-9
    mass, level = 0.0, 0.0
    for j in lanes(lags):
        weight = where(j < lags, softness / (mismatch[j] - least + softness), 0.0)
        weight *= weight
        weight *= weight
        weight *= weight
        weights[j] = weight
        mass += weight
        level += weight * then[j]
    share = 1 / total(mass)
    path[0] = share * total(level)
    for step in range(1, len(path)):
        later, mean, square = trail[now + 1 - step :], 0.0, 0.0
        other_mean, other_square = 0.0, 0.0  # two sums take turns, so that neither waits for its last term
        for j in lanes(lags):
            moved = later[j] - then[j]
            weighted = weights[j] * moved
            mean, other_mean = other_mean + weighted, mean
            square, other_square = other_square + weighted * moved, square
        ahead = share * total(mean + other_mean)
        # A lag shorter than a step leads into the future, where this view's own forecast stands in.
        path[step], trail[now - step] = path[0] + ahead, ahead
        analogues.scatter[view, step - 1] = sqrt(max(share * total(square + other_square) - ahead * ahead, 0.0))
