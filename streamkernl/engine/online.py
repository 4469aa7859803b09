"""One tick, and the loop over ticks.

Every way of running a stream goes through the one compiled `serve`, which is why they all give the same bits.
"""

import math
from typing import Any

from streamkernl.engine.intake import Feed, is_skipped, leave_blank
from streamkernl.engine.machine import Machine
from streamkernl.jit import copy, flush_denormals, kernel, next_key, restore_denormals
from streamkernl.network.descent import note
from streamkernl.network.layer import admit_symbol, present
from streamkernl.network.losses import CROSS_ENTROPY, score
from streamkernl.network.network import forward, top_layer
from streamkernl.network.readout import predict_row, read_out
from streamkernl.rules.rule import finish, learn

LEARN, PREDICT, CONTINUE, SCORE, FINISH = range(5)  # what `serve` can do
DIVERGED = -1


@kernel
def note_tick(machine: Machine, slot: int) -> None:
    """Show the optimizer the input in `slot`, the readout's prediction and the target in the intake."""
    network, readout = machine.network, machine.network.readout
    seen = network.layers[0].seen[slot]
    note(network.descent, seen, readout.prediction, machine.intake.y, readout.loss == CROSS_ENTROPY)


@kernel
def complete_tick(machine: Machine, slot: int, loss: Any) -> Any:
    """Make `slot` the present, and let the rule learn. Returns whether all stayed finite."""
    network = machine.network
    if loss == math.inf:
        return False
    admit_symbol(network.layers[0], slot)
    network.latest = slot
    if loss == loss:
        note_tick(machine, slot)
    # The key's last bit alternates, for passes that turn round on every tick.
    learn(machine.rule, network, loss == loss, next_key(machine.key, machine.t) & -2 | machine.t & 1)
    if network.descent.diverged:
        return False
    machine.t += 1
    return True


@kernel
def run_span(machine: Machine, feed: Feed, action: int, stream: int, first: int, slot: int, ticks: int) -> int:
    """Run ticks between which no weight moves, forward together and then one by one. Returns how many were sound."""
    network, readout, intake = machine.network, machine.network.readout, machine.intake
    if action != SCORE:
        for row in range(ticks):
            present(network.layers[0], slot + row, feed.inputs[stream, first + row])
        forward(network, network.depth if action == CONTINUE else network.latest, slot, ticks, 1)
        read_out(readout, top_layer(network), slot, ticks)
    for row in range(ticks):
        if action != SCORE and not predict_row(readout, row):
            return row
        copy(feed.predictions[stream, first + row], readout.prediction)
        if action != PREDICT:
            copy(intake.y, feed.targets[stream, first + row])
            loss = score(readout.loss, readout.sums, readout.prediction, intake.y, readout.error[slot + row, 0])
            feed.losses[stream, first + row] = loss
            if action == LEARN and not complete_tick(machine, slot + row, loss):
                return row
    return ticks


@kernel
def run_rows(machine: Machine, feed: Feed, action: int, stream: int, first: int, stop: int) -> int:
    network, tick = machine.network, first
    while tick < stop:
        if is_skipped(feed, stream, tick):
            leave_blank(feed, stream, tick, tick + 1)
            tick += 1
            continue
        slot, ticks = network.depth, 1
        if action == LEARN:
            slot = network.latest + 1 if network.latest + 1 < network.depth else 0
            room = min(network.span, network.depth - slot, stop - tick)
            while ticks < room and not is_skipped(feed, stream, tick + ticks):
                ticks += 1
        sound = run_span(machine, feed, action, stream, tick, slot, ticks)
        if sound < ticks:
            leave_blank(feed, stream, tick + sound, feed.losses.shape[1])
            return DIVERGED
        tick += ticks
    return machine.t


def serve(machine: Machine, feed: Feed, action: int, stream: int, first: int, stop: int) -> int:
    """Returns the count of ticks so far, or DIVERGED. The rows must have passed `find_bad_row`.

    LEARN runs whole ticks. PREDICT runs a row from the present state into the spare slot, and CONTINUE runs
    rows on from there: neither changes the learner, nor does SCORE, which scores what the readout holds.
    FINISH lets the rule end an episode.
    """
    mode = flush_denormals()
    if action == FINISH:
        finish(machine.rule, machine.network)
        outcome = DIVERGED if machine.network.descent.diverged else machine.t
    else:
        outcome = run_rows(machine, feed, action, stream, first, stop)
    restore_denormals(mode)
    return outcome
