"""From the readout's sums to a prediction, and from that to a loss and its derivative by the sums."""

import math
from typing import Any

from streamkernl.jit import clamp, exp, kernel, lanes, largest, log, sigmoid, total, where

SQUARED, HUBER, BINARY, CROSS_ENTROPY = range(4)
LOSSES = {"squared": SQUARED, "huber": HUBER, "binary_cross_entropy": BINARY, "cross_entropy": CROSS_ENTROPY}


@kernel
def link(loss: int, sums: Any, prediction: Any) -> None:
    """Under cross-entropy this also shifts `sums` into the logarithms of the probabilities."""
    outputs = len(sums)
    if loss == CROSS_ENTROPY:
        highest, mass = -math.inf, 0.0
        for j in lanes(outputs):
            highest = max(highest, where(j < outputs, sums[j], -math.inf))
        top = largest(highest)
        for j in lanes(outputs):
            prediction[j] = where(j < outputs, exp(sums[j] - top), 0.0)
            mass += prediction[j]
        whole = total(mass)
        share, log_whole = 1 / whole, log(whole)
        for j in lanes(outputs):
            prediction[j] *= share
            sums[j] = where(j < outputs, sums[j] - top - log_whole, 0.0)
    else:
        for j in lanes(outputs):
            prediction[j] = sigmoid(sums[j]) if loss == BINARY else sums[j]


@kernel
def compare(loss: int, sum_: Any, prediction: Any, target: Any) -> tuple[Any, Any]:
    """One output's loss and its derivative."""
    miss = prediction - target
    if loss == SQUARED:
        return miss * miss, 2 * miss
    if loss == HUBER:
        bounded = clamp(miss, -1.0, 1.0)
        return bounded * (miss - 0.5 * bounded), bounded
    return max(sum_, 0.0) - sum_ * target + log(1 + exp(-abs(sum_))), miss
