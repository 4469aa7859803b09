"""Records: named arrays and scalars that Python and compiled code share, behind a single pointer.

A subclass declares its fields by annotation. Its header holds one 64-bit word for each scalar, child record,
pointer, length and stride. Sizes and rates are data there, so changing them never recompiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.jit.storage import WIDTH, Panels, address_of
from streamkernl.jit.warp import warp

T = TypeVar("T")
Scratch = Annotated[T, "scratch"]  # left out of checkpoints: it is rebuilt, derived or saved elsewhere
Size = Annotated[int, "fixed", "scratch"]  # an integer that kernels only read; a plain `int` may change
Real = Annotated[Any, "real"]
Setting = Annotated[Any, "real", "fixed", "scratch"]  # a real that kernels only read
Vector = Annotated[Any, "array", 1]
Matrix = Annotated[Any, "array", 2]
Cube = Annotated[Any, "array", 3]
Indices = Annotated[Any, "indices", 1]  # of int64
IndexMatrix = Annotated[Any, "indices", 2]
Weights = Annotated[Any, "panels", 3]
# For the arguments of kernels. They are `Any` because each stands for other types on each device.
Pack: TypeAlias = Any  # a real in each lane of a `lanes` loop
Lane: TypeAlias = Any  # the index of such a loop
ARRAYS = ("array", "indices", "panels")


class Stored(NamedTuple):
    name: str
    since: int


def stored(name: str, since: int = 1) -> Any:
    """A field's name in checkpoints, which stays the same if the attribute is renamed.

    Checkpoints of a format before `since` lack the field, and leave it as it starts.
    """
    return Stored(name, since)


class Field(NamedTuple):
    kind: str  # "int", "real", "record", "list", or one of ARRAYS
    word: int  # where it starts in the header
    ndim: int
    fixed: bool
    scratch: bool
    stored: "Stored"


@dataclass(frozen=True, eq=False)
class Structure:
    """All that compiled code depends on. Equal structures are one object, which makes them quick to look up."""

    record: type["Record"]
    bits: int
    children: tuple[tuple[str, "Structure"], ...]


_structure: Any = cache(Structure)


class Record:
    """Make one with its precision and a value for each array and child; scalars start at zero."""

    FIELDS: ClassVar[dict[str, Field]]
    WORDS: ClassVar[int]

    def __init_subclass__(cls) -> None:
        inherited, cls.FIELDS, cls.WORDS = getattr(cls, "FIELDS", {}), {}, 0
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if get_origin(hint) is not ClassVar:
                place = inherited[name].stored if name in inherited else Stored(name, 1)
                if isinstance(vars(cls).get(name), Stored):
                    place = vars(cls)[name]
                    delattr(cls, name)
                field = cls.FIELDS[name] = _declare(hint, cls.WORDS, place)
                cls.WORDS += 1 + 2 * field.ndim + (field.kind == "list")

    def __init__(self, real: DTypeLike, **fields: Any) -> None:
        header = np.zeros(max(self.WORDS, 1), np.int64)
        self.real = np.dtype(real)
        self.header = header
        self.address = address_of(header)
        self.tables: dict[str, np.ndarray] = {}  # the addresses of each list's records
        for name, field in self.FIELDS.items():
            if name in fields or field.kind not in ("int", "real"):
                setattr(self, name, fields.pop(name))
        if fields:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(fields)}")

    def __getattr__(self, name: str) -> Any:
        field = self.FIELDS.get(name)
        if field is None or field.kind not in ("int", "real"):
            raise AttributeError(f"{type(self).__name__} has no field {name}")
        return self.header.item(field.word) if field.kind == "int" else self._real_slot(field)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        field = self.FIELDS.get(name)
        if field is None:
            self.__dict__[name] = value
        elif field.kind in ("int", "real"):
            warp.barrier()
            if warp.rank == 0 and field.kind == "int":
                self.header[field.word] = value
            elif warp.rank == 0:
                self._real_slot(field)[0] = value
            warp.barrier()
        else:
            words = self._describe(name, field, value)
            self.header[field.word : field.word + len(words)] = words
            self.__dict__[name] = value

    def _real_slot(self, field: Field) -> np.ndarray:
        return self.header[field.word : field.word + 1].view(self.real)

    def _describe(self, name: str, field: Field, value: Any) -> list[int]:
        if field.kind == "record":
            return [value.address]
        if field.kind == "list":
            self.tables[name] = np.array([record.address for record in value], np.int64)
            return [address_of(self.tables[name]), len(value)]
        dtype = np.dtype(np.int64) if field.kind == "indices" else self.real
        if value.dtype != dtype or value.ndim != field.ndim or (field.kind == "panels") != isinstance(value, Panels):
            raise TypeError(f"{type(self).__name__}.{name} takes {field.ndim}-dimensional {dtype} {field.kind}")
        memory = value.memory if field.kind == "panels" else value
        strides = [stride // dtype.itemsize for stride in memory.strides]
        if strides[-1] != 1 and tuple(memory.shape)[-1] > 1 and memory.size:
            raise TypeError(f"the rows of {type(self).__name__}.{name} must be contiguous")
        if field.kind == "panels":
            strides[1] //= WIDTH
        return [address_of(memory), *value.shape, *strides[: field.ndim]]

    def __reduce__(self) -> Any:
        raise TypeError("a record holds addresses, so it cannot be copied: copy the model that owns it")

    def children(self) -> Iterator[tuple[str, "Record"]]:
        for name, field in self.FIELDS.items():
            if field.kind in ("record", "list"):
                value = getattr(self, name)
                yield from ((name, child) for child in (value if field.kind == "list" else [value]))

    def descendants(self) -> Iterator["Record"]:
        """The record, and all below it that a checkpoint holds."""
        yield self
        for name, child in self.children():
            if not self.FIELDS[name].scratch:
                yield from child.descendants()

    @cached_property
    def structure(self) -> Structure:
        """The records of a list must all be alike, and a child may be replaced only by its like."""
        found = {name: child.structure for name, child in self.children()}
        return _structure(type(self), 8 * self.real.itemsize, tuple(found.items()))

    def saved(self, prefix: str = "", version: int | None = None) -> Iterator[tuple[str, "Record", str]]:
        """The path, owner and name of each array and scalar that belongs in a checkpoint."""
        for name, field in self.FIELDS.items():
            if field.scratch or (version or field.stored.since) < field.stored.since:
                continue
            if field.kind == "record":
                yield from getattr(self, name).saved(f"{prefix}{field.stored.name}.", version)
            elif field.kind == "list":
                for index, child in enumerate(getattr(self, name)):
                    yield from child.saved(f"{prefix}{field.stored.name}.{index}.", version)
            else:
                yield prefix + field.stored.name, self, name

    def migrate(self, arrays: dict[str, np.ndarray], prefix: str) -> None:
        """Called before a checkpoint of format 1 is loaded, to rearrange its arrays under `prefix` as they are now."""
        for name, field in self.FIELDS.items():
            if field.kind == "record" and not field.scratch:
                getattr(self, name).migrate(arrays, f"{prefix}{field.stored.name}.")

    def upgrade(self) -> None:
        """Called after a checkpoint of format 1 is loaded, to derive the fields that it lacks from the others."""

    def is_sound(self) -> bool:
        """Whether loaded values are safe to run. Override it wherever a saved number serves as an index."""
        return True


@cache
def _declare(hint: Any, word: int, place: Stored) -> Field:
    base, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
    plain = "int" if base is int else "list" if get_origin(base) is list else "record"
    kind = next((mark for mark in marks if mark in ("real", *ARRAYS)), plain)
    if kind == "record" and not (isinstance(base, type) and issubclass(base, Record)):
        raise TypeError(f"a record cannot hold a {base}")
    ndim = next((mark for mark in marks if isinstance(mark, int)), 0)
    return Field(kind, word, ndim, "fixed" in marks, "scratch" in marks, place)
