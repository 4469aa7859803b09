"""A stack of layers, its readout and its optimizer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells import Cell
from streamkernl.cells.jacobian import jacobians_of
from streamkernl.jit import Record, Size, copy, kernel, stored, wipe
from streamkernl.losses import Loss
from streamkernl.network.layer import CoupledLayer, Layer, advance_layer
from streamkernl.network.readout import Readout
from streamkernl.optimizers import Optimizer, OptimizerState


class Network(Record):
    """Its tapes hold `depth` ticks and one spare, for each of the episodes that run side by side.

    A stream goes round the slots as a ring, and predicts without learning in the spare one. A batch fills
    them in order, and starts from the spare one, which it never writes.
    """

    layers: list[Layer] = stored("layers")
    readout: Readout = stored("readout")
    optimizer: OptimizerState = stored("descent")
    depth: Size
    chunk: Size  # the most ticks that one `forward` can take
    latest: int = stored("latest")  # the slot of the stream's present state

    def __init__(
        self,
        real: DTypeLike,
        cells: Sequence[Cell],
        n_inputs: int,
        n_outputs: int,
        symbols: bool,
        loss: Loss,
        optimizer: Optimizer,
        depth: int,
        chunk: int,
        episodes: int | None,
    ) -> None:
        side_by_side, layers, jacobians = episodes or 1, [], list(map(jacobians_of, cells))
        kind = CoupledLayer if any(found.is_coupled for found in jacobians) else Layer  # a list holds one class
        for cell, found in zip(cells, jacobians, strict=True):
            layers.append(kind(real, cell, found, n_inputs, symbols, (depth + 1) * side_by_side, side_by_side, chunk))
            n_inputs, symbols = cell.units, False
        for block in layers[0].blocks:
            block.weights.reads_inputs = block.extent.columns.stop > layers[0].units + 1
        for below, layer in pairwise(layers):
            for block in layer.blocks:
                block.weights.set_fan_in(below.units, slice(block.weights.bias_column + 1, None))
        readout = Readout(real, n_inputs, n_outputs, loss, episodes or depth + 1, side_by_side * chunk)
        weights = [block.weights for layer in layers for block in layer.blocks]
        state = optimizer.start([*weights, readout.weights, readout.bias], n_outputs)
        super().__init__(
            real, layers=layers, readout=readout, optimizer=state, depth=depth, chunk=chunk, latest=depth - 1
        )

    def initialise(self, rng: np.random.Generator) -> None:
        for layer in self.layers:
            layer.initialise(rng)
        self.readout.initialise(rng)

    def clear_spare(self) -> None:
        """Wipe what predictions have left, so that they do not show in a checkpoint."""
        self.readout.grad_outputs[self.depth] = 0
        for layer in self.layers:
            tape = layer.tape
            jacobians = tape.gate_jacobian, tape.state_jacobian, tape.cross_jacobian, tape.output_jacobian
            for array in (layer.inputs, tape.state, *jacobians):
                array[self.depth] = 0
            layer.inputs[self.depth, layer.units] = 1
            layer.symbol_column[self.depth] = layer.units + 1

    def is_sound(self) -> bool:
        return 0 <= self.latest < self.depth


@kernel
def clear_state(network: Network) -> None:
    network.latest = network.depth - 1
    wipe(network.readout.grad_outputs)
    for index in range(len(network.layers)):
        network.layers[index].has_next_net = 0
        wipe(network.layers[index].tape.state[network.latest])


@kernel
def top_layer(network: Network) -> Layer:
    return network.layers[len(network.layers) - 1]


@kernel
def forward(network: Network, before: int, slot: int, ticks: int, episodes: int) -> None:
    """Some ticks of one layer after another, once the first has been given its inputs."""
    for index in range(len(network.layers)):
        layer = network.layers[index]
        if index:
            for filled in range(slot, slot + ticks * episodes):
                copy(layer.inputs[filled, layer.units + 1 :], network.layers[index - 1].tape.state[filled, 0])
        advance_layer(layer, before, slot, ticks, episodes, layer.has_next_net != 0 and before == network.latest)
