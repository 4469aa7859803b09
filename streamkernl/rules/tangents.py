"""Forward-mode derivatives: how small changes to the state and to the weighted sums pass through a tick."""

from typing import Any

from streamkernl.jit import kernel, lanes, multiply, subroutine, total
from streamkernl.network.layer import Layer, recurrent_weights


@kernel
def take_from_below(layer: Layer, change: Any, below: Any) -> None:
    """Add to `change` the effect of the tangents of the layer below."""
    multiply(change, layer.weights.value[:, :, layer.units + 1 :], below[:, 0], True, False)


@subroutine
def push_forward(layer: Layer, tangents: Any, change: Any) -> None:
    """Move `tangents` [row, variable, unit] on by a tick in which the sums also `change` [row, gate, unit]."""
    tape, variables = layer.tape, tangents.shape[1]
    multiply(change, recurrent_weights(layer), tangents[:, 0], True, False)
    for row in range(len(tangents)):
        for j in lanes(layer.units):
            for variable in range(variables):
                tangents[row, variable, j] *= tape.carry[0, variable, j]
            for gate in range(len(layer.drives)):
                tangents[row, layer.drives[gate], j] += tape.slope[0, gate, j] * change[row, gate, j]
            for variable in range(1, variables):
                tangents[row, 0, j] += tape.exposure[0, variable, j] * tangents[row, variable, j]


@kernel
def effect_on_loss(top: Layer, tangent: Any) -> Any:
    effect = 0.0
    for j in lanes(top.units):
        effect += top.delta[0, 0, j] * tangent[0, j]
    return total(effect)
