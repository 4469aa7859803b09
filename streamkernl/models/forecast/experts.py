"""The models that forecast the coming changes, and their mixture. All work in the running unit.

    analogues   what followed similar moments
    linear      a regression on the last changes, the level, the analogues and the features
    network     an LSTM on the same signals and the linear forecast, trained online
    head        a regression on the network's state, which fits far faster than its own readout

The regressions and the mixture have an output for each step ahead. It learns when that step's value arrives,
from the inputs that were kept in a ring of slots.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from streamkernl.cells import LSTM
from streamkernl.engine.config import Config
from streamkernl.jit import Cube, Matrix, Record, Size, Vector, clamp, kernel, stored, subroutine, zeros
from streamkernl.models.blocks import recurrent
from streamkernl.models.blocks.columns import Column
from streamkernl.models.blocks.mixture import Mixture, mix, update_mixture
from streamkernl.models.blocks.recurrent import LARGEST_INPUT, Recurrent
from streamkernl.models.blocks.regression import Regression, estimate, fit, skip_slot
from streamkernl.models.blocks.running_scale import OUTLIER_RATIO, averaging_rate
from streamkernl.models.blocks.scaler import FeatureScaler, normalized
from streamkernl.models.forecast.analogues import FARTHEST, VIEWS, Analogues, consult, extend, past_change
from streamkernl.models.forecast.cusum import Cusum, watch
from streamkernl.optimizers import Plastic
from streamkernl.rules import TracedBPTT

PARTS = ("analogues", "linear", "network", "head")
LAST, LINEAR, NETWORK, HEAD, ANALOGUES = range(5)  # the experts; each view of the analogues gives two
UNITS = 32
LEVEL_SPANS = (300.0, 30.0)
# Both regressions begin with the signals, then come a constant and the last changes.
SIGNALS = 2 * len(VIEWS) + len(LEVEL_SPANS)
HEAD_LAGS, LINEAR_LAGS = 5, 23
HEAD_OWN, LINEAR_OWN = SIGNALS + 1 + HEAD_LAGS, SIGNALS + 1 + LINEAR_LAGS
NETWORK_OWN, NETWORK_INPUTS = SIGNALS + 3, 24
PRIOR = 0.03
FEATURE_PRIOR = 0.03
LARGEST_GUESS = 1000.0  # units a step


class Experts(Record):
    uses_analogues: Size
    uses_linear: Size
    uses_network: Size
    analogues: Analogues = stored("analogues")
    linear: Regression = stored("linear")
    cusum: Cusum = stored("cusum", since=2)  # of the linear model's weights for features
    network: Recurrent = stored("network")
    head: Regression = stored("head")
    mixture: Mixture = stored("mixture")
    ticks: int = stored("ticks")
    slot: int = stored("slot")  # holds the latest forecasts
    unit: Vector = stored("unit")  # [slot]: the unit when they were made, or 0
    travelled: Vector = stored("travelled")  # [slot]: the raw change since
    guesses: Cube = stored("guesses")  # [slot, step, expert]
    mixed: Matrix = stored("mixed")  # [slot, step]
    lift: Vector = stored("lift")  # [span]: the level above its running mean
    swing: Vector = stored("swing")  # [span]: the usual size of that

    def __init__(self, horizon: int, parts: Collection[str], seed: int) -> None:
        shared, experts = np.full(SIGNALS + 1, PRIOR), ANALOGUES + 2 * len(VIEWS)
        fading = PRIOR / (1 + np.arange(LINEAR_LAGS) / 4) ** 2
        head_prior = np.concatenate([shared, np.full(HEAD_LAGS + 2, PRIOR), np.ones(UNITS)])
        optimizer = Plastic(0.005, momentum=0.5, weight_decay=0.002, renewal=0)
        config = Config(
            (LSTM(UNITS, memory=2),), NETWORK_INPUTS, 1, TracedBPTT(8), optimizer, "huber", "float32", seed, False
        )
        super().__init__(
            np.float64,
            uses_analogues="analogues" in parts,
            uses_linear="linear" in parts,
            uses_network="network" in parts,
            analogues=Analogues(horizon),
            linear=Regression(np.append(shared, fading), 1e-6, outputs=horizon, slots=horizon),
            cusum=Cusum(),
            network=Recurrent(config),
            head=Regression(head_prior, 1e-4, outputs=horizon, slots=horizon),
            mixture=Mixture(horizon, experts),
            unit=zeros(np.float64, horizon),
            travelled=zeros(np.float64, horizon),
            guesses=zeros(np.float64, horizon, horizon, experts),
            mixed=zeros(np.float64, horizon, horizon),
            lift=zeros(np.float64, len(LEVEL_SPANS)),
            swing=zeros(np.float64, len(LEVEL_SPANS)),
        )
        allowed = self.mixture.allowed
        allowed[LINEAR], allowed[NETWORK], allowed[HEAD] = (part in parts for part in ("linear", "network", "head"))
        allowed[ANALOGUES:] = self.uses_analogues
        # Errors many steps ahead overlap, so a lead over the last value is weaker evidence than it looks.
        self.mixture.head_start[:] = 0.3 * np.sqrt(np.arange(horizon))

    def widen(self, columns: Sequence[Column]) -> None:
        self.linear.add_inputs([FEATURE_PRIOR] * linear_inputs(columns))
        self.cusum.widen(len(self.linear.prior) - LINEAR_OWN)

    def reset(self) -> None:
        """Drop the forecasts that await their values, and the recent past."""
        self.unit[:] = self.guesses[:] = self.mixed[:] = self.lift[:] = self.analogues.trail[:] = 0
        self.analogues.lags = self.ticks = 0
        self.network.learner.clear()

    def is_sound(self) -> bool:
        return 0 <= self.slot < len(self.unit)


def linear_inputs(columns: Sequence[Column]) -> int:
    """A number enters the linear model by its level and its change, and a category by its flag."""
    return sum(2 if category is None else 1 for _, category in columns)


@kernel
def slot_before(slot: int, ticks: int, slots: int) -> int:
    return slot - ticks if slot >= ticks else slot - ticks + slots


@kernel
def boldest_guess(experts: Experts) -> Any:
    """The largest raw change that any view of the analogues foresees for the next tick."""
    boldest = 0.0
    for view in range(len(experts.analogues.paths)):
        boldest = max(boldest, abs(experts.guesses[experts.slot, 0, ANALOGUES + 2 * view]))
    return experts.unit[experts.slot] * boldest


@subroutine
def learn(experts: Experts, change: Any, trusted: Any) -> None:
    """Judge each forecast that this raw change completes. One that is not `trusted` teaches nothing."""
    horizon, latest = len(experts.unit), experts.slot
    if experts.unit[latest] == 0:
        return
    for step in range(horizon):
        slot = slot_before(latest, step, horizon)
        experts.travelled[slot] += change
        if trusted and experts.unit[slot] > 0:
            target = clamp(experts.travelled[slot] / experts.unit[slot], -FARTHEST, FARTHEST)
            if step == 0 and len(experts.cusum.too_low):
                error = target - estimate(experts.linear, 0, slot)
                watch(experts.cusum, experts.linear, slot, error, experts.linear.noise[0])
            fit(experts.linear, step, slot, target)
            fit(experts.head, step, slot, target)
            mixed = experts.mixed[slot, step]
            if mixed != target:
                update_mixture(
                    experts.mixture, step, experts.guesses[slot, step], mixed, 1.0 if mixed > target else -1.0
                )
    if not trusted:
        skip_slot(experts.linear, latest)
        skip_slot(experts.head, latest)
    if experts.uses_network:
        guess = experts.guesses[latest, 0, NETWORK]
        # Magnified tenfold, the error is nearly always where Huber's loss is the absolute one.
        error = clamp(10 * (change / experts.unit[latest] - guess), -1.0, 1.0)
        recurrent.learn(experts.network, guess + error if trusted else math.nan)


@subroutine
def look_ahead(experts: Experts, change: Any, unit: Any, steady_unit: Any, scaler: FeatureScaler) -> None:
    """Move on by a raw change, and fill the next slot with forecasts in this unit."""
    horizon, analogues, before = len(experts.unit), experts.analogues, experts.slot
    rescale = min(experts.unit[before] / unit, FARTHEST)
    moved = clamp(change / unit, -FARTHEST, FARTHEST)
    miss = moved - rescale * experts.guesses[before, 0, LINEAR]
    slot = experts.slot = slot_before(before, horizon - 1, horizon)
    experts.unit[slot], experts.travelled[slot] = unit, 0.0
    experts.ticks += 1
    extend(analogues, moved, rescale)
    if experts.uses_analogues:
        for view in range(len(analogues.paths)):
            consult(analogues, view)
    guesses = experts.guesses[slot]
    _gather_signals(experts, moved, rescale)
    _gather_features(experts.linear.inputs[slot, LINEAR_OWN:], scaler, min(steady_unit / unit, OUTLIER_RATIO))
    for step in range(horizon):
        guesses[step, LINEAR] = _bounded(estimate(experts.linear, step, slot), step) * experts.uses_linear
    if experts.uses_network:
        _run_network(experts, miss * experts.uses_linear, scaler)
    experts.head.inputs[slot, HEAD_OWN] = clamp(guesses[0, LINEAR], -OUTLIER_RATIO, OUTLIER_RATIO)
    for step in range(horizon):
        guesses[step, HEAD] = _bounded(estimate(experts.head, step, slot), step)
        guesses[step, NETWORK] = experts.head.inputs[slot, HEAD_OWN + 1]
        for view in range(len(analogues.paths)):
            path = analogues.paths[view]
            guesses[step, ANALOGUES + 2 * view] = _bounded(path[step + 1] - path[0], step)
            guesses[step, ANALOGUES + 2 * view + 1] = _bounded(path[step + 1], step)
        experts.mixed[slot, step] = mix(experts.mixture, step, guesses[step])


@kernel
def _bounded(guess: Any, step: int) -> Any:
    return clamp(guess, -LARGEST_GUESS * (step + 1), LARGEST_GUESS * (step + 1))


@kernel
def _gather_signals(experts: Experts, moved: Any, rescale: Any) -> None:
    x, paths = experts.linear.inputs[experts.slot], experts.analogues.paths
    for view in range(len(paths)):
        x[2 * view], x[2 * view + 1] = paths[view, 1] - paths[view, 0], paths[view, 0]
    for k in range(len(experts.lift)):
        lift = clamp(experts.lift[k] * rescale + moved, -FARTHEST, FARTHEST)
        experts.lift[k] = lift = lift * (1 - averaging_rate(experts.ticks + 1, LEVEL_SPANS[k]))
        swing = min(experts.swing[k] * rescale, FARTHEST)
        experts.swing[k] = swing = swing + averaging_rate(experts.ticks, LEVEL_SPANS[0]) * (abs(lift) - swing)
        x[2 * len(paths) + k] = normalized(lift, swing)
    x[SIGNALS] = 1.0
    for ago in range(LINEAR_LAGS):
        x[SIGNALS + 1 + ago] = past_change(experts.analogues, ago)
    for k in range(LINEAR_OWN):
        x[k] = clamp(x[k], -OUTLIER_RATIO, OUTLIER_RATIO)
    for k in range(HEAD_OWN):
        experts.head.inputs[experts.slot, k] = x[k]


@kernel
def _gather_features(x: Any, scaler: FeatureScaler, steadiness: Any) -> None:
    """A feature's effect is fixed in raw terms, so its size in units moves against the unit."""
    k = 0
    for column in range(len(scaler.scaled)):
        x[k] = steadiness * scaler.scaled[column]
        k += 1
        if not scaler.is_category[column]:
            x[k] = steadiness * scaler.scaled_step[column]
            k += 1


@kernel
def _run_network(experts: Experts, miss: Any, scaler: FeatureScaler) -> None:
    network, x, head = experts.network, experts.linear.inputs[experts.slot], experts.head.inputs[experts.slot]
    for k in range(SIGNALS):
        network.inputs[k] = x[k]
    network.inputs[SIGNALS] = 2 * x[SIGNALS + 1]
    network.inputs[SIGNALS + 1] = experts.guesses[experts.slot, 0, LINEAR]
    network.inputs[SIGNALS + 2] = miss
    for k in range(NETWORK_OWN):
        network.inputs[k] = clamp(network.inputs[k], -LARGEST_INPUT, LARGEST_INPUT)
    recurrent.set_features(network, NETWORK_OWN, scaler)
    recurrent.predict(network)
    head[HEAD_OWN + 1] = recurrent.outputs(network)[0]
    for k in range(UNITS):
        head[HEAD_OWN + 2 + k] = recurrent.hidden(network)[k]
