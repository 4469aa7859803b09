"""The derivatives of one unit's tick, found by tracing its cell's `step`.

    gate_jacobian[v, g]    of the new variable v by gate g's pre-activation
    state_jacobian[v, u]   of the new variable v by the old variable u, with the pre-activations held fixed
    output_jacobian[v]     of the new output h by the new variable v

Where `step` does not read the old h, as in an LSTM, h is differentiated with the other new variables held fixed,
and `output_jacobian` completes the chain rule. That leaves each of an LSTM's gates acting on a single variable.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from streamkernl.cells.cell import Cell
from streamkernl.jit.formulas import Formula, as_kernel, derivative, nodes_of, trace
from streamkernl.jit.symbols import FormulaError, Symbol, Value, as_value, choose, inputs, is_constant


@dataclass(frozen=True, eq=False)
class Jacobians:
    new_state: list[Value]
    gate_jacobian: list[list[Value]]
    state_jacobian: list[list[Value]]
    output_jacobian: list[Value]

    @cached_property
    def is_coupled(self) -> bool:
        """Whether one variable feeds another, or a gate acts on two. If not, each weight needs only one trace."""
        crossed = (row[:v] + row[v + 1 :] for v, row in enumerate(self.state_jacobian))
        return any(map(_nonzero, crossed)) or any(len(_nonzero(gate)) > 1 for gate in self._by_gate)

    @property
    def driven(self) -> list[int]:
        """For each gate, the first variable that it acts on."""
        return [(_nonzero(gate) or [0])[0] for gate in self._by_gate]

    @property
    def _by_gate(self) -> list[list[Value]]:
        return [list(column) for column in zip(*self.gate_jacobian, strict=True)]

    @cached_property
    def diagonal_formula(self) -> Formula:
        """For a cell that is not coupled: one derivative for each gate, and none between variables."""
        return self._formula([gate[v] for gate, v in zip(self._by_gate, self.driven, strict=True)], [])

    @cached_property
    def dense_formula(self) -> Formula:
        crossed = [0.0 if u == v else d for v, row in enumerate(self.state_jacobian) for u, d in enumerate(row)]
        return self._formula([d for row in self.gate_jacobian for d in row], crossed)

    def _formula(self, by_gates: list[Value], crossed: list[Value]) -> Formula:
        """`function(net, state, is_unit, constants)` gives the new state and the arrays of a `Tape`."""
        own = [row[v] for v, row in enumerate(self.state_jacobian)]
        outputs, names = [self.new_state, by_gates, own, crossed, self.output_jacobian], ("net", "state", "is_unit")
        (is_unit,), unmasked = inputs("is_unit", 1), as_kernel(names, outputs)
        with np.errstate(all="ignore"):
            rest = np.zeros(len(self._by_gate)), np.zeros(len(own))
            state, *jacobians = unmasked.function(*rest, (1.0,), np.array(unmasked.constants))
        # Rows are padded to whole packs. If a unit at rest would not stay there, the padding must be masked.
        if np.any(state) or not np.isfinite(np.concatenate(jacobians)).all():
            return as_kernel(names, [[choose(is_unit, value, 0.0) for value in group] for group in outputs])
        return unmasked


def _nonzero(values: list[Value]) -> list[int]:
    return [index for index, value in enumerate(values) if not is_constant(value, 0)]


def jacobians_of(cell: Cell) -> Jacobians:
    # A user's `step` may read variables that have changed since it last ran, so only ours are remembered.
    return _remembered(cell) if type(cell).__module__.startswith("streamkernl.") else _derive(cell)


def _derive(cell: Cell) -> Jacobians:
    net, state = inputs("net", len(cell.gates)), inputs("state", len(cell.variables))
    new = _new_state(cell, trace(cell.step, net, state))
    held: dict[int, Symbol] = {}
    if not any(node is state[0] for node in nodes_of(new)):
        for v, value in enumerate(new[1:], 1):
            if isinstance(value, Symbol) and value.op != "name" and not any(value is other for other in held.values()):
                held[v] = value

    def row(v: int, by: tuple[Symbol, ...]) -> list[Value]:
        return [derivative(new[v], symbol, () if v else held.values()) for symbol in by]

    variables = range(len(new))
    of_output = [derivative(new[0], held[v], held.values()) if v in held else float(v == 0) for v in variables]
    if not _nonzero([*row(0, net), *row(0, state), *of_output[1:]]):
        raise FormulaError(f"the output of {type(cell).__name__}.step has no derivative; use streamkernl.jit.spike")
    return Jacobians(new, [row(v, net) for v in variables], [row(v, state) for v in variables], of_output)


_remembered = lru_cache(64)(_derive)


def _new_state(cell: Cell, returned: object) -> list[Value]:
    values = list(returned) if isinstance(returned, tuple | list) else [returned]
    name, wanted = f"{type(cell).__name__}.step", f"the new value of each of {cell.variables}"
    if any(isinstance(value, tuple | list) for value in values):
        raise FormulaError(f"{name} must return only {wanted}. Remove its derivatives, which the library now finds")
    if len(values) != len(cell.variables) or returned is None:
        raise FormulaError(f"{name} must return {wanted}, but returned {0 if returned is None else len(values)}")
    return list(map(as_value, values))
