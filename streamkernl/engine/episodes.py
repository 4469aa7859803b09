"""The compiled parts of a batch: the gradient of some episodes that run side by side, and the update."""

from streamkernl.engine.buffers import Buffers
from streamkernl.engine.state import LearnerState
from streamkernl.engine.ticks import DIVERGED, show_to_optimizer
from streamkernl.jit import copy, flush_denormals, kernel, lanes, next_key, read_pack, restore_denormals, subroutine
from streamkernl.network.layer import admit_symbol, set_input
from streamkernl.network.network import forward, top_layer
from streamkernl.network.readout import add_readout_gradient, read_out, select_row
from streamkernl.network.rescaling import RESTARTED
from streamkernl.network.scaler import standardize
from streamkernl.network.scoring import PREDICTING, SCORING, evaluate_row, set_target
from streamkernl.network.standardizer import count_row, rescale
from streamkernl.rules.rule import add_batch_gradient, clear, observe_batch, update_from_batch


def add_gradient(state: LearnerState, buffers: Buffers, first: int, episodes: int, key: int) -> int:
    """Run the episodes from `first` on, each from a cleared state, and add up their gradients."""
    mode = flush_denormals()
    network, readout, ticks = state.network, state.network.readout, buffers.inputs.shape[1]
    standardizer, slot = state.standardizer, network.depth * len(readout.products)
    clear(state.rule)
    for tick in range(ticks):
        before, slot = slot, tick * episodes
        for e in range(episodes):
            set_input(network.layers[0], slot + e, buffers.inputs[first + e, tick], standardizer.inputs)
        forward(network, before, slot, 1, episodes)
        observe_batch(state.rule, network, slot, episodes, next_key(key, tick))
    read_out(readout, top_layer(network), slot, episodes)
    finite = True
    for e in range(episodes):
        select_row(readout, e)
        set_target(readout.scorer, buffers.targets[first + e, 0], standardizer.targets)
        finite &= evaluate_row(readout.scorer, standardizer.targets, PREDICTING + SCORING, e)
        copy(buffers.predictions[first + e, 0], readout.scorer.raw_prediction)
        buffers.losses[first + e, 0] = readout.scorer.loss
    add_readout_gradient(readout, top_layer(network), 0, slot, episodes)
    add_batch_gradient(state.rule, network, ticks, episodes)
    restore_denormals(mode)
    return 0 if finite else DIVERGED


def apply_batch(state: LearnerState, buffers: Buffers) -> int:
    """Make the whole update from a batch whose gradients are in place, unless it sets `awaits_batch` instead."""
    mode = flush_denormals()
    network, standardizer, (episodes, ticks, _) = state.network, state.standardizer, buffers.inputs.shape
    labelled, is_second_try, is_wild = 0, state.awaits_batch != 0, False
    for e in range(episodes):
        labelled += buffers.losses[e, 0] == buffers.losses[e, 0]
    state.awaits_batch = 0
    if standardizer.adapts and labelled and not is_second_try:
        is_wild = _count_rows(state, buffers)
        if rescale(standardizer, network.layers[0], network.readout) >= RESTARTED:
            # A first estimate knows only the range. The same rows now give the mean and the variance.
            _count_rows(state, buffers)
            rescale(standardizer, network.layers[0], network.readout)
            state.awaits_batch = 1
    if not state.awaits_batch:
        if not is_wild:
            _note_batch(state, buffers)
            update_from_batch(state.rule, network, labelled, episodes, ticks)
        state.batches += 1
    for index in range(len(network.layers)):
        network.layers[index].has_next_net = 0
    outcome = DIVERGED if network.optimizer.diverged else 0
    network.optimizer.diverged = 0
    restore_denormals(mode)
    return outcome


@subroutine
def _count_rows(state: LearnerState, buffers: Buffers) -> bool:
    standardizer, is_wild, first = state.standardizer, False, state.network.layers[0]
    scorer, spare = state.network.readout.scorer, state.network.depth
    standardizer.wait = 0  # so that every row counts
    for e in range(len(buffers.inputs)):
        set_target(scorer, buffers.targets[e, 0], standardizer.targets)
        is_wild |= count_row(standardizer, standardizer.targets, buffers.targets[e, 0], scorer.target)
        for tick in range(buffers.inputs.shape[1] if standardizer.inputs.adapts else 0):
            x = buffers.inputs[e, tick]
            set_input(first, spare, x, standardizer.inputs)
            is_wild |= count_row(standardizer, standardizer.inputs, x, first.inputs[spare, first.units + 1 :])
    return is_wild


@kernel
def _note_batch(state: LearnerState, buffers: Buffers) -> None:
    """Admit the batch's symbols, and show the optimizer how well it was predicted."""
    network, scorer, standardizer = state.network, state.network.readout.scorer, state.standardizer
    first, spare, ticks = network.layers[0], network.depth, buffers.inputs.shape[1]
    for e in range(len(buffers.inputs)):
        for tick in range(0 if first.takes_symbols else ticks - 1, ticks):
            set_input(first, spare, buffers.inputs[e, tick], standardizer.inputs)
            admit_symbol(first, spare)
        if buffers.losses[e, 0] == buffers.losses[e, 0]:
            for j in lanes(len(scorer.prediction)):
                scorer.prediction[j] = standardize(standardizer.targets, j, read_pack(buffers.predictions[e, 0], j))
            set_target(scorer, buffers.targets[e, 0], standardizer.targets)
            show_to_optimizer(state, spare)
