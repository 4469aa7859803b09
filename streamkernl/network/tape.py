"""Runs a cell's step over a layer, and records what it gives.

The step is compiled on its own and called by address. So a rule is compiled once for all cells, and a stack
can mix them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.cells import GRU, LSTM, Cell
from streamkernl.cells.cell import Step
from streamkernl.cells.rnn import ACTIVATIONS
from streamkernl.jit import Cube, Record, Scratch, Size, call, entry, kernel, lanes, stored, where, zeros
from streamkernl.jit.compiler import by_device

BUILT_IN_STEPS = (LSTM.step, GRU.step, *ACTIVATIONS.values())


class Tape(Record):
    """A slot holds one tick of one episode. `Cell.step` defines the derivatives."""

    routine: Size  # the address of the cell's compiled step
    kind: Size  # its index in BUILT_IN_STEPS, or -1
    units: Size
    net: Scratch[Cube]  # [row, gate, unit]: the weighted sums of the slots that are being filled
    state: Cube = stored("state")  # [slot, variable, unit], after the slot's tick
    slope: Cube = stored("slope")  # [slot, gate, unit]
    carry: Cube = stored("carry")  # [slot, variable, unit]; a rule may replace it with the decay of its traces
    exposure: Cube = stored("exposure")  # [slot, variable, unit]

    def __init__(self, real: DTypeLike, cell: Cell, slots: int, rows: int) -> None:
        gates, variables, units = len(cell.gates), len(cell.variables), cell.units
        super().__init__(
            real,
            units=units,
            net=zeros(real, rows, gates, units),
            state=zeros(real, slots, variables, units),
            slope=zeros(real, slots, gates, units),
            carry=zeros(real, slots, variables, units),
            exposure=zeros(real, slots, variables, units),
        )
        self.cell_step = cell.chosen_step()
        self.kind = BUILT_IN_STEPS.index(self.cell_step) if self.cell_step in BUILT_IN_STEPS else -1
        _check_step(self.cell_step, gates, variables)

    def link(self) -> None:
        self.routine = entry(activation(self.cell_step), self, int, int, int, int, variant=self.cell_step).address


@cache
def _check_step(step: Step, gates: int, variables: int) -> None:
    """Compiled code would write a tuple of the wrong length out of bounds."""
    lengths = [len(part) for part in step(np.zeros(gates), np.zeros(variables))]
    wanted = [variables, gates, variables, variables]
    if lengths != wanted:
        raise ValueError(f"{step.__qualname__} must return four tuples of lengths {wanted}, not {lengths}")


@cache
def activation(step: Step) -> Callable[..., int]:
    kernel(step)

    @kernel
    def run_cell(tape: Tape, row: int, before: int, slot: int, episodes: int) -> int:
        for e in range(episodes):
            for j in lanes(tape.units):
                state, slopes, carries, exposures = step(tape.net[row + e, :, j], tape.state[before + e, :, j])
                tape.state[slot + e, :, j] = state
                tape.state[slot + e, 0, j] = where(j < tape.units, state[0], 0.0)  # the padding stays silent
                tape.slope[slot + e, :, j] = slopes
                tape.carry[slot + e, :, j] = carries
                tape.exposure[slot + e, :, j] = exposures
        return 0

    return run_cell


def _by_address(tape: Tape, row: int, before: int, slot: int, episodes: int) -> None:
    call(tape.routine, tape, row, before, slot, episodes)


def _by_kind(kind: int) -> Callable[..., None]:
    """A GPU has no such addresses, and picks among the built-in cells by a chain of tests."""
    this = activation(BUILT_IN_STEPS[kind])
    later = kernel(_by_kind(kind + 1)) if BUILT_IN_STEPS[kind + 1 :] else this

    def choose(tape: Tape, row: int, before: int, slot: int, episodes: int) -> None:
        if tape.kind == kind:
            this(tape, row, before, slot, episodes)
        else:
            later(tape, row, before, slot, episodes)

    return choose


@by_device(on_cpu=_by_address, on_gpu=_by_kind(0))
def activate(tape: Any, row: int, before: int, slot: int, episodes: int) -> None:
    """Fill the slots from `slot` on, given `net` from `row` on and the states from `before` on."""
    activation(tape.cell_step)(tape, row, before, slot, episodes)
