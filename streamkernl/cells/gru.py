"""The gated recurrent unit (Cho et al., 2014), with the reset applied after the product, as in PyTorch.

h = update * h + (1 - update) * tanh(from_input + reset * from_state)
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkernl.cells.cell import Cell, Derivatives, Gate
from streamkernl.jit import sigmoid, tanh


@dataclass(frozen=True)
class GRU(Cell):
    """The candidate's two sums count as a gate each, since the reset comes between them."""

    gates = (Gate("reset"), Gate("update"), Gate("from_state", sees_input=False), Gate("from_input", sees_state=False))

    @staticmethod
    def step(net: Any, state: Any) -> Derivatives:
        reset, keep = sigmoid(net[0]), sigmoid(net[1])
        candidate = tanh(net[3] + reset * net[2])
        through = (1 - keep) * (1 - candidate * candidate)
        slopes = (
            through * net[2] * reset * (1 - reset),
            (state[0] - candidate) * keep * (1 - keep),
            through * reset,
            through,
        )
        return (candidate + keep * (state[0] - candidate),), slopes, (keep,), (1.0,)

    def initial_bias(self, rng: np.random.Generator) -> np.ndarray:
        bias = super().initial_bias(rng)
        bias[1] = self.slow_gate_bias(rng)
        return bias
