"""Fleets on a GPU. The kernels are the same as on the CPU, and a warp of 32 threads runs each stream."""

from streamkernl.parallel.cuda.gpu import Gpu
from streamkernl.parallel.cuda.target import compile_ptx, require_gpu

__all__ = ["Gpu", "compile_ptx", "require_gpu"]
