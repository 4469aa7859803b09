"""Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate.

c = forget * c + input * candidate
h = output * tanh(c)
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamkernl.cells.cell import Cell, Gate
from streamkernl.jit import Pack, sigmoid, tanh


@dataclass(frozen=True)
class LSTM(Cell):
    """The gates are in PyTorch's order."""

    variables = ("h", "c")
    gates = (Gate("input"), Gate("forget"), Gate("candidate"), Gate("output"))

    def step(self, net: Sequence[Pack], state: Sequence[Pack]) -> tuple[Pack, Pack]:
        input_gate, forget, candidate, output = net
        c = sigmoid(forget) * state[1] + sigmoid(input_gate) * tanh(candidate)
        return sigmoid(output) * tanh(c), c

    def initial_bias(self, rng: np.random.Generator) -> np.ndarray:
        bias = super().initial_bias(rng)
        bias[1] = self.slow_gate_bias(rng)
        bias[0] = -bias[1]
        return bias
