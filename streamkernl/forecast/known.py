"""The effect of features that are known in advance: their changes, regressed on what the experts leave over.

The experts forecast the series less this effect. So it can be added for any future that the user names, at
the moment of asking.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from streamkernl.estimators.columns import Column
from streamkernl.estimators.gauge import Gauges, measure
from streamkernl.estimators.regression import Regression, estimate, fit
from streamkernl.estimators.scaler import Scaler, change_to
from streamkernl.jit import Indices, Record, Scratch, clamp, kernel, subroutine

PRIOR = 10.0
DRIFT = 1e-7
KNEE = 4.0  # a fit to the median would overlook rare events
LARGEST_EFFECT = 1000.0  # in units


class Known(Record):
    columns: Scratch[Indices]
    unit: Gauges  # the usual change of the series, with the effect
    regression: Regression

    def __init__(self, names: Collection[str] | bool) -> None:
        regression = Regression([], DRIFT, KNEE)
        super().__init__(np.float64, columns=np.zeros(0, np.int64), unit=Gauges(1, 10_000), regression=regression)
        self.names, self.seen = names, 0

    def widen(self, columns: Sequence[Column]) -> None:
        names = self.names
        new = [
            k for k, (name, _) in enumerate(columns, self.seen) if (names if isinstance(names, bool) else name in names)
        ]
        self.seen += len(columns)
        self.columns = np.array([*self.columns, *new], np.int64)
        self.regression.add_inputs([PRIOR] * len(new))


@kernel
def start_from_now(known: Known) -> None:
    for k in range(len(known.columns)):
        known.regression.inputs[0, k] = 0.0


@subroutine
def effect_of(known: Known, scaler: Scaler, row: Any) -> Any:
    """The raw effect of moving from the last values to this row. What it leaves out stays as last given."""
    for k in range(len(known.columns)):
        cell = row[scaler.source[known.columns[k]]]
        if cell == cell:
            known.regression.inputs[0, k] = change_to(scaler, known.columns[k], cell)
    return known.unit.size[0] * clamp(estimate(known.regression, 0, 0), -LARGEST_EFFECT, LARGEST_EFFECT)


@kernel
def learn_effect(known: Known, change: Any, unexplained: Any) -> None:
    """Learn from the row of the last `effect_of`, given the raw change and what the experts left of it."""
    before = known.unit.size[0]
    measure(known.unit, 0, change)
    unit = known.unit.size[0]
    if unit > 0:
        if 0.5 * unit < before < 2 * unit:  # the effects stay the same in raw terms, unless the scale has jumped
            for k in range(len(known.columns)):
                known.regression.weights[0, k] *= before / unit
        fit(known.regression, 0, 0, clamp(unexplained / unit, -LARGEST_EFFECT, LARGEST_EFFECT))
