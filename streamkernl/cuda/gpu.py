"""Keeps a fleet's state on the GPU, and moves rows there and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamkernl.cuda.image import Image
from streamkernl.cuda.target import CHECK, SIMULATED, cuda, launcher
from streamkernl.engine.blueprint import Blueprint
from streamkernl.engine.intake import Feed
from streamkernl.engine.machine import Machine
from streamkernl.jit.storage import address_of

RESULTS = ("predictions", "losses")


class Gpu:
    """It has the methods of `fleet.learners.Processor`."""

    def __init__(self, machines: Sequence[Machine]) -> None:
        for index, machine in enumerate(machines):
            if any(layer.tape.kind < 0 for layer in machine.network.layers):
                raise ValueError("only the built-in cells run on a GPU")
            if machine.structure is not machines[0].structure:
                raise ValueError(f"on a GPU, stream {index} and stream 0 must both have momentum, or both have none")
        self._machines, self._images = machines, [Image(machine) for machine in machines]
        self._starts = np.cumsum([0, *(image.size for image in self._images)])
        self._memory = cuda.device_array(int(self._starts[-1]), np.uint8)
        self._bases = address_of(self._memory) + self._starts[:-1]
        blocks = [image.pack(base) for image, base in zip(self._images, self._bases, strict=True)]
        self._memory.copy_to_device(np.concatenate(blocks))
        self._addresses, self._outcomes = cuda.to_device(self._bases), cuda.to_device(np.zeros(len(machines), np.int64))
        self._launch: Any = None

    def holds(self, array: Any) -> bool:
        return hasattr(array, "__cuda_ndarray__" if SIMULATED else "__cuda_array_interface__")

    def feed_of(self, settings: Blueprint, X: Any, Y: Any, per_tick: bool) -> Feed:
        """A feed over arrays that are on the GPU already. Its results stay there too."""
        axes = 1 if per_tick else 2
        inputs = self._adopt(X, "X", axes, settings.input_width, settings.dtype)
        shape = inputs.shape[:2]
        if Y is None:
            targets = cuda.to_device(np.full((*shape, settings.target_width), np.nan, settings.dtype))
        else:
            targets = self._adopt(Y, "Y", axes, settings.target_width, settings.dtype)
        if targets.shape[:2] != shape:
            raise ValueError(f"X has {shape} streams and ticks, but Y has {targets.shape[:2]}")
        return Feed.of(inputs, targets, settings.n_outputs, cuda.device_array)

    def _adopt(self, given: Any, name: str, axes: int, width: int, dtype: str) -> Any:
        if not self.holds(given):
            raise ValueError(f"{name} must be on the GPU, like the inputs")
        array = given if SIMULATED else cuda.as_cuda_array(given)
        if array.shape[axes:] not in ((width,), () if width == 1 else None) or array.ndim < axes:
            raise ValueError(f"each row of {name} must hold {width} numbers, but {name} has shape {array.shape}")
        if array.dtype != dtype or not array.flags["C_CONTIGUOUS"]:
            raise ValueError(f"{name} is taken without a copy, so it must be contiguous {dtype}, not {array.dtype}")
        return array.reshape(array.shape[0], array.shape[1] if axes == 2 else 1, width)

    def begin(self, feed: Feed) -> int:
        arrays = {name: getattr(feed, name) for name in feed.FIELDS}
        for name, array in arrays.items():
            if not self.holds(array):
                unfilled = name in RESULTS
                arrays[name] = cuda.device_array(array.shape, array.dtype) if unfilled else cuda.to_device(array)
        self._feed = Feed(feed.real, **arrays)
        self._header = cuda.to_device(self._feed.header)
        self._launch = self._launch or launcher(self._machines, self._feed)
        ticks = self._call(CHECK, 0)
        bad = np.flatnonzero(ticks >= 0)
        return int(bad[0] * feed.inputs.shape[1] + ticks[bad[0]]) if len(bad) else -1

    def serve(self, feed: Feed, first: int, stop: int) -> int:
        return int(np.count_nonzero(self._call(first, stop) < 0))

    def end(self, feed: Feed) -> np.ndarray:
        for name in RESULTS:
            if not self.holds(getattr(feed, name)) and feed.losses.size:
                getattr(self._feed, name).copy_to_host(getattr(feed, name))
        del self._feed  # frees the rows
        return self._last_outcomes

    def _call(self, first: int, stop: int) -> np.ndarray:
        self._launch(self._addresses, self._feed, address_of(self._header), self._outcomes, first, stop)
        self._last_outcomes: np.ndarray = self._outcomes.copy_to_host()
        return self._last_outcomes

    def _block(self, index: int) -> Any:
        return self._memory[int(self._starts[index]) : int(self._starts[index + 1])]

    def fetch(self, index: int) -> None:
        self._images[index].unpack(self._block(index).copy_to_host())

    def send(self, index: int) -> None:
        self._block(index).copy_to_device(self._images[index].pack(self._bases[index]))
