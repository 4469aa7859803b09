"""Shrinks the mixture's forecast towards the last value, until it has been significantly better.

    z     = sum of gain / sqrt(sum of gain^2)       gain = |error of the last value| - |error of the experts|
    share = z - LEAST_Z, within 0 and 1

The forecast is the last value plus that share of the difference. The mixture learns from scaled and clipped errors,
and so can do slightly worse than the last value on a series that is mostly constant. This test sees outliers too.
"""

import numpy as np

from streamkernl.jit import Real, Record, Vector, clamp, kernel, sqrt, stored, zeros

DECAY = 1 - 1 / 2000
LEAST_Z = 1.5


class Shrinkage(Record):
    gain: Vector = stored("gain")  # [step]: a decaying sum, in the steady unit
    squared_gain: Vector = stored("energy")

    def __init__(self, horizon: int) -> None:
        gain, squared_gain = zeros(np.float64, 2, horizon)
        super().__init__(np.float64, gain=gain, squared_gain=squared_gain)


@kernel
def add_gain(shrinkage: Shrinkage, step: int, gain: Real) -> None:
    shrinkage.gain[step] = DECAY * shrinkage.gain[step] + gain
    shrinkage.squared_gain[step] = DECAY * DECAY * shrinkage.squared_gain[step] + gain * gain


@kernel
def shrunk(shrinkage: Shrinkage, step: int, mixed: Real, naive: Real) -> Real:
    share = clamp(shrinkage.gain[step] / sqrt(shrinkage.squared_gain[step] + 1e-30) - LEAST_Z, 0.0, 1.0)
    return mixed if share == 1 else naive + share * (mixed - naive)
