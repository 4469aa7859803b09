"""Real-time recurrent learning (Williams and Zipser, 1989): the exact gradient, at n^4 a tick.

Each weight has a tangent, the derivative by it of the state of its own layer and of all above.
"""

from dataclasses import dataclass

from streamkernl.jit import Cube, Record, Scratch, each, kernel, stored, wipe, zeros
from streamkernl.jit.storage import padded
from streamkernl.network.network import Network, top_layer
from streamkernl.network.readout import feed_back, readout_gradient
from streamkernl.optimizers.settings import Optimizer
from streamkernl.optimizers.state import update
from streamkernl.rules.backward import fill_rows
from streamkernl.rules.rule import Rule, RuleState
from streamkernl.rules.tangents import effect_on_loss, push_forward, take_from_below

MOST_BYTES = 2**29


@dataclass(frozen=True)
class RTRL(Rule):
    """Exact, in a stack too. It refuses sizes whose derivatives need more than 512 MiB."""

    sweeps = False

    def effort(self, weights: int) -> float:
        return weights / 16

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        real, shapes, weights = network.real, [], 0
        for layer in network.layers:
            weights += layer.units * int(layer.weights.present().sum())
            shapes.append((weights, *layer.blame.shape[1:]))
        size = sum(rows * variables * padded(units) for rows, variables, units in shapes) * real.itemsize
        if size > MOST_BYTES:
            raise ValueError(
                f"RTRL would need {size / 2**20:,.0f} MiB of memory at this size, and its limit is "
                f"{MOST_BYTES // 2**20} MiB: use fewer units, or another rule such as TracedBPTT"
            )
        widest = max(layer.units for layer in network.layers)
        layers = [
            Influence(real, tangents=zeros(real, *shape), change=zeros(real, widest, *layer.tape.net.shape[1:]))
            for layer, shape in zip(network.layers, shapes, strict=True)
        ]
        return Influences(real, layers=layers)


class Influence(Record):
    tangents: Cube = stored("tangents")  # [weight, variable, unit]; weights go by layer, gate, column and row
    change: Scratch[Cube]  # [row, gate, unit]


class Influences(RuleState):
    layers: list[Influence] = stored("layers")

    def clear(self) -> None:
        for index in range(len(self.layers)):
            wipe(self.layers[index].tangents)

    def learn(self, network: Network, labelled: bool, key: int) -> None:
        readout, top, first = network.readout, top_layer(network), 0
        feed_back(readout, readout.weights, top, 0, 0, 1)
        for owner in range(len(self.layers)):
            layer = network.layers[owner]
            for gate in range(len(layer.drives)):
                for k in range(layer.weights.spans[gate, 0], layer.weights.spans[gate, 1]):
                    follow_column(self, network, owner, gate, k, first)
                    if labelled:
                        for row in range(layer.units):
                            tangent = self.layers[len(self.layers) - 1].tangents[first + row]
                            layer.weights.gradient[gate, row, k] = effect_on_loss(top, tangent)
                    first += layer.units
        if labelled:
            readout_gradient(readout, top, 0, 0, 1)
            update(network.descent, 1)


@kernel
def follow_column(rule: Influences, network: Network, owner: int, gate: int, k: int, first: int) -> None:
    """Move on the tangents of one column of weights, which start at `first`."""
    rows = network.layers[owner].units
    for index in range(owner, len(rule.layers)):
        layer, change = network.layers[index], rule.layers[index].change[:rows]
        fill_rows(change, 0.0)
        if index == owner:
            for row in each(rows):
                change[row, gate, row] = layer.seen[0, k]
        else:
            take_from_below(layer, change, rule.layers[index - 1].tangents[first : first + rows])
        push_forward(layer, rule.layers[index].tangents[first : first + rows], change)
