"""What the engine asks of a rule."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streamkernl.jit import Record, hook
from streamkernl.network.network import Network
from streamkernl.optimizers.parameter import Parameter
from streamkernl.optimizers.settings import Optimizer
from streamkernl.optimizers.state import OptimizerState, update
from streamkernl.settings import Settings


class RuleState(Record):
    """A rule at work. Its methods that match the hooks below are compiled; the others run in Python."""

    def initialise(self, rng: np.random.Generator) -> None:
        """Draw what the rule starts from."""

    def clear(self: Any) -> None:
        pass

    def clear_traces(self: Any) -> None:
        clear(self)

    def descents(self) -> list[OptimizerState]:
        """The optimizers of what the rule learns for itself."""
        return []

    def tallies(self) -> list[Parameter]:
        """Sums that the rule keeps over a batch, in their `gradient`, and that no optimizer steps by."""
        return []

    def update_from_batch(self: Any, network: Any, labelled: int, episodes: int, ticks: int) -> None:
        if labelled:
            update(network.descent, labelled)

    def finish(self: Any, network: Any) -> None:
        pass


@dataclass(frozen=True)
class Rule(Settings):
    sweeps: ClassVar[bool] = True  # whether it has `watch` and `sweep`; if not, a batch runs tick by tick

    def depth(self) -> int:
        """The ticks that the tape must hold."""
        return 1

    def ticks_an_update(self) -> int:
        return 1

    def effort(self, weights: int) -> float:
        """Roughly how many passes over these weights a tick takes."""
        return 1

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        raise NotImplementedError


@hook
def learn(rule: Any, network: Network, labelled: bool, key: int) -> None:
    """Take in the tick at `network.latest`, whose error is in the readout. `key` seeds any noise."""


@hook
def finish(rule: Any, network: Network) -> None:
    """The episode ends: learn from any ticks that still await an update."""


@hook
def clear(rule: Any) -> None:
    """Forget the past of the stream, and keep what was learned."""


@hook
def clear_traces(rule: Any) -> None:
    """Like `clear`, but in mid-episode: a count of the ticks on the tape stays."""


@hook
def watch(rule: Any, network: Network, slot: int, episodes: int, key: int) -> None:
    """Take in one tick of a batch."""


@hook
def sweep(rule: Any, network: Network, ticks: int, episodes: int) -> None:
    """Add a batch's gradient to that of each layer, given the errors at its last tick."""


@hook
def update_from_batch(rule: Any, network: Network, labelled: int, episodes: int, ticks: int) -> None:
    """Step by a batch's gradients, once they and its tallies are in place. So many episodes had a label."""
