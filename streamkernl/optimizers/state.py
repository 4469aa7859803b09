"""One update for SGD, RMSprop and Adam, and the guards that keep the weights finite.

    mean   = mean_decay * mean + gradient
    square = square_decay * square + gradient^2
    value  = shrink * value - step * mean / sqrt(square + floor)

The usual factors of (1 - decay) are folded into `step` and `floor`, once an update rather than once a weight.
The gradient's norm, or a bound on it, is known before any weight moves. So a bad update is refused whole,
and the inner loop needs no check.
"""

import math
from typing import Any, ClassVar

import numpy as np

from streamkernl.jit import (
    Panels,
    Real,
    Record,
    Scratch,
    Setting,
    Size,
    add_in_turns,
    hook,
    kernel,
    lanes,
    rough_rsqrt,
    sqrt,
    stored,
    subroutine,
    total,
    where,
)
from streamkernl.optimizers.parameter import Parameter, span
from streamkernl.optimizers.plastic import Pace, input_share, note_input, note_label, take_stock
from streamkernl.optimizers.settings import Optimizer, Plastic

SPIKE = 100.0  # a gradient this many times the usual norm, or 1 if that is more, is taken for an outlier
USUAL_RATE = 1e-3  # how fast the usual norm follows
UNIT = 2.0**-32  # gradients are scaled by this before squaring, so that float32 holds the sum
LARGEST_NORM = 1e17  # beyond this, `square` could overflow
LARGEST_MOVE = 1e24  # this is lost in rounding long before a weight could overflow


class OptimizerState(Record):
    """An optimizer at work on some parameters. Make one with `start_descent`."""

    keeps_mean: ClassVar[bool] = False  # flags of the class, so that the inner loops do not test them
    keeps_square: ClassVar[bool] = False

    parameters: Scratch[list[Parameter]]
    rate: Setting
    decay: Setting
    clip: Setting
    spike: Setting
    weight_decay: Setting
    mean_decay: Setting
    square_decay: Setting
    epsilon: Setting
    unbiased: Size
    updates: int = stored("updates")
    mean_weight: Real = stored("mean_weight")  # the sum of mean_decay^k so far
    square_weight: Real = stored("square_weight")
    usual_square: Real = stored("usual_square")  # the running mean square of the gradient's norm
    step: Scratch[Real]
    floor: Scratch[Real]
    shrink: Scratch[Real]
    diverged: Scratch[int]

    def __init__(self, optimizer: Optimizer, parameters: list[Parameter], **more: Any) -> None:
        real, moments = parameters[0].real, optimizer.moments()
        largest, below_one = float(np.finfo(real.name).max), 1 - float(np.finfo(real.name).eps)
        super().__init__(
            real,
            parameters=parameters,
            rate=min(optimizer.rate, largest),
            decay=min(optimizer.decay, largest),
            clip=math.inf if optimizer.clip is None else min(optimizer.clip, largest),
            spike=SPIKE,
            weight_decay=optimizer.weight_decay,
            mean_decay=min(moments.mean_decay or 0, below_one),
            square_decay=min(moments.square_decay or 0, below_one),
            epsilon=moments.epsilon,
            unbiased=moments.unbiased,
            **more,
        )
        for parameter in parameters:
            if self.keeps_mean:
                parameter.mean = Panels.zeros(real, *parameter.value.shape)
            if self.keeps_square:
                parameter.square = Panels.zeros(real, *parameter.value.shape)

    def is_sound(self) -> bool:
        sums = self.updates, self.mean_weight, self.square_weight, self.usual_square
        return all(0 <= sum_ < math.inf for sum_ in sums)

    def note(self: Any, seen: Any, prediction: Any, target: Any, is_class: Any) -> None:
        pass

    def adapt(self: Any, rate: Any) -> tuple[Any, Any, Any]:
        return rate, self.weight_decay, 1.0

    def step_at(self: Any, parameter: Parameter, k: int) -> Any:
        return self.step


@hook
def note(descent: Any, seen: Any, prediction: Any, target: Any, is_class: Any) -> None:
    """Take in a labelled tick, and what the first layer saw at it, before the update that it is part of."""


@hook
def adapt(descent: Any, rate: Any) -> Any:
    """The rate and the weight decay of the update that is beginning, and how much it counts in the mean square."""


@hook
def step_at(descent: Any, parameter: Parameter, k: int) -> Any:
    """The step for column k."""


class WithMean(OptimizerState):
    keeps_mean = True


class WithSquare(OptimizerState):
    keeps_square = True


class WithBoth(OptimizerState):
    keeps_mean = keeps_square = True


class Paced(WithBoth):
    """`Plastic` at work."""

    pace: Pace = stored("pace")
    renewal: Setting

    def note(self, seen: Any, prediction: Any, target: Any, is_class: Any) -> None:
        if self.pace.labels == 0:
            note_input(self.pace, seen, self.parameters[0].bias_column)
        note_label(self.pace, prediction, target, is_class)

    def adapt(self, rate: Any) -> tuple[Any, Any, Any]:
        share, surprise, presence = take_stock(self.pace)
        first, of_inputs = self.parameters[0], input_share(self.pace)
        if first.shares[len(first.shares) - 1] != of_inputs:
            for k in lanes(len(first.shares)):
                first.shares[k] = where(k < first.bias_column + 1, first.shares[k], of_inputs)
        return rate * share, self.weight_decay + self.renewal * surprise, presence

    def step_at(self, parameter: Parameter, k: int) -> Any:
        return self.step * parameter.shares[k]


