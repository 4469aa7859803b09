"""What a learner uses when it is not told. docs/results.md has the evidence."""

from collections.abc import Sequence

from streamkernl.cells import RNN, Cell
from streamkernl.optimizers import Plastic
from streamkernl.rules import Rule, TracedBPTT
from streamkernl.settings import check_kind

DEFAULT_RULE = TracedBPTT()


def default_optimizer(cells: Sequence[Cell], rule: Rule) -> Plastic:
    """`Plastic()` suits an update every 16 ticks. More frequent updates are noisier, so each does less."""
    check_kind("rule", rule, Rule, "sk.KeRNL()")
    base, share = Plastic(), min(rule.ticks_per_update() / DEFAULT_RULE.window, 1)
    ungated = [cell for cell in cells if isinstance(cell, RNN)]
    # With no gate to damp it, noise in the weights hurts more; with no tanh, it can make the state explode.
    caution = share ** (0.8 if ungated else 0.5) / (1 if all(cell.activation == "tanh" for cell in ungated) else 3)
    return Plastic(
        base.rate * caution,
        momentum=base.momentum**share,
        weight_decay=base.weight_decay * share**0.5,
        renewal=base.renewal * share**0.5,
        span=base.span / share,
    )
