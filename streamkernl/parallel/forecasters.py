"""Runs a fleet of `Forecaster`s."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamkernl.atomic import complete
from streamkernl.engine.threads import side_by_side
from streamkernl.learner.rows import as_numbers
from streamkernl.limits import LARGEST_VALUE, MOST_FEATURES
from streamkernl.models.blocks.columns import as_number
from streamkernl.models.forecast.forecaster import Forecaster
from streamkernl.models.forecast.results import Forecast
from streamkernl.models.forecast.runs import Run
from streamkernl.models.forecast.tick import Sheet
from streamkernl.parallel.pool import Crew
from streamkernl.parallel.streams import Streams, as_mask

_NO_FEATURES = np.full(MOST_FEATURES, math.nan)


class ForecasterStreams(Streams):
    """`X` is the series, and `Y` maps the names of any features to arrays of the same shape."""

    def __init__(self, members: list[Forecaster], device: str, threads: int) -> None:
        if device != "cpu":
            raise ValueError('forecasters run on the processor only: use device="cpu"')
        super().__init__(members, device, threads)
        self.threads = min(threads, len(members))
        routines = [member._link().address for member in members]
        self.crew = Crew(routines, [member._core.address for member in members], threads)
        self.tick = self._sheet(np.zeros((len(members), 1)))

    @staticmethod
    def structure(member: Forecaster) -> dict[str, Any]:
        return {"horizon": member.horizon}

    def run(self, X: Any, Y: Any, active: Any) -> Forecast:
        values = self._shaped(as_numbers(X, "X"), "X", 2)
        sheet = self._sheet(np.array(values, float, order="C"))  # a copy, so that it stays as it was checked
        self._serve(sheet, Y, active, self.slices(values.shape[1]), is_complete=True)
        return Forecast(sheet.results)

    def step(self, x: Any, y: Any, active: Any) -> Forecast:
        self.tick.values[:, 0] = self._shaped(as_numbers(x, "x"), "x", 1)
        if isinstance(y, Mapping):
            y = {name: _as_array(column)[..., None] for name, column in y.items()}
        self._serve(self.tick, y, active, [(0, 1)], is_complete=False)
        return Forecast(self.tick.results[:, 0].copy())

    def _shaped(self, array: np.ndarray, name: str, axes: int) -> np.ndarray:
        if array.ndim != axes or len(array) != len(self.members):
            wanted = f"({len(self.members)}, ticks)" if axes == 2 else f"({len(self.members)},)"
            raise ValueError(f"{name} must have shape {wanted}, a row for each stream, but has shape {array.shape}")
        return array

    def _sheet(self, values: np.ndarray) -> Sheet:
        features = np.broadcast_to(_NO_FEATURES, (values.shape[1], MOST_FEATURES))
        sheet = Sheet.of(values, features, np.empty((*values.shape, len(self.members[0]._result))))
        sheet.skipped = np.zeros(values.shape, np.int64)
        return sheet

    def _serve(
        self, sheet: Sheet, features: Any, active: Any, slices: Iterable[tuple[int, int]], is_complete: bool
    ) -> None:
        """Features are complete if they come as whole columns, which should hold all that are known."""
        is_bad = np.abs(sheet.values) > LARGEST_VALUE
        if active is None:
            sheet.skipped[...] = 0
        else:
            mask = as_mask(active, sheet.values.shape)
            sheet.skipped[...], sheet.results[~mask] = ~mask, math.nan
            is_bad &= mask
        if is_bad.any():
            stream, row = np.argwhere(is_bad)[0]
            as_number(sheet.values[stream, row].item(), f"the value at stream {stream}, row {row}")
        if features is not None:
            runs = self._checked_runs(sheet, features, is_complete)
            for _, stop in slices:
                complete(self._advance, runs, stop)
        else:
            for first, stop in slices:
                self.crew.serve(sheet, 0, first, stop)

    def _checked_runs(self, sheet: Sheet, features: Any, is_complete: bool) -> list[Run]:
        """Each stream has columns of its own, so each encodes and runs its own rows."""
        if not isinstance(features, Mapping):
            raise ValueError("the features of a fleet must map each name to an array with the shape of the series")
        arrays = {name: _as_array(column) for name, column in features.items()}
        for name, array in arrays.items():
            if array.shape != sheet.values.shape:
                raise ValueError(f"feature {name!r} must have the shape of the series, but has shape {array.shape}")
        runs = []
        for stream, member in enumerate(self.members):
            rows = np.flatnonzero(sheet.skipped[stream] == 0)
            part = {name: array[stream, rows] for name, array in arrays.items()}
            try:
                table = member._checked_table(part, len(rows), is_complete)
                member._new_columns(table, len(rows))
            except ValueError as error:
                raise ValueError(f"stream {stream}: {error}") from None
            runs.append(Run(member, rows, sheet.values[stream], table, sheet.results[stream]))
        return runs

    def _advance(self, runs: list[Run], stop: int) -> None:
        def run_share(rank: int) -> int:
            for run in runs[rank :: self.threads]:
                run.advance(stop)
            return 0

        side_by_side([partial(run_share, rank) for rank in range(self.threads)])


def _as_array(column: Any) -> np.ndarray:
    """An array with None for masked items. NumPy alone would drop masks, and turn a NaN among strings into "nan"."""
    if isinstance(column, np.ma.MaskedArray):
        missing = math.nan if column.dtype.kind in "biuf" else None
        return np.where(np.ma.getmaskarray(column), np.array(missing), column.data)
    if hasattr(column, "__array__"):
        return np.asarray(column)
    if isinstance(column, list | tuple):
        column = [
            _as_array(part)[()] if isinstance(part, np.ma.MaskedArray | list | tuple) else part for part in column
        ]
    return np.array(column, object)
