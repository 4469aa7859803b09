"""Random-feedback local online learning (Murray, 2019): a fixed decay, and fixed random feedback."""

from dataclasses import dataclass

import numpy as np

from streamkernl.cells.cell import xavier
from streamkernl.jit import Setting, lanes, stored
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network
from streamkernl.network.readout import Readout, feed_back
from streamkernl.optimizers.parameter import Parameter
from streamkernl.optimizers.settings import Optimizer
from streamkernl.rules.rule import Rule, RuleState
from streamkernl.rules.traces import TraceRule, Traces, blame_by_delta
from streamkernl.settings import check_number


@dataclass(frozen=True)
class RFLO(Rule):
    """Traces decay by 1 - 1 / `time_scale` a tick. Each layer of a stack has its own feedback from the error.

    It needs a bounded cell: with ReLU units it usually diverges, since random feedback does not oppose their growth.
    """

    time_scale: float = 4.0

    def __post_init__(self) -> None:
        check_number("time_scale", self.time_scale, 1)

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        real, outputs, decay = network.real, len(network.readout.sums), 1 - 1 / self.time_scale
        feedbacks = [Parameter(real, (1, layer.units, outputs)) for layer in network.layers]
        return Traces(network, [RandomFeedback(real, decay=decay, feedback=feedback) for feedback in feedbacks])


class RandomFeedback(TraceRule):
    decay: Setting
    feedback: Parameter = stored("feedback")  # [1, unit, output]; it never learns

    def initialise(self, rng: np.random.Generator) -> None:
        self.feedback.value[...] = xavier(rng, *self.feedback.value.shape)

    def observe(self, layer: Layer, slot: int, episodes: int, key: int, online: bool) -> None:
        for e in range(episodes):
            for variable in range(layer.blame.shape[1]):
                for j in lanes(layer.units):
                    layer.tape.carry[slot + e, variable, j] = self.decay

    def route(self, layer: Layer, readout: Readout, slot: int, episodes: int, online: bool) -> None:
        feed_back(readout, self.feedback, layer, 0, slot, episodes)
        blame_by_delta(layer, slot, episodes)
