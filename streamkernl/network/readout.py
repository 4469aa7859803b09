"""The linear readout of the top layer. Under every rule it learns by its exact gradient."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells.cell import xavier
from streamkernl.jit import (
    Cube,
    Matrix,
    Record,
    Scratch,
    Size,
    Vector,
    add_outer,
    anywhere,
    kernel,
    lanes,
    multiply,
    multiply_transposed_steadily,
    total,
    zeros,
)
from streamkernl.network.descent import Descent, descend, energy_of
from streamkernl.network.layer import Layer
from streamkernl.network.losses import LOSSES, link
from streamkernl.network.parameter import Parameter


class Readout(Record):
    loss: Size
    weights: Parameter  # [1, unit, output]: lanes run over units, since outputs are often few
    bias: Parameter  # [1, output, 1]
    products: Scratch[Matrix]  # [row, output]: the weights times h, for the slots that were just filled
    sums: Scratch[Vector]  # one such row, with the bias
    prediction: Scratch[Vector]
    error: Cube  # [row, 1, output]: the loss's derivative by the sums, for each tick that awaits an update

    def __init__(self, real: DTypeLike, units: int, outputs: int, loss: str, errors: int, rows: int) -> None:
        super().__init__(
            real,
            loss=LOSSES[loss],
            weights=Parameter(real, (1, units, outputs)),
            bias=Parameter(real, (1, outputs, 1), bias_column=0),
            products=zeros(real, rows, outputs),
            sums=zeros(real, outputs),
            prediction=zeros(real, outputs),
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
def predict_row(readout: Readout, row: int) -> Any:
    """Fill `sums` and `prediction` from one row that was read out. Returns whether they are finite."""
    poison = 0.0
    for j in lanes(len(readout.sums)):
        readout.sums[j] = readout.products[row, j] + readout.bias.value[0, j, 0]
        poison += 0 * readout.sums[j]
    link(readout.loss, readout.sums, readout.prediction)
    return not anywhere(poison != 0)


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
def step_readout(readout: Readout, h: Any, descent: Descent, scale: Any) -> None:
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
