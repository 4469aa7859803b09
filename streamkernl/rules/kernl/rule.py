"""Kernel RNN Learning (Roth, Kanitscheider and Fiete, ICLR 2019).

The effect of variable j on unit i, `lag` ticks later, is taken to be beta[i, j] * exp(-gamma[j] * lag). That
makes the trace's decay exp(-gamma), and beta and gamma are fitted to what noise does to a twin:

    basis   = exposure * Omega
    miss    = the derivative of the cost by the estimate, beta basis, of gap / sigma
    d beta  = outer(miss, basis)
    d gamma = (beta^T miss) * exposure * Gamma
    blame   = exposure * (beta^T delta)

`exposure` is dh/dc for an LSTM's c, and 1 for h. The paper's literal form has 1 for both.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkernl.cells.cell import xavier
from streamkernl.jit import (
    Cube,
    Panels,
    Scratch,
    Setting,
    Size,
    Vector,
    Weights,
    add_in_turns,
    add_outer,
    clamp,
    exp,
    kernel,
    lanes,
    largest,
    multiply,
    multiply_transposed,
    sqrt,
    stored,
    total,
    where,
    wipe,
    zeros,
)
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network
from streamkernl.network.readout import Readout
from streamkernl.optimizers.parameter import Parameter
from streamkernl.optimizers.settings import Adam, Optimizer
from streamkernl.optimizers.state import LARGEST_NORM, OptimizerState, begin_update, descend, start_descent, update
from streamkernl.rules.kernl.centring import centre_gradient, reshape_step
from streamkernl.rules.kernl.twin import Twin, advance_twin, clear_twin
from streamkernl.rules.rule import Rule, RuleState
from streamkernl.rules.traces import TraceRule, Traces
from streamkernl.settings import check_choice, check_kind, check_number

LOWEST, HIGHEST = math.log(1e-4), math.log(10)  # the range of log gamma
TINY = 1e-12


@dataclass(frozen=True, kw_only=True)
class KeRNL(Rule):
    """Learns on every tick, from traces whose time scales and sensitivities are themselves learned.

    - `learn_beta`, `learn_gamma`: False freezes that one where it starts.
    - `cost`: "squared" fits the twin's gap, and "cosine" only its direction.
    - `optimizer`: for beta and gamma. By default, the learner's kind of optimizer at 0.01, with decay 0.03.
    - `beta`: how it starts, "identity" or "xavier". Gamma starts at the cell's own time scales if it has
      such, and else at memory ** -uniform(0, 2).
    - `noise`: the deviation of the twin's noise.
    - `centre`, `pace`: for a plain RNN in `learn_batch`. The first takes each step about the mean of what the layer
      saw. The second divides it by the layer's slowest time scale, up to the cell's `memory` and the episode's length.
    - `literal`: the paper's own form. It has neither of those, a random gamma, and no factor dh/dc for an LSTM.
    """

    learn_beta: bool = True
    learn_gamma: bool = True
    cost: str = "squared"
    optimizer: Optimizer | None = None
    beta: str = "identity"
    noise: float = 1e-3
    centre: bool = True
    pace: bool = True
    literal: bool = False

    def __post_init__(self) -> None:
        for name in ("learn_beta", "learn_gamma", "centre", "pace", "literal"):
            check_choice(name, getattr(self, name), (False, True))
        check_choice("cost", self.cost, ("squared", "cosine"))
        check_choice("beta", self.beta, ("identity", "xavier"))
        check_number("noise", self.noise, 1e-9, 0.05)
        if self.optimizer is not None:
            check_kind("optimizer", self.optimizer, Optimizer, "sk.Adam(1e-2)")

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        own_optimizer = self.optimizer or (Adam if isinstance(optimizer, Adam) else type(optimizer))(1e-2, decay=0.03)
        return Traces(network, [Kernel(self, layer, own_optimizer) for layer in network.layers])


class Kernel(TraceRule):
    learns_beta: Size
    learns_gamma: Size
    cosine: Size
    literal: Size
    centres: Size
    longest_span: Setting  # by which a batch's step may be divided
    steadies: Size
    beta: Parameter = stored("beta")  # [variable, j, i]
    log_gamma: Parameter = stored("log_gamma")  # [variable, j, 1]
    descent: OptimizerState = stored("descent")
    twin: Twin = stored("twin")
    seen: Scratch[Parameter]  # [1, column, 1]: a tally of what the layer saw in a batch
    mean_seen: Scratch[Vector]
    before: Scratch[Weights]  # the layer's weights before a batch's update, if that is steadied
    basis: Scratch[Cube]  # [episode, variable, j]
    miss: Scratch[Cube]  # [episode, 1, i]
    pull: Scratch[Cube]  # [episode, variable, j]: beta^T miss

    def __init__(self, rule: KeRNL, layer: Layer, optimizer: Optimizer) -> None:
        real, (episodes, variables, units) = layer.real, layer.blame.shape
        beta, log_gamma = (
            Parameter(real, (variables, units, units)),
            Parameter(real, (variables, units, 1), bias_column=0),
        )
        learned = [beta] * rule.learn_beta + [log_gamma] * rule.learn_gamma
        steadies = len(layer.cell.gates) == 1 and not rule.literal and (rule.centre or rule.pace)
        super().__init__(
            real,
            learns_beta=rule.learn_beta,
            learns_gamma=rule.learn_gamma,
            cosine=rule.cost == "cosine",
            literal=rule.literal,
            centres=steadies and rule.centre,
            longest_span=layer.cell.memory if rule.pace else 1,
            steadies=steadies,
            beta=beta,
            log_gamma=log_gamma,
            descent=start_descent(optimizer, learned or [log_gamma]),
            twin=Twin(layer, rule.noise),
            seen=Parameter(real, (1, layer.seen.shape[1], 1)),
            mean_seen=zeros(real, layer.seen.shape[1]),
            before=Panels.zeros(real, 1, units, layer.seen.shape[1] * steadies),
            basis=zeros(real, episodes, variables, units),
            miss=zeros(real, episodes, 1, units),
            pull=zeros(real, episodes, variables, units),
        )
        self.first_beta, self.cell = rule.beta, layer.cell

    def initialise(self, rng: np.random.Generator) -> None:
        variables, units, _ = shape = self.beta.value.shape
        spans = self.cell.initial_spans()
        if spans is None or self.literal:
            spans = float(self.cell.memory) ** rng.uniform(0, 2, (variables, units))
        self.log_gamma.value[...] = np.clip(-np.log(spans), LOWEST, HIGHEST)[..., None]
        self.beta.value[...] = np.eye(units) if self.first_beta == "identity" else xavier(rng, *shape)

    def clear(self) -> None:
        clear_twin(self.twin)
        wipe(self.miss)
        self.descent.diverged = 0

    def descents(self) -> list[OptimizerState]:
        return [self.descent] if self.learns_beta or self.learns_gamma else []

    def tallies(self) -> list[Parameter]:
        return [self.seen] * self.centres

    def before_batch_update(self, layer: Layer) -> None:
        if self.steadies:
            ticks = max(self.seen.gradient[0, layer.units, 0], 1.0)  # the bias's input counts them
            for k in lanes(len(self.mean_seen)):
                self.mean_seen[k] = where(k == layer.units, 0.0, self.seen.gradient[0, k, 0] / ticks)
            centre_gradient(layer, self.mean_seen, self.before)

    def after_batch_update(self, layer: Layer, descent: OptimizerState, episodes: int, ticks: int) -> None:
        log_gamma = self.log_gamma.value
        if self.steadies:
            slowest = 0.0
            for variable in range(len(log_gamma)):
                for j in lanes(layer.units):
                    slowest = max(slowest, -log_gamma[variable, j, 0])
            span = min(min(exp(largest(slowest)), self.longest_span), ticks)
            reshape_step(layer, self.mean_seen, self.before, span)
        if (self.learns_beta or self.learns_gamma) and not descent.diverged:
            descent.diverged = update(self.descent, episodes)
            self.descent.diverged = 0
            for variable in range(len(log_gamma)):
                for j in lanes(layer.units):
                    log_gamma[variable, j, 0] = clamp(log_gamma[variable, j, 0], LOWEST, HIGHEST)

    def observe(self, layer: Layer, slot: int, episodes: int, key: int, online: bool) -> None:
        for variable in range(layer.blame.shape[1]):
            for j in lanes(layer.units):
                decay = exp(-exp(self.log_gamma.value[variable, j, 0]))
                for e in range(episodes):
                    layer.tape.carry[slot + e, variable, j] = decay
        if not online and self.centres:
            for k in lanes(layer.seen.shape[1]):
                for e in range(episodes):
                    self.seen.gradient[0, k, 0] += layer.seen[slot + e, k]
        if self.learns_beta or self.learns_gamma:
            advance_twin(self.twin, layer, slot, episodes, key, online and layer.primed != 0)

    def route(self, layer: Layer, readout: Readout, slot: int, episodes: int, online: bool) -> None:
        fitting = self.learns_beta or self.learns_gamma
        norm = find_miss(self, layer, slot, episodes) if fitting else 0.0
        if fitting and online:
            fit_and_blame(self, layer, norm)
        else:
            if fitting:
                add_kernel_gradient(self, layer, slot, episodes)
            multiply(layer.blame, self.beta.value, layer.delta[slot : slot + episodes, 0], False, False)
        for e in range(episodes):
            for variable in range(1, layer.blame.shape[1]):
                for j in lanes(layer.units):
                    layer.blame[e, variable, j] *= exposure(self, layer, slot + e, variable, j)

    def has_diverged(self) -> Any:
        return self.descent.diverged != 0

    def probe(self, k: int) -> Any:
        return self.twin.gap[0, 0, k]

    def keep_response(self, gate: int, j: Any, response: Any) -> None:
        self.twin.response[0, gate, j] = response


@kernel
def exposure(fit: Kernel, layer: Layer, slot: int, variable: int, j: Any) -> Any:
    return 1.0 if fit.literal else layer.tape.exposure[slot, variable, j]


@kernel
def find_miss(fit: Kernel, layer: Layer, slot: int, episodes: int) -> Any:
    """Fill `basis` and `miss`. Returns the norm of beta's gradient from the last episode."""
    twin, units, norm = fit.twin, layer.units, 0.0
    for e in range(episodes):
        basis_energy, estimate_energy, gap_energy, overlap, miss_energy = 0.0, 0.0, 0.0, 0.0, 0.0
        for variable in range(layer.blame.shape[1]):
            for j in lanes(units):
                basis = exposure(fit, layer, slot + e, variable, j) * twin.omega[e, variable, j]
                fit.basis[e, variable, j] = basis
                basis_energy += basis * basis
        estimate, gap, size = fit.miss[e, 0], twin.gap[e, 0], total(basis_energy)
        multiply_transposed(fit.miss[e:, 0], fit.beta.value, fit.basis[e : e + 1], False, fit.descent.updates & 1)
        if fit.cosine:
            for i in lanes(units):
                estimate_energy += estimate[i] * estimate[i]
                gap_energy += gap[i] * gap[i]
                overlap += estimate[i] * gap[i]
            length = total(estimate_energy) + TINY
            of_gap = 1 / sqrt(length * (total(gap_energy) + TINY * twin.sigma * twin.sigma))
            of_estimate = of_gap * total(overlap) / length
        else:
            # As in normalised least mean squares, so that one rate suits every size and time scale.
            of_estimate = 1 / (1 + size)
            of_gap = of_estimate / twin.sigma
        for i in lanes(units):
            miss = of_estimate * estimate[i] - of_gap * gap[i]
            fit.miss[e, 0, i] = miss
            miss_energy += miss * miss
        norm = sqrt(total(miss_energy) * size)
    return norm


