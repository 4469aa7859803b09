"""Batches: episodes are cut into shards, threads find each shard's gradient, and the sums are made in order.

The cut depends on the batch alone, so the result does not depend on the number of threads.
"""

import dataclasses
from functools import partial

import numpy as np

from streamkernl.atomic import complete
from streamkernl.engine.episodes import add_gradient, apply_batch
from streamkernl.engine.intake import Feed
from streamkernl.engine.machine import Machine
from streamkernl.engine.online import DIVERGED, LEARN, RESET, serve
from streamkernl.engine.threads import side_by_side
from streamkernl.jit import entry, next_key, wipe
from streamkernl.network.optimizers import SGD

SHARD = 8  # episodes: enough to share the loads of the weights, and few enough to spread a batch over cores
WORTH_A_THREAD = 4e6  # weights times ticks in a shard


class Worker:
    """Finds gradients for a machine, on its own tapes and with that machine's weights, which it never moves."""

    def __init__(self, owner: Machine, batch: tuple[int, int] | None, raw_error: float = 0) -> None:
        """Without `batch` it runs tick by tick, as a stream does. `raw_error` is as in `Readout`."""
        # At a rate of zero and a momentum of one, the optimizer just adds up the gradients that it is given.
        self.machine = Machine(dataclasses.replace(owner.blueprint, optimizer=SGD(0, momentum=0.5)), batch)
        standardizer, self.machine.network.readout.raw_error = self.machine.standardizer, raw_error
        standardizer.adapts = False
        standardizer.inputs, standardizer.targets = owner.standardizer.inputs, owner.standardizer.targets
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
        machine.key, machine.t = key, 0
        run = entry(serve, machine, feed, int, int, int, int).call
        outcome = run(machine.address, feed.address, LEARN, 0, 0, feed.inputs.shape[1])
        return outcome if outcome < 0 else run(machine.address, feed.address, RESET, 0, 0, 0)


class Batcher:
    """Learns batches for one machine. It keeps its workers while the batches keep their shape."""

    def __init__(self, machine: Machine, raw_error: float = 0) -> None:
        self.machine, self.raw_error = machine, raw_error
        self.workers: list[Worker] = []
        self.learned = machine.summed()

    def gradients(self, feed: Feed, threads: int) -> list[np.ndarray] | None:
        """The sum over episodes for each learned parameter, laid out as its panels; None if any diverged."""
        machine, (episodes, ticks, _) = self.machine, feed.inputs.shape
        size, blueprint = min(SHARD, episodes), machine.blueprint
        starts = range(0, episodes, size)
        threads = min(threads, len(starts)) if blueprint.weight_count * ticks * size > WORTH_A_THREAD else 1
        workers, key = self._workers(size, ticks, threads), next_key(~machine.key, machine.batches)
        # After an interrupt a thread may still be using its worker, so they are kept only if this call ends well.
        kept, self.workers = self.workers, []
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
        self.workers = kept
        return sums

    def learn(self, feed: Feed, threads: int) -> int:
        machine, sums, outcomes = self.machine, self.gradients(feed, threads), [0]
        if sums is None or np.isinf(feed.losses).any():
            return DIVERGED
        machine.link()
        number, apply = machine.batches, entry(apply_batch, machine, feed).call

        def update(rows: Feed, sums: list[np.ndarray]) -> None:
            for parameter, total in zip(self.learned, sums, strict=True):
                parameter.gradient.memory[...] = total
            outcomes.append(apply(machine.address, rows.address))

        def finish() -> None:
            if machine.batches == number and not machine.awaits_batch:
                update(feed, sums)
            if machine.awaits_batch:
                again = Feed.of(feed.inputs, feed.targets, feed.predictions.shape[2])
                if (rescaled_sums := self.gradients(again, threads)) is None:
                    outcomes.append(DIVERGED)
                    machine.awaits_batch, machine.batches = 0, number + 1
                else:
                    update(again, rescaled_sums)
            for parameter in self.learned:
                parameter.gradient.memory[...] = 0

        complete(finish)
        return outcomes[-1]

    def _workers(self, episodes: int, ticks: int, count: int) -> list[Worker]:
        blueprint = self.machine.blueprint
        batch = (episodes, ticks) if blueprint.rule.sweeps else None
        if self.workers and self.workers[0].batch != batch:
            self.workers = []
        if batch and len(self.workers) < count:
            blueprint.check_tape(episodes * ticks, episodes, "episodes this long")
        self.workers += [Worker(self.machine, batch, self.raw_error) for _ in range(count - len(self.workers))]
        return self.workers[:count]
