"""Forecasters for series that arrive interleaved, one for each key."""

import math
import numbers
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from streamkernl.atomic import complete
from streamkernl.checkpoint import Arrays, Model, arrays_of, lock_of, restore_arrays, take
from streamkernl.limits import MOST_KEYS
from streamkernl.models.blocks.columns import Column, Features, as_cells, as_number, as_table
from streamkernl.models.blocks.model import from_bytes, to_bytes
from streamkernl.models.forecast.forecaster import Ahead, Forecaster, has_header
from streamkernl.models.forecast.memory import feature_bytes, measured_bytes
from streamkernl.models.forecast.results import Forecast
from streamkernl.models.forecast.runs import Run
from streamkernl.models.forecast.tick import result_width
from streamkernl.settings import check_whole

Key = str | int
MOST_BYTES = 1 << 32
BLOCK_ROWS = 1 << 16  # an interrupt waits for the end of a block, so a longer horizon has shorter ones
BLOCK_ROWS_A_KEY = 32  # with fewer, calling each key's forecaster would cost more than its ticks


class KeyedForecaster(Model):
    """Makes a `Forecaster` with these settings for each new key, and saves them all in one file.

    >>> import streamkernl as sk
    >>> shops = sk.KeyedForecaster(horizon=2)
    >>> table = shops.run(["north", "south", "north"], [5.0, 70.0, 5.0])
    >>> table.point.tolist(), shops["north"].t
    ([[5.0, 5.0], [70.0, 70.0], [5.0, 5.0]], 2)
    """

    _ASSIGNABLE = ("notes", "most_keys")
    notes: dict[str, Any]
    horizon: int
    level: float
    seed: int
    known: tuple[str, ...] | bool

    def __init__(
        self, horizon: int = 1, level: float = 0.9, seed: int = 0, *, known: Collection[str] | bool = ()
    ) -> None:
        super().__init__()
        pattern = Forecaster(horizon, level, seed, known=known)
        self.horizon, self.level, self.seed, self.known = pattern.horizon, pattern.level, seed, pattern.known
        self._blank_bytes = measured_bytes(pattern)
        self.most_keys = min(MOST_KEYS, MOST_BYTES // self._blank_bytes)
        self.notes = {}
        self._forecasters: dict[Key, Forecaster] = {}
        self._sizes: dict[tuple[Key, int], int] = {}  # a cache of bytes, by key and number of columns

    @property
    def most_keys(self) -> int:
        """A new key beyond this many is refused. It may be assigned, and is not saved."""
        return self._most_keys

    @most_keys.setter
    def most_keys(self, limit: int) -> None:
        check_whole("most_keys", limit, 0, MOST_KEYS)  # a checkpoint with more keys would not open
        self._most_keys = limit

    def __getitem__(self, key: Key) -> Forecaster:
        return self._forecasters[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._forecasters)

    def __contains__(self, key: object) -> bool:
        return key in self._forecasters

    def __len__(self) -> int:
        return len(self._forecasters)

    def update(self, key: Key, value: Any, features: Features | None = None, ahead: Ahead = None) -> Forecast:
        """As `Forecaster.update`, for one key, which is a string or a whole number."""
        key = _as_key(key)
        with self._lock:
            self._check_count([key])
            forecaster = self._forecaster_of(key)
            _, new = forecaster._columns.encode(features, forecaster._current_row)
            if new or key not in self:
                self._check_memory({key: self._bytes_with(forecaster, new)})
            forecast = forecaster.update(value, features, ahead)
            self._forecasters[key] = forecaster
            return forecast

    def run(self, keys: Sequence[Key], series: Any, features: Any = None) -> Forecast:
        """Row t is the forecast for `keys[t]` after `series[t]`. All rows are checked first."""
        values, table = as_cells(series, "series", as_number), {} if features is None else as_table(features)
        keys = [_as_key(key) for key in keys]
        for name, column in {"keys": keys, **{f"feature {name!r}": table[name] for name in table}}.items():
            if len(column) != len(values):
                raise ValueError(f"series has {len(values)} rows, but {name} has {len(column)}")
        rows_of: dict[Key, list[int]] = {}
        for row, key in enumerate(keys):
            rows_of.setdefault(key, []).append(row)
        results = np.empty((len(values), result_width(self.horizon)))
        with self._lock, ExitStack() as locks:
            self._check_count(rows_of)
            forecasters = {key: self._forecaster_of(key) for key in rows_of}
            runs, grown = {}, {}
            for key, rows in rows_of.items():
                forecaster = forecasters[key]
                locks.enter_context(lock_of(forecaster))
                run = runs[key] = Run(forecaster, np.array(rows), values, table, results, has_header(features))
                if run.new_columns or key not in self:
                    grown[key] = self._bytes_with(forecaster, run.new_columns)
            self._check_memory(grown)

            def run_block(first: int, stop: int) -> None:
                for key in dict.fromkeys(keys[first:stop]):
                    self._forecasters[key] = forecasters[key]
                    runs[key].advance(stop)

            block = max(BLOCK_ROWS // self.horizon, BLOCK_ROWS_A_KEY * len(runs))
            for first in range(0, len(values), block):
                complete(run_block, first, first + block)
        return Forecast(results)

    def _forecaster_of(self, key: Key) -> Forecaster:
        return self._forecasters[key] if key in self._forecasters else Forecaster(**self._arguments())

    def _check_count(self, keys: Collection[Key]) -> None:
        new = [key for key in keys if key not in self._forecasters]
        if new and len(self) + len(new) > self.most_keys:
            first_over = new[max(self.most_keys - len(self), 0)]
            raise ValueError(f"key {first_over!r:.80} is one more than the limit of {self.most_keys:,}")

    def _bytes_with(self, forecaster: Forecaster, new: Sequence[Column]) -> int:
        return self._blank_bytes + feature_bytes(forecaster, [*forecaster._columns.columns, *new])

    def _check_memory(self, grown: Mapping[Key, int]) -> None:
        """`grown` has the bytes that some keys are about to take."""
        if not grown:
            return
        total = sum(grown.values())
        for key, forecaster in self._forecasters.items():
            if key not in grown:
                shape = key, len(forecaster._columns.columns)
                if shape not in self._sizes:
                    self._sizes[shape] = self._bytes_with(forecaster, ())
                total += self._sizes[shape]
        if total > MOST_BYTES:
            raise ValueError(
                f"with key {next(reversed(list(grown)))!r:.80}, the keys and their features would take "
                f"{total / 2**30:,.2f} GiB, and the limit is {MOST_BYTES / 2**30:.3g} GiB"
            )

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("horizon", "level", "seed", "known")}

    def _state(self) -> Arrays:
        """Arrays of the same name are concatenated over the keys, since an archive of many small ones is slow."""
        arrays = {"keys": to_bytes(list(self)), "notes": to_bytes(self.notes)}
        shapes: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        items: dict[tuple[str, np.dtype], bytearray] = defaultdict(bytearray)  # they grow, so one copy is enough
        for forecaster in self._forecasters.values():
            for path, array in arrays_of(forecaster).items():
                shapes[path].append(array.shape)
                items[path, array.dtype] += array.tobytes()
        for (path, dtype), joined in items.items():
            arrays[f"shapes.{path}"] = np.array(shapes[path], np.int64)
            arrays[f"items.{path}"] = np.frombuffer(joined, dtype)
        return arrays

    def _restore(self, arrays: Arrays, version: int) -> None:
        """The limit on memory is not checked here, so that any file that was written can be opened."""
        keys = [_as_key(key) for key in from_bytes(arrays.pop("keys"))]
        self.notes = dict(from_bytes(arrays.pop("notes")))
        if len(keys) > MOST_KEYS:
            raise ValueError(f"it has more than {MOST_KEYS:,} keys")
        shapes, items = take(arrays, "shapes."), take(arrays, "items.")
        if arrays or shapes.keys() != items.keys() or len(set(keys)) < len(keys):
            raise ValueError("its arrays do not match its keys")
        states: list[Arrays] = [{} for _ in keys]
        for path, listed in shapes.items():
            pieces = np.split(items[path], np.cumsum([math.prod(shape) for shape in listed.tolist()])[:-1])
            for state, piece, shape in zip(states, pieces, listed, strict=True):
                state[path] = piece.reshape(shape)
        for key, state in zip(keys, states, strict=True):
            self._forecasters[key] = Forecaster(**self._arguments())
            restore_arrays(self._forecasters[key], state, version)


def _as_key(key: Any) -> Key:
    """A plain string or int, which JSON keeps as it is. A frame's row may give a whole number as a float."""
    if isinstance(key, str):
        return str.__str__(key)
    is_whole = isinstance(key, numbers.Integral) or (isinstance(key, float | np.floating) and key.is_integer())
    if not is_whole or isinstance(key, bool):
        raise ValueError(f"a key must be a string or a whole number, not {key!r:.80}")
    return int(key)
