"""Forecasters for series that arrive interleaved, one for each key."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamkernl.checkpoint import Arrays, Model, take
from streamkernl.estimators.columns import Features, as_cells, as_number, as_table
from streamkernl.estimators.model import from_bytes, to_bytes
from streamkernl.forecast.forecaster import Forecaster
from streamkernl.forecast.results import Forecast
from streamkernl.limits import MOST_KEYS

MOST_BYTES = 1 << 32


class KeyedForecaster(Model):
    """Makes a `Forecaster` with these settings for each new key, and saves them all in one file.

    >>> import streamkernl as sk
    >>> shops = sk.KeyedForecaster(horizon=2)
    >>> table = shops.run(["north", "south", "north"], [5.0, 70.0, 5.0])
    >>> table.point.tolist(), shops["north"].t
    ([[5.0, 5.0], [70.0, 70.0], [5.0, 5.0]], 2)
    """

    _ASSIGNABLE = ("notes",)
    notes: dict[str, Any]
    horizon: int
    level: float
    seed: int
    known: tuple[str, ...] | bool
    most_keys: int

    def __init__(
        self, horizon: int = 1, level: float = 0.9, seed: int = 0, *, known: Collection[str] | bool = ()
    ) -> None:
        super().__init__()
        pattern = Forecaster(horizon, level, seed, known=known)
        self.horizon, self.level, self.seed, self.known = pattern.horizon, pattern.level, seed, pattern.known
        self.most_keys = min(MOST_KEYS, MOST_BYTES // sum(array.nbytes for array in pattern._state().values()))
        self.notes = {}
        self._forecasters: dict[str, Forecaster] = {}
        self._result_width = len(pattern._result)

    def __getitem__(self, key: str) -> Forecaster:
        return self._forecasters[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._forecasters)

    def __contains__(self, key: object) -> bool:
        return key in self._forecasters

    def __len__(self) -> int:
        return len(self._forecasters)

    def update(self, key: str, value: Any, features: Features | None = None) -> Forecast:
        with self._lock:
            self._check_keys([key])
            forecaster = self._forecaster_of(key)
            forecast = forecaster.update(value, features)
            self._forecasters[key] = forecaster
            return forecast

    def run(self, keys: Sequence[str], series: Any, features: Any = None) -> Forecast:
        """Row t is the forecast for `keys[t]` after `series[t]`. All rows are checked first."""
        values, table = as_cells(series, "series", as_number), {} if features is None else as_table(features)
        for name, column in {"keys": keys, **{f"feature {name!r}": table[name] for name in table}}.items():
            if len(column) != len(values):
                raise ValueError(f"series has {len(values)} rows, but {name} has {len(column)}")
        rows_of: dict[str, list[int]] = {}
        for row, key in enumerate(keys):
            rows_of.setdefault(key, []).append(row)
        results = np.empty((len(values), self._result_width))
        with self._lock:
            self._check_keys(rows_of)
            parts = {key: _select(table, rows) for key, rows in rows_of.items()}
            forecasters = {key: self._forecaster_of(key) for key in rows_of}
            for key, forecaster in forecasters.items() if table else ():
                forecaster._check(parts[key], len(rows_of[key]))
            for key, rows in rows_of.items():
                self._forecasters[key] = forecasters[key]
                results[rows] = forecasters[key].run(values[rows], parts[key])._results
        return Forecast(results)

    def _forecaster_of(self, key: str) -> Forecaster:
        return self._forecasters[key] if key in self._forecasters else Forecaster(**self._arguments())

    def _check_keys(self, keys: Collection[str]) -> None:
        new = [key for key in keys if key not in self._forecasters]
        for key in new:
            if not isinstance(key, str):
                raise ValueError(f"a key must be a string, not {key!r:.80}")
        if len(self) + len(new) > self.most_keys:
            raise ValueError(
                f"key {new[self.most_keys - len(self)]!r:.80} is one more than the limit of {self.most_keys:,}"
            )

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("horizon", "level", "seed", "known")}

    def _state(self) -> Arrays:
        """Each array of a forecaster is joined with its like, since an archive of many small ones is slow."""
        states = []
        for forecaster in self._forecasters.values():
            with forecaster._lock:
                states.append(forecaster._state())
        arrays = {"keys": to_bytes(list(self)), "notes": to_bytes(self.notes)}
        for path in list(states[0]) if states else ():
            arrays[f"shapes.{path}"] = np.array([state[path].shape for state in states], np.int64)
            arrays[f"items.{path}"] = np.concatenate([state.pop(path).ravel() for state in states])
        return arrays

    def _restore(self, arrays: Arrays, version: int) -> None:
        keys, self.notes = from_bytes(arrays.pop("keys")), dict(from_bytes(arrays.pop("notes")))
        self._check_keys(keys)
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
            self._forecasters[key]._restore(state, version)


def _select(table: Mapping[str, Any], rows: list[int]) -> dict[str, Any]:
    return {
        name: [column[row] for row in rows] if isinstance(column, list) else column[rows]
        for name, column in table.items()
    }
