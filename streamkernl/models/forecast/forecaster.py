"""`Forecaster`: it checks what it is given, owns the state, and calls the compiled tick."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from streamkernl.atomic import complete
from streamkernl.jit import Entry, entry
from streamkernl.limits import LONGEST_HORIZON
from streamkernl.models.blocks.columns import Column, Features, Table, as_cells, as_number, as_table
from streamkernl.models.blocks.model import RawModel
from streamkernl.models.forecast.experts import PARTS
from streamkernl.models.forecast.names import as_names, check_known
from streamkernl.models.forecast.results import Forecast, Score
from streamkernl.models.forecast.tick import FORECASTS, ForecastBuffers, ForecasterState, result_width, run_ticks
from streamkernl.settings import check_choice, check_number, check_whole

Ahead = Features | Sequence[Features | None] | None


class Forecaster(RawModel):
    """Forecasts a series `horizon` ticks ahead, in its own units, with intervals that cover `level` of it.

    `known` names the features whose future values you can give, as a calendar's, or is True for all. Any
    other feature is used only for the ticks after its own. `parts` chooses among the models that are mixed.

    >>> import math, streamkernl as sk
    >>> forecaster = sk.Forecaster(horizon=3)
    >>> for t in range(3000):
    ...     forecast = forecaster.update(1000 + 50 * math.sin(2 * math.pi * t / 12))
    >>> forecast.point.round().tolist()
    [1000.0, 1025.0, 1043.0]
    """

    horizon: int
    level: float
    seed: int
    known: tuple[str, ...] | bool
    parts: tuple[str, ...]

    def __init__(
        self,
        horizon: int = 1,
        level: float = 0.9,
        seed: int = 0,
        *,
        known: Collection[str] | bool = (),
        parts: Collection[str] = PARTS,
    ) -> None:
        check_whole("horizon", horizon, 1, LONGEST_HORIZON)
        check_number("level", level, 0, 1, above=True)
        self.horizon, self.level, self.seed = int(horizon), float(level), seed
        self.known = known if isinstance(known, bool) else as_names("known", known)
        self.parts = as_names("parts", parts)
        for part in self.parts:
            check_choice("each of parts", part, PARTS)
        super().__init__(ForecasterState(self.horizon, self.level, seed, self.known, self.parts))

    def update(self, value: Any, features: Features | None = None, ahead: Ahead = None) -> Forecast:
        """Learn the next value, which is None or NaN if missing, and forecast the ticks after it.

        `features` maps names to this tick's numbers and categories. `ahead` is as in `predict`.
        """
        with self._lock:
            value, rows = as_number(value, "value", self._current_row), 1
            if features is not None or ahead is not None or self._columns.cells:
                rows = self._put_features(features, ahead)
            self._value[0] = value
            self._run_ticks(self._core.address, self._row.address, rows, 0, 0, 1)
            return Forecast(self._result.copy())

    def predict(self, ahead: Ahead = None) -> Forecast:
        """The latest forecast again. It changes nothing.

        `ahead` gives the known features of the next tick, or is a list or a frame with a row for each tick to come.
        What it leaves out is taken to stay as it was.
        """
        with self._lock:
            future = self._future(ahead)
            if future:
                self._row.features[: len(future)] = future
            self._result[:FORECASTS] = math.nan
            self._run_ticks(self._core.address, self._row.address, len(future), 0, 0, 0)
            return Forecast(self._result.copy())

    def stream(self, values: Iterable[Any], features: Iterable[Features | None] | None = None) -> Iterator[Forecast]:
        """A forecast for each value, lazily: it pulls one value for each forecast that it yields."""
        if features is None:
            return map(self.update, values)
        return itertools.starmap(self.update, zip(values, features, strict=True))

    def run(self, series: Any, features: Any = None) -> Forecast:
        """Many ticks in one compiled loop; row t is made after `series[t]`. All rows are checked first.

        `features` maps names to columns, as a data frame does, or holds a mapping for each row. Known
        features serve as each earlier row's `ahead`, and may run on for `horizon` rows past the series.
        """
        values = as_cells(series, "series", as_number)
        with self._lock:
            return Forecast(self._run(values, self._checked_table(features, len(values), has_header(features))))

    def reset(self) -> None:
        """Start a new series, and keep all that was learned: the next value is not compared with the last."""
        with self._lock:
            complete(self._core.reset)

    @property
    def score(self) -> Score:
        """How all forecasts so far have done, beside repeating the last value."""
        with self._lock:
            return Score.of(self._core.calibration.sums[0])

    @property
    def recent_score(self) -> Score:
        """Like `score`, but it fades over about a thousand values."""
        with self._lock:
            return Score.of(self._core.calibration.sums[1])

    def _is_known(self, name: str) -> bool:
        return self.known if isinstance(self.known, bool) else name in self.known

    def _put_features(self, features: Features | None, ahead: Ahead) -> int:
        if self.known and features is not None and hasattr(features, "keys"):
            self._check_known(features.keys(), False)
        if ahead is not None:
            self._future(ahead, features)  # a bad one is refused before this row's features are admitted
        row, future = self._admitted_row(features), self._future(ahead)
        self._row.features[0] = row
        if future:
            self._row.features[1 : 1 + len(future)] = future
        return 1 + len(future)

    def _future(self, ahead: Ahead, present: Features | None = None) -> list[list[float]]:
        if ahead is None:
            return []
        ticks = _ticks_of(ahead)
        if not isinstance(ticks, Sequence) or len(ticks) > self.horizon:
            raise ValueError(f"ahead must be a mapping, or a list or frame of up to horizon={self.horizon} rows")
        rows = [self._columns.encode(tick, f"step {step} of ahead")[0] for step, tick in enumerate(ticks, 1)]
        if present is not None:
            as_table([present, *ticks])  # a new feature must be of one kind in both
        for name in itertools.chain.from_iterable(filter(None, ticks)):
            if not self._is_known(name):
                raise ValueError(f"ahead gives {name!r}, so make the forecaster with known=[{name!r}]")
        return rows

    def _check_known(self, names: Collection[Any], is_complete: bool) -> None:
        if not isinstance(self.known, bool):
            check_known(self.known, self._columns.cells, names, is_complete)

    def _checked_table(self, features: Any, ticks: int, is_complete: bool) -> Table:
        table = {} if features is None else as_table(features)
        for name, column in table.items():
            if not ticks <= len(column) <= ticks + (self.horizon if self.known else 0):
                raise ValueError(f"series has {ticks} rows, but feature {name!r} has {len(column)}")
        self._check_known(table, is_complete)
        return table

    def _new_columns(self, table: Table, ticks: int) -> list[Column]:
        """The columns that a run would add. It raises what the run would, and changes nothing."""
        return list(itertools.chain.from_iterable(self._columns.arrivals(table, ticks).values()))

    def _run(self, values: np.ndarray, table: Table) -> np.ndarray:
        results = np.empty((len(values), len(self._result)))
        for first, stop in self._chunks(table, len(values), 1 + 8192 // self.horizon):
            rows = self._columns.encode_table(table, first, stop + self.horizon)
            buffers = ForecastBuffers.of(values[None, first:stop], rows, results[None, first:stop])
            self._run_ticks(self._core.address, buffers.address, len(rows), 0, 0, stop - first)
        return results

    def _make_row(self) -> None:
        features = np.zeros((1 + self.horizon, len(self._columns.cells)))
        self._row = ForecastBuffers.of(np.zeros((1, 1)), features, np.zeros((1, 1, result_width(self.horizon))))
        self._value, self._result = self._row.values[0], self._row.results[0, 0]

    def _link(self) -> Entry:
        self._core.network.link()
        return entry(run_ticks, self._core, self._row, int, int, int, int)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("horizon", "level", "seed", "known", "parts")}


def has_header(features: object) -> bool:
    """Whether features come as named columns, where a list of rows names only what each row has."""
    return hasattr(features, "items")


def _ticks_of(ahead: Any) -> Any:
    """A frame has a row for each tick. A mapping, or one row of a frame, is a single tick."""
    if not hasattr(ahead, "items"):
        return ahead
    if not hasattr(ahead, "columns"):
        return [dict(ahead.items())]
    table = as_table(ahead)
    return [{name: column[row] for name, column in table.items()} for row in range(len(ahead))]
