"""Sets arrays to zero together with their padding, since an overflow can leave NaN there too."""

from typing import Any

import numpy as np
from numba import types
from numpy.lib.stride_tricks import as_strided

from streamkernl.jit.aliases import Builder, Context, NumbaType, Value
from streamkernl.jit.compiler import call_to
from streamkernl.jit.lanes import each, lanes
from streamkernl.jit.primitives import Meaning, primitive
from streamkernl.jit.records import Matrix, Vector, Weights
from streamkernl.jit.storage import Panels, padded


def wipe(*arrays: np.ndarray | Panels) -> None:
    """Zero each of `arrays`, which are `Panels`, arrays from `zeros`, or some rows of such arrays."""
    for _ in each(1):  # so that only one of the simulator's threads does it
        for array in arrays:
            memory = array.memory if isinstance(array, Panels) else array
            if memory.size:
                as_strided(memory, (*memory.shape[:-1], padded(memory.shape[-1]))).fill(0)


def _wipe_vector(vector: Vector) -> None:
    for j in lanes(len(vector)):
        vector[j] = 0.0


def _wipe_rows(array: Matrix) -> None:
    for row in range(len(array)):
        wipe(array[row])


def _wipe_panels(panels: Weights) -> None:
    for block in range(len(panels)):
        for j in lanes(panels.shape[1]):
            for k in range(panels.shape[2]):
                panels[block, j, k] = 0.0


@primitive(wipe)
def _wipe(gpu: bool, *views: NumbaType) -> Meaning:
    bodies = (_wipe_panels if view.panelled else _wipe_rows if view.ndim > 1 else _wipe_vector for view in views)
    calls: list[Any] = [call_to(body, gpu, (view,), view.ndim == 1) for body, view in zip(bodies, views, strict=True)]

    def emit(context: Context, builder: Builder, *arrays: Value) -> None:
        for (_, emit_call), array in zip(calls, arrays, strict=True):
            emit_call(context, builder, array)

    return types.none, emit
