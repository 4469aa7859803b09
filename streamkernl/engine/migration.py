"""Turns the arrays of a learner's state in a checkpoint of format 1 into those of today.

Format 1 held each layer's weights, moments and traces as one matrix [gate, unit, column], with zeros where a gate
has no weights. It also held Adam's two sums under every optimizer.
"""

import numpy as np

from streamkernl.checkpoint import Arrays
from streamkernl.network.layer import Layer
from streamkernl.network.network import Network

# For layer i: where format 1 kept a number for each weight, and where its blocks go now.
PER_WEIGHT = {
    "rule.pasts.{i}.trace": "rule.pasts.{i}.traces.blocks",
    "rule.layers.{i}.trace": "rule.layers.{i}.traces.blocks",
    "rule.layers.{i}.direction": "rule.layers.{i}.blocks",
}
TAPES = ("network.layers.{i}.tape", "rule.layers.{i}.router.twin.tape")


def from_format_1(network: Network, arrays: Arrays, prefix: str, wanted: Arrays) -> None:
    """Change `arrays` in place. `wanted` is the state of a new learner with the same settings."""
    for i, layer in enumerate(network.layers):
        _split_weights(layer, arrays, f"{prefix}network.layers.{i}.")
        for old, new in PER_WEIGHT.items():
            if (whole := arrays.pop(prefix + old.format(i=i), None)) is not None:
                for b, block in enumerate(layer.blocks):
                    path = f"{prefix}{new.format(i=i)}.{b}.value"
                    is_kept = whole.size and whole[block.extent.index].shape == wanted[path].shape
                    arrays[path] = whole[block.extent.index] if is_kept else wanted[path]
        # Format 1 had no room for a coupled cell's derivatives. Its traces start again, and its weights stay.
        for path in (f"{prefix}{tape.format(i=i)}.slope" for tape in TAPES if layer.is_coupled):
            if path in wanted:
                arrays[path] = wanted[path]
    for path in [path for path in arrays if path.endswith((".mean_weight", ".square_weight")) and path not in wanted]:
        if path.startswith(prefix):
            del arrays[path]


def _split_weights(layer: Layer, arrays: Arrays, prefix: str) -> None:
    whole = {name: arrays.pop(f"{prefix}weights.{name}") for name in ("value", "mean", "square", "live")}
    if whole["value"].shape != (layer.gates, layer.units, layer.inputs.shape[1]):
        raise ValueError(f"{prefix}weights has shape {whole['value'].shape}, which is not what its settings call for")
    for b, block in enumerate(layer.blocks):
        columns = block.extent.columns
        for name in ("value", "mean", "square"):
            arrays[f"{prefix}blocks.{b}.weights.{name}"] = whole[name][block.extent.index]
        arrays[f"{prefix}blocks.{b}.weights.live"] = np.minimum(whole["live"], columns.stop) - columns.start
