"""Recursive least squares as a Kalman filter whose weights drift, with several outputs on one covariance.

    gain        = covariance x / (variance + x' covariance x)
    weights    += gain * error
    covariance -= gain (covariance x)' - drift * diag(prior)

With `variance` proportional to the size of each error, the fit aims at the median and outliers barely move
it. The gain depends on the inputs alone, so it is kept for outputs whose targets come later.
"""

import numpy as np
from numpy.typing import ArrayLike

from streamkernl.jit import (
    Matrix,
    Real,
    Record,
    Scratch,
    Setting,
    Vector,
    clamp,
    kernel,
    lanes,
    sqrt,
    stored,
    subroutine,
    total,
    zeros,
)
from streamkernl.models.blocks.running_scale import averaging_rate, widened

NOISE_WINDOW = 100.0
LEAST_VARIANCE = 1e-8
MOST_VARIANCE = 4.0  # times the prior: the weight of a constant input must not gain variance for ever


class Regression(Record):
    """A slot keeps one tick's inputs and gain until all its targets have come."""

    drift: Setting  # the variance that each weight gains on a tick, as a fraction of its prior
    huber_delta: Setting  # the loss is quadratic for errors below this fraction of `noise`
    prior: Scratch[Vector]  # [input]: the variance of each weight at the start
    covariance: Matrix = stored("covariance")  # [input, input]
    weights: Matrix = stored("weights")  # [output, input]
    inputs: Matrix = stored("inputs")  # [slot, input]
    gains: Matrix = stored("gains")  # [slot, input]
    noise: Vector = stored("noise")  # [output]: the running mean absolute error
    count: Vector = stored("count")  # [output]

    def __init__(
        self, prior: ArrayLike, drift: float, huber_delta: float = 0.5, outputs: int = 1, slots: int = 1
    ) -> None:
        rows = {"covariance": 0, "weights": outputs, "inputs": slots, "gains": slots}
        matrices = {name: zeros(np.float64, count, 0) for name, count in rows.items()}
        noise, count = zeros(np.float64, 2, outputs)
        super().__init__(
            np.float64, drift=drift, huber_delta=huber_delta, prior=np.zeros(0), noise=noise, count=count, **matrices
        )
        self.noise[:] = 1
        self.add_inputs(prior)

    def add_inputs(self, prior: ArrayLike) -> None:
        old, self.prior = len(self.prior), np.append(self.prior, prior)
        width = len(self.prior)
        self.covariance = widened(self.covariance, width, width)
        np.fill_diagonal(self.covariance[old:, old:], prior)
        for name in ("weights", "inputs", "gains"):
            setattr(self, name, widened(getattr(self, name), len(getattr(self, name)), width))


@subroutine
def estimate(regression: Regression, output: int, slot: int) -> Real:
    weights, x, product = regression.weights[output], regression.inputs[slot], 0.0
    for j in lanes(len(x)):
        product += weights[j] * x[j]
    return total(product)


@subroutine
def update_covariance(regression: Regression, slot: int, variance: Real) -> None:
    """The Kalman update for a slot's inputs, at this observation variance. It stores their gain."""
    covariance, x, gain = regression.covariance, regression.inputs[slot], regression.gains[slot]
    width, uncertainty = len(x), 0.0
    for j in lanes(width):
        product, other = 0.0, 0.0  # two alternating sums halve the chain of dependent additions
        for i in range(width):
            product, other = other + covariance[i, j] * x[i], product
        gain[j] = product + other
        uncertainty += gain[j] * x[j]
    root = 1 / sqrt(variance + LEAST_VARIANCE + max(total(uncertainty), 0.0))
    for j in lanes(width):
        gain[j] *= root  # dividing by the root twice keeps the covariance exactly symmetric
    for j in lanes(width):
        gain_j = gain[j]
        for i in range(width):
            covariance[i, j] -= gain[i] * gain_j
    for j in lanes(width):
        gain[j] *= root
    for i in range(width):
        if covariance[i, i] < MOST_VARIANCE * regression.prior[i]:
            covariance[i, i] += regression.drift * regression.prior[i]


@subroutine
def update_weights(regression: Regression, output: int, slot: int, error: Real) -> None:
    weights, gain = regression.weights[output], regression.gains[slot]
    for j in lanes(len(gain)):
        weights[j] += gain[j] * error


@subroutine
def fit(regression: Regression, output: int, slot: int, target: Real) -> None:
    """Learn an output's target for a slot. Output 0 computes the gain, so it must come first."""
    error = target - estimate(regression, output, slot)
    regression.count[output] += 1
    noise = regression.noise[output]
    noise += averaging_rate(regression.count[output] + 3, NOISE_WINDOW) * (abs(error) - noise)
    regression.noise[output] = noise
    if output == 0:
        update_covariance(regression, slot, noise * max(abs(error), regression.huber_delta * noise))
    else:
        error = clamp(error, -2 * noise, 2 * noise)
    update_weights(regression, output, slot, error)


@kernel
def skip_slot(regression: Regression, slot: int) -> None:
    """Learn nothing from this slot, for any output."""
    for j in lanes(regression.gains.shape[1]):
        regression.gains[slot, j] = 0.0
