"""The plain recurrent network: h = activation(W [h, 1, x])."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamkernl.cells.cell import Cell, Gate
from streamkernl.jit import Pack, tanh
from streamkernl.settings import check_choice

ACTIVATIONS = {"tanh": tanh, "relu": lambda net: np.maximum(net, 0), "linear": lambda net: net}
SHORT_TIME_CONSTANT = 0.3  # ticks
XAVIER_MEMORY = 32  # random recurrent weights lose what is older than about so many ticks


@dataclass(frozen=True)
class RNN(Cell):
    """`activation` is "tanh", "relu" or "linear". `init` is how the weights start:

    - "xavier": all random. This is the default for a `memory` of up to 32.
    - "leaky", the default beyond that: half the units are fast and strongly driven, so they are nonlinear
      features of the present input. The others are leaky averages, over up to `memory` ticks.
    - "identity": the recurrent weights are the identity. With "relu", that is the IRNN of Le, Jaitly and
      Hinton (2015), with random input weights as in the KeRNL paper.
    """

    activation: str = "tanh"
    init: str | None = None

    gates = (Gate("hidden"),)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("init", self.init, ("xavier", "leaky", "identity", None))

    def step(self, net: Sequence[Pack], state: Sequence[Pack]) -> Pack:
        return ACTIVATIONS[self.activation](net[0])

    def initial_time_constants(self) -> np.ndarray | None:
        if self.init == "identity":
            return np.full((1, self.units), np.inf)
        if self.init != "leaky" and (self.init or self.memory <= XAVIER_MEMORY):
            return None
        fast = self.units // 2
        slow = np.linspace(self.memory, 0, self.units - fast, endpoint=False)
        return np.concatenate([np.maximum(slow, 1), np.full(fast, SHORT_TIME_CONSTANT)])[None]

    def initial_recurrent(self, rng: np.random.Generator) -> np.ndarray:
        if self.init == "identity":
            return np.eye(self.units)[None]
        random, leak = super().initial_recurrent(rng), self._leak()
        if leak is not None:
            return np.diag(1 - leak[0]) + leak[..., None] * random / 2
        # Xavier's weights are at the edge of stability, and only tanh would hold the state in bounds there.
        return random * (1 if self.activation == "tanh" else 0.5)

    def initial_input(self, rng: np.random.Generator, inputs: int) -> np.ndarray:
        if (leak := self._leak()) is not None:
            return leak[..., None] * rng.uniform(-1, 1, (1, self.units, inputs)) * np.sqrt(12 / inputs)
        return super().initial_input(rng, inputs)

    def initial_bias(self, rng: np.random.Generator) -> np.ndarray:
        if (leak := self._leak()) is not None:
            return leak * rng.uniform(-1, 1, (1, self.units))
        return super().initial_bias(rng)

    def _leak(self) -> np.ndarray | None:
        """The share of its value that each unit loses in a tick. What comes in is scaled to make up for that."""
        time_constants = self.initial_time_constants()
        return None if time_constants is None or self.init == "identity" else -np.expm1(-1 / time_constants)
