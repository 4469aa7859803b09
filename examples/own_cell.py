"""A cell of your own is one class, and it trains under every built-in rule.

This one has a single gate, which mixes the old state with a candidate:

    h = keep * h + (1 - keep) * tanh(candidate)
"""

import argparse
from dataclasses import dataclass

import streamkernl as sk
from streamkernl.jit import sigmoid, tanh


@dataclass(frozen=True)
class MinimalGated(sk.Cell):
    gates = (sk.Gate("keep"), sk.Gate("candidate"))

    def step(self, net, state):
        keep = sigmoid(net[0])
        return keep * state[0] + (1 - keep) * tanh(net[1])

    def initial_bias(self, rng):
        bias = super().initial_bias(rng)
        bias[0] = self.slow_gate_bias(rng)
        return bias


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a cell of your own under each rule.")
    parser.add_argument("--quick", action="store_true", help="fewer ticks")
    task = sk.tasks.DelayLine(n_inputs=1, delay=2)
    X, Y = task.take(5_000 if parser.parse_args().quick else 100_000)
    print(f"{'a constant guess':18}{task.chance:.4f}")
    for rule in (sk.TracedBPTT(), sk.TBPTT(), sk.KeRNL(), sk.EProp(), sk.RFLO(), sk.UORO(), sk.RTRL()):
        learner = sk.OnlineLearner(MinimalGated(16, memory=4), rule=rule, **task.settings)
        print(f"{type(rule).__name__:18}{learner.run(X, Y).losses[-1000:].mean():.4f}")
