"""A stack of layers, its readout and its optimizer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells import Cell
from streamkernl.jit import Record, Size, copy, kernel, stored, wipe
from streamkernl.network.layer import Layer, advance_layer
from streamkernl.network.readout import Readout
from streamkernl.optimizers.settings import Optimizer
from streamkernl.optimizers.state import OptimizerState, start_descent


class Network(Record):
    """Its tapes hold `depth` ticks and one spare, for each of the episodes that run side by side.

    A stream goes round the slots as a ring, and predicts without learning in the spare one. A batch fills
    them in order, and starts from the spare one, which it never writes.
    """

    layers: list[Layer] = stored("layers")
    readout: Readout = stored("readout")
    descent: OptimizerState = stored("descent")
    depth: Size
    span: Size  # the most ticks that one `forward` can take
    latest: int = stored("latest")  # the slot of the stream's present state

    def __init__(
        self,
        real: DTypeLike,
        cells: Sequence[Cell],
        inputs: int,
        outputs: int,
        symbols: bool,
        loss: str,
        optimizer: Optimizer,
        depth: int,
        span: int,
        episodes: int | None,
    ) -> None:
        side_by_side, layers = episodes or 1, []
        for cell in cells:
            layers.append(Layer(real, cell, inputs, symbols, (depth + 1) * side_by_side, side_by_side, span))
            inputs, symbols = cell.units, False
        for below, layer in pairwise(layers):
            layer.weights.reads(below.units, slice(layer.units + 1, None))
        readout = Readout(real, inputs, outputs, loss, episodes or depth + 1, side_by_side * span)
        descent = start_descent(
            optimizer, [*(layer.weights for layer in layers), readout.weights, readout.bias], outputs
        )
        super().__init__(
            real, layers=layers, readout=readout, descent=descent, depth=depth, span=span, latest=depth - 1
        )

    def initialise(self, rng: np.random.Generator) -> None:
        for part in (*self.layers, self.readout):
            part.initialise(rng)  # type: ignore[attr-defined]

    def clear_spare(self) -> None:
        """Wipe what predictions have left, so that they do not show in a checkpoint."""
        self.readout.error[self.depth] = 0
        for layer in self.layers:
            tape = layer.tape
            for array in (layer.seen, tape.state, tape.slope, tape.carry, tape.exposure):
                array[self.depth] = 0
            layer.seen[self.depth, layer.units] = 1
            layer.symbol[self.depth] = layer.units + 1

    def is_sound(self) -> bool:
        return 0 <= self.latest < self.depth


@kernel
def clear_state(network: Network) -> None:
    network.latest = network.depth - 1
    wipe(network.readout.error)
    for index in range(len(network.layers)):
        network.layers[index].primed = 0
        wipe(network.layers[index].tape.state[network.latest])


@kernel
def top_layer(network: Network) -> Any:
    return network.layers[len(network.layers) - 1]


@kernel
def forward(network: Network, before: int, slot: int, ticks: int, episodes: int) -> None:
    """Some ticks of one layer after another, once the first has been presented with its inputs."""
    for index in range(len(network.layers)):
        layer = network.layers[index]
        if index:
            for filled in range(slot, slot + ticks * episodes):
                copy(layer.seen[filled, layer.units + 1 :], network.layers[index - 1].tape.state[filled, 0])
        advance_layer(layer, before, slot, ticks, episodes, layer.primed != 0 and before == network.latest)
