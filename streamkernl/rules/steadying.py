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

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamkernl.network.layer import Layer


@contextmanager
def steadied(layer: Layer, mean: np.ndarray, span: float) -> Iterator[None]:
    """Wraps an update of the weights of a layer with one gate. `mean` has an item for each column."""
    bias, live = layer.units, layer.weights.live
    weights, gradient = (panels.memory[0, :, :live] for panels in (layer.weights.value, layer.weights.gradient))
    mean, before = mean[:live].copy(), weights.copy()  # [panel, column, lane]
    mean[bias] = 0
    with np.errstate(over="ignore", invalid="ignore"):  # the update refuses what is not finite
        gradient -= gradient[:, bias, None] * mean[:, None]
    try:
        yield
    finally:
        with np.errstate(over="ignore", invalid="ignore"):
            change = (weights - before) / span
            change[:, bias] -= mean @ change
            after = before + change
        weights[...] = after if np.isfinite(after).all() else before
