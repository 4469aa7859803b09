"""Unbiased online recurrent optimization (Tallec and Ollivier, 2018).

The derivative of the state by the weights is estimated as outer(tangent, direction). With random signs on the
pre-activations, and J for what a tick does to a small change:

    tangent   = old * J tangent + new * J signs
    direction = direction / old + outer(signs, inputs) / new

The factors `old` and `new` balance each term's two norms, which lowers the variance and leaves the mean alone.
"""

from dataclasses import dataclass

from streamkernl.jit import (
    Cube,
    Matrix,
    Real,
    Record,
    Scratch,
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
from streamkernl.network.block import PerWeight
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network, top_layer
from streamkernl.network.readout import add_readout_gradient, feed_back
from streamkernl.optimizers.optimizer import Optimizer, update
from streamkernl.rules.backward import fill
from streamkernl.rules.rule import Rule, RuleState
from streamkernl.rules.tangents import add_from_below, effect_on_loss, push_forward

TINY = 1e-7


@dataclass(frozen=True)
class UORO(Rule):
    """An unbiased but noisy estimate of the exact gradient, in a stack too."""

    batches_episodes = False

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        return UOROState(network.real, layers=[UOROLayer(layer) for layer in network.layers])


class UOROLayer(Record):
    # [2, variable, unit]: the tangent, and room for this tick's signs to make theirs
    tangents: Cube = stored("tangents")
    directions: list[PerWeight] = stored("blocks")
    net_tangents: Scratch[Cube]  # [2, gate, unit]
    signs: Scratch[Matrix]  # [gate, unit]

    def __init__(self, layer: Layer) -> None:
        real, gates, units = layer.real, layer.gates, layer.units
        super().__init__(
            real,
            tangents=zeros(real, 2, *layer.grad_state.shape[1:]),
            directions=[PerWeight(block) for block in layer.blocks],
            net_tangents=zeros(real, 2, gates, units),
            signs=zeros(real, gates, units),
        )


class UOROState(RuleState):
    layers: list[UOROLayer] = stored("layers")
    direction_norm: Real = stored("direction_norm")

    def clear(self) -> None:
        self.direction_norm = 0
        for index in range(len(self.layers)):
            wipe(self.layers[index].tangents)
            for block in range(len(self.layers[index].directions)):
                wipe(self.layers[index].directions[block].value)

    def learn(self, network: Network, labelled: bool, key: int) -> None:
        old_squares, new_squares, signs_squares, direction_squares = 0.0, 0.0, 0.0, 0.0
        for index in range(len(self.layers)):
            own, layer = self.layers[index], network.layers[index]
            _draw_signs(own, next_key(key, index), self.direction_norm * 0 + 1)
            if index:
                add_from_below(layer, own.net_tangents, self.layers[index - 1].tangents)
            push_forward(layer, own.tangents, own.net_tangents)
            old_squares += _squared_norm(own.tangents[0])
            new_squares += _squared_norm(own.tangents[1])
            signs_squares += layer.gates * layer.units * _squared_norm(layer.inputs[:1])
        old = sqrt((self.direction_norm + TINY) / (sqrt(old_squares) + TINY))
        new = sqrt((sqrt(signs_squares) + TINY) / (sqrt(new_squares) + TINY))
        for index in range(len(self.layers)):
            tangents = self.layers[index].tangents
            for variable in range(tangents.shape[1]):
                for j in lanes(tangents.shape[2]):
                    tangents[0, variable, j] = old * tangents[0, variable, j] + new * tangents[1, variable, j]
        readout, top = network.readout, top_layer(network)
        feed_back(readout, readout.weights, top, 0, 0, 1)
        effect = effect_on_loss(top, self.layers[len(self.layers) - 1].tangents[0])
        for index in range(len(self.layers)):
            direction_squares += _move_direction(
                self.layers[index], network.layers[index], 1 / old, 1 / new, effect, labelled
            )
        self.direction_norm = sqrt(direction_squares)
        if labelled:
            add_readout_gradient(readout, top, 0, 0, 1)
            update(network.optimizer, 1)


@kernel
def _draw_signs(own: UOROLayer, key: int, one: Real) -> None:
    fill(own.net_tangents, 0.0)
    fill(own.tangents[1:], 0.0)
    gates, units = own.signs.shape
    for gate in range(gates):
        main, tie_break = next_key(key, 2 * gate), next_key(key, 2 * gate + 1)
        for j in lanes(units):
            noise = white_noise(main, j, one) + white_noise(tie_break, j, one * 1e-4)
            own.signs[gate, j] = own.net_tangents[1, gate, j] = where(j < units, where(noise < 0, -one, one), 0.0)


@kernel
def _squared_norm(matrix: Matrix) -> Real:
    squares = 0.0
    for row in range(len(matrix)):
        for j in lanes(matrix.shape[1]):
            squares += matrix[row, j] * matrix[row, j]
    return total(squares)


@kernel
def _move_direction(own: UOROLayer, layer: Layer, of_old: Real, of_new: Real, effect: Real, labelled: bool) -> Real:
    """Move `direction` on, make the gradient from it, and return its squared norm."""
    squares = 0.0
    for index in range(len(layer.blocks)):
        block, directions = layer.blocks[index], own.directions[index].value
        for gate in range(len(directions)):
            for j in lanes(layer.units):
                sign = of_new * own.signs[block.first_gate + gate, j]
                for k in range(block.weights.active_columns):
                    direction = of_old * directions[gate, j, k] + sign * layer.inputs[0, block.first_column + k]
                    directions[gate, j, k] = direction
                    squares += direction * direction
                    if labelled:
                        block.weights.gradient[gate, j, k] = effect * direction
    return total(squares)
