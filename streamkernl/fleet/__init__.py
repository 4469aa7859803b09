"""Many streams at once, on all cores or on a GPU."""

from streamkernl.fleet.fleet import Fleet

__all__ = ["Fleet"]
