"""The family of KeRNL, e-prop and RFLO: an eligibility trace for each weight, and an update on every tick.

    trace[j, k]    = decay[j] * trace[j, k] + slope[j] * seen[k]
    gradient[j, k] = blame[j] * trace[j, k]

A member is a `Router`, which chooses the decay and the blame. In a stack, the derivative goes down through the
present tick's input weights only.
"""

import math
from typing import Any

import numpy as np

from streamkernl.jit import (
    Matrix,
    Panels,
    Record,
    Weights,
    add_in_turns,
    hook,
    kernel,
    lanes,
    next_key,
    stored,
    total,
    wipe,
    zeros,
)
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network, top_layer
from streamkernl.network.readout import Readout, feed_back, readout_energy, step_readout
from streamkernl.optimizers.parameter import Parameter, span
from streamkernl.optimizers.state import (
    OptimizerState,
    begin_update,
    descend,
    energy_of,
    norm_from,
    update,
)
from streamkernl.rules.backward import credit_gates, expose, fade, fill_rows, gather, pass_down
from streamkernl.rules.rule import RuleState, clear


class TraceRule(RuleState):
    """One layer's part of a trace rule. As it stands, it blames each unit by its own exact delta."""

    def before_batch_update(self: Any, layer: Layer) -> None:
        pass

    def after_batch_update(self: Any, layer: Layer, descent: OptimizerState, episodes: int, ticks: int) -> None:
        pass

    def route(self: Any, layer: Layer, readout: Readout, slot: int, episodes: int, online: bool) -> None:
        blame_by_delta(layer, slot, episodes)

    def has_diverged(self: Any) -> Any:
        return False

    def probe(self: Any, k: int) -> Any:
        return 0.0

    def keep_response(self: Any, gate: int, j: Any, response: Any) -> None:
        pass


@hook
def observe(rule: Any, layer: Layer, slot: int, episodes: int, key: int, online: bool) -> None:
    """Take in a tick, and write its decay into `tape.carry`."""


@hook
def route(rule: Any, layer: Layer, readout: Readout, slot: int, episodes: int, online: bool) -> None:
    """Fill `layer.blame`, given `layer.delta`."""


@hook
def before_batch_update(rule: Any, layer: Layer) -> None:
    """The layer's gradient from a batch is in place, and its weights have not moved yet."""


@hook
def after_batch_update(rule: Any, layer: Layer, descent: OptimizerState, episodes: int, ticks: int) -> None:
    """They have moved, unless the network's `descent` has diverged."""


@hook
def has_diverged(rule: Any) -> Any:
    """Whether it has had to refuse an update of its own."""


@hook
def probe(rule: Any, k: int) -> Any:
    """Item k of a vector to multiply by the new recurrent weights, while the update has them at hand."""


@hook
def keep_response(rule: Any, gate: int, j: Any, response: Any) -> None:
    """Receive that product."""


@kernel
def blame_by_delta(layer: Layer, slot: int, episodes: int) -> None:
    fill_rows(layer.blame[:episodes], 0.0)
    for e in range(episodes):
        for j in lanes(layer.units):
            layer.blame[e, 0, j] = layer.delta[slot + e, 0, j]
            expose(layer, e, j, layer.tape.exposure[slot + e])


class Eligibility(Record):
    rule: TraceRule = stored("router")
    trace: Weights = stored("trace")  # [gate, unit, column]
    bound: Matrix = stored("bound")  # [gate, unit]: at least the norm of that row of the trace


class Traces(RuleState):
    layers: list[Eligibility] = stored("layers")

    def __init__(self, network: Network, trace_rules: list[Any]) -> None:
        real, layers = network.real, []
        for layer, rule in zip(network.layers, trace_rules, strict=True):
            shape = layer.weights.value.shape
            layers.append(Eligibility(real, rule=rule, trace=Panels.zeros(real, *shape), bound=zeros(real, *shape[:2])))
        super().__init__(real, layers=layers)

    def initialise(self, rng: np.random.Generator) -> None:
        for eligibility in self.layers:
            eligibility.rule.initialise(rng)

    def clear(self) -> None:
        for index in range(len(self.layers)):
            wipe(self.layers[index].trace, self.layers[index].bound)
            clear(self.layers[index].rule)

    def descents(self) -> list[OptimizerState]:
        return [descent for eligibility in self.layers for descent in eligibility.rule.descents()]

    def tallies(self) -> list[Parameter]:
        return [tally for eligibility in self.layers for tally in eligibility.rule.tallies()]

    def update_from_batch(self, network: Network, labelled: int, episodes: int, ticks: int) -> None:
        for index in range(len(self.layers)):
            before_batch_update(self.layers[index].rule, network.layers[index])
        if labelled:
            update(network.descent, labelled)
        for index in range(len(self.layers)):
            after_batch_update(self.layers[index].rule, network.layers[index], network.descent, episodes, ticks)

    def learn(self, network: Network, labelled: bool, key: int) -> None:
        descent, readout = network.descent, network.readout
        take_in(self, network, 0, 1, key, True)
        assign_blame(self, network)
        energy, scale = 0.0, 0.0
        for index in range(len(self.layers)):
            eligibility, layer = self.layers[index], network.layers[index]
            bound = bound_gradient(eligibility, layer)
            energy += measure_gradient(eligibility, layer) if labelled and descent.clip < math.inf else bound
        if labelled:
            h = top_layer(network).tape.state[0, 0]
            scale = begin_update(descent, norm_from(energy + readout_energy(readout, h)))
            if not descent.diverged:
                step_readout(readout, h, descent, scale)
        for index in range(len(self.layers)):
            learning = labelled and not descent.diverged
            pass_over_weights(self.layers[index], network.layers[index], descent, learning, scale, key & 1)

    def watch(self, network: Network, slot: int, episodes: int, key: int) -> None:
        take_in(self, network, slot, episodes, key, False)

    def sweep(self, network: Network, ticks: int, episodes: int) -> None:
        last = (ticks - 1) * episodes
        feed_back(network.readout, network.readout.weights, top_layer(network), 0, last, episodes)
        for index in range(len(self.layers) - 1, -1, -1):
            layer = network.layers[index]
            route(self.layers[index].rule, layer, network.readout, last, episodes, False)
            fade(layer, ticks, episodes)
            gather(layer.weights.gradient, layer, 0, last + episodes)
            if index:
                pass_down(layer, network.layers[index - 1], last, last + episodes)


