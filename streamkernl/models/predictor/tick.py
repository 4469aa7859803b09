"""One tick of a predictor: three models of the target, and their mixture.

    linear    a regression on the scaled features
    network   an LSTM on them, which also remembers earlier rows
    head      a regression on the features, on fixed random bends of them, and on the network's state

For classes the regressions are logistic. They take Newton steps with one curvature for all classes, so a
class that comes late costs nothing until it does. For numbers, all three see the target less the `Effects` of
rare features.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamkernl.cells import LSTM
from streamkernl.engine.config import Config
from streamkernl.jit import (
    Matrix,
    Record,
    Scratch,
    Size,
    Vector,
    clamp,
    exp,
    flush_denormals,
    kernel,
    lanes,
    restore_denormals,
    sqrt,
    stored,
    subroutine,
    tanh,
    zeros,
)  # fmt: skip
from streamkernl.models.blocks import recurrent
from streamkernl.models.blocks.columns import OTHER, Column
from streamkernl.models.blocks.gauge import widened
from streamkernl.models.blocks.mixture import Mixture, mix, reweigh
from streamkernl.models.blocks.recurrent import Recurrent
from streamkernl.models.blocks.regression import Regression, absorb, correct, estimate, fit
from streamkernl.models.blocks.scaler import Scaler, adapt, in_units, read, scale_of
from streamkernl.models.predictor.effects import Effects, learn_effects, total_effect
from streamkernl.optimizers import Plastic
from streamkernl.rules import TracedBPTT

# What `serve` can do. The last two leave their state in `network.borrowed`, and RESUME also starts from there.
LEARN, PREDICT, PREDICT_ONWARD, PREDICT_AND_KEEP, RESUME = range(5)
HEAD, LINEAR, NETWORK = range(3)
NETWORK_INPUTS = 48
BENDS = 32
LEAST_CURVATURE = 0.02
LEAST_CHANCE = 1e-6
UNSEEN = -40.0  # the network's logit for a class that has not come, so that it wastes no learning on it
PRIOR = 1.0
INPUT_GAIN = 4.0  # the usual initial weights expect every input to be in use


class Core(Record):
    t: int = stored("t")
    classifies: Size
    remembers: Size  # 0 leaves the network out
    outputs: Size  # the classes so far, or 1
    scaler: Scaler = stored("scaler")
    target: Scaler = stored("target")
    linear: Regression = stored("linear")
    network: Recurrent = stored("network")
    head: Regression = stored("head")
    mixture: Mixture = stored("mixture")
    # [input and then 1, bend]: they fit a curve in hundreds of rows, where the network takes thousands
    bends: Matrix = stored("bends")
    guesses: Scratch[Matrix]  # [output, expert]
    remainder: Scratch[Vector]  # the row that `target` reads
    effects: Effects = stored("effects", since=2)
    outstanding: int = stored("outstanding", since=2)  # rows that were predicted onward and are not yet learned
    is_ahead: int = stored("is_ahead", since=2)  # whether `network.front` is past the last row that was learned
    front_row: Vector = stored("front_row", since=2)  # the cells of the row that was last predicted onward

    def __init__(self, classes: int, units: int, seed: int) -> None:
        """`classes` is the most that may come, or 0 for regression."""
        outputs, loss = max(classes, 1), "cross_entropy" if classes else "huber"
        cell, optimizer = LSTM(units, memory=4), Plastic(0.02, momentum=0.8, weight_decay=0.002, renewal=0.2, span=128)
        config = Config((cell,), NETWORK_INPUTS, outputs, TracedBPTT(4), optimizer, loss, "float32", seed, False)
        super().__init__(
            np.float64,
            classifies=classes > 0,
            remembers=True,
            outputs=classes == 0,
            scaler=Scaler(),
            target=Scaler(),
            linear=Regression([PRIOR], drift=1e-6, knee=1, outputs=outputs),
            network=Recurrent(config),
            head=Regression([2 * PRIOR] * (BENDS + units) + [PRIOR], drift=2e-4, knee=1, outputs=outputs),
            mixture=Mixture(1, 3),
            bends=zeros(np.float64, NETWORK_INPUTS + 1, BENDS),
            guesses=zeros(np.float64, outputs, 3),
            remainder=zeros(np.float64, 1),
            effects=Effects(),
            front_row=zeros(np.float64, 0),
        )
        self.target.widen([0], [False])
        self.bends[:] = 2 * np.random.default_rng([seed, 1]).standard_normal(self.bends.shape)
        network = self.network.learner.network
        network.readout.bias.value[...] = UNSEEN * self.classifies
        network.layers[0].blocks[0].weights.value[:, :, units + 1 :].memory[...] *= INPUT_GAIN

    def open_classes(self, count: int) -> None:
        for output in range(self.outputs, count):
            self.network.learner.network.readout.bias.value[0, output, 0] = 0
        self.outputs = count

    def widen(self, columns: Sequence[Column]) -> None:
        for regression in (self.linear, self.head):
            regression.add_inputs([PRIOR] * len(columns))
        before, width = len(self.front_row), len(self.scaler.source)
        self.effects.widen(width)
        self.front_row = widened(self.front_row, width)
        self.front_row[before:] = math.nan

    def upgrade(self) -> None:
        """Format 1 did not count the outstanding rows. Two are enough to go on, with a label for each question."""
        if self.network.front.any():
            self.is_ahead, self.outstanding = 1, 2


class Sheet(Record):
    """The caller's arrays, which have no padding."""

    features: Matrix  # [tick, cell]
    targets: Vector  # [tick]: a number, the index of a class, or NaN
    results: Matrix  # [tick, output]: the prediction, or each class's probability


