"""One tick of a forecaster, and the loop over ticks. Every way of running one goes through `serve`."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from streamkernl.jit import Cube, IndexMatrix, Matrix, Record, flush_denormals, kernel, restore_denormals, stored
from streamkernl.models.blocks.columns import Column
from streamkernl.models.blocks.recurrent import Recurrent
from streamkernl.models.blocks.scaler import FeatureScaler, scale_row, update_scaler
from streamkernl.models.forecast.calibration import Calibration, issue, judge, note_tiny, push, surprise, write_interval
from streamkernl.models.forecast.changes import Changes, skip, take
from streamkernl.models.forecast.experts import Experts, boldest_guess, learn, look_ahead
from streamkernl.models.forecast.known import Known, effect_of, follow_strides, learn_effect, start_from_now
from streamkernl.models.forecast.schedule import Schedule, take_events

LONGEST_TRUSTED_GAP = 8  # after more missing values than this, a change mostly tells of the gap
LONGEST_IDLE = 512  # after this many ticks without movement the experts rest, and so forget nothing
EXPECTED, SURPRISE, FORECASTS = 0, 3, 4  # where each begins in a row of results


class Core(Record):
    t: int = stored("t")
    scaler: FeatureScaler = stored("scaler")
    known: Known = stored("known")
    schedule: Schedule = stored("schedule", since=2)
    changes: Changes = stored("changes")
    experts: Experts = stored("experts")
    calibration: Calibration = stored("calibration")

    def __init__(
        self, horizon: int, level: float, seed: int, known: Collection[str] | bool, parts: Collection[str]
    ) -> None:
        super().__init__(
            np.float64,
            scaler=FeatureScaler(),
            known=Known(known),
            schedule=Schedule(horizon),
            changes=Changes(),
            experts=Experts(horizon, parts, seed),
            calibration=Calibration(horizon, level),
        )

    @property
    def network(self) -> Recurrent:
        return self.experts.network

    def upgrade(self) -> None:
        self.known.convert_weights()  # loading upgrades only records with arrays of their own, and it had none

    def reset(self) -> None:
        self.schedule.reset()
        self.changes.reset()
        self.experts.reset()
        self.calibration.reset()

    def widen(self, columns: Sequence[Column]) -> None:
        self.known.widen(columns)
        self.experts.widen(columns)


class Sheet(Record):
    """The caller's arrays, which have no padding. There are several streams only in a fleet."""

    values: Matrix  # [stream, tick]
    bits: IndexMatrix  # the same memory as `values`
    skipped: IndexMatrix  # [stream, tick]: nonzero where a stream sits a tick out; it may have no rows
    features: Matrix  # [tick, cell], for all streams; it may run on into the future
    results: Cube  # [stream, tick, result]: EXPECTED, SURPRISE, then the points, the lower and the upper bounds

    @classmethod
    def of(cls, values: np.ndarray, features: np.ndarray, results: np.ndarray) -> "Sheet":
        bits = values.view(np.int64)
        return cls(np.float64, values=values, bits=bits, skipped=_NONE_SKIPPED, features=features, results=results)


_NONE_SKIPPED = np.zeros((0, 0), np.int64)


@kernel
def observe(core: Core, value: Any, row: Any, result: Any) -> None:
    changes, experts, calibration, known = core.changes, core.experts, core.calibration, core.known
    effect, is_seen, was_awake = 0.0, value == value, changes.idle < LONGEST_IDLE
    expected = experts.unit[experts.slot] * experts.mixed[experts.slot, 0] if was_awake else 0.0
    learned, change = 0.0, value - changes.last if changes.gap == 0 else math.nan
    if len(known.columns):
        start_from_now(known)
        effect = effect_of(known, core.scaler, row)
        push(calibration, effect)
        # Only the forecast is held to the effect that was expected. The experts get the best estimate.
        is_clean = change == change and changes.excess == 0
        learned = learn_effect(known, change, expected) if is_clean else effect
    scale_row(core.scaler, row)
    update_scaler(core.scaler, row)
    follow_strides(known, core.scaler)
    foreseen = 0.0 if changes.idle else expected  # from a flat line, the experts' own errors would pass for jumps
    scheduled = take_events(core.schedule, change - learned, foreseen) if experts.uses_analogues else 0.0
    changes.anchor += learned + scheduled
    changes.pushed += learned + scheduled

    write_interval(calibration, 0, effect, result, EXPECTED, 1)
    result[SURPRISE] = surprise(calibration, value - result[EXPECTED])
    is_trusted = is_seen and changes.gap <= LONGEST_TRUSTED_GAP
    if is_seen:
        judge(calibration, value, changes.steady_unit.scale[0], was_awake)
        push(calibration, learned - effect)
        change = take(changes, value, boldest_guess(experts))
    else:
        change = skip(changes, expected)

    unit = changes.unit.scale[0]
    is_awake = unit > 0 and changes.idle < LONGEST_IDLE and changes.last == changes.last
    if is_awake:
        learn(experts, change, is_trusted)
        look_ahead(experts, change, unit, changes.steady_unit.scale[0], core.scaler)
    issue(calibration, changes, experts.mixed[experts.slot], core.schedule.ahead, experts.analogues.scatter, is_awake)
    core.t += 1


@kernel
def report(core: Core, future: Any, result: Any) -> None:
    """Write the latest forecasts, with the effect of the known features in the rows of `future`."""
    horizon, effect = len(core.calibration.baseline), 0.0
    start_from_now(core.known)
    for step in range(horizon):
        if len(core.known.columns) and step < len(future):
            effect = effect_of(core.known, core.scaler, future[step])
        write_interval(core.calibration, step, effect, result, FORECASTS + step, horizon)
    start_from_now(core.known)  # so that asking leaves no mark on a checkpoint


def serve(core: Core, sheet: Sheet, rows: int, stream: int, first: int, stop: int) -> int:
    """Run some ticks of a stream, for which the sheet has so many `rows` of features.

    With no ticks it only reports, and takes all the rows as the future.
    """
    mode = flush_denormals()
    for tick in range(first, max(stop, 1)):
        if len(sheet.skipped) == 0 or not sheet.skipped[stream, tick]:
            if stop:
                note_tiny(core.calibration, sheet.bits[stream, tick])
                observe(core, sheet.values[stream, tick], sheet.features[tick], sheet.results[stream, tick])
            future = min(tick + 1, stop)
            report(core, sheet.features[future : max(future, rows)], sheet.results[stream, tick])
    restore_denormals(mode)
    return 0
