"""The compiled parts of a batch: the gradient of some episodes that run side by side, and the update."""

from typing import Any

from streamkernl.engine.intake import Feed
from streamkernl.engine.machine import Machine
from streamkernl.engine.online import DIVERGED, note_tick
from streamkernl.jit import copy, flush_denormals, kernel, lanes, next_key, read_pack, restore_denormals, subroutine
from streamkernl.network.layer import admit_symbol, present
from streamkernl.network.network import forward, top_layer
from streamkernl.network.readout import predict_row, read_out, readout_gradient, score, take_target
from streamkernl.network.rescaling import RESTARTED
from streamkernl.network.scaler import standardize
from streamkernl.network.standardizer import count_row, rescale
from streamkernl.rules.rule import clear, sweep, update_from_batch, watch


def add_gradient(machine: Machine, feed: Feed, first: int, episodes: int, key: int) -> int:
    """Run the episodes from `first` on, each from a cleared state, and add up their gradients."""
    mode = flush_denormals()
    network, readout, ticks = machine.network, machine.network.readout, feed.inputs.shape[1]
    standardizer, slot = machine.standardizer, network.depth * len(readout.products)
    clear(machine.rule)
    for tick in range(ticks):
        before, slot = slot, tick * episodes
        for e in range(episodes):
            present(network.layers[0], slot + e, feed.inputs[first + e, tick], standardizer.inputs)
        forward(network, before, slot, 1, episodes)
        watch(machine.rule, network, slot, episodes, next_key(key, tick))
    read_out(readout, top_layer(network), slot, episodes)
    finite = True
    for e in range(episodes):
        finite &= predict_row(readout, e, standardizer.targets)
        copy(feed.predictions[first + e, 0], readout.output)
        feed.losses[first + e, 0] = score(
            readout, feed.targets[first + e, 0], standardizer.targets, readout.error[e, 0]
        )
    readout_gradient(readout, top_layer(network), 0, slot, episodes)
    sweep(machine.rule, network, ticks, episodes)
    restore_denormals(mode)
    return 0 if finite else DIVERGED


def apply_batch(machine: Machine, feed: Feed) -> int:
    """Make the whole update from a batch whose gradients are in place, unless it sets `awaits_batch` instead."""
    mode = flush_denormals()
    network, standardizer, (episodes, ticks, _) = machine.network, machine.standardizer, feed.inputs.shape
    labelled, is_second_try, is_wild = 0, machine.awaits_batch != 0, False
    for e in range(episodes):
        labelled += feed.losses[e, 0] == feed.losses[e, 0]
    machine.awaits_batch = 0
    if standardizer.adapts and labelled and not is_second_try:
        is_wild = _count_rows(machine, feed)
        if rescale(standardizer, network.layers[0], network.readout) >= RESTARTED:
            # A first estimate knows only the range. The same rows now give the mean and the variance.
            _count_rows(machine, feed)
            rescale(standardizer, network.layers[0], network.readout)
            machine.awaits_batch = 1
    if not machine.awaits_batch:
        if not is_wild:
            _note_batch(machine, feed)
            update_from_batch(machine.rule, network, labelled, episodes, ticks)
        machine.batches += 1
    for index in range(len(network.layers)):
        network.layers[index].primed = 0
    outcome = DIVERGED if network.descent.diverged else 0
    network.descent.diverged = 0
    restore_denormals(mode)
    return outcome


@subroutine
def _count_rows(machine: Machine, feed: Feed) -> Any:
    standardizer, is_wild = machine.standardizer, False
    for e in range(len(feed.inputs)):
        is_wild |= count_row(standardizer, standardizer.targets, feed.targets[e, 0])
        for tick in range(feed.inputs.shape[1]):
            is_wild |= count_row(standardizer, standardizer.inputs, feed.inputs[e, tick])
    return is_wild


@kernel
def _note_batch(machine: Machine, feed: Feed) -> None:
    """Admit the batch's symbols, and show the optimizer how well it was predicted."""
    network, readout, standardizer = machine.network, machine.network.readout, machine.standardizer
    first, spare, ticks = network.layers[0], network.depth, feed.inputs.shape[1]
    for e in range(len(feed.inputs)):
        for tick in range(0 if first.takes_symbols else ticks - 1, ticks):
            present(first, spare, feed.inputs[e, tick], standardizer.inputs)
            admit_symbol(first, spare)
        if feed.losses[e, 0] == feed.losses[e, 0]:
            for j in lanes(len(readout.prediction)):
                readout.prediction[j] = standardize(standardizer.targets, j, read_pack(feed.predictions[e, 0], j))
            take_target(readout, feed.targets[e, 0], standardizer.targets)
            note_tick(machine, spare)
