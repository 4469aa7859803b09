"""The forecasts that were issued, their running score, and intervals that calibrate themselves.

An interval reaches `scatter * usual error * exp(width ± skew)` to either side. The scatter of the analogues
tells a rush hour from a quiet night, and errors are measured against it. After each value,

    width += rate * (missed - (1 - level))      skew += rate * (missed above - missed below)

so the share of misses is drawn to `1 - level` whatever the errors' distribution, as in adaptive conformal
inference (Gibbs and Candès 2021).
"""

import math
from typing import Any

import numpy as np

from streamkernl.jit import (
    Cube,
    Matrix,
    Real,
    Record,
    Setting,
    Vector,
    clamp,
    exp,
    kernel,
    sqrt,
    stored,
    subroutine,
    zeros,
)
from streamkernl.models.blocks.running_scale import OUTLIER_RATIO, SMALLEST, averaging_rate
from streamkernl.models.blocks.scaler import normalized
from streamkernl.models.forecast.changes import Changes, base
from streamkernl.models.forecast.experts import slot_before
from streamkernl.models.forecast.trust import Trust, credit, hedged

POINT, BELOW, ABOVE, SCALE, BOLD, SAFE = range(6)  # what is kept of a forecast; its point lies between the last two
COUNT, ERROR, BASELINE, COVERED = range(4)  # the sums of a score
RECENT_SPAN = 1000.0
ERROR_SPANS = (10.0, 200.0)
RATE = 0.05
LEAST_SCATTER = 0.05  # in units
LEAST_ERROR = 1e-6  # in units
LARGEST_SURPRISE = 1e300
TINY_BITS = int(np.float64(1e-280).view(np.int64))


class Calibration(Record):
    level: Setting
    trust: Trust = stored("trust")
    slot: int = stored("slot")  # holds the latest forecasts
    issued: Cube = stored("issued")  # [slot, step, POINT to SAFE], in raw terms
    baseline: Vector = stored("baseline")  # [slot]: the last value at the time
    pushed: Vector = stored("pushed")  # [slot]: the effect of known features since
    usual: Matrix = stored("usual")  # [span, step]: the running error over SCALE
    count: Vector = stored("count")  # [step]
    width: Vector = stored("width")  # [step]
    skew: Vector = stored("skew")  # [step]
    sums: Cube = stored("sums")  # [all or recent, COUNT to COVERED, step]
    least_reach: Real = stored("least_reach", since=2)  # of an interval

    def __init__(self, horizon: int, level: float) -> None:
        vectors = {name: zeros(np.float64, horizon) for name in ("baseline", "pushed", "count", "width", "skew")}
        issued, usual = np.full((horizon, horizon, SAFE + 1), math.nan), np.ones((len(ERROR_SPANS), horizon))
        super().__init__(
            np.float64,
            level=level,
            trust=Trust(horizon),
            issued=issued,
            usual=usual,
            sums=np.zeros((2, 4, horizon)),
            **vectors,
        )
        self.width[:] = math.log(-math.log1p(-level))  # right for Laplace errors

    def reset(self) -> None:
        self.issued[:] = math.nan

    def is_sound(self) -> bool:
        return 0 <= self.slot < len(self.baseline)


@kernel
def push(calibration: Calibration, effect: Any) -> None:
    for slot in range(len(calibration.pushed)):
        calibration.pushed[slot] += effect


@kernel
def note_tiny(calibration: Calibration, bits: int) -> None:
    """A tiny series can move by less than a gauge measures, so its intervals must allow for that much.

    It takes a value's bits, because the arithmetic here takes subnormal numbers for zero.
    """
    if 0 < bits & (2**63 - 1) < TINY_BITS:
        calibration.least_reach = 3 * SMALLEST


