"""One recurrent layer, forward. Its gates see the vector [h, 1, x]."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells import Cell
from streamkernl.jit import (
    Cube,
    Indices,
    Matrix,
    Record,
    Scratch,
    Size,
    as_index,
    copy,
    each,
    kernel,
    lanes,
    multiply,
    multiply_steadily,
    read_pack,
    stored,
    wipe,
    zeros,
)
from streamkernl.jit.storage import WIDTH
from streamkernl.network.scaler import Scaler, standardize
from streamkernl.network.tape import Tape, activate
from streamkernl.optimizers.parameter import Parameter


class Layer(Record):
    units: Size
    takes_symbols: Size
    recurrent_gates: Size  # those after so many see no state
    drives: Scratch[Indices]  # [gate]: the variable that it acts on
    weights: Parameter = stored("weights")  # [gate, unit, column]
    tape: Tape = stored("tape")
    seen: Matrix = stored("seen")  # [slot, column]: what the gates saw
    symbol: Indices = stored("symbol")  # [slot]: the column of the symbol that came
    ahead: Cube = stored("ahead")  # [1, gate, unit]: the next tick's sums over [h, 1], if a rule has `primed` them
    primed: int = stored("primed")
    delta: Scratch[Cube]  # [slot, 1, unit]: the loss's derivative by h, through what lies above
    blame: Scratch[Cube]  # [episode, variable, unit]: its derivative by the state, on the way back
    credit: Scratch[Cube]  # [slot, gate, unit]: its derivative by each weighted sum

    def __init__(
        self, real: DTypeLike, cell: Cell, inputs: int, symbols: bool, slots: int, episodes: int, span: int
    ) -> None:
        gates, units, columns = len(cell.gates), cell.units, cell.units + 1 + inputs
        spans = [(0 if gate.sees_state else units, columns if gate.sees_input else units + 1) for gate in cell.gates]
        super().__init__(
            real,
            units=units,
            takes_symbols=symbols,
            recurrent_gates=max((k + 1 for k, gate in enumerate(cell.gates) if gate.sees_state), default=1),
            drives=np.array([cell.variables.index(gate.drives) for gate in cell.gates], np.int64),
            weights=Parameter(real, (gates, units, columns), spans, bias_column=units),
            tape=Tape(real, cell, slots, episodes * span),
            seen=zeros(real, slots, columns + WIDTH)[:, :columns],  # inputs are written as whole packs, from mid-row
            symbol=np.full(slots, units + 1, np.int64),
            ahead=zeros(real, 1, gates, units),
            delta=zeros(real, slots, 1, units),
            blame=zeros(real, episodes, len(cell.variables), units),
            credit=zeros(real, slots, gates, units),
        )
        self.cell = cell
        self.weights.reads(units, slice(units))
        self.seen[:, units] = 1
        if symbols:
            self.weights.live = units + 1

    def initialise(self, rng: np.random.Generator) -> None:
        cell, inputs = self.cell, self.seen.shape[1] - self.units - 1
        parts = (cell.initial_recurrent(rng), cell.initial_bias(rng)[..., None], cell.initial_input(rng, inputs))
        self.weights.value[...] = np.concatenate(parts, axis=2) * self.weights.present()

    def is_sound(self) -> bool:
        return self.units < min(self.weights.live, self.symbol.min()) and self.symbol.max() < self.seen.shape[1]


@kernel
def recurrent_weights(layer: Layer) -> Any:
    return layer.weights.value[: layer.recurrent_gates, :, : layer.units]


@kernel
def present(layer: Layer, slot: int, x: Any, scaler: Scaler) -> None:
    """Give the first layer its input for a slot: a raw row of numbers, or a row that holds a symbol's index."""
    inputs = layer.seen[slot, layer.units + 1 :]
    if layer.takes_symbols:
        for _ in each(1):  # by one thread
            column = layer.units + 1 + as_index(x[0], len(inputs))
            layer.seen[slot, layer.symbol[slot]] = 0.0
            layer.seen[slot, column] = 1.0
            layer.symbol[slot] = column
    else:
        for j in lanes(len(x)):
            inputs[j] = standardize(scaler, j, read_pack(x, j))


@kernel
def admit_symbol(layer: Layer, slot: int) -> None:
    """Let the weights of this slot's symbol learn from now on."""
    if layer.symbol[slot] >= layer.weights.live:
        layer.weights.live = layer.symbol[slot] + 1


@kernel
def wipe_tape(layer: Layer) -> None:
    tape = layer.tape
    wipe(layer.seen, tape.net, tape.state, tape.slope, tape.carry, tape.exposure)
    for slot in each(len(layer.seen)):
        layer.seen[slot, layer.units] = 1.0


@kernel
def advance_layer(layer: Layer, before: int, slot: int, ticks: int, episodes: int, primed: Any) -> None:
    """net = W [h, 1, x], and then the cell, for some ticks over which the weights stand still."""
    tape, recurrent = layer.tape, recurrent_weights(layer)
    add_inputs(layer, slot, ticks * episodes, primed)
    for tick in range(ticks):
        row = tick * episodes
        h = tape.state[before : before + episodes, 0]
        if not primed:
            multiply(tape.net[row:], recurrent, h, True, (slot + tick) & 1)
        for e in range(episodes):
            copy(layer.seen[slot + row + e, : layer.units], h[e])
        activate(tape, row, before, slot + row, episodes)
        before = slot + row


@kernel
def add_inputs(layer: Layer, slot: int, rows: int, primed: Any) -> None:
    """Start `net` with the part that waits on no earlier tick, so that all rows share each load of its weights."""
    net, weights, units = layer.tape.net, layer.weights.value, layer.units
    if primed:
        for gate in range(len(layer.drives)):
            for j in lanes(units):
                net[0, gate, j] = layer.ahead[0, gate, j]
    first = units + 1 if primed else units
    stop = units + 1 if layer.takes_symbols else weights.shape[2]
    multiply_steadily(net, weights[:, :, first:stop], layer.seen[slot : slot + rows, first:stop], primed, slot & 1)
    if layer.takes_symbols:
        for row in range(rows):
            for gate in range(len(layer.drives)):
                for j in lanes(units):
                    net[row, gate, j] += weights[gate, j, layer.symbol[slot + row]]
