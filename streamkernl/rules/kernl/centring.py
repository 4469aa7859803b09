"""What keeps batched KeRNL steady on a plain RNN with long time scales.

A unit that holds its state for `span` ticks adds up any change in its input `span` times. RMSprop and Adam move
every weight by about the same amount, and mostly in one direction, that of the mean of what the layer sees.
A few such steps saturate a slow unit, and its memory is gone. So the update is taken in other coordinates:

    gradient[j, k]  -= gradient[j, bias] * mean[k]        as if the layer saw `seen - mean`
    change[j, k]     = the optimizer's step / span
    change[j, bias] -= sum over k of change[j, k] * mean[k]

The first and last lines centre the step, and the middle one paces it. A gated cell needs neither, since a gate
that holds the state also shuts out the input.
"""

from typing import Any

from streamkernl.jit import kernel, lanes, where
from streamkernl.network.layer import Layer


@kernel
def centre_gradient(layer: Layer, mean: Any, before: Any) -> None:
    """Before the update of a layer with one gate. `mean` is 0 at the bias, and `before` gets the weights."""
    weights, bias = layer.weights, layer.units
    for j in lanes(layer.units):
        for k in range(weights.live):
            before[0, j, k] = weights.value[0, j, k]
            weights.gradient[0, j, k] -= weights.gradient[0, j, bias] * mean[k]


@kernel
def reshape_step(layer: Layer, mean: Any, before: Any, span: Any) -> None:
    """After that update."""
    weights, bias = layer.weights.value, layer.units
    for j in lanes(layer.units):
        correction = 0.0
        for k in range(layer.weights.live):
            change = (weights[0, j, k] - before[0, j, k]) / span
            weights[0, j, k] = before[0, j, k] + change
            correction += change * mean[k]
        # A mean that has overflowed belongs to a gradient that the update refused.
        weights[0, j, bias] -= where(correction * 0 == 0, correction, 0.0)
