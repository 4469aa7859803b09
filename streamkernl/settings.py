"""Settings are immutable values that check themselves, and that a checkpoint can hold as JSON."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Collection
from functools import cache
from typing import Any, ClassVar

import numpy as np

import streamkernl


class PlainNumbers(type):
    """Turns NumPy scalars among a class's arguments into Python's, whose arithmetic cannot overflow."""

    @property
    def __signature__(cls) -> inspect.Signature:
        """Without this, `help` and editors would show the signature of `__call__` below."""
        _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
        return inspect.Signature(parameters)

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        _check_fields(cls)
        return super().__call__(*map(_plain, arguments), **{name: _plain(value) for name, value in keywords.items()})


@cache
def _check_fields(cls: type) -> None:
    """A checkpoint holds only the fields, so a setting that is kept in any other way would be lost in silence."""
    fields = {field.name for field in dataclasses.fields(cls)}
    annotated = {name for name, hint in inspect.get_annotations(cls).items() if "ClassVar" not in str(hint)}
    inherited = {name for base in cls.__mro__[1:] for name in (*vars(base), *inspect.get_annotations(base))}
    if stray := sorted((inspect.signature(cls).parameters.keys() | annotated - inherited - {"_"}) - fields):
        raise TypeError(f"put @dataclass(frozen=True) on {cls.__name__}, with {stray[0]} as a field and no __init__")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


class Settings(metaclass=PlainNumbers):
    """The base of cells, rules and optimizers, each of which is a frozen dataclass."""

    _known: ClassVar[dict[str, type["Settings"]]] = {}

    def __init_subclass__(cls) -> None:
        Settings._known[_label(cls)] = cls


def _label(cls: type) -> str:
    return cls.__name__ if cls.__module__.startswith("streamkernl.") else f"{cls.__module__}.{cls.__qualname__}"


def encode(value: Any) -> Any:
    """The `default` hook of `json.dumps`."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Settings) and dataclasses.is_dataclass(value):
        fields = {
            field.name: _mark_tuples(getattr(value, field.name)) for field in dataclasses.fields(value) if field.init
        }
        return {"class": _label(type(value)), **fields}
    raise TypeError(f"a checkpoint cannot hold the setting {value!r}")


def _mark_tuples(value: Any) -> Any:
    """JSON would turn them into lists."""
    return {"class": "tuple", "items": list(map(_mark_tuples, value))} if isinstance(value, tuple) else value


def load_if_public(name: str) -> None:
    """Our classes are defined on first use, and a checkpoint may be that first use."""
    if name[:1].isupper() and name in dir(streamkernl):
        getattr(streamkernl, name)


def decode(fields: dict[str, Any]) -> Any:
    """The `object_hook` of `json.loads`. It imports nothing from outside this package."""
    if "class" not in fields:
        return fields
    label = fields.pop("class")
    if label == "tuple":
        return tuple(fields["items"])
    load_if_public(label)
    if label not in Settings._known:
        raise ValueError(f"it needs the class {label}; if that is your own, import it first")
    return Settings._known[label](**fields)


def check_whole(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def check_number(name: str, value: float, low: float, high: float = math.inf, *, above: bool = False) -> None:
    """`value` must be finite, at least `low` or `above` it, and below `high`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and (low < value if above else low <= value) and value < high):
        limit = "" if high == math.inf else f" and below {high:g}"
        raise ValueError(f"{name} must be a number {'above' if above else 'of at least'} {low:g}{limit}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_kind(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be something like {example}, not {value!r}")
