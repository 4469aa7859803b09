"""One tick of a predictor: three models of the target, and their mixture.

    linear    a regression on the scaled features
    network   an LSTM on them, which also has_memory earlier rows
    head      a regression on the features, on fixed random features of them, and on the network's hidden state

For classes the regressions are logistic. They take Newton steps with one curvature for all classes, so a
class that comes late costs nothing until it does. For numbers, all three see the target less the `Effects` of
rare features.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamkernl.cells import LSTM
from streamkernl.engine.config import Config
from streamkernl.engine.lookahead import Lookahead
from streamkernl.jit import (
    Matrix,
    Real,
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
)
from streamkernl.models.blocks import recurrent
from streamkernl.models.blocks.columns import OTHER, Column
from streamkernl.models.blocks.mixture import Mixture, mix, update_mixture
from streamkernl.models.blocks.recurrent import Recurrent
from streamkernl.models.blocks.regression import Regression, estimate, fit, update_covariance, update_weights
from streamkernl.models.blocks.running_scale import widened
from streamkernl.models.blocks.scaler import FeatureScaler, normalized, scale_of, scale_row, update_scaler
from streamkernl.models.predictor.effects import Effects, learn_effects, total_effect
from streamkernl.optimizers import Plastic
from streamkernl.rules import TracedBPTT

# What `run_ticks` can do. The last two leave their state in `borrowed`, and RESUME also starts from there.
LEARN, PREDICT, PREDICT_ONWARD, PREDICT_AND_KEEP, RESUME = range(5)
HEAD, LINEAR, NETWORK = range(3)
NETWORK_INPUTS = 48
RANDOM_FEATURES = 32
LEAST_CURVATURE = 0.02
LEAST_PROBABILITY = 1e-6
UNSEEN = -40.0  # the network's logit for a class that has not come, so that it wastes no learning on it
PRIOR = 1.0  # the variance of a regression weight at the start
INPUT_GAIN = 4.0  # the default initialisation assumes that no input is always zero


class PredictorState(Record):
    t: int = stored("t")
    classifies: Size
    has_memory: Size  # 0 leaves the network out
    outputs: Size  # the classes so far, or 1
    scaler: FeatureScaler = stored("scaler")
    target_scaler: FeatureScaler = stored("target")
    linear: Regression = stored("linear")
    network: Recurrent = stored("network")
    head: Regression = stored("head")
    mixture: Mixture = stored("mixture")
    # [input and then bias, random feature]: these fit a curve in hundreds of rows, where the network takes thousands
    projection: Matrix = stored("bends")
    predictions: Scratch[Matrix]  # [output, expert]
    remainder: Scratch[Vector]  # the target less the effects, as a row for its scaler
    effects: Effects = stored("effects", since=2)
    onward: Scratch[Lookahead]  # follows the rows that are predicted onward; `network` saves its state
    borrowed: Scratch[Lookahead]  # holds a state that the caller keeps
    outstanding: int = stored("outstanding", since=2)  # rows that were predicted onward and are not yet learned
    is_ahead: int = stored("is_ahead", since=2)  # whether `onward` is past the last row that was learned
    onward_row: Vector = stored("front_row", since=2)  # the cells of the row that was last predicted onward

    def __init__(self, classes: int, units: int, seed: int) -> None:
        """`classes` is the most that may come, or 0 for regression."""
        outputs, loss = max(classes, 1), "cross_entropy" if classes else "huber"
        cell, optimizer = LSTM(units, memory=4), Plastic(0.02, momentum=0.8, weight_decay=0.002, renewal=0.2, span=128)
        config = Config((cell,), NETWORK_INPUTS, outputs, TracedBPTT(4), optimizer, loss, "float32", seed, False)
        network = Recurrent(config)
        super().__init__(
            np.float64,
            classifies=classes > 0,
            has_memory=True,
            outputs=classes == 0,
            scaler=FeatureScaler(),
            target_scaler=FeatureScaler(),
            linear=Regression([PRIOR], drift=1e-6, huber_delta=1, outputs=outputs),
            network=network,
            head=Regression(
                [2 * PRIOR] * (RANDOM_FEATURES + units) + [PRIOR], drift=2e-4, huber_delta=1, outputs=outputs
            ),
            mixture=Mixture(1, 3),
            projection=zeros(np.float64, NETWORK_INPUTS + 1, RANDOM_FEATURES),
            predictions=zeros(np.float64, outputs, 3),
            remainder=zeros(np.float64, 1),
            effects=Effects(),
            onward=network.saved_lookahead(),
            borrowed=network.new_lookahead(),
            onward_row=zeros(np.float64, 0),
        )
        self.target_scaler.widen([0], [False])
        self.projection[:] = 2 * np.random.default_rng([seed, 1]).standard_normal(self.projection.shape)
        network.set_output_bias(slice(None), UNSEEN * self.classifies)
        network.scale_input_weights(INPUT_GAIN)

    def open_classes(self, count: int) -> None:
        """Start predicting the first `count` classes."""
        self.network.set_output_bias(slice(self.outputs, count), 0.0)
        self.outputs = count

    def widen(self, columns: Sequence[Column]) -> None:
        for regression in (self.linear, self.head):
            regression.add_inputs([PRIOR] * len(columns))
        before, width = len(self.onward_row), len(self.scaler.source)
        self.effects.widen(width)
        self.onward_row = widened(self.onward_row, width)
        self.onward_row[before:] = math.nan

    def upgrade(self) -> None:
        """Format 1 did not count the outstanding rows. Two are enough while each prediction is followed by a label."""
        if self.onward.state.any():
            self.is_ahead, self.outstanding = 1, 2


class PredictorBuffers(Record):
    """The caller's arrays, which have no padding."""

    features: Matrix  # [tick, cell]
    targets: Vector  # [tick]: a number, the index of a class, or NaN
    results: Matrix  # [tick, output]: the prediction, or each class's probability


