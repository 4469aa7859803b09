"""A rule's gradient, and how near it is to the exact one. Measuring changes nothing in the learner."""

import dataclasses
import math
from typing import Any

import numpy as np

from streamkernl import inspection, units
from streamkernl.engine.batch import Batcher, Worker
from streamkernl.engine.machine import Machine
from streamkernl.engine.online import DIVERGED
from streamkernl.engine.threads import thread_count
from streamkernl.jit import Panels, next_key
from streamkernl.learner import ADVICE, DivergenceError, OnlineLearner
from streamkernl.network.rescaling import SMALLEST_SCALE
from streamkernl.rules import TBPTT


def gradient(learner: OnlineLearner, X: Any, Y: Any, *, exact: bool = False) -> dict[str, np.ndarray]:
    """The gradient of the summed losses as the learner's rule sees it, or else the `exact` one, by weight name.

    X and Y are as for `run`, or as for `learn_batch` if X has its axis of episodes. Either way they start
    from a cleared state, and the weights, beta and gamma stand still. Losses and weights are in the caller's units.
    """
    shape = np.shape(X)
    batched = len(shape) == 3 or (len(shape) == 2 and learner.settings.input_width == 1 != shape[1])
    with learner._lock:
        feed = learner._checked_batch(X, Y) if batched else learner._checked_feed(X, Y)
        machine = _with_full_bptt(learner._machine, feed.inputs.shape[1]) if exact else learner._machine
        parameters = machine.network.descent.parameters
        # The loss is divided by about its own size meanwhile, so that large units cannot overflow.
        scale = float(machine.standardizer.targets.scale.max())
        size = max(scale * (min(scale, 1) if learner.settings.loss == "huber" else scale), SMALLEST_SCALE)
        size = 2.0 ** min(round(math.log2(size)), 100)
        if batched:
            sums = Batcher(machine, 1 / size).gradients(feed, thread_count())
        else:
            worker, ticks = Worker(machine, None, 1 / size), machine.blueprint.rule.ticks_an_update()
            diverged = worker.run_stream(feed, next_key(machine.key, machine.t)) == DIVERGED
            sums = None if diverged else [ticks * panels.memory for panels in worker.sums]
        if sums is None:
            raise DivergenceError(f"these rows overflowed. {ADVICE}")
        found = dict(zip(parameters, sums, strict=False))
        named = inspection.named(machine.network, lambda own: Panels(found[own], own.value.shape[1]))
        raw = units.raw_gradient(machine.standardizer, named)
        return {name: (size * array).astype(machine.real) for name, array in raw.items()}


def gradient_cosine(learner: OnlineLearner, X: Any, Y: Any) -> float:
    """The cosine between the rule's `gradient` and the exact one; NaN if either is zero.

    It leaves out the readout, which every rule gets exactly.
    """
    pair = (gradient(learner, X, Y, exact=exact) for exact in (False, True))
    ours, true = (
        np.concatenate([array.ravel() for name, array in named.items() if name.startswith("layer")], dtype=float)
        for named in pair
    )
    lengths = np.linalg.norm(ours) * np.linalg.norm(true)
    return float(ours @ true / lengths) if lengths else float("nan")


def _with_full_bptt(machine: Machine, ticks: int) -> Machine:
    twin = Machine(dataclasses.replace(machine.blueprint, rule=TBPTT(max(ticks, 1))))
    for mine, theirs in zip(twin.network.descent.parameters, machine.network.descent.parameters, strict=True):
        mine.value = theirs.value
    twin.standardizer = machine.standardizer
    return twin
