"""What a learner uses when it is not told. docs/choosing-a-rule.md has the evidence."""

from streamkernl.network.optimizers import Plastic
from streamkernl.rules import Rule, TracedBPTT
from streamkernl.settings import check_kind

DEFAULT_RULE = TracedBPTT()


def default_optimizer(rule: Rule) -> Plastic:
    """`Plastic()` suits an update every 16 ticks. More frequent updates are noisier, so each does less."""
    check_kind("rule", rule, Rule, "sk.KeRNL()")
    base, share = Plastic(), min(rule.ticks_an_update() / DEFAULT_RULE.window, 1)
    return Plastic(
        base.rate * share**0.5,
        momentum=base.momentum**share,
        weight_decay=base.weight_decay * share**0.5,
        renewal=base.renewal * share**0.5,
        span=base.span / share,
    )
