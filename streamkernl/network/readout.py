"""The linear readout of the top layer. Under every rule it learns by its exact gradient."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells.cell import xavier
from streamkernl.jit import (
    Cube,
    Matrix,
    Record,
    Scratch,
    Setting,
    Size,
    Vector,
    add_outer,
    anywhere,
    as_index,
    kernel,
    lanes,
    multiply,
    multiply_transposed_steadily,
    read_pack,
    stored,
    total,
    where,
    zeros,
)
from streamkernl.losses import CROSS_ENTROPY, LOSSES, compare, link
from streamkernl.network.layer import Layer
from streamkernl.network.scaler import Scaler, standardize, unstandardize
from streamkernl.optimizers.parameter import Parameter
from streamkernl.optimizers.state import OptimizerState, descend, energy_of


class Readout(Record):
    loss: Size
    weights: Parameter = stored("weights")  # [1, unit, output]: lanes run over units, since outputs are often few
    bias: Parameter = stored("bias")  # [1, output, 1]
    products: Scratch[Matrix]  # [row, output]: the weights times h, for the slots that were just filled
    sums: Scratch[Vector]  # one such row, with the bias
    prediction: Scratch[Vector]  # standardized, as is `target`
    target: Scratch[Vector]
    output: Scratch[Vector]  # the prediction in the caller's units
    raw_error: Setting  # if it is not 0, `error` is this times the derivative of the loss in the caller's units
    # [row, 1, output]: the loss's derivative by the sums, for each tick that awaits an update
    error: Cube = stored("error")

    def __init__(self, real: DTypeLike, units: int, outputs: int, loss: str, errors: int, rows: int) -> None:
        super().__init__(
            real,
            loss=LOSSES[loss],
            weights=Parameter(real, (1, units, outputs)),
            bias=Parameter(real, (1, outputs, 1), bias_column=0),
            products=zeros(real, rows, outputs),
            sums=zeros(real, outputs),
            prediction=zeros(real, outputs),
            target=zeros(real, outputs),
            output=zeros(real, outputs),
            error=zeros(real, errors, 1, outputs),
        )
        self.weights.reads(units, slice(None))

    def initialise(self, rng: np.random.Generator) -> None:
        self.weights.value[...] = xavier(rng, *self.weights.value.shape)


@kernel
def read_out(readout: Readout, top: Layer, slot: int, rows: int) -> None:
    h = top.tape.state[slot : slot + rows]
    multiply_transposed_steadily(readout.products, readout.weights.value, h, False, slot & 1)


@kernel
def predict_row(readout: Readout, row: int, scaler: Scaler) -> Any:
    """Fill `sums`, `prediction` and `output` from one row that was read out. Returns whether they are finite."""
    poison = 0.0
    for j in lanes(len(readout.sums)):
        readout.sums[j] = readout.products[row, j] + readout.bias.value[0, j, 0]
        poison += 0 * unstandardize(scaler, j, readout.sums[j])
    link(readout.loss, readout.sums, readout.prediction)
    for j in lanes(len(readout.sums)):
        readout.output[j] = unstandardize(scaler, j, readout.prediction[j])
    return not anywhere(poison != 0)


@kernel
def take_target(readout: Readout, y: Any, scaler: Scaler) -> None:
    """Fill `target` from a raw row, or from a row that holds a class's index."""
    for j in lanes(len(y)):
        readout.target[j] = standardize(scaler, j, read_pack(y, j))


@kernel
def score(readout: Readout, y: Any, scaler: Scaler, error: Any) -> Any:
    """Return the loss in the caller's units: a mean over the outputs that have a target, or NaN with none.

    `error` gets the derivative of the standardized loss by the sums, so no output's scale drowns out another's.
    """
    sums, prediction, outputs = readout.sums, readout.prediction, len(readout.sums)
    take_target(readout, y, scaler)
    if readout.loss == CROSS_ENTROPY:
        labelled, answer = readout.target[0] == readout.target[0], as_index(readout.target[0], outputs)
        for j in lanes(outputs):
            error[j] = where(labelled, prediction[j] - where(j == answer, 1.0, 0.0), 0.0)
        return 0 - sums[answer] if labelled else math.nan
    cost, count = 0.0, 0.0
    for j in lanes(outputs):
        raw = read_pack(y, j)
        known = (j < outputs) & (raw == raw)
        value, slope = compare(readout.loss, sums[j], readout.output[j], raw)
        if readout.raw_error == 0:
            slope = compare(readout.loss, sums[j], prediction[j], readout.target[j])[1]
        else:
            slope *= readout.raw_error * scaler.scale[j]
        error[j] = where(known, slope, 0.0)
        cost += where(known, value, 0.0)
        count += where(known, 1.0, 0.0)
    known_outputs = total(count)
    if known_outputs > 1:
        for j in lanes(outputs):
            error[j] /= known_outputs
    return total(cost) / known_outputs if known_outputs > 0 else math.nan


@kernel
def readout_gradient(readout: Readout, top: Layer, row: int, slot: int, count: int) -> None:
    """Add the gradient from `count` errors, which start at `row` and belong to the slots from `slot` on."""
    error = readout.error[row : row + count]
    add_outer(readout.weights.gradient, top.tape.state[slot : slot + count], error[:, 0])
    for m in range(count):
        for j in lanes(error.shape[2]):
            readout.bias.gradient[0, j, 0] += error[m, 0, j]


@kernel
def readout_energy(readout: Readout, h: Any) -> Any:
    """That of a single tick's gradient, outer([h, 1], error), which need not be stored."""
    of_h, of_error = 0.0, 0.0
    for j in lanes(len(h)):
        of_h += h[j] * h[j]
    for j in lanes(len(readout.sums)):
        of_error += energy_of(readout.error[0, 0, j])
    return (total(of_h) + 1) * total(of_error)


@kernel
def step_readout(readout: Readout, h: Any, descent: OptimizerState, scale: Any) -> None:
    error = readout.error[0, 0]
    for j in lanes(len(h)):
        seen = scale * h[j]
        for k in range(len(error)):
            descend(descent, readout.weights, 0, j, k, seen * error[k], False)
    for j in lanes(len(error)):
        descend(descent, readout.bias, 0, j, 0, scale * error[j], True)


@kernel
def feed_back(readout: Readout, weights: Parameter, layer: Layer, row: int, slot: int, count: int) -> None:
    """delta = weights * error"""
    multiply(layer.delta[slot:], weights.value, readout.error[row : row + count, 0], False, False)
