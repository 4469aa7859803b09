"""The gated recurrent unit (Cho et al., 2014), with the reset applied after the product, as in PyTorch.

h = update * h + (1 - update) * tanh(from_input + reset * from_state)
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamkernl.cells.cell import Cell, Gate
from streamkernl.jit import Pack, sigmoid, tanh


@dataclass(frozen=True)
class GRU(Cell):
    """The candidate's two sums count as a gate each, since the reset comes between them."""

    gates = (Gate("reset"), Gate("update"), Gate("from_state", sees_input=False), Gate("from_input", sees_state=False))

    def step(self, net: Sequence[Pack], state: Sequence[Pack]) -> Pack:
        reset, update, from_state, from_input = net
        candidate = tanh(from_input + sigmoid(reset) * from_state)
        return candidate + sigmoid(update) * (state[0] - candidate)

    def initial_bias(self, rng: np.random.Generator) -> np.ndarray:
        bias = super().initial_bias(rng)
        bias[1] = self.slow_gate_bias(rng)
        return bias
