"""The plain recurrent network: h = activation(W [h, 1, x])."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkernl.cells.cell import Cell, Derivatives, Gate, Step
from streamkernl.jit import tanh, where
from streamkernl.settings import check_choice


def tanh_step(net: Any, state: Any) -> Derivatives:
    h = tanh(net[0])
    return (h,), (1 - h * h,), (0.0,), (1.0,)


def relu_step(net: Any, state: Any) -> Derivatives:
    off = net[0] <= 0
    return (where(off, 0.0, net[0]),), (where(off, 0.0, 1.0),), (0.0,), (1.0,)


def linear_step(net: Any, state: Any) -> Derivatives:
    return (net[0],), (1.0,), (0.0,), (1.0,)


ACTIVATIONS = {"tanh": tanh_step, "relu": relu_step, "linear": linear_step}
QUICK_SPAN = 0.3  # ticks
XAVIER_REACH = 32  # random recurrent weights lose what is older than about so many ticks


@dataclass(frozen=True)
class RNN(Cell):
    """`activation` is "tanh", "relu" or "linear". `init` is how the weights start:

    - "xavier": all random. This is the default for a `memory` of up to 32.
    - "leaky", the default beyond that: half the units are quick and strongly driven, so they are nonlinear
      features of the present input. The others are leaky averages, over spans of up to `memory` ticks.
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

    def chosen_step(self) -> Step:
        return ACTIVATIONS[self.activation]

    def initial_spans(self) -> np.ndarray | None:
        if self.init == "identity":
            return np.full((1, self.units), np.inf)
        if self.init != "leaky" and (self.init or self.memory <= XAVIER_REACH):
            return None
        quick = self.units // 2
        slow = np.linspace(self.memory, 0, self.units - quick, endpoint=False)
        return np.concatenate([np.maximum(slow, 1), np.full(quick, QUICK_SPAN)])[None]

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
        spans = self.initial_spans()
        return None if spans is None or self.init == "identity" else -np.expm1(-1 / spans)
