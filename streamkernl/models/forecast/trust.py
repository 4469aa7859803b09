"""How far forecasts may stray from the last value: only as far as they have earned.

    z     = sum of gain / sqrt(sum of gain^2)       gain = |error of the last value| - |error of the experts|
    share = z - DOUBT, within 0 and 1

The mixture alone weighs gradients in the running unit, and so can lose a little on a series that mostly stands
still. This weighs the real errors, outliers and all.
"""

from typing import Any

import numpy as np

from streamkernl.jit import Record, Vector, clamp, kernel, sqrt, stored, zeros

MEMORY = 1 - 1 / 2000
DOUBT = 1.5


class Trust(Record):
    gain: Vector = stored("gain")  # [step], in the steady unit
    energy: Vector = stored("energy")

    def __init__(self, horizon: int) -> None:
        gain, energy = zeros(np.float64, 2, horizon)
        super().__init__(np.float64, gain=gain, energy=energy)


@kernel
def credit(trust: Trust, step: int, gain: Any) -> None:
    trust.gain[step] = MEMORY * trust.gain[step] + gain
    trust.energy[step] = MEMORY * MEMORY * trust.energy[step] + gain * gain


@kernel
def hedged(trust: Trust, step: int, bold: Any, safe: Any) -> Any:
    share = clamp(trust.gain[step] / sqrt(trust.energy[step] + 1e-30) - DOUBT, 0.0, 1.0)
    return bold if share == 1 else safe + share * (bold - safe)
