"""Runs a cell's formula over a layer, and records the states and Jacobians that it gives.

The formula is compiled on its own and called by address. So a rule is compiled once for all cells, and a stack
can mix them.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells import GRU, LSTM, RNN, Cell
from streamkernl.cells.jacobian import jacobians_of
from streamkernl.cells.rnn import ACTIVATIONS
from streamkernl.jit import Cube, Record, Scratch, Size, Vector, entry, kernel, lanes, stored, where, zeros
from streamkernl.jit.dispatch import Kernel, by_address
from streamkernl.jit.formulas import Formula


class Tape(Record):
    """A slot holds one tick of one episode. `cells.jacobian` defines the derivatives.

    For V variables and G gates, a coupled layer holds `gate_jacobian[v, g]` in row `v * G + g`, and the derivative
    of v by another variable u in row `v * V + u` of `cross_jacobian`. Any other layer has one row for each gate, and
    no cross terms. A trace rule may overwrite `state_jacobian` with the decay that it gives its traces.
    """

    routine: Size  # the address of the compiled `kernel`
    built_in: Size  # its index among those that a GPU has, or -1
    units: Size
    constants: Scratch[Vector]  # of the formula
    net: Scratch[Cube]  # [row, gate, unit]: the pre-activations of the slots that are being filled
    state: Cube = stored("state")  # [slot, variable, unit], after the slot's tick
    gate_jacobian: Cube = stored("slope")  # [slot, row, unit]
    state_jacobian: Cube = stored("carry")  # [slot, variable, unit]: of each variable by its own past
    cross_jacobian: Cube = stored("cross", since=2)  # [slot, row, unit]
    output_jacobian: Cube = stored("exposure")  # [slot, variable, unit]

    def __init__(self, real: DTypeLike, cell: Cell, formula: Formula, is_coupled: bool, slots: int, rows: int) -> None:
        gates, variables, units = len(cell.gates), len(cell.variables), cell.units
        super().__init__(
            real,
            units=units,
            constants=np.array(formula.constants, real),
            net=zeros(real, rows, gates, units),
            state=zeros(real, slots, variables, units),
            gate_jacobian=zeros(real, slots, gates * (variables if is_coupled else 1), units),
            state_jacobian=zeros(real, slots, variables, units),
            cross_jacobian=zeros(real, slots, variables * variables * is_coupled, units),
            output_jacobian=zeros(real, slots, variables, units),
        )
        self.function, self.kernel = formula.function, cell_kernel(formula.function)
        self.built_in = built_in_kernels().index(self.kernel) if self.kernel in built_in_kernels() else -1

    def link(self) -> None:
        self.routine = entry(self.kernel, self, int, int, int, int, variant=self.function).address


@cache
def cell_kernel(formula: Callable[..., tuple]) -> Kernel:
    @kernel
    def run_cell(tape: Tape, row: int, before: int, slot: int, episodes: int) -> int:
        for e in range(episodes):
            for j in lanes(tape.units):
                is_unit = (where(j < tape.units, 1.0, 0.0),)
                found = formula(tape.net[row + e, :, j], tape.state[before + e, :, j], is_unit, tape.constants)
                tape.state[slot + e, :, j] = found[0]
                tape.gate_jacobian[slot + e, :, j] = found[1]
                tape.state_jacobian[slot + e, :, j] = found[2]
                tape.cross_jacobian[slot + e, :, j] = found[3]
                tape.output_jacobian[slot + e, :, j] = found[4]
        return 0

    return run_cell


@cache
def built_in_kernels() -> list[Kernel]:
    cells = LSTM(1), GRU(1), *(RNN(1, activation) for activation in ACTIVATIONS)
    return [cell_kernel(jacobians_of(cell).diagonal_formula.function) for cell in cells]


_run_cell = by_address(built_in_kernels)


@kernel
def activate(tape: Tape, row: int, before: int, slot: int, episodes: int) -> None:
    """Fill the slots from `slot` on, given `net` from `row` on and the states from `before` on."""
    _run_cell(tape.routine, tape.built_in, tape, row, before, slot, episodes)
