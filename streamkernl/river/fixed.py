"""Refuses to change an estimator's settings, which River calls immutable unless they are listed as mutable."""

import inspect
from typing import Any


class FixedSettings:
    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and name in vars(self) and name in self._settings() and value != getattr(self, name):
            raise AttributeError(
                f"assigning to {name} would have no effect: the settings of this {type(self).__name__} were fixed "
                f"when it was made, so make a new one with model.clone({{{name!r}: {value!r}}})"
            )
        object.__setattr__(self, name, value)

    def _settings(self) -> Any:
        """Those of our own class. A user's subclass may do as it likes with any that it adds."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("streamkernl."))
        return inspect.signature(ours).parameters
