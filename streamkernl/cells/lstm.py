"""Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate.

c = forget * c + input * candidate
h = output * tanh(c)
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkernl.cells.cell import Cell, Derivatives, Gate
from streamkernl.jit import sigmoid, tanh


@dataclass(frozen=True)
class LSTM(Cell):
    """The gates are in PyTorch's order."""

    variables = ("h", "c")
    gates = (Gate("input", "c"), Gate("forget", "c"), Gate("candidate", "c"), Gate("output", "h"))

    @staticmethod
    def step(net: Any, state: Any) -> Derivatives:
        write, keep, candidate, show = sigmoid(net[0]), sigmoid(net[1]), tanh(net[2]), sigmoid(net[3])
        c = keep * state[1] + write * candidate
        squashed = tanh(c)
        slopes = (
            candidate * write * (1 - write),
            state[1] * keep * (1 - keep),
            write * (1 - candidate * candidate),
            squashed * show * (1 - show),
        )
        return (show * squashed, c), slopes, (0.0, keep), (1.0, show * (1 - squashed * squashed))

    def initial_bias(self, rng: np.random.Generator) -> np.ndarray:
        bias = super().initial_bias(rng)
        bias[1] = self.slow_gate_bias(rng)
        bias[0] = -bias[1]
        return bias