@kernel
def take_in(traces: Traces, network: Network, slot: int, episodes: int, key: int, online: bool) -> None:
    for index in range(len(traces.layers)):
        observe(traces.layers[index].rule, network.layers[index], slot, episodes, next_key(key, index), online)


@kernel
def assign_blame(traces: Traces, network: Network) -> None:
    feed_back(network.readout, network.readout.weights, top_layer(network), 0, 0, 1)
    for index in range(len(traces.layers) - 1, -1, -1):
        layer = network.layers[index]
        route(traces.layers[index].rule, layer, network.readout, 0, 1, True)
        if has_diverged(traces.layers[index].rule):
            network.descent.diverged = 1
        if index:
            for j in lanes(layer.units):
                credit_gates(layer, 0, j, 0)
            pass_down(layer, network.layers[index - 1], 0, 1)


@kernel
def bound_gradient(eligibility: Eligibility, layer: Layer) -> Any:
    """An upper bound on the gradient's energy, from the triangle inequality and with no pass over the trace."""
    seen_energy, energy = 0.0, 0.0
    for k in lanes(layer.seen.shape[1]):
        seen_energy += energy_of(layer.seen[0, k])
    seen_norm = norm_from(total(seen_energy))
    for gate in range(len(layer.drives)):
        variable = layer.drives[gate]
        for j in lanes(layer.units):
            decay, slope = layer.tape.carry[0, variable, j], layer.tape.slope[0, gate, j]
            eligibility.bound[gate, j] = abs(decay) * eligibility.bound[gate, j] + abs(slope) * seen_norm
            energy += energy_of(layer.blame[0, variable, j] * eligibility.bound[gate, j])
    return total(energy)


@kernel
def measure_gradient(eligibility: Eligibility, layer: Layer) -> Any:
    """The gradient's exact energy. It costs a pass, so only clipping asks for it."""
    energy = 0.0
    for gate in range(len(layer.drives)):
        variable, (first, stop) = layer.drives[gate], span(layer.weights, gate)
        for j in lanes(layer.units):
            decay, slope = layer.tape.carry[0, variable, j], layer.tape.slope[0, gate, j]
            for k in range(first, stop):
                trace = decay * eligibility.trace[gate, j, k] + slope * layer.seen[0, k]
                energy += energy_of(layer.blame[0, variable, j] * trace)
    return total(energy)


@kernel
def pass_over_weights(
    eligibility: Eligibility, layer: Layer, descent: OptimizerState, learning: Any, scale: Any, backwards: Any
) -> None:
    """One pass moves the trace on, steps the weights, and starts the next tick's product with them."""
    gates, units, rule = len(layer.drives), layer.units, eligibility.rule
    h = layer.tape.state[0, 0]
    for turn in range(gates):
        gate = gates - 1 - turn if backwards else turn
        variable, (first, stop) = layer.drives[gate], span(layer.weights, gate)
        for j in lanes(units, backwards):
            row = layer.tape.carry[0, variable, j], layer.tape.slope[0, gate, j], scale * layer.blame[0, variable, j]
            ahead, response = (0.0, 0.0), (0.0, 0.0)
            for k in range(first, units):
                weight = move(eligibility, layer, descent, learning, gate, j, k, row, False)
                ahead = add_in_turns(ahead, weight * h[k])
                response = add_in_turns(response, weight * probe(rule, k))
            bias = move(eligibility, layer, descent, learning, gate, j, units, row, True)
            for k in range(units + 1, stop):
                move(eligibility, layer, descent, learning, gate, j, k, row, False)
            layer.ahead[0, gate, j] = ahead[0] + ahead[1] + bias
            keep_response(rule, gate, j, response[0] + response[1])
    layer.primed = 1


@kernel
def move(
    eligibility: Eligibility,
    layer: Layer,
    descent: OptimizerState,
    learning: Any,
    gate: int,
    j: Any,
    k: int,
    row: Any,
    bias: Any,
) -> Any:
    """Move one pack of traces on, and return its weights."""
    decay, slope, blame = row
    trace = decay * eligibility.trace[gate, j, k] + slope * layer.seen[0, k]
    eligibility.trace[gate, j, k] = trace
    if learning:
        return descend(descent, layer.weights, gate, j, k, blame * trace, bias)
    return layer.weights.value[gate, j, k]