@subroutine
def judge(calibration: Calibration, value: Any, steady_unit: Any, adapts: Any) -> None:
    """Score every forecast of this value, and let the intervals learn from it if it `adapts`."""
    horizon, sums = len(calibration.baseline), calibration.sums
    for step in range(horizon):
        slot = slot_before(calibration.slot, step, horizon)
        issued = calibration.issued[slot, step]
        point = issued[POINT] + calibration.pushed[slot]
        if point != point:
            continue
        above = 1.0 if value > point + issued[ABOVE] else 0.0
        below = 1.0 if value < point - issued[BELOW] else 0.0
        error = abs(value - point)
        for kind in range(2):
            memory = 1 - kind / RECENT_SPAN
            sums[kind, COUNT, step] = memory * sums[kind, COUNT, step] + 1
            sums[kind, ERROR, step] = memory * sums[kind, ERROR, step] + error
            sums[kind, BASELINE, step] = memory * sums[kind, BASELINE, step] + abs(value - calibration.baseline[slot])
            sums[kind, COVERED, step] = memory * sums[kind, COVERED, step] + 1 - above - below
        if adapts and issued[SCALE] > 0:
            _adapt(calibration, step, error / issued[SCALE], above, below)
            plain = value - calibration.pushed[slot]
            credit(
                calibration.trust, step, normalized(abs(plain - issued[SAFE]) - abs(plain - issued[BOLD]), steady_unit)
            )


@kernel
def _adapt(calibration: Calibration, step: int, error: Any, above: Any, below: Any) -> None:
    calibration.count[step] += 1
    error = min(error, OUTLIER_RATIO * max(calibration.usual[1, step], 0.1))
    for k in range(len(calibration.usual)):
        # Errors far ahead overlap, so it takes more of them to say as much.
        share = averaging_rate(calibration.count[step] + 3, ERROR_SPANS[k] * (step + 1))
        calibration.usual[k, step] += share * (error - calibration.usual[k, step])
    rate = RATE / sqrt(step + 1.0)
    calibration.width[step] = clamp(calibration.width[step] + rate * (above + below - 1 + calibration.level), -5.0, 5.0)
    calibration.skew[step] = clamp(calibration.skew[step] + rate * (above - below), -1.0, 1.0)


@subroutine
def issue(calibration: Calibration, changes: Changes, offsets: Any, events: Any, scatter: Any, moves: Any) -> None:
    """Forecast these offsets, in units, from the present level, or the last value unless the series `moves`.

    `events` are raw amounts to add in either case.
    """
    horizon, unit, gap = len(calibration.baseline), changes.unit.scale[0], changes.gap
    slot = calibration.slot = slot_before(calibration.slot, horizon - 1, horizon)
    calibration.baseline[slot], calibration.pushed[slot] = changes.last, 0.0
    for step in range(horizon):
        issued, doubt = calibration.issued[slot, step], LEAST_SCATTER
        for view in range(len(scatter)):
            doubt += scatter[view, step] / len(scatter)
        scale = unit * doubt * sqrt(1 + gap / (step + 1))
        usual = sqrt(calibration.usual[0, step] * calibration.usual[1, step])
        reach, lean = scale * max(usual, LEAST_ERROR) * exp(calibration.width[step]), exp(calibration.skew[step])
        reach = max(reach, calibration.least_reach)
        issued[SAFE] = changes.last + changes.pushed + events[step]
        issued[BOLD] = base(changes) + unit * offsets[step] + events[step] if moves else issued[SAFE]
        issued[POINT] = hedged(calibration.trust, step, issued[BOLD], issued[SAFE])
        issued[BELOW], issued[ABOVE], issued[SCALE] = reach / lean, reach * lean, scale


@subroutine
def write_interval(calibration: Calibration, step: int, effect: Any, result: Any, place: int, stride: int) -> None:
    """Put the latest forecast of a step into a row: its point, and at each `stride` further its bounds."""
    issued = calibration.issued[calibration.slot, step]
    point = issued[POINT] + effect
    result[place], result[place + stride], result[place + 2 * stride] = (
        point,
        point - issued[BELOW],
        point + issued[ABOVE],
    )


@kernel
def surprise(calibration: Calibration, error: Any) -> Any:
    """An error of the latest one-step forecast, over the interval's reach on that side."""
    issued = calibration.issued[calibration.slot, 0]
    reach = issued[ABOVE] if error > 0 else issued[BELOW]
    return min(abs(error) / reach, LARGEST_SURPRISE) if reach > 0 and issued[SCALE] > 0 else math.nan
