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
from streamkernl.network.readout import read_out
from streamkernl.rules.rule import finish, learn

LEARN, PREDICT, CONTINUE, SCORE, FINISH = range(5)  # what `serve` can do
DIVERGED = -1


@kernel
def next_slot(machine: Machine) -> int:
    network = machine.network
    return network.latest + 1 if network.latest + 1 < network.depth else 0


@kernel
def predict_into(machine: Machine, before: int, slot: int) -> Any:
    """Run the row in the intake from the state in slot `before`. Returns whether the prediction is finite."""
    network = machine.network
    present(network.layers[0], slot, machine.intake.x)
    forward(network, before, slot, 1)
    return read_out(network.readout, top_layer(network), slot, 1)


@kernel
def loss_at(machine: Machine, slot: int) -> Any:
    """Score the prediction that was just made into `slot` against the target in the intake."""
    readout = machine.network.readout
    return score(readout.loss, readout.sums[0], readout.prediction[0], machine.intake.y, readout.error[slot, 0])


@kernel
def complete_tick(machine: Machine, slot: int, loss: Any) -> Any:
    """Make `slot` the present, and let the rule learn. Returns whether all stayed finite."""
    network = machine.network
    if loss == math.inf:
        return False
    admit_symbol(network.layers[0], slot)
    network.latest = slot
    if loss == loss:
        note(network.descent, network.readout.prediction[0], machine.intake.y, network.readout.loss == CROSS_ENTROPY)
    # The key's last bit alternates, for passes that turn round on every tick.
    learn(machine.rule, network, loss == loss, next_key(machine.key, machine.t) & -2 | machine.t & 1)
    if network.descent.diverged:
        return False
    machine.t += 1
    return True


@kernel
def run_row(machine: Machine, feed: Feed, action: int, stream: int, tick: int) -> int:
    network, spare = machine.network, machine.network.depth
    copy(machine.intake.x, feed.inputs[stream, tick])
    copy(machine.intake.y, feed.targets[stream, tick])
    slot = next_slot(machine) if action == LEARN else spare
    if action != SCORE and not predict_into(machine, spare if action == CONTINUE else network.latest, slot):
        return DIVERGED
    copy(feed.predictions[stream, tick], network.readout.prediction[0])
    if action != PREDICT:
        loss = loss_at(machine, slot)
        feed.losses[stream, tick] = loss
        if action == LEARN and not complete_tick(machine, slot, loss):
            return DIVERGED
    return 0


@kernel
def run_rows(machine: Machine, feed: Feed, action: int, stream: int, first: int, stop: int) -> int:
    for tick in range(first, stop):
        skipped = is_skipped(feed, stream, tick)
        fault = 0 if skipped else run_row(machine, feed, action, stream, tick)
        if skipped or fault:
            leave_blank(feed, stream, tick, feed.losses.shape[1] if fault else tick + 1)
        if fault:
            return fault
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
