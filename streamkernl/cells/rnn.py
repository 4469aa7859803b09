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


@dataclass(frozen=True)
class RNN(Cell):
    """`activation` is "tanh", "relu" or "linear".

    `init="identity"` starts the recurrent weights at the identity and the input weights near zero. With
    "relu", that is the IRNN of Le, Jaitly and Hinton (2015).
    """

    activation: str = "tanh"
    init: str = "xavier"

    gates = (Gate("hidden"),)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("init", self.init, ("xavier", "identity"))

    def chosen_step(self) -> Step:
        return ACTIVATIONS[self.activation]

    def initial_recurrent(self, rng: np.random.Generator) -> np.ndarray:
        if self.init == "identity":
            return np.eye(self.units)[None]
        # Xavier's weights are at the edge of stability, and only tanh would hold the state in bounds there.
        return super().initial_recurrent(rng) * (1 if self.activation == "tanh" else 0.5)

    def initial_input(self, rng: np.random.Generator, inputs: int) -> np.ndarray:
        if self.init == "identity":
            return rng.normal(0, 1e-3, (1, self.units, inputs))
        return super().initial_input(rng, inputs)
