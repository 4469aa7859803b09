"""The whole state of a learner, as one record."""

from collections.abc import Iterator

import numpy as np

from streamkernl.engine.blueprint import Blueprint
from streamkernl.engine.intake import Intake
from streamkernl.jit import Record, Scratch, Size, next_key
from streamkernl.network.descent import Descent
from streamkernl.network.network import Network
from streamkernl.network.parameter import Parameter
from streamkernl.network.tape import Tape
from streamkernl.rules.rule import RuleState

LONGEST_SPAN = 16  # more ticks at once would save little, and crowd the cache


class Machine(Record):
    network: Network
    rule: RuleState
    intake: Scratch[Intake]
    key: Size  # seeds the noise
    t: int
    batches: int

    def __init__(self, blueprint: Blueprint, batch: tuple[int, int] | None = None) -> None:
        """Its weights are zero. Given `batch`, it has room for so many episodes of so many ticks."""
        real, rule, optimizer = blueprint.dtype, blueprint.rule, blueprint.optimizer
        episodes, depth = batch or (None, rule.depth())
        span = 1 if batch else min(rule.ticks_an_update(), LONGEST_SPAN)
        sizes = blueprint.cells, blueprint.n_inputs, blueprint.n_outputs, blueprint.symbols
        network = Network(real, *sizes, blueprint.loss, optimizer, depth, span, episodes)
        state, intake = rule.start(network, optimizer), Intake(real, blueprint)
        super().__init__(real, network=network, rule=state, intake=intake, key=next_key(blueprint.seed, 0))
        self.blueprint = blueprint

    def initialise(self) -> "Machine":
        rng = np.random.default_rng(self.blueprint.seed)
        self.network.initialise(rng)  # first, so that one seed gives every rule the same network
        self.rule.initialise(rng)
        return self

    def link(self) -> None:
        """Compile or load the cells. It must come before any compiled tick."""
        for record in descendants(self):
            if isinstance(record, Tape):
                record.link()

    def parameters(self) -> list[Parameter]:
        return [record for record in descendants(self) if isinstance(record, Parameter)]

    def descents(self) -> list[Descent]:
        return [self.network.descent, *self.rule.descents()]

    def summed(self) -> list[Parameter]:
        """Those whose `gradient` a batch adds up over its episodes, the network's first."""
        return [*(parameter for descent in self.descents() for parameter in descent.parameters), *self.rule.tallies()]

    def clear(self) -> None:
        self.network.clear()
        self.rule.clear()
        for descent in self.descents():
            descent.diverged = 0

    def weights_changed(self) -> None:
        for layer in self.network.layers:
            layer.primed = 0
        self.rule.weights_changed()

    def is_sound(self) -> bool:
        return self.t >= 0 and self.batches >= 0


def descendants(record: Record) -> Iterator[Record]:
    """The record and all that it owns."""
    yield record
    for name, child in record.children():
        if not record.FIELDS[name].scratch:
            yield from descendants(child)
