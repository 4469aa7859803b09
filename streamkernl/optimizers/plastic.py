"""How `Plastic` tells a stream that has changed from one that has been learned.

    unexplained = recent squared error / recent variance of the targets, at most 1
    surprise    = unexplained - its usual level - MARGIN, at least 0

Both are ratios, so they mean the same for every loss and every scale of the targets. It also follows the
inputs' typical energy, |x|^2: the steps of their weights add up in each weighted sum, in proportion to |x|.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamkernl.jit import (
    Real,
    Record,
    Setting,
    Vector,
    as_index,
    clamp,
    exp,
    kernel,
    lanes,
    log,
    sqrt,
    stored,
    total,
    where,
    zeros,
)

SLOWEST = 0.05  # the share of the rate that is left when all is explained
MARGIN = 0.03  # a rise smaller than this is taken for noise
USUAL_SPANS = 16  # "usual" looks this many times further back than "recent"
CENTRE_LABELS = 200  # the targets' variance is taken about their mean over so many labels
OUTLIER = 10.0  # one label counts for at most this many times the variance
QUIET = 1e-2  # below this share of their usual variance, targets are too quiet to measure an error by
SILENT = 1e-8  # below this share, they say nothing about what is usual
FAINTEST = 1e-4  # the least that an update counts
FULL_STEP_ENERGY = 16.0  # inputs with more than this make their weights take smaller steps
TINY, HUGE = 1e-20, 1e12


class Pace(Record):
    span: Setting  # the updates that count as recent
    centre: Vector = stored("centre")  # [output]: the targets' running mean
    centre_weight: Real = stored("centre_weight")  # labels so far, up to CENTRE_LABELS
    bound: Real = stored("bound")  # on one error or deviation
    labels: Real = stored("labels")  # since the last update, as are the two sums
    error_sum: Real = stored("error_sum")
    variance_sum: Real = stored("variance_sum")
    age: Real = stored("age")  # updates so far, up to the usual span
    error: Real = stored("error")
    variance: Real = stored("variance")
    usual_variance: Real = stored("usual_variance")
    usual_unexplained: Real = stored("usual_unexplained")
    input_energy: Real = stored("input_energy")  # at the first label since the last update
    usual_log_energy: Real = stored("usual_log_energy")  # a logarithm, so that a wild input hardly moves it

    def __init__(self, real: DTypeLike, outputs: int, span: float) -> None:
        super().__init__(real, span=span, centre=zeros(real, outputs), bound=HUGE)

    def is_sound(self) -> bool:
        reals = [getattr(self, name) for name, field in self.FIELDS.items() if field.kind == "real"]
        return bool(np.isfinite([*reals, *self.centre]).all())


@kernel
def note_input(pace: Pace, seen: Any, bias_column: int) -> None:
    energy = 0.0
    for k in lanes(len(seen)):
        x = where(k < bias_column + 1, 0.0, where(k < len(seen), clamp(seen[k], -HUGE, HUGE), 0.0))
        energy += x * x
    pace.input_energy = total(energy)


@kernel
def input_share(pace: Pace) -> Any:
    """The share of the step that the inputs' weights take."""
    return min(sqrt(FULL_STEP_ENERGY * exp(-pace.usual_log_energy)), 1.0)


@kernel
def note_label(pace: Pace, prediction: Any, target: Any, is_class: Any) -> None:
    """Take in a tick that has a label. A class counts as its one-hot row."""
    outputs, error, variance, bound = len(prediction), 0.0, 0.0, pace.bound
    answer = as_index(target[0], outputs)
    pace.centre_weight = min(pace.centre_weight + 1, CENTRE_LABELS)
    pull = 1 / pace.centre_weight
    for j in lanes(outputs):
        truth = where(j == answer, 1.0, 0 * prediction[j]) if is_class else target[j]
        known = (j < outputs) & (truth == truth)
        miss = where(known, clamp(prediction[j] - truth, -bound, bound), 0.0)
        deviation = where(known, clamp(truth - pace.centre[j], -bound, bound), 0.0)
        pace.centre[j] += pull * deviation
        error += miss * miss
        variance += deviation * deviation
    pace.error_sum += total(error)
    pace.variance_sum += total(variance)
    pace.labels += 1


@kernel
def take_stock(pace: Pace) -> tuple[Any, Any, Any]:
    """Once an update. Returns the share of the rate to use, the surprise, and how much the update counts.

    A silent update hardly counts. Otherwise Adam's mean square would fade, and its first steps afterwards be huge.
    """
    pace.age = min(pace.age + 1, USUAL_SPANS * pace.span)
    slow = 1 / pace.age
    fast, each_label = max(slow, 1 / pace.span), 1 / max(pace.labels, 1.0)
    pace.error += fast * (each_label * pace.error_sum - pace.error)
    pace.variance += fast * (each_label * pace.variance_sum - pace.variance)
    pace.labels = pace.error_sum = pace.variance_sum = 0.0
    variance = pace.variance + TINY
    pace.bound = min(sqrt(OUTLIER * max(variance, pace.usual_variance)), HUGE)
    # On targets that fall silent, Adam would take full steps after ever smaller errors, and wander off what it knew.
    yardstick = max(variance, QUIET * pace.usual_variance)
    unexplained = min((pace.error + TINY) / yardstick, 1.0)
    if variance > SILENT * pace.usual_variance:
        pace.usual_unexplained += slow * (unexplained - pace.usual_unexplained)
        pace.usual_variance += slow * (variance - pace.usual_variance)
        pace.usual_log_energy += slow * (log(1 + pace.input_energy) - pace.usual_log_energy)
    liveliness = min(variance / pace.usual_variance, 1.0)
    share = max(sqrt(unexplained), SLOWEST * variance / yardstick)
    surprise = liveliness * max(unexplained - pace.usual_unexplained - MARGIN, 0.0)
    return share, surprise, max(max(variance / yardstick, unexplained), FAINTEST)
