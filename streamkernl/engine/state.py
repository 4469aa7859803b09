"""The whole state of a learner, as one record."""

from collections.abc import Iterator

import numpy as np

from streamkernl.engine.buffers import Validator
from streamkernl.engine.config import Config
from streamkernl.jit import Record, Scratch, Size, next_key, stored, subroutine
from streamkernl.network.network import Network, clear_state
from streamkernl.network.scaler import Scaler
from streamkernl.network.standardizer import Standardizer
from streamkernl.network.tape import Tape
from streamkernl.optimizers.parameter import Parameter
from streamkernl.optimizers.state import OptimizerState
from streamkernl.rules.rule import RuleState, clear

LONGEST_SPAN = 16  # more ticks at once would save little, and crowd the cache


class LearnerState(Record):
    network: Network = stored("network")
    rule: RuleState = stored("rule")
    standardizer: Standardizer = stored("standardizer")
    validator: Scratch[Validator]
    key: Size  # seeds the noise
    t: int = stored("t")
    batches: int = stored("batches")
    awaits_batch: Scratch[int]  # the last batch set a new scale, so its gradient must be found again

    def __init__(self, config: Config, batch: tuple[int, int] | None = None) -> None:
        """Its weights are zero. Given `batch`, it has room for so many episodes of so many ticks."""
        real, rule, optimizer = config.dtype, config.rule, config.optimizer
        episodes, depth = batch or (None, rule.depth())
        span = 1 if batch else min(rule.ticks_an_update(), LONGEST_SPAN)
        sizes = config.cells, config.n_inputs, config.n_outputs, config.symbols
        network = Network(real, *sizes, config.loss, optimizer, depth, span, episodes)
        state, validator = rule.start(network, optimizer), Validator(real, config)
        adapts = config.standardize and optimizer.rate > 0  # at a rate of zero, the function must stand still
        standardizer = Standardizer(
            real,
            Scaler(real, config.input_width, adapts and not config.symbols, of_targets=False),
            Scaler(real, config.n_outputs, adapts and config.loss in ("squared", "huber"), of_targets=True),
        )
        key = next_key(config.seed, 0)
        super().__init__(real, network=network, rule=state, standardizer=standardizer, validator=validator, key=key)
        self.config = config

    def initialise(self) -> "LearnerState":
        rng = np.random.default_rng(self.config.seed)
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

    def descents(self) -> list[OptimizerState]:
        return [self.network.descent, *self.rule.descents()]

    def summed(self) -> list[Parameter]:
        """Those whose `gradient` a batch adds up over its episodes, the network's first."""
        return [*(parameter for descent in self.descents() for parameter in descent.parameters), *self.rule.tallies()]

    def clear(self) -> None:
        clear_stream(self)

    def is_sound(self) -> bool:
        return self.t >= 0 and self.batches >= 0


@subroutine
def clear_stream(state: LearnerState) -> None:
    """Forget the past of the stream, and keep all that was learned."""
    clear_state(state.network)
    clear(state.rule)
    state.network.descent.diverged = 0


def descendants(record: Record) -> Iterator[Record]:
    """The record and all that it owns."""
    yield record
    for name, child in record.children():
        if not record.FIELDS[name].scratch:
            yield from descendants(child)
