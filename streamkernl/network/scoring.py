"""From one row of the readout's outputs to a prediction, a loss and its gradient.

Like a cell, each loss is compiled on its own and called by address, so a rule is compiled once for all losses.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.jit import (
    Cube,
    Real,
    Record,
    Setting,
    Size,
    Vector,
    anywhere,
    as_index,
    entry,
    exp,
    kernel,
    lanes,
    largest,
    log,
    read_pack,
    total,
    where,
    zeros,
)
from streamkernl.jit.dispatch import Kernel, by_address
from streamkernl.losses import LOSSES, CrossEntropy, Loss
from streamkernl.network.scaler import Scaler, standardize, unstandardize

PREDICTING, SCORING = 1, 2  # the steps that `evaluate_row` can take, one or both


class Scorer(Record):
    """Each vector has an item for each output. Those that are not raw are standardized."""

    routine: Size  # the address of the compiled `kernel`
    built_in: Size  # its index among those that a GPU has, or -1
    is_class: Size  # whether a target is one class's index
    has_units: Size  # as in `Loss`
    raw_gradient: Setting  # if it is not 0, the gradient is this times that of the raw loss
    constants: Vector  # of the loss's formula
    outputs: Vector
    raw_outputs: Vector  # under cross-entropy, log probabilities
    prediction: Vector
    raw_prediction: Vector
    target: Vector
    raw_target: Vector
    loss: Real  # raw: the mean over the outputs that have a target, or NaN with none
    grad_outputs: Cube  # the readout's

    def __init__(self, real: DTypeLike, loss: Loss, grad_outputs: Cube) -> None:
        is_class = isinstance(loss, CrossEntropy)
        names = "outputs", "raw_outputs", "prediction", "raw_prediction", "target", "raw_target"
        fields = dict(zip(names, zeros(real, len(names), grad_outputs.shape[2]), strict=True))
        fields |= {
            "constants": np.array(() if is_class else loss.formula.constants, real),
            "grad_outputs": grad_outputs,
        }
        super().__init__(real, is_class=is_class, has_units=loss.has_units, **fields)
        self.function, self.kernel = None if is_class else loss.formula.function, _kernel_of(loss)
        self.built_in = built_in_kernels().index(self.kernel) if self.kernel in built_in_kernels() else -1

    def link(self, scaler: Scaler) -> None:
        self.routine = entry(self.kernel, self, scaler, int, int, variant=self.function).address


@kernel
def set_target(scorer: Scorer, y: Vector, scaler: Scaler) -> None:
    """From a raw row, or from a row that holds a class's index."""
    for j in lanes(len(y)):
        raw = read_pack(y, j)
        scorer.raw_target[j], scorer.target[j] = raw, standardize(scaler, j, raw)


@cache
def _elementwise(formula: Callable[..., tuple]) -> Kernel:
    @kernel
    def evaluate(scorer: Scorer, scaler: Scaler, steps: int, row: int) -> int:
        outputs, gradient, poison = len(scorer.outputs), scorer.grad_outputs[row, 0], 0.0
        if steps & PREDICTING:
            for j in lanes(outputs):
                output = scorer.outputs[j]
                raw = scorer.raw_outputs[j] = unstandardize(scaler, j, output)
                prediction = where(j < outputs, formula((raw, raw), scorer.constants)[0][0], 0 * output)
                scorer.prediction[j], scorer.raw_prediction[j] = output if scaler.adapts else prediction, prediction
                poison += 0 * output + 0 * prediction
            if anywhere(poison != 0):
                return 0
        if steps & SCORING:
            cost, count = 0.0, 0.0
            for j in lanes(outputs):
                output, raw_target = scorer.outputs[j], scorer.raw_target[j]
                known = (j < outputs) & (raw_target == raw_target)
                _, value, raw_derivative = formula((scorer.raw_outputs[j], raw_target), scorer.constants)[0]
                # Learning follows the standardized loss, so that no output's scale drowns out another's.
                derivative, scale = formula((output, scorer.target[j]), scorer.constants)[0][2], scaler.scale[j]
                if scorer.raw_gradient != 0:
                    derivative = raw_derivative * scorer.raw_gradient * scale
                elif scorer.has_units and scaler.adapts:  # or the raw one, over its steepness at a usual error
                    above = formula((scale, 0 * scale), scorer.constants)[0][2]
                    below = formula((0 * scale, scale), scorer.constants)[0][2]
                    usual = max(abs(above), abs(below))
                    derivative = where(usual > 0, raw_derivative / usual, raw_derivative)
                gradient[j] = where(known, derivative, 0 * output)
                cost += where(known, where(value == value, value, math.inf), 0 * output)  # NaN would mean no label
                count += where(known, 1.0, 0.0)
            known_outputs = total(count)
            if known_outputs > 1:
                for j in lanes(outputs):
                    gradient[j] /= known_outputs
            scorer.loss = total(cost) / known_outputs if known_outputs > 0 else math.nan
        return 1

    return evaluate


@kernel
def _cross_entropy(scorer: Scorer, scaler: Scaler, steps: int, row: int) -> int:
    logits, probabilities, classes = scorer.outputs, scorer.prediction, len(scorer.outputs)
    if steps & PREDICTING:
        highest, mass, poison = -math.inf, 0.0, 0.0
        for j in lanes(classes):
            highest = max(highest, where(j < classes, logits[j], -math.inf))
            poison += 0 * logits[j]
        if anywhere(poison != 0):
            return 0
        top = largest(highest)
        for j in lanes(classes):
            probabilities[j] = where(j < classes, exp(logits[j] - top), 0.0)
            mass += probabilities[j]
        whole = total(mass)
        share, log_whole = 1 / whole, log(whole)
        for j in lanes(classes):
            probabilities[j] = scorer.raw_prediction[j] = probabilities[j] * share
            scorer.raw_outputs[j] = where(j < classes, logits[j] - top - log_whole, 0.0)
    if steps & SCORING:
        labelled, answer = scorer.target[0] == scorer.target[0], as_index(scorer.target[0], classes)
        for j in lanes(classes):
            scorer.grad_outputs[row, 0, j] = where(labelled, probabilities[j] - where(j == answer, 1.0, 0.0), 0.0)
        scorer.loss = 0 - scorer.raw_outputs[answer] if labelled else math.nan
    return 1


def _kernel_of(loss: Loss) -> Kernel:
    return _cross_entropy if isinstance(loss, CrossEntropy) else _elementwise(loss.formula.function)


@cache
def built_in_kernels() -> list[Kernel]:
    return list(map(_kernel_of, LOSSES.values()))


_evaluate = by_address(built_in_kernels)


@kernel
def evaluate_row(scorer: Scorer, scaler: Scaler, steps: int, row: int) -> bool:
    """Predict from `outputs`, or score that against the target and fill a `row` of `grad_outputs`, or both.

    Returns False if the prediction is not finite.
    """
    return _evaluate(scorer.routine, scorer.built_in, scorer, scaler, steps, row) != 0
