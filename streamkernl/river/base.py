"""What the three estimators share: River's conventions for settings and for features."""

import datetime
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkernl.models.blocks.columns import Features

_PLAIN = frozenset({float, int, str, bool})


class FixedSettings:
    """Refuses to change a setting. River calls them immutable unless they are listed as mutable."""

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_" and name in vars(self) and name in self._settings() and value != getattr(self, name):
            raise AttributeError(
                f"assigning to {name} would have no effect: the settings of this {type(self).__name__} were fixed "
                f"when it was made, so make a new one with model.clone({{{name!r}: {value!r}}})"
            )
        object.__setattr__(self, name, value)

    def _settings(self) -> Mapping[str, inspect.Parameter]:
        """Those of our own class. A user's subclass may do as it likes with any that it adds."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("streamkernl."))
        return inspect.signature(ours).parameters


def as_features(x: Mapping[Any, Any] | None) -> Features:
    """River allows any key and any value. Keys become strings, and dates become a month, a weekday and an hour."""
    if isinstance(x, dict) and set(map(type, x)) == {str} and _PLAIN.issuperset(map(type, x.values())):
        return x
    features: dict[str, object] = {}
    for key, value in () if x is None else x.items():
        name = key if type(key) is str else f"<{key!r}>"  # so that 1 and "1" stay apart
        if isinstance(value, np.ndarray):
            features[name] = value.copy()  # a question keeps its row, and the caller may overwrite the array
        elif type(value) in _PLAIN or not isinstance(value, datetime.date | datetime.time):
            features[name] = value
        elif value == value:  # pandas' NaT is a date too
            if isinstance(value, datetime.date):
                features[f"{name}.month"], features[f"{name}.weekday"] = str(value.month), str(value.weekday())
            if isinstance(value, datetime.datetime | datetime.time):
                features[f"{name}.hour"] = str(value.hour)
    return features
