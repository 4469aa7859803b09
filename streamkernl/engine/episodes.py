"""The gradient of some episodes that run side by side, so that they share each load of the weights."""

from streamkernl.engine.intake import Feed
from streamkernl.engine.machine import Machine
from streamkernl.engine.online import DIVERGED, note_tick
from streamkernl.jit import copy, flush_denormals, next_key, restore_denormals
from streamkernl.network.descent import Descent, update
from streamkernl.network.layer import present
from streamkernl.network.losses import score
from streamkernl.network.network import forward, top_layer
from streamkernl.network.readout import predict_row, read_out, readout_gradient
from streamkernl.rules.rule import sweep, watch


def add_gradient(machine: Machine, feed: Feed, first: int, episodes: int, key: int) -> int:
    """Run the episodes from `first` on, each from a cleared state, and add up their gradients."""
    mode = flush_denormals()
    network, readout, ticks = machine.network, machine.network.readout, feed.inputs.shape[1]
    slot = network.depth * len(readout.products)
    for tick in range(ticks):
        before, slot = slot, tick * episodes
        for e in range(episodes):
            present(network.layers[0], slot + e, feed.inputs[first + e, tick])
        forward(network, before, slot, 1, episodes)
        watch(machine.rule, network, slot, episodes, next_key(key, tick))
    read_out(readout, top_layer(network), slot, episodes)
    finite = True
    for e in range(episodes):
        finite &= predict_row(readout, e)
        copy(feed.predictions[first + e, 0], readout.prediction)
        copy(machine.intake.y, feed.targets[first + e, 0])
        loss = score(readout.loss, readout.sums, readout.prediction, machine.intake.y, readout.error[e, 0])
        feed.losses[first + e, 0] = loss
    readout_gradient(readout, top_layer(network), 0, slot, episodes)
    sweep(machine.rule, network, ticks, episodes)
    restore_denormals(mode)
    return 0 if finite else DIVERGED


def note_labels(machine: Machine, feed: Feed) -> int:
    """Show the optimizer how well a batch was predicted."""
    network, readout = machine.network, machine.network.readout
    for e in range(feed.losses.shape[0]):
        if feed.losses[e, 0] == feed.losses[e, 0]:
            copy(readout.prediction, feed.predictions[e, 0])
            copy(machine.intake.y, feed.targets[e, 0])
            present(network.layers[0], network.depth, feed.inputs[e, feed.inputs.shape[1] - 1])
            note_tick(machine, network.depth)
    return 0


def apply_gradient(descent: Descent, episodes: int) -> int:
    mode = flush_denormals()
    diverged = update(descent, episodes)
    restore_denormals(mode)
    return DIVERGED if diverged else 0
