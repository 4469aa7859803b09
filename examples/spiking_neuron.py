"""An adaptive leaky integrate-and-fire neuron, trained by e-prop (Bellec et al., 2020)."""

from dataclasses import dataclass

import streamkernl as sk
from streamkernl.jit import spike


@dataclass(frozen=True)
class AdaptiveLIF(sk.Cell):
    leak: float = 0.5  # of the membrane voltage
    recovery: float = 0.95  # of the adaptation, which each spike raises

    variables = ("spike", "voltage", "adaptation")
    gates = (sk.Gate("current"), sk.UnitParameter("threshold", 0.5))

    def step(self, net, state):
        (current, threshold), (spiked, voltage, adaptation) = net, state
        voltage = self.leak * voltage + current - threshold * spiked
        adaptation = self.recovery * adaptation + 0.05 * spiked
        return spike(voltage - threshold - adaptation), voltage, adaptation


def train(ticks=50_000):
    """The squared error at the end, as a share of a constant guess's."""
    task = sk.tasks.DelayLine(n_inputs=1, delay=1)
    learner = sk.OnlineLearner(AdaptiveLIF(64), **task.settings, rule=sk.EProp())
    return learner.run(*task.take(ticks)).losses[-5000:].mean() / task.chance


if __name__ == "__main__":
    print(f"The spiking network leaves {train():.1%} of the variance unexplained.")
