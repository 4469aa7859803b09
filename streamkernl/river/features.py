"""From River's features, which may have any name and hold dates, to ours."""

import datetime
from collections.abc import Mapping
from typing import Any

_PLAIN = frozenset({float, int, str, bool})


def as_features(x: Mapping[Any, Any] | None) -> Mapping[str, Any]:
    """A date or a time becomes the categories of its calendar."""
    if isinstance(x, dict) and set(map(type, x)) == {str} and _PLAIN.issuperset(map(type, x.values())):
        return x
    features = {}
    for key, value in () if x is None else x.items():
        name = key if type(key) is str else f"<{key!r}>"  # so that 1 and "1" stay apart
        if type(value) in _PLAIN or not isinstance(value, datetime.date | datetime.time):
            features[name] = value
        elif value == value:  # pandas has a date that is not one
            if isinstance(value, datetime.date):
                features[f"{name}.month"], features[f"{name}.weekday"] = str(value.month), str(value.weekday())
            if isinstance(value, datetime.datetime | datetime.time):
                features[f"{name}.hour"] = str(value.hour)
    return features
