"""e-prop (Bellec et al., 2020): a trace decays by its variable's derivative by its own past."""

from dataclasses import dataclass

from streamkernl.network.layer import Layer
from streamkernl.network.network import Network
from streamkernl.optimizers.settings import Optimizer
from streamkernl.rules.backward import add_self_loops
from streamkernl.rules.rule import Rule, RuleState
from streamkernl.rules.traces import TraceRule, Traces


@dataclass(frozen=True)
class EProp(Rule):
    """Eligibility propagation, with the readout's own weights as feedback."""

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        return Traces(network, [OwnDecay(network.real) for _ in network.layers])


class OwnDecay(TraceRule):
    def observe(self, layer: Layer, slot: int, episodes: int, key: int, online: bool) -> None:
        add_self_loops(layer, slot, slot + episodes)