@kernel
def gamma_gradient(fit: Kernel, layer: Layer, slot: int, e: int, variable: int, j: Any, pull: Any) -> Any:
    """By the logarithm of gamma, which keeps gamma positive."""
    gamma = exp(fit.log_gamma.value[variable, j, 0])
    return pull * exposure(fit, layer, slot + e, variable, j) * fit.twin.lagged[e, variable, j] * gamma


@kernel
def fit_and_blame(fit: Kernel, layer: Layer, norm: Any) -> None:
    """One pass over beta steps it and multiplies by it."""
    descent, miss, delta = fit.descent, fit.miss[0, 0], layer.delta[0, 0]
    scale = begin_update(descent, norm)
    stepping = fit.learns_beta != 0 and not descent.diverged
    for variable in range(layer.blame.shape[1]):
        for j in lanes(layer.units):
            basis, blame, pull = scale * fit.basis[0, variable, j], (0.0, 0.0), (0.0, 0.0)
            for i in range(layer.units):
                beta = fit.beta.value[variable, j, i]
                pull = add_in_turns(pull, beta * miss[i])
                if stepping:
                    beta = descend(descent, fit.beta, variable, j, i, basis * miss[i], False)
                blame = add_in_turns(blame, beta * delta[i])
            layer.blame[0, variable, j] = blame[0] + blame[1]
            if fit.learns_gamma and not descent.diverged:
                gradient = scale * gamma_gradient(fit, layer, 0, 0, variable, j, pull[0] + pull[1])
                gradient = where(abs(gradient) < LARGEST_NORM, gradient, 0.0)  # `norm` was of beta's gradient alone
                log_gamma = descend(descent, fit.log_gamma, variable, j, 0, gradient, True)
                fit.log_gamma.value[variable, j, 0] = clamp(log_gamma, LOWEST, HIGHEST)


@kernel
def add_kernel_gradient(fit: Kernel, layer: Layer, slot: int, episodes: int) -> None:
    miss = fit.miss[:episodes, 0]
    add_outer(fit.beta.gradient, fit.basis[:episodes], miss)
    multiply(fit.pull, fit.beta.value, miss, False, False)
    for e in range(episodes):
        for variable in range(layer.blame.shape[1]):
            for j in lanes(layer.units):
                pull = fit.pull[e, variable, j]
                fit.log_gamma.gradient[variable, j, 0] += gamma_gradient(fit, layer, slot, e, variable, j, pull)
