"""Gradient descent, with optional momentum."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from streamkernl.jit import Pack, Setting
from streamkernl.optimizers.optimizer import Optimizer, OptimizerState
from streamkernl.optimizers.parameter import Parameter
from streamkernl.settings import check_number


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    rate: float = 1e-2
    _: KW_ONLY
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("momentum", self.momentum, 0, 1)

    def start(self, parameters: list[Parameter], outputs: int) -> OptimizerState:
        if not self.momentum:
            return SGDState(self, parameters)
        return MomentumState(self, parameters, momentum=below_one(self.momentum, parameters))


@dataclass(frozen=True)
class GradientSum(Optimizer):
    """Moves nothing, and adds up the gradients that a rule hands it in each parameter's first moment."""

    rate: float = 0.0

    def start(self, parameters: list[Parameter], outputs: int) -> OptimizerState:
        state = MomentumState(self, parameters, momentum=1)
        state.outlier = math.inf
        return state

    def for_rule(self, chosen: Optimizer | None, rate: float, decay: float) -> Optimizer:
        return self


class SGDState(OptimizerState):
    is_checked = False

    def direction(self, gradient: Pack, first: Pack, second: Pack) -> tuple[Pack, Pack, Pack]:
        return gradient, first, second


class MomentumState(SGDState):
    keeps_first_moment = True

    momentum: Setting

    def direction(self, gradient: Pack, first: Pack, second: Pack) -> tuple[Pack, Pack, Pack]:
        velocity = self.momentum * first + gradient
        return velocity, velocity, second


def below_one(decay: float, parameters: list[Parameter]) -> float:
    """A decay that rounded to 1 would let a moment grow for ever."""
    return min(decay, 1 - float(np.finfo(parameters[0].real.name).eps))
