"""The whole state of a learner, as one record."""

from collections.abc import Iterator

import numpy as np

from streamkernl.engine.blueprint import Blueprint
from streamkernl.engine.intake import Intake
from streamkernl.jit import Record, Scratch, Size, next_key, subroutine
from streamkernl.network.descent import Descent
from streamkernl.network.network import Network, clear_state
from streamkernl.network.parameter import Parameter
from streamkernl.network.scaler import Scaler
from streamkernl.network.standardizer import Standardizer
from streamkernl.network.tape import Tape
from streamkernl.rules.rule import RuleState, clear

LONGEST_SPAN = 16  # more ticks at once would save little, and crowd the cache


class Machine(Record):
    network: Network
    rule: RuleState
    standardizer: Standardizer
    intake: Scratch[Intake]
    key: Size  # seeds the noise
    t: int
    batches: int
    awaits_batch: Scratch[int]  # the last batch set a new scale, so its gradient must be found again

    def __init__(self, blueprint: Blueprint, batch: tuple[int, int] | None = None) -> None:
        """Its weights are zero. Given `batch`, it has room for so many episodes of so many ticks."""
        real, rule, optimizer = blueprint.dtype, blueprint.rule, blueprint.optimizer
        episodes, depth = batch or (None, rule.depth())
        span = 1 if batch else min(rule.ticks_an_update(), LONGEST_SPAN)
        sizes = blueprint.cells, blueprint.n_inputs, blueprint.n_outputs, blueprint.symbols
        network = Network(real, *sizes, blueprint.loss, optimizer, depth, span, episodes)
        state, intake = rule.start(network, optimizer), Intake(real, blueprint)
        adapts = blueprint.standardize and optimizer.rate > 0  # at a rate of zero, the function must stand still
        standardizer = Standardizer(
            real,
            Scaler(real, blueprint.input_width, adapts and not blueprint.symbols, of_targets=False),
            Scaler(real, blueprint.n_outputs, adapts and blueprint.loss in ("squared", "huber"), of_targets=True),
        )
        key = next_key(blueprint.seed, 0)
        super().__init__(real, network=network, rule=state, standardizer=standardizer, intake=intake, key=key)
        self.blueprint = blueprint

    def initialise(self) -> "Machine":
        rng = np.random.default_rng(self.blueprint.seed)
        self.network.initialise(rng)  # first, so that one seed gives every rule the same network
        self.rule.initialise(rng)
        return self

    def link(self) -> None:
        """Compile or load what is called by its address. It must come before any compiled tick."""
        for record in descendants(self):
            if isinstance(record, Tape):
                record.link()
        self.standardizer.link(self.network.layers[0], self.network.readout)

    def parameters(self) -> list[Parameter]:
        return [record for record in descendants(self) if isinstance(record, Parameter)]

    def descents(self) -> list[Descent]:
        return [self.network.descent, *self.rule.descents()]

    def summed(self) -> list[Parameter]:
        """Those whose `gradient` a batch adds up over its episodes, the network's first."""
        return [*(parameter for descent in self.descents() for parameter in descent.parameters), *self.rule.tallies()]

    def clear(self) -> None:
        clear_machine(self)

    def is_sound(self) -> bool:
        return self.t >= 0 and self.batches >= 0


@subroutine
def clear_machine(machine: Machine) -> None:
    """Forget the past of the stream, and keep all that was learned."""
    clear_state(machine.network)
    clear(machine.rule)
    machine.network.descent.diverged = 0


def descendants(record: Record) -> Iterator[Record]:
    """The record and all that it owns."""
    yield record
    for name, child in record.children():
        if not record.FIELDS[name].scratch:
            yield from descendants(child)
