"""A recurrent network inside another model's compiled tick. It runs on the learner's own compiled code."""

from typing import Any

import numpy as np

from streamkernl.engine.buffers import Buffers
from streamkernl.engine.config import Config
from streamkernl.engine.state import LearnerState
from streamkernl.engine.ticks import CONTINUE, LEARN, PREDICT, run_ticks
from streamkernl.jit import (
    Matrix,
    Record,
    Scratch,
    Size,
    Vector,
    call,
    clamp,
    copy,
    entry,
    kernel,
    stored,
    subroutine,
    zeros,
)
from streamkernl.models.blocks.scaler import Scaler

LARGEST_INPUT = 10.0  # with bounded inputs and bounded errors, a tick cannot overflow


class Recurrent(Record):
    learner: LearnerState = stored("machine")
    row: Scratch[Buffers]
    routine: Size  # the address of the learner's `run_ticks`
    inputs: Vector = stored("inputs")  # shares its memory with `row`
    front: Matrix = stored("front")  # [variable, unit]: a state that runs ahead of the labels
    borrowed: Scratch[Matrix]  # [variable, unit]: a state that the caller keeps

    def __init__(self, config: Config) -> None:
        real, (cell,) = config.dtype, config.cells
        inputs, targets = np.zeros((1, 1, config.n_inputs), real), np.zeros((1, 1, 1), real)
        super().__init__(
            real,
            learner=LearnerState(config).initialise(),
            row=Buffers.of(inputs, targets, config.n_outputs),
            inputs=inputs[0, 0],
            front=zeros(real, len(cell.variables), cell.units),
            borrowed=zeros(real, len(cell.variables), cell.units),
        )

    def link(self) -> None:
        self.learner.link()
        self.routine = entry(run_ticks, self.learner, self.row, int, int, int, int).address


@kernel
def _spare_state(network: Recurrent) -> Any:
    return network.learner.network.layers[0].tape.state[network.learner.network.depth]


@kernel
def hidden(network: Recurrent) -> Any:
    """The units' outputs behind the latest prediction."""
    return _spare_state(network)[0]


@kernel
def outputs(network: Recurrent) -> Any:
    return network.row.predictions[0, 0]


@subroutine
def show_features(network: Recurrent, first: int, scaler: Scaler) -> None:
    """Fill the inputs from `first` on with the scaled features. If there are too many, some share an input."""
    inputs = network.inputs
    for k in range(first, len(inputs)):
        level = 0.0
        for column in range(k - first, len(scaler.level), len(inputs) - first):
            level += scaler.level[column]
        inputs[k] = clamp(level, -LARGEST_INPUT, LARGEST_INPUT)


@kernel
def predict(network: Recurrent) -> None:
    """Predict from `inputs`, and change nothing."""
    call(network.routine, network.learner, network.row, PREDICT, 0, 0, 1)


@kernel
def predict_from(network: Recurrent, state: Any) -> None:
    """Predict from `inputs` and this state, in place of the network's own."""
    spare = _spare_state(network)
    for variable in range(len(spare)):
        copy(spare[variable], state[variable])
    call(network.routine, network.learner, network.row, CONTINUE, 0, 0, 1)


@kernel
def keep_state(network: Recurrent, state: Any) -> None:
    """Copy out the state that the latest prediction led to."""
    spare = _spare_state(network)
    for variable in range(len(spare)):
        copy(state[variable], spare[variable])


@kernel
def learn(network: Recurrent, target: Any) -> None:
    """Make a whole tick of `inputs`. A target of NaN only advances the state."""
    network.row.targets[0, 0, 0] = target
    call(network.routine, network.learner, network.row, LEARN, 0, 0, 1)
