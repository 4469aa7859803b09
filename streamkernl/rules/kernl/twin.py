"""KeRNL's twin: a copy of a layer that runs with small noise, and the sums of that noise.

    twin   = cell(W [twin, 1, x]) + sigma * noise
    Gamma  = decay * (Gamma - Omega)      = -sum of lag * decay^lag * noise[t - lag] = dOmega / dgamma
    Omega  = decay * Omega + noise        =  sum of decay^lag * noise[t - lag]

The noise comes after the cell, so that it counts in Omega at lag 0. Algorithm 1 of the paper adds it before
the weights, which is one tick off.
"""

from streamkernl.jit import (
    Cube,
    Record,
    Setting,
    kernel,
    lanes,
    next_key,
    stored,
    total,
    where,
    white_noise,
    wipe,
    zeros,
)
from streamkernl.network.layer import Layer, add_recurrent
from streamkernl.network.tape import Tape, activate

LINEAR_RANGE = 0.1  # the root-mean-square gap past which the twin is a different trajectory, not a perturbed one


class Twin(Record):
    sigma: Setting
    tape: Tape = stored("tape")  # one slot an episode
    gap: Cube = stored("gap")  # [episode, 1, unit]: the twin's h less the layer's
    net_gap: Cube = stored("response")  # [episode, gate, unit]: the recurrent weights times the gap
    omega: Cube = stored("omega")  # [episode, variable, unit]
    omega_by_gamma: Cube = stored("lagged")  # [episode, variable, unit]: the paper's capital Gamma

    def __init__(self, layer: Layer, sigma: float) -> None:
        real, episodes = layer.real, len(layer.grad_state)
        super().__init__(
            real,
            sigma=sigma,
            tape=Tape(real, layer.cell, layer.formula, layer.is_coupled, episodes, episodes),
            gap=zeros(real, episodes, 1, layer.units),
            net_gap=zeros(real, episodes, *layer.tape.net.shape[1:]),
            omega=zeros(real, *layer.grad_state.shape),
            omega_by_gamma=zeros(real, *layer.grad_state.shape),
        )


@kernel
def clear_twin(twin: Twin) -> None:
    wipe(twin.tape.state, twin.gap, twin.net_gap, twin.omega, twin.omega_by_gamma)


@kernel
def advance_twin(twin: Twin, layer: Layer, slot: int, episodes: int, key: int, has_net_gap: bool) -> None:
    """One tick, with the decay that stands in the layer's `state_jacobian`."""
    tape, units = twin.tape, layer.units
    if not has_net_gap:
        add_recurrent(layer, twin.net_gap, twin.gap[:episodes, 0], False, True)
    for e in range(episodes):
        for gate in range(layer.gates):
            for j in lanes(units):
                tape.net[e, gate, j] = layer.tape.net[e, gate, j] + twin.net_gap[e, gate, j]
    activate(tape, 0, 0, 0, episodes)
    variables = tape.state.shape[1]
    for e in range(episodes):
        for v in range(variables):
            own_key = next_key(key, e * variables + v)
            for j in lanes(units):
                noise = where(j < units, white_noise(own_key, j, twin.sigma * 0 + 1), 0.0)
                decay, omega = layer.tape.state_jacobian[slot + e, v, j], twin.omega[e, v, j]
                tape.state[e, v, j] += twin.sigma * noise
                twin.omega_by_gamma[e, v, j] = decay * (twin.omega_by_gamma[e, v, j] - omega)
                twin.omega[e, v, j] = decay * omega + noise
        distance = 0.0
        for j in lanes(units):
            gap = tape.state[e, 0, j] - layer.tape.state[slot + e, 0, j]
            twin.gap[e, 0, j] = gap
            distance += gap * gap
        if not total(distance) / units < LINEAR_RANGE**2:
            restart_twin(twin, layer, slot, e)


@kernel
def restart_twin(twin: Twin, layer: Layer, slot: int, e: int) -> None:
    """Nothing else pulls the twin back, so a chaotic layer would lose it for good."""
    for j in lanes(layer.units):
        twin.gap[e, 0, j] = 0.0
        for v in range(twin.omega.shape[1]):
            twin.tape.state[e, v, j] = layer.tape.state[slot + e, v, j]
            twin.omega[e, v, j] = twin.omega_by_gamma[e, v, j] = 0.0
