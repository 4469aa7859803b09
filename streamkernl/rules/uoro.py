"""Unbiased online recurrent optimization (Tallec and Ollivier, 2018).

The derivative of the state by the weights is estimated as outer(tangent, direction). With random signs on the
weighted sums, and J for what a tick does to a small change:

    tangent   = old * J tangent + new * J signs
    direction = direction / old + outer(signs, seen) / new

The factors `old` and `new` balance each term's two norms, which lowers the variance and leaves the mean alone.
"""

from dataclasses import dataclass
from typing import Any

from streamkernl.jit import (
    Cube,
    Matrix,
    Panels,
    Real,
    Record,
    Scratch,
    Weights,
    kernel,
    lanes,
    next_key,
    sqrt,
    stored,
    total,
    where,
    white_noise,
    wipe,
    zeros,
)
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network, top_layer
from streamkernl.network.readout import feed_back, readout_gradient
from streamkernl.optimizers.parameter import span
from streamkernl.optimizers.settings import Optimizer
from streamkernl.optimizers.state import update
from streamkernl.rules.backward import fill_rows
from streamkernl.rules.rule import Rule, RuleState
from streamkernl.rules.tangents import effect_on_loss, push_forward, take_from_below

TINY = 1e-7


@dataclass(frozen=True)
class UORO(Rule):
    """An unbiased but noisy estimate of the exact gradient, in a stack too."""

    sweeps = False

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        return Estimate(network.real, layers=[Factors(layer) for layer in network.layers])


class Factors(Record):
    # [2, variable, unit]: the tangent, and room for this tick's signs to make theirs
    tangents: Cube = stored("tangents")
    direction: Weights = stored("direction")  # [gate, unit, column]
    change: Scratch[Cube]  # [2, gate, unit]
    signs: Scratch[Matrix]  # [gate, unit]

    def __init__(self, layer: Layer) -> None:
        real, (gates, units, columns) = layer.real, layer.weights.value.shape
        super().__init__(
            real,
            tangents=zeros(real, 2, *layer.blame.shape[1:]),
            direction=Panels.zeros(real, gates, units, columns),
            change=zeros(real, 2, gates, units),
            signs=zeros(real, gates, units),
        )


class Estimate(RuleState):
    layers: list[Factors] = stored("layers")
    direction_norm: Real = stored("direction_norm")

    def clear(self) -> None:
        self.direction_norm = 0
        for index in range(len(self.layers)):
            wipe(self.layers[index].tangents, self.layers[index].direction)

    def learn(self, network: Network, labelled: bool, key: int) -> None:
        old_energy, new_energy, signs_energy, direction_energy = 0.0, 0.0, 0.0, 0.0
        for index in range(len(self.layers)):
            factors, layer = self.layers[index], network.layers[index]
            draw_signs(factors, next_key(key, index), self.direction_norm * 0 + 1)
            if index:
                take_from_below(layer, factors.change, self.layers[index - 1].tangents)
            push_forward(layer, factors.tangents, factors.change)
            old_energy += energy(factors.tangents[0])
            new_energy += energy(factors.tangents[1])
            signs_energy += len(layer.drives) * layer.units * energy(layer.seen[:1])
        old = sqrt((self.direction_norm + TINY) / (sqrt(old_energy) + TINY))
        new = sqrt((sqrt(signs_energy) + TINY) / (sqrt(new_energy) + TINY))
        for index in range(len(self.layers)):
            tangents = self.layers[index].tangents
            for variable in range(tangents.shape[1]):
                for j in lanes(tangents.shape[2]):
                    tangents[0, variable, j] = old * tangents[0, variable, j] + new * tangents[1, variable, j]
        readout, top = network.readout, top_layer(network)
        feed_back(readout, readout.weights, top, 0, 0, 1)
        effect = effect_on_loss(top, self.layers[len(self.layers) - 1].tangents[0])
        for index in range(len(self.layers)):
            direction_energy += turn(self.layers[index], network.layers[index], 1 / old, 1 / new, effect, labelled)
        self.direction_norm = sqrt(direction_energy)
        if labelled:
            readout_gradient(readout, top, 0, 0, 1)
            update(network.descent, 1)


@kernel
def draw_signs(factors: Factors, key: int, one: Any) -> None:
    fill_rows(factors.change, 0.0)
    fill_rows(factors.tangents[1:], 0.0)
    gates, units = factors.signs.shape
    for gate in range(gates):
        main, tie_break = next_key(key, 2 * gate), next_key(key, 2 * gate + 1)
        for j in lanes(units):
            noise = white_noise(main, j, one) + white_noise(tie_break, j, one * 1e-4)
            factors.signs[gate, j] = factors.change[1, gate, j] = where(j < units, where(noise < 0, -one, one), 0.0)


@kernel
def energy(matrix: Any) -> Any:
    squares = 0.0
    for row in range(len(matrix)):
        for j in lanes(matrix.shape[1]):
            squares += matrix[row, j] * matrix[row, j]
    return total(squares)


@kernel
def turn(factors: Factors, layer: Layer, of_old: Any, of_new: Any, effect: Any, labelled: bool) -> Any:
    """Move `direction` on, make the gradient from it, and return its energy."""
    squares = 0.0
    for gate in range(len(layer.drives)):
        first, stop = span(layer.weights, gate)
        for j in lanes(layer.units):
            sign = of_new * factors.signs[gate, j]
            for k in range(first, stop):
                direction = of_old * factors.direction[gate, j, k] + sign * layer.seen[0, k]
                factors.direction[gate, j, k] = direction
                squares += direction * direction
                if labelled:
                    layer.weights.gradient[gate, j, k] = effect * direction
    return total(squares)