def start_descent(optimizer: Optimizer, parameters: list[Parameter], outputs: int = 0) -> OptimizerState:
    """Without `outputs` to watch, `Plastic` is plain Adam."""
    if isinstance(optimizer, Plastic) and outputs:
        pace = Pace(parameters[0].real, outputs, optimizer.span)
        return Paced(optimizer, parameters, pace=pace, renewal=optimizer.renewal)
    moments = optimizer.moments()
    kinds = (OptimizerState, WithSquare) if moments.mean_decay is None else (WithMean, WithBoth)
    return kinds[moments.square_decay is not None](optimizer, parameters)


@kernel
def energy_of(gradient: Any) -> Any:
    """A term of the sum that `norm_from` turns into a norm."""
    small = gradient * UNIT
    return small * small


@kernel
def norm_from(energy: Any) -> Any:
    return sqrt(energy) * (1 / UNIT)


@subroutine
def begin_update(descent: OptimizerState, norm: Any) -> Any:
    """Returns the factor for a gradient of this norm, unless it sets `diverged` to forbid the update."""
    limit = descent.spike * sqrt(max(descent.usual_square, 1.0))
    # The wilder an outlier, the less of it is kept. A lasting change of scale soon raises the limit.
    scale = (limit / norm) * (limit / norm) if norm > limit else 1.0
    if scale * norm > descent.clip:
        scale = descent.clip / norm
    root = sqrt(descent.rate * 0 + (descent.updates + 1))  # in our precision
    rate = descent.rate / (1 + descent.decay * root)
    seen = min(norm, limit)
    if not (norm < LARGEST_NORM / UNIT and seen < LARGEST_NORM and rate * max(scale * norm, 1.0) < LARGEST_MOVE):
        descent.diverged = 1
        return 0.0
    descent.usual_square += USUAL_RATE * (seen * seen - descent.usual_square)
    descent.updates += 1
    descent.mean_weight = descent.mean_decay * descent.mean_weight + 1
    rate, weight_decay, presence = adapt(descent, rate)
    descent.square_weight = descent.square_decay * descent.square_weight + presence
    descent.shrink = 1 - rate * weight_decay
    if descent.keeps_square:
        weight = descent.square_weight if descent.unbiased else 1 / (1 - descent.square_decay)
        descent.floor = descent.epsilon * descent.epsilon * weight
        rate *= sqrt(weight) / descent.mean_weight
    descent.step = rate
    if not (rate < LARGEST_MOVE and abs(descent.shrink) <= 1):
        descent.diverged = 1
    return scale


@kernel
def descend(descent: OptimizerState, parameter: Parameter, block: int, j: Any, k: int, gradient: Any, bias: Any) -> Any:
    """Step one pack of weights, after `begin_update`, and return their new values."""
    direction = gradient
    if descent.keeps_mean:
        direction = descent.mean_decay * parameter.mean[block, j, k] + gradient
        parameter.mean[block, j, k] = direction
    if descent.keeps_square:
        square = descent.square_decay * parameter.square[block, j, k] + gradient * gradient
        parameter.square[block, j, k] = square
        direction *= rough_rsqrt(square + descent.floor)
    shrink = 1.0 if bias else descent.shrink
    value = shrink * parameter.value[block, j, k] - step_at(descent, parameter, k) * direction
    parameter.value[block, j, k] = value
    return value


@subroutine
def gradient_energy(parameter: Parameter) -> Any:
    blocks, rows, _ = parameter.value.shape
    energy = 0.0, 0.0
    for block in range(blocks):
        first, stop = span(parameter, block)
        for j in lanes(rows):
            for k in range(first, stop):
                energy = add_in_turns(energy, energy_of(parameter.gradient[block, j, k]))
    return total(energy[0] + energy[1])


@subroutine
def spend_gradient(descent: OptimizerState, parameter: Parameter, scale: Any) -> None:
    """Step by the stored gradient, unless the update was forbidden, and clear it."""
    blocks, rows, _ = parameter.value.shape
    for block in range(blocks):
        first, stop = span(parameter, block)
        for j in lanes(rows):
            for k in range(first, stop):
                if not descent.diverged:
                    gradient = scale * parameter.gradient[block, j, k]
                    descend(descent, parameter, block, j, k, gradient, k == parameter.bias_column)
                parameter.gradient[block, j, k] = 0.0


@subroutine
def update(descent: OptimizerState, terms: int) -> int:
    """A whole update from stored gradients, each a sum of so many terms. Returns whether it diverged."""
    energy = 0.0
    for index in range(len(descent.parameters)):
        energy += gradient_energy(descent.parameters[index])
    scale = begin_update(descent, norm_from(energy) / terms) / terms
    for index in range(len(descent.parameters)):
        spend_gradient(descent, descent.parameters[index], scale)
    return descent.diverged
