"""A second recurrent state, for predicting while labels are late.

A learner takes a tick only once it has the label, so its own state is as old as the delay. New rows are therefore
predicted from a state that follows the rows: `load_state`, then the engine's CONTINUE, then `keep_state`. When the
labels have caught up, that state is stale, since the learner has run the same rows with newer weights.
"""

import numpy as np

from streamkernl.jit import Cube, Matrix, Record, copy, kernel, zeros
from streamkernl.network.network import Network


class Lookahead(Record):
    state: Cube  # [layer, variable, unit], with room for the largest layer

    def __init__(self, network: Network) -> None:
        shapes = [layer.tape.state.shape[1:] for layer in network.layers]
        super().__init__(network.real, state=zeros(network.real, len(shapes), *map(max, zip(*shapes, strict=True))))
        self.layers: list[np.ndarray] = [  # views of `state`, each [variable, unit]
            self.state[index, :variables, :units] for index, (variables, units) in enumerate(shapes)
        ]


@kernel
def spare_state(network: Network, index: int) -> Matrix:
    """A layer's state in the tape's spare slot, which is where a prediction without learning leaves it."""
    return network.layers[index].tape.state[network.depth]


@kernel
def load_state(lookahead: Lookahead, network: Network, is_ahead: int) -> int:
    """Put the state that the next row follows into the spare slot. `is_ahead` is 0 if no row awaits its label."""
    for index in range(len(network.layers)):
        spare, own = spare_state(network, index), network.layers[index].tape.state[network.latest]
        for variable in range(len(spare)):
            copy(spare[variable], lookahead.state[index, variable] if is_ahead else own[variable])
    return 0


@kernel
def keep_state(lookahead: Lookahead, network: Network) -> int:
    """Copy out the state that the latest prediction led to."""
    for index in range(len(network.layers)):
        spare = spare_state(network, index)
        for variable in range(len(spare)):
            copy(lookahead.state[index, variable, : spare.shape[1]], spare[variable])
    return 0