@kernel
def _run_network(core: Core, action: int) -> None:
    network = core.network
    state = network.front if action == PREDICT_ONWARD else network.borrowed
    if action == RESUME or (action == PREDICT_ONWARD and core.is_ahead):
        recurrent.predict_from(network, state)
    else:
        recurrent.predict(network)
    if action >= PREDICT_ONWARD:
        recurrent.keep_state(network, state)


@kernel
def _note_question(core: Core, row: Any) -> None:
    core.outstanding += 1
    core.is_ahead = 1
    for cell in range(len(row)):
        core.front_row[cell] = math.nan if row[cell] == OTHER else row[cell]  # a new category has no code yet


@kernel
def _note_label(core: Core, row: Any) -> None:
    """The labels have caught up at the last row that was asked about, or once they outnumber the questions.

    The count alone would mislead where some labels were already late before the first onward question.
    """
    differs = False
    if core.outstanding == 1:
        for cell in range(len(row)):
            differs = differs or abs(row[cell] - core.front_row[cell]) > 0
    core.is_ahead = 1 if core.outstanding > 1 or differs else 0
    core.outstanding = max(core.outstanding - 1, 0)


@kernel
def guess(core: Core, row: Any, action: int) -> None:
    network, scaler, guesses = core.network, core.scaler, core.guesses
    read(scaler, row)
    recurrent.show_features(network, 0, scaler)
    if core.remembers:
        _run_network(core, action)
    linear, head, state = core.linear.inputs[0], core.head.inputs[0], recurrent.hidden(network)
    used, seen = min(len(scaler.level), NETWORK_INPUTS), 0.0
    for column in range(len(scaler.level)):
        seen += min(scaler.count[column], 1.0)
    for j in lanes(BENDS):
        tilt = 0.0
        for k in range(used):
            tilt += core.bends[k, j] * network.inputs[k]
        head[j] = tanh(tilt / sqrt(max(seen, 1.0)) + core.bends[NETWORK_INPUTS, j])
    for k in range(len(state)):
        head[BENDS + k] = state[k]
    shared = head[BENDS + len(state) :]
    linear[0] = shared[0] = 1.0
    for k in range(len(scaler.level)):
        linear[1 + k] = shared[1 + k] = scaler.level[k]
    for output in range(core.outputs):
        guesses[output, HEAD] = estimate(core.head, output, 0)
        guesses[output, LINEAR] = estimate(core.linear, output, 0)
        guesses[output, NETWORK] = recurrent.outputs(network)[output] if core.remembers else 0.0
    if core.classifies:
        for expert in range(guesses.shape[1]):
            _to_chances(guesses[: core.outputs], expert, expert != NETWORK)


