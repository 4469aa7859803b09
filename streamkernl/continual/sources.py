"""Your own data as a stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from streamkernl.tasks.stream import BLOCK_TICKS, Block, Reader, Stream

Pairs = Iterable[tuple[Any, Any]]
Source = Stream | Pairs | Callable[[], Pairs]


@dataclass(frozen=True, eq=False)
class Recorded(Stream):
    """Arrays of inputs and targets, one row a tick. Two are equal if their arrays are."""

    inputs: np.ndarray
    targets: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", np.asarray(self.inputs))
        object.__setattr__(self, "targets", np.asarray(self.targets))
        if len(self.inputs) != len(self.targets):
            raise ValueError(f"inputs has {len(self.inputs)} rows, but targets has {len(self.targets)}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recorded) and _same(self.inputs, other.inputs) and _same(self.targets, other.targets)

    def __hash__(self) -> int:
        return hash((self.inputs.shape, self.targets.shape))

    def blocks(self) -> Iterator[Block]:
        yield self.inputs, self.targets


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """NaN marks a missing label, so here it equals itself."""
    return a is b or (a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all()))


@dataclass(frozen=True)
class Generated(Stream):
    """The `(x, y)` pairs of `make()`, which is called anew for each reading. A `y` of None is no label."""

    make: Callable[[], Pairs]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self.make())

    def reader(self) -> Reader:
        return _PairReader(iter(self))

    def blocks(self) -> Iterator[Block]:
        return self.chunks(BLOCK_TICKS)


class _PairReader(Reader):
    """Pulls no more pairs than are asked for, since the source may be live."""

    def __init__(self, pairs: Iterator[tuple[Any, Any]]) -> None:
        self._pairs = pairs
        self._target_shape: tuple[int, ...] = ()

    def read(self, ticks: int) -> Block | None:
        # Copy at once: a generator may fill the same array again for its next tick.
        rows = [(np.array(x), np.array(y, float)) for x, y in islice(self._pairs, ticks)]
        if not rows:
            return None
        self._target_shape = max(self._target_shape, *(y.shape for _, y in rows))
        unlabelled = np.full(self._target_shape, np.nan)
        targets = [unlabelled if y.ndim == 0 and np.isnan(y) else y for _, y in rows]
        return np.array([x for x, _ in rows]), np.array(targets)


class _Once:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._used = pairs, False

    def __call__(self) -> Pairs:
        if self._used and isinstance(self._pairs, Iterator):
            raise ValueError("a generator can be read only once; pass the function that makes it instead")
        self._used = True
        return self._pairs


def as_stream(source: Source) -> Stream:
    """A stream from a stream, a generator function or any iterable of `(x, y)` pairs."""
    if isinstance(source, Stream):
        return source
    if callable(source):
        return Generated(source)
    if isinstance(source, Iterable):
        return Generated(_Once(source))
    raise TypeError(f"expected a stream, a generator function or (x, y) pairs, not {type(source).__name__}")
