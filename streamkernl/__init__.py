"""Train recurrent networks on streams that never end, in constant time and memory."""

import lazy_loader

__version__ = "0.1.0"

# The names in `__init__.pyi` load on first use, so that `streamkernl --help` does not wait for Numba.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("cluster", "river")]  # those two need optional packages
