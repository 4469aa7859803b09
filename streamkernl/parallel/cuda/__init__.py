"""Fleets on a GPU. The kernels are those of the processor: here a warp of threads runs each stream's lanes."""

from streamkernl.parallel.cuda.gpu import Gpu
from streamkernl.parallel.cuda.target import compile_ptx, require_gpu

__all__ = ["Gpu", "compile_ptx", "require_gpu"]