@kernel
def _run_network(model: PredictorState, action: int) -> None:
    if action == PREDICT_ONWARD:
        recurrent.predict_ahead(model.network, model.onward, model.is_ahead)
    elif action >= PREDICT_AND_KEEP:
        recurrent.predict_ahead(model.network, model.borrowed, 1 if action == RESUME else 0)
    else:
        recurrent.predict(model.network)


@kernel
def _count_prediction(model: PredictorState, row: Vector) -> None:
    model.outstanding += 1
    model.is_ahead = 1
    for cell in range(len(row)):
        model.onward_row[cell] = math.nan if row[cell] == OTHER else row[cell]  # a new category has no code yet


@kernel
def _count_label(model: PredictorState, row: Vector) -> None:
    """The labels have caught up at the last row that was predicted onward, or once they outnumber such rows.

    The count alone would mislead where some labels were already late before the first onward prediction.
    """
    differs = False
    if model.outstanding == 1:
        for cell in range(len(row)):
            differs = differs or abs(row[cell] - model.onward_row[cell]) > 0
    model.is_ahead = 1 if model.outstanding > 1 or differs else 0
    model.outstanding = max(model.outstanding - 1, 0)


@kernel
def run_experts(model: PredictorState, row: Vector, action: int) -> None:
    """Fill `predictions`: in the target's standardized units, or as probabilities."""
    network, scaler, predictions = model.network, model.scaler, model.predictions
    scale_row(scaler, row)
    recurrent.set_features(network, 0, scaler)
    if model.has_memory:
        _run_network(model, action)
    linear, head, state = model.linear.inputs[0], model.head.inputs[0], recurrent.hidden(network)
    used, active = min(len(scaler.scaled), NETWORK_INPUTS), 0.0
    for column in range(len(scaler.scaled)):
        active += min(scaler.count[column], 1.0)
    for j in lanes(RANDOM_FEATURES):
        projected = 0.0
        for k in range(used):
            projected += model.projection[k, j] * network.inputs[k]
        head[j] = tanh(projected / sqrt(max(active, 1.0)) + model.projection[NETWORK_INPUTS, j])
    for k in range(len(state)):
        head[RANDOM_FEATURES + k] = state[k]
    shared = head[RANDOM_FEATURES + len(state) :]
    linear[0] = shared[0] = 1.0
    for k in range(len(scaler.scaled)):
        linear[1 + k] = shared[1 + k] = scaler.scaled[k]
    for output in range(model.outputs):
        predictions[output, HEAD] = estimate(model.head, output, 0)
        predictions[output, LINEAR] = estimate(model.linear, output, 0)
        predictions[output, NETWORK] = recurrent.outputs(network)[output] if model.has_memory else 0.0
    if model.classifies:
        for expert in range(predictions.shape[1]):
            _to_probabilities(predictions[: model.outputs], expert, expert != NETWORK)


