"""Backpropagation through a window of ticks (Williams and Peng, 1990), with or without a trace of the rest.

The backward pass ends with `reach`, the loss's derivative by the state at the window's start. Truncated BPTT
drops it. TracedBPTT credits all earlier ticks with it, through an eligibility trace:

    gradient += reach * trace
    trace     = prod(decay[1..k]) * trace + sum over t of outer(prod(decay[t+1..k]) * slope[t], seen[t])

The weights stand still within a window, so the trace moves on by one matrix product a window.
"""

from dataclasses import dataclass, field
from typing import Any

from streamkernl.jit import (
    Matrix,
    Panels,
    Record,
    Scratch,
    Size,
    Weights,
    kernel,
    lanes,
    stored,
    subroutine,
    wipe,
    zeros,
)
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network, top_layer
from streamkernl.network.readout import feed_back, readout_gradient
from streamkernl.optimizers.parameter import span
from streamkernl.optimizers.settings import Optimizer
from streamkernl.optimizers.state import update
from streamkernl.rules.backward import add_self_loops, backpropagate, expose, fade, fill_rows, gather, pass_down
from streamkernl.rules.rule import Rule, RuleState, clear_traces
from streamkernl.settings import check_choice, check_whole

LONGEST_WINDOW = 1_000_000


@dataclass(frozen=True)
class _Windowed(Rule):
    window: int = 16

    def __post_init__(self) -> None:
        check_whole("window", self.window, 1, LONGEST_WINDOW)

    def depth(self) -> int:
        return self.window

    def ticks_an_update(self) -> int:
        return self.window


@dataclass(frozen=True)
class TBPTT(_Windowed):
    """Truncated BPTT: one update a `window`, with the state carried over.

    With `sliding`, every labelled tick makes an update from its own loss, through the last `window` ticks.
    In `learn_batch`, a window that covers the episode gives full BPTT.
    """

    sliding: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sliding", self.sliding, (False, True))

    def ticks_an_update(self) -> int:
        return 1 if self.sliding else self.window

    def effort(self, weights: int) -> float:
        return self.window / self.ticks_an_update()

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        return Window(network, self.window, traced=False, sliding=self.sliding)


@dataclass(frozen=True)
class TracedBPTT(_Windowed):
    """Exact inside the `window`, with an eligibility trace for all that came before. One update a window."""

    def start(self, network: Network, optimizer: Optimizer) -> RuleState:
        return Window(network, self.window, traced=True, sliding=False)


class Past(Record):
    """One layer's summary of the ticks before the window."""

    trace: Weights = stored("trace")  # [gate, unit, column]; it has no columns under truncated BPTT
    exposure: Matrix = stored("exposure")  # [variable, unit], at the last of those ticks
    reach: Scratch[Matrix]  # [variable, unit]

    def __init__(self, layer: Layer, traced: bool) -> None:
        real, (gates, units, columns) = layer.real, layer.weights.value.shape
        exposure, reach = (zeros(real, *layer.blame.shape[1:]) for _ in range(2))
        super().__init__(real, trace=Panels.zeros(real, gates, units, columns * traced), exposure=exposure, reach=reach)


class Window(RuleState):
    pasts: list[Past] = stored("pasts")
    window: Size
    traced: Size
    sliding: Size
    filled: int = stored("filled")  # ticks on the tape
    labels: int = stored("labels")  # those of them whose loss has not been learned from yet

    def __init__(self, network: Network, window: int, traced: bool, sliding: bool) -> None:
        pasts = [Past(layer, traced) for layer in network.layers]
        super().__init__(network.real, pasts=pasts, window=window, traced=traced, sliding=sliding)

    def clear(self) -> None:
        self.filled = 0
        clear_traces(self)

    def clear_traces(self) -> None:
        self.labels = 0
        for index in range(len(self.pasts)):
            wipe(self.pasts[index].trace, self.pasts[index].exposure)

    def is_sound(self) -> bool:
        return 0 <= self.labels <= self.filled <= self.window - (not self.sliding)

    def learn(self, network: Network, labelled: bool, key: int) -> None:
        self.filled = min(self.filled + 1, self.window)
        self.labels += labelled
        if self.sliding or self.filled == self.window:
            close_window(self, network)

    def finish(self, network: Network) -> None:
        if self.labels:
            close_window(self, network)

    def watch(self, network: Network, slot: int, episodes: int, key: int) -> None:
        pass

    def sweep(self, network: Network, ticks: int, episodes: int) -> None:
        exact = min(ticks, self.window)
        first, last, stop = (ticks - exact) * episodes, (ticks - 1) * episodes, ticks * episodes
        traced = self.traced != 0 and first > 0
        feed_back(network.readout, network.readout.weights, top_layer(network), 0, last, episodes)
        for index in range(len(network.layers) - 1, -1, -1):
            layer = network.layers[index]
            backpropagate(layer, last, exact, episodes, stop, traced)
            if index:
                pass_down(layer, network.layers[index - 1], first, stop)
            if traced:
                for e in range(episodes):
                    for j in lanes(layer.units):
                        expose(layer, e, j, layer.tape.exposure[first - episodes + e])
                add_self_loops(layer, 0, first)
                fade(layer, ticks - exact, episodes)
            gather(layer.weights.gradient, layer, 0 if traced else first, stop)
        fill_rows(top_layer(network).delta[last:stop], 0.0)  # with more episodes, these slots are an earlier tick's


@subroutine
def close_window(window: Window, network: Network) -> None:
    readout, top, filled, learning = network.readout, top_layer(network), window.filled, window.labels > 0
    first, count = (network.latest, 1) if window.sliding else (0, filled)  # the ticks whose losses count
    if learning:
        readout_gradient(readout, top, first, first, count)
        feed_back(readout, readout.weights, top, first, first, count)
    for index in range(len(network.layers) - 1, -1, -1):
        layer = network.layers[index]
        if learning:
            backpropagate(layer, network.latest, filled, 1, network.depth, window.traced != 0)
            gather(layer.weights.gradient, layer, 0, filled)
            if index:
                pass_down(layer, network.layers[index - 1], 0, filled)
        if window.traced:
            extend_trace(window.pasts[index], layer, filled, learning)
    if learning:
        update(network.descent, 1 if window.sliding else window.window)
    window.labels = 0
    if window.sliding:
        fill_rows(top.delta[first : first + 1], 0.0)
    else:
        window.filled = 0


@kernel
def extend_trace(past: Past, layer: Layer, ticks: int, learning: Any) -> None:
    """Add the earlier ticks' share to the gradient, and then take the window into the trace."""
    for j in lanes(layer.units):
        expose(layer, 0, j, past.exposure)
        for variable in range(len(past.reach)):
            past.reach[variable, j] = layer.blame[0, variable, j]
            past.exposure[variable, j] = layer.tape.exposure[ticks - 1, variable, j]
    add_self_loops(layer, 0, ticks)
    fill_rows(layer.blame[:1], 1.0)
    fade(layer, ticks, 1)
    for gate in range(len(layer.drives)):
        first, stop = span(layer.weights, gate)
        for j in lanes(layer.units):
            reach, decay = past.reach[layer.drives[gate], j], layer.blame[0, layer.drives[gate], j]
            for k in range(first, stop):
                if learning:
                    layer.weights.gradient[gate, j, k] += reach * past.trace[gate, j, k]
                past.trace[gate, j, k] *= decay
    gather(past.trace, layer, 0, ticks)
