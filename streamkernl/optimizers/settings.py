"""The settings of the optimizers. `descent` holds the one update that serves them all."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from streamkernl.settings import Settings, check_number


class Moments(NamedTuple):
    """How an optimizer remembers gradients. A decay of None means that it keeps no such sum."""

    mean_decay: float | None = None
    square_decay: float | None = None
    epsilon: float = 0.0
    unbiased: bool = False  # divide each sum by its total weight so far


@dataclass(frozen=True)
class Optimizer(Settings):
    """At update t, counted from 1, the step size is `rate / (1 + decay * sqrt(t))`.

    `clip` limits the norm of the whole gradient. `weight_decay` shrinks all weights but the biases by that
    share of the step size at each update, apart from the gradient, as AdamW does.
    """

    rate: float = 1e-3
    _: KW_ONLY
    decay: float = 0.0
    clip: float | None = None
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_number("rate", self.rate, 0)
        check_number("decay", self.decay, 0)
        check_number("weight_decay", self.weight_decay, 0)
        if self.rate * self.weight_decay >= 1:
            raise ValueError("rate * weight_decay must be below 1")
        if self.clip is not None:
            check_number("clip", self.clip, 0, above=True)

    def moments(self) -> Moments:
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    rate: float = 1e-2
    _: KW_ONLY
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("momentum", self.momentum, 0, 1)

    def moments(self) -> Moments:
        return Moments(self.momentum or None)


@dataclass(frozen=True, kw_only=True)
class RMSprop(Optimizer):
    """Tieleman and Hinton (2012). The step is gradient / sqrt(mean square + epsilon^2)."""

    smoothing: float = 0.9
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("smoothing", self.smoothing, 0, 1)
        check_number("epsilon", self.epsilon, 1e-16)

    def moments(self) -> Moments:
        return Moments(None, self.smoothing, self.epsilon)


@dataclass(frozen=True, kw_only=True)
class Adam(RMSprop):
    """Kingma and Ba (2015). `momentum` and `smoothing` are their beta 1 and beta 2."""

    smoothing: float = 0.999
    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("momentum", self.momentum, 0, 1)

    def moments(self) -> Moments:
        return Moments(self.momentum or None, self.smoothing, self.epsilon, unbiased=True)


@dataclass(frozen=True)
class Plastic(Adam):
    """Adam that stays able to learn on a changing stream, and settles down on a steady one. It is the default.

    - While the error is above its usual level, weights decay by `renewal` times that surprise, on top of
      `weight_decay`. This frees saturated units when the stream changes. `renewal=0` switches it off.
    - The step shrinks with the root of the share of the targets' variance that is still unexplained.
    - Weights that read many units, or many or large inputs, take smaller steps, so one rate suits every size.

    `span` is the number of updates over which the error counts as recent.
    """

    rate: float = 1e-2
    _: KW_ONLY
    momentum: float = 0.5
    weight_decay: float = 0.002
    renewal: float = 0.4
    span: float = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("momentum", self.momentum, 0, 1, above=True)
        check_number("renewal", self.renewal, 0)
        check_number("span", self.span, 1, 1e6)
        if self.rate * (self.weight_decay + self.renewal) >= 1:
            raise ValueError("rate * (weight_decay + renewal) must be below 1")