@subroutine
def _to_probabilities(predictions: Matrix, expert: int, are_logits: bool) -> None:
    """Normalize an expert's outputs over the classes so far, by a softmax if they are logits."""
    top, mass = -math.inf, 0.0
    for output in range(len(predictions)):
        top = max(top, predictions[output, expert])
    for output in range(len(predictions)):
        probability = exp(predictions[output, expert] - top) if are_logits else predictions[output, expert]
        predictions[output, expert] = probability + LEAST_PROBABILITY
        mass += predictions[output, expert]
    for output in range(len(predictions)):
        predictions[output, expert] /= mass


@kernel
def learn_number(model: PredictorState, remainder: Real) -> Real:
    """Learn the target less the effects, and return it standardized, for the network."""
    scale = scale_of(model.target_scaler, 0)
    target = normalized(remainder - model.target_scaler.center[0], scale)
    model.remainder[0] = remainder
    update_scaler(model.target_scaler, model.remainder)
    if scale == 0:
        return math.nan
    mixed, noise = mix(model.mixture, 0, model.predictions[0]), model.head.noise[0]
    update_mixture(model.mixture, 0, model.predictions[0], mixed, clamp(mixed - target, -noise, noise))
    fit(model.linear, 0, 0, target)
    fit(model.head, 0, 0, target)
    return target


@kernel
def learn_class(model: PredictorState, label: int) -> None:
    probabilities = model.predictions[label]
    mixed = mix(model.mixture, 0, probabilities)
    update_mixture(model.mixture, 0, probabilities, mixed, -1 / max(mixed, 0.01))
    _newton_step(model.linear, model.predictions[: model.outputs], LINEAR, label)
    _newton_step(model.head, model.predictions[: model.outputs], HEAD, label)


@subroutine
def _newton_step(regression: Regression, probabilities: Matrix, expert: int, label: int) -> None:
    variance = 1 / max(0.5 * (1 - probabilities[label, expert]), LEAST_CURVATURE)
    update_covariance(regression, 0, variance)
    for output in range(len(probabilities)):
        residual = (1.0 if output == label else 0.0) - probabilities[output, expert]
        update_weights(regression, output, 0, variance * residual)


def run_ticks(model: PredictorState, buffers: PredictorBuffers, action: int, ticks: int) -> int:
    """Predict `ticks` rows, and learn each after it is predicted if the action is LEARN."""
    mode = flush_denormals()
    for tick in range(ticks):
        row = buffers.features[tick]
        run_experts(model, row, action)
        effect = 0.0 if model.classifies else total_effect(model.effects, model.scaler, row)
        for output in range(model.outputs):
            mixed = mix(model.mixture, 0, model.predictions[output])
            if not model.classifies:
                mixed = model.target_scaler.center[0] + scale_of(model.target_scaler, 0) * mixed + effect
            buffers.results[tick, output] = mixed
        if action == PREDICT_ONWARD:
            _count_prediction(model, row)
        if action == LEARN:
            target = buffers.targets[tick]
            if target == target and not model.classifies:
                residual = target - buffers.results[tick, 0]
                learn_effects(model.effects, model.scaler, row, residual, scale_of(model.target_scaler, 0))
                target = learn_number(model, target - effect)
            elif target == target and target < model.outputs:
                learn_class(model, int(target))
            elif model.classifies:
                target = math.nan  # a class is opened after its first row
            if model.has_memory:
                recurrent.learn(model.network, target)
            update_scaler(model.scaler, row)
            _count_label(model, row)
            model.t += 1
    restore_denormals(mode)
    return 0
