"""Batches: episodes are cut into shards, threads find each shard's gradient, and the sums are made in order.

The cut depends on the batch alone, so the result does not depend on the number of threads.
"""

import dataclasses
from functools import partial

import numpy as np

from streamkernl.engine.episodes import add_gradient, apply_gradient, note_labels
from streamkernl.engine.intake import Feed
from streamkernl.engine.machine import Machine
from streamkernl.engine.online import DIVERGED, FINISH, LEARN, serve
from streamkernl.engine.threads import side_by_side
from streamkernl.jit import entry, next_key, wipe
from streamkernl.network.optimizers import SGD, Plastic

SHARD = 8  # episodes: enough to share the loads of the weights, and few enough to spread a batch over cores
WORTH_A_THREAD = 4e6  # weights times ticks in a shard


class Worker:
    """Finds gradients for a machine, on its own tapes and with that machine's weights, which it never moves."""

    def __init__(self, owner: Machine, batch: tuple[int, int] | None) -> None:
        """Without `batch` it runs tick by tick, as a stream does."""
        # At a rate of zero and a momentum of one, the optimizer just adds up the gradients that it is given.
        self.machine = Machine(dataclasses.replace(owner.blueprint, optimizer=SGD(0, momentum=0.5)), batch)
        self.machine.link()
        for descent in self.machine.descents():
            descent.rate, descent.mean_decay, descent.spike, descent.weight_decay = 0, 1, np.inf, 0
        for mine, theirs in zip(self.machine.parameters(), owner.parameters(), strict=True):
            mine.value, mine.live = theirs.value, theirs.value.shape[2]
        for layer in self.machine.network.layers if batch else ():
            layer.credit = layer.tape.slope  # a batch reads each slope once, so credit can take its place
        self.sums = [parameter.gradient if batch else parameter.mean for parameter in self.machine.summed()]
        self.batch = batch

    def run_shard(self, feed: Feed, first: int, episodes: int, key: int) -> int:
        wipe(*self.sums)
        machine = self.machine
        if self.batch:
            machine.rule.clear()
            return entry(add_gradient, machine, feed, int, int, int).call(
                machine.address, feed.address, first, episodes, key
            )
        for episode in range(first, first + episodes):
            targets = np.full((1, feed.inputs.shape[1], feed.targets.shape[2]), np.nan, feed.real)
            targets[0, -1] = feed.targets[episode, 0]
            ticks = Feed.of(feed.inputs[episode : episode + 1], targets, feed.predictions.shape[2])
            if self.run_stream(ticks, next_key(key, episode)) == DIVERGED:
                return DIVERGED
            feed.predictions[episode, 0], feed.losses[episode, 0] = (ticks.predictions[0, -1], ticks.losses[0, -1])
        return 0

    def run_stream(self, feed: Feed, key: int) -> int:
        """Add the gradients of one stream's ticks, from a cleared state."""
        machine = self.machine
        machine.clear()
        machine.key, machine.t = key, 0
        run = entry(serve, machine, feed, int, int, int, int).call
        outcome = run(machine.address, feed.address, LEARN, 0, 0, feed.inputs.shape[1])
        return outcome if outcome < 0 else run(machine.address, feed.address, FINISH, 0, 0, 0)


class Batcher:
    """Learns batches for one machine. It keeps its workers while the batches keep their shape."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.workers: list[Worker] = []
        self.learned = machine.summed()

    def gradients(self, feed: Feed, threads: int) -> list[np.ndarray] | None:
        """The sum over episodes for each learned parameter, laid out as its panels; None if any diverged."""
        machine, (episodes, ticks, _) = self.machine, feed.inputs.shape
        size, blueprint = min(SHARD, episodes), machine.blueprint
        starts = range(0, episodes, size)
        threads = min(threads, len(starts)) if blueprint.weight_count * ticks * size > WORTH_A_THREAD else 1
        workers, key = self._workers(size, ticks, threads), next_key(~machine.key, machine.batches)
        sums = [np.zeros_like(parameter.value.memory) for parameter in self.learned]
        for round_ in range(0, len(starts), threads):
            shards = list(zip(workers, starts[round_ : round_ + threads], strict=False))
            jobs = [
                partial(worker.run_shard, feed, first, min(size, episodes - first), next_key(key, first))
                for worker, first in shards
            ]
            if DIVERGED in side_by_side(jobs):
                return None
            with np.errstate(over="ignore", invalid="ignore"):  # the update refuses what is not finite
                for worker, _ in shards:
                    for total, panels in zip(sums, worker.sums, strict=True):
                        total += panels.memory
        return sums

    def learn(self, feed: Feed, threads: int) -> int:
        machine, sums = self.machine, self.gradients(feed, threads)
        if sums is None or np.isinf(feed.losses).any():
            return DIVERGED
        if machine.blueprint.symbols:
            first = machine.network.layers[0]
            first.weights.live = max(first.weights.live, first.units + 2 + int(feed.inputs.max()))
        if isinstance(machine.blueprint.optimizer, Plastic):
            entry(note_labels, machine, feed).call(machine.address, feed.address)
        labelled = int(np.count_nonzero(~np.isnan(feed.losses)))
        try:
            for parameter, total in zip(self.learned, sums, strict=True):
                parameter.gradient.memory[...] = total
            with machine.rule.around_batch_update(machine.network, feed.inputs.shape[1]):
                for descent in machine.descents():
                    terms = labelled if descent is machine.network.descent else len(feed.losses)
                    if terms and entry(apply_gradient, descent, int).call(descent.address, terms):
                        descent.diverged = 0
                        return DIVERGED
        finally:
            for parameter in self.learned:
                parameter.gradient.memory[...] = 0
            machine.batches += 1
            machine.weights_changed()
        return 0

    def _workers(self, episodes: int, ticks: int, count: int) -> list[Worker]:
        blueprint = self.machine.blueprint
        batch = (episodes, ticks) if blueprint.rule.sweeps else None
        if self.workers and self.workers[0].batch != batch:
            self.workers = []
        if batch and len(self.workers) < count:
            blueprint.check_tape(episodes * ticks, episodes, "episodes this long")
        self.workers += [Worker(self.machine, batch) for _ in range(count - len(self.workers))]
        return self.workers[:count]
