"""The steps that carry a loss's derivative back through a layer's tape. Most rules are made of these.

`episodes` slots in a row make one tick.
"""

from typing import Any

from streamkernl.jit import add_outer, clamp, each, kernel, lanes, multiply_transposed, subroutine
from streamkernl.network.layer import Layer, recurrent_weights


@kernel
def expose(layer: Layer, e: int, j: Any, exposure: Any) -> None:
    """Pass the blame on h to the variables that it was computed from in the same tick."""
    for variable in range(1, len(exposure)):
        layer.blame[e, variable, j] += layer.blame[e, 0, j] * exposure[variable, j]


@kernel
def credit_gates(layer: Layer, e: int, j: Any, slot: int) -> None:
    """credit = blame * slope"""
    for gate in range(len(layer.drives)):
        layer.credit[slot, gate, j] = layer.blame[e, layer.drives[gate], j] * layer.tape.slope[slot, gate, j]


@kernel
def carry_back(layer: Layer, e: int, j: Any, slot: int) -> None:
    for variable in range(layer.blame.shape[1]):
        layer.blame[e, variable, j] *= layer.tape.carry[slot, variable, j]


@kernel
def fill_rows(cube: Any, value: float) -> None:
    for row in range(len(cube)):
        for block in range(cube.shape[1]):
            for j in lanes(cube.shape[2]):
                cube[row, block, j] = value


@subroutine
def backpropagate(layer: Layer, last: int, ticks: int, episodes: int, ring: int, beyond: Any) -> None:
    """Exact credit for so many ticks, going back from slot `last` round a ring of slots.

    With `beyond`, it leaves in `blame` the derivative by the state before the earliest of them.
    """
    fill_rows(layer.blame[:episodes], 0.0)
    recurrent, slot = recurrent_weights(layer), last
    for tick in range(ticks):
        for e in range(episodes):
            for j in lanes(layer.units):
                layer.blame[e, 0, j] += layer.delta[slot + e, 0, j]
                expose(layer, e, j, layer.tape.exposure[slot + e])
                credit_gates(layer, e, j, slot + e)
                carry_back(layer, e, j, slot + e)
        if beyond or tick < ticks - 1:
            multiply_transposed(layer.blame[:, 0], recurrent, layer.credit[slot : slot + episodes], True, tick & 1)
        slot = (slot if slot else ring) - episodes


@subroutine
def fade(layer: Layer, ticks: int, episodes: int) -> None:
    """Credit for the first ticks of the tape as a trace gives it: `blame` only decays on its way back."""
    for tick in range(ticks - 1, -1, -1):
        for e in range(episodes):
            for j in lanes(layer.units):
                credit_gates(layer, e, j, tick * episodes + e)
                carry_back(layer, e, j, tick * episodes + e)


@subroutine
def add_self_loops(layer: Layer, first: int, stop: int) -> None:
    """Make `carry` each unit's whole derivative by its own past, in a cell whose only variable is h.

    That adds the path through the unit's weights onto itself. A cell with a memory of its own keeps its gate.
    """
    tape = layer.tape
    if tape.carry.shape[1] > 1:
        return
    own_weight = tape.net[0]  # free until the next tick
    for gate in range(len(layer.drives)):
        for unit in each(layer.units):
            own_weight[gate, unit] = layer.weights.value[gate, unit, unit]
    for slot in range(first, stop):
        for j in lanes(layer.units):
            decay = tape.carry[slot, 0, j]
            for gate in range(len(layer.drives)):
                decay += tape.slope[slot, gate, j] * own_weight[gate, j]
            tape.carry[slot, 0, j] = clamp(decay, -1.0, 1.0)


@kernel
def pass_down(layer: Layer, below: Layer, first: int, stop: int) -> None:
    """The derivative by the layer's input becomes the delta of the layer below."""
    weights = layer.weights.value[:, :, layer.units + 1 :]
    multiply_transposed(below.delta[first:, 0], weights, layer.credit[first:stop], False, False)


@subroutine
def gather(target: Any, layer: Layer, first: int, stop: int) -> None:
    """target += sum over these slots of outer(credit, seen)"""
    spans, units = layer.weights.spans, layer.units
    for gate in range(len(layer.drives)):
        low = spans[gate, 0]
        high = units + 1 if layer.takes_symbols else spans[gate, 1]
        credit = layer.credit[first:stop, gate:]
        add_outer(target[gate : gate + 1, :, low:high], credit, layer.seen[first:stop, low:high])
        if high < spans[gate, 1]:
            for j in lanes(units):
                for slot in range(first, stop):
                    target[gate, j, layer.symbol[slot]] += layer.credit[slot, gate, j]
