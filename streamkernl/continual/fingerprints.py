"""A hash of all that a run depends on: its settings, its data, and the code of the library and of the user."""

import dataclasses
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamkernl.continual.monitor import CHUNK
from streamkernl.continual.sources import Generated
from streamkernl.tasks.stream import Stream

# Read at import, so that the hash is of the code that runs, even if a file is edited later.
LIBRARY = hashlib.sha256(b"\0".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()
# Code in these packages is hashed by its name. Any other is the user's, and its bytecode is hashed.
_NAMED_PACKAGES = {"streamkernl", "numpy", "numba", "scipy", *sys.stdlib_module_names} - {"__main__"}
# Python puts these in a class, and they change with its place in a file or with its use.
_BOOKKEEPING = {"__doc__", "__module__", "__firstlineno__", "__slotnames__", "__annotations__", "_abc_impl"}


def fingerprint(value: object, ticks: int) -> str:
    """A name that changes with anything that a run of `ticks` ticks depends on."""
    digest = hashlib.sha256(f"{LIBRARY} {ticks}".encode())
    for piece in _Walk(ticks).pieces(value):
        digest.update(piece + b"\0")
    return digest.hexdigest()[:32]


def _is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _NAMED_PACKAGES


class _Walk:
    """Code is read from memory, not from its file, so a class from a notebook counts too."""

    def __init__(self, ticks: int) -> None:
        self._ticks = ticks
        self._seen: dict[int, tuple[int, Any]] = {}  # it keeps each object alive, so that no other takes its id

    def pieces(self, value: Any) -> Iterator[bytes]:
        yield type(value).__qualname__.encode()
        if isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape}".encode()
            yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
        elif isinstance(value, Stream) and (isinstance(value, Generated) or _is_users(type(value).__module__)):
            # What a user's code will yield can only be known by running it.
            for block in value.chunks(CHUNK, self._ticks):
                yield from _Walk(self._ticks).pieces(block)
        elif (parts := _parts(value)) is None:
            yield re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).encode()
        elif id(value) in self._seen:  # code often refers back to itself
            yield str(self._seen[id(value)][0]).encode()
        else:
            if not isinstance(value, tuple | frozenset | CodeType) and not _is_frozen(value):
                self._seen[id(value)] = len(self._seen), value
            for part in (len(parts), *parts):
                yield from self.pieces(part)


def _is_frozen(value: object) -> bool:
    """Whether it is a value like a cell, for which an equal copy must give the same hash as a second mention."""
    return getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)


def _parts(value: Any) -> list[Any] | None:
    """What a value is made of, or None if its `repr` says it all."""
    match value:
        case Mapping():
            return sorted(value.items(), key=lambda item: repr(item[0]))
        case list() | tuple():
            return [type(value), *value]
        case set() | frozenset():
            return sorted(value, key=repr)
        case type():
            members = {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
            return [value.__qualname__, value.__bases__, members] if _is_users(value.__module__) else None
        case FunctionType():
            return _function_parts(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case partial():
            return [value.func, value.args, value.keywords]
        case ModuleType():
            return [value.__name__]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    if hasattr(value, "__wrapped__"):  # a static or class method, or a function under a decorator such as numba.njit
        return [value.__wrapped__]
    return [type(value), getattr(value, "__dict__", repr(value))] if _is_users(type(value).__module__) else None


def _function_parts(function: FunctionType) -> list[Any]:
    """Its code, and the helpers and constants that the code names."""
    if not _is_users(function.__globals__.get("__name__")):
        return [function.__module__, function.__qualname__, getattr(function, "__wrapped__", None)]
    names = sorted(_names(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    modules: set[ModuleType] = set()
    for item in used:  # the list grows, to reach the end of a name such as `package.helpers.squash`
        if isinstance(item, ModuleType) and _is_users(item.__name__) and item not in modules:
            modules.add(item)
            used += [vars(item)[name] for name in names if name in vars(item)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *used]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