@subroutine
def _to_chances(guesses: Any, expert: int, are_logits: Any) -> None:
    """Make an expert's guesses add up to one over the classes so far."""
    top, mass = -math.inf, 0.0
    for output in range(len(guesses)):
        top = max(top, guesses[output, expert])
    for output in range(len(guesses)):
        chance = exp(guesses[output, expert] - top) if are_logits else guesses[output, expert]
        guesses[output, expert] = chance + LEAST_CHANCE
        mass += guesses[output, expert]
    for output in range(len(guesses)):
        guesses[output, expert] /= mass


@kernel
def learn_number(core: Core, remainder: Any) -> Any:
    """Learn the target less the effects, and return it as the network should see it."""
    scale = scale_of(core.target, 0)
    target = in_units(remainder - core.target.center[0], scale)
    core.remainder[0] = remainder
    adapt(core.target, core.remainder)
    if scale == 0:
        return math.nan
    mixed = mix(core.mixture, 0, core.guesses[0])
    reweigh(core.mixture, 0, core.guesses[0], mixed, clamp(mixed - target, -core.head.noise[0], core.head.noise[0]))
    fit(core.linear, 0, 0, target)
    fit(core.head, 0, 0, target)
    return target


@kernel
def learn_class(core: Core, answer: int) -> None:
    chances = core.guesses[answer]
    mixed = mix(core.mixture, 0, chances)
    reweigh(core.mixture, 0, chances, mixed, -1 / max(mixed, 0.01))
    _newton_step(core.linear, core.guesses[: core.outputs], LINEAR, answer)
    _newton_step(core.head, core.guesses[: core.outputs], HEAD, answer)


@subroutine
def _newton_step(regression: Regression, chances: Any, expert: int, answer: int) -> None:
    doubt = 1 - chances[answer, expert]
    variance = 1 / max(0.5 * doubt, LEAST_CURVATURE)
    absorb(regression, 0, variance)
    for output in range(len(chances)):
        correct(regression, output, 0, variance * ((1.0 if output == answer else 0.0) - chances[output, expert]))


def serve(core: Core, sheet: Sheet, action: int, ticks: int) -> int:
    """Predict so many rows, and learn each after it is predicted if the action is LEARN."""
    mode = flush_denormals()
    for tick in range(ticks):
        row = sheet.features[tick]
        guess(core, row, action)
        effect = 0.0 if core.classifies else total_effect(core.effects, core.scaler, row)
        for output in range(core.outputs):
            mixed = mix(core.mixture, 0, core.guesses[output])
            if not core.classifies:
                mixed = core.target.center[0] + scale_of(core.target, 0) * mixed + effect
            sheet.results[tick, output] = mixed
        if action == PREDICT_ONWARD:
            _note_question(core, row)
        if action == LEARN:
            target = sheet.targets[tick]
            if target == target and not core.classifies:
                residual = target - sheet.results[tick, 0]
                learn_effects(core.effects, core.scaler, row, residual, scale_of(core.target, 0))
                target = learn_number(core, target - effect)
            elif target == target and target < core.outputs:
                learn_class(core, int(target))
            elif core.classifies:
                target = math.nan  # a class is opened after its first row
            if core.remembers:
                recurrent.learn(core.network, target)
            adapt(core.scaler, row)
            _note_label(core, row)
            core.t += 1
    restore_denormals(mode)
    return 0
