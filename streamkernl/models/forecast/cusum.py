"""Notices when a feature's weight in a regression has become wrong, by Page's CUSUM test (1954).

Least squares grows surer of a weight with every row, and a robust fit takes large errors for outliers. So neither
follows an effect that changes. For each input, and for each sign, this adds up the evidence of a shifted weight:

    evidence = max(evidence ± error * input - slack * input^2, 0)       both in their usual sizes, and limited

When it passes a threshold, the weight's variance is raised to fit the errors, and the next rows learn it anew.
"""

import numpy as np

from streamkernl.jit import Real, Record, Vector, clamp, sqrt, stored, subroutine, zeros
from streamkernl.models.blocks.regression import Regression
from streamkernl.models.blocks.running_scale import widened

THRESHOLD = 14.0
LARGEST_SCORE = 5.0  # it takes four gross errors to pass the threshold, so a lone outlier never does
SLACK = 0.6  # a weight that is off by less than this many usual errors gathers no evidence
WINDOW = 50.0
LARGEST_SHIFT = 1e4  # a larger variance would drown the rest of the covariance in rounding errors
LEAST_SIZE = 1e-6
_STARTS = {"too_low": 0.0, "too_high": 0.0, "input_size": 1.0, "error_size": 1.0, "last_error": 0.0}


class Cusum(Record):
    """It watches a regression's last inputs, and counts only the rows where an input is not zero."""

    too_low: Vector = stored("too_low")  # [input]: the evidence that its weight is too low
    too_high: Vector = stored("too_high")
    input_size: Vector = stored("input_size")  # [input]: its mean magnitude
    # [input]: the mean error of its rows over that of all, since busy hours are noisier
    error_size: Vector = stored("error_size")
    last_error: Vector = stored("last_error")  # [input]: the magnitude of the last error that added to its evidence

    def __init__(self) -> None:
        super().__init__(np.float64, **{name: zeros(np.float64, 0) for name in _STARTS})

    def widen(self, inputs: int) -> None:
        for name, start in _STARTS.items():
            old = getattr(self, name)
            new = widened(old, inputs)
            new[len(old) :] = start
            setattr(self, name, new)


@subroutine
def watch(cusum: Cusum, regression: Regression, slot: int, error: Real, noise: Real) -> Real:
    """Call it before a row is learned. `noise` is the usual size of an error.

    Returns the size of error that a shifted weight now accounts for, or 0 if none has shifted.
    """
    x, explained, relative = regression.inputs[slot], 0.0, error / max(noise, LEAST_SIZE)
    first = len(x) - len(cusum.too_low)
    for k in range(len(cusum.too_low)):
        i = first + k
        if x[i] == 0:
            continue
        input_size, error_size = cusum.input_size[k], cusum.error_size[k]
        u, z = clamp(x[i] / input_size, -1.0, 1.0), relative / error_size
        most = min(1.3 * sqrt(abs(z)), LARGEST_SCORE)  # real errors have heavy tails, so large ones count for less
        score = clamp(z, -most, most) * u
        cusum.input_size[k] = max(input_size + (abs(x[i]) - input_size) / WINDOW, LEAST_SIZE)
        cusum.error_size[k] = max(error_size * (1 + (min(abs(z), LARGEST_SCORE) - 1) / WINDOW), 1.0)
        too_low = max(cusum.too_low[k] + score - SLACK * u * u, 0.0)
        too_high = max(cusum.too_high[k] - score - SLACK * u * u, 0.0)
        if max(too_low, too_high) > THRESHOLD:
            size = min(abs(error), cusum.last_error[k])  # this error alone could be an outlier
            shift = min(size / max(abs(x[i]), input_size), LARGEST_SHIFT)
            regression.covariance[i, i] += shift * shift
            too_low, too_high, explained = 0.0, 0.0, max(explained, size)
        elif max(too_low, too_high) > max(cusum.too_low[k], cusum.too_high[k]):
            cusum.last_error[k] = abs(error)
        cusum.too_low[k], cusum.too_high[k] = too_low, too_high
    return explained
