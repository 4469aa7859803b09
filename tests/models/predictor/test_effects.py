"""Rare features with large effects are learned, and spikes that nothing explains are not."""

import numpy as np
import pytest

import streamkernl as sk

pytestmark = pytest.mark.learning
SEED = 0  # the bounds hold for seeds 0 to 9
TICKS = 20_000
IS_LATE = np.arange(TICKS) >= TICKS * 3 // 4
FORMS = {
    "number": lambda flags: 1.0 * flags,
    "on by default": lambda flags: 7.0 - flags,
    "left out": lambda flags: np.where(flags, 1.0, np.nan),
    "category": lambda flags: np.where(flags, "sale", "plain"),
}


def errors(column, means, spike_at=None):
    """Against the targets less their noise, which has a size of 1."""
    targets = means + np.random.default_rng([SEED, 1]).normal(size=TICKS)
    if spike_at is not None:
        targets[spike_at] = 1e9
    return np.abs(sk.Predictor(seed=SEED).run({"flag": column}, targets) - means)


def flags_of(share, length=1):
    return np.repeat(np.random.default_rng(SEED).random(TICKS // length) < share, length)


@pytest.mark.parametrize(
    ("form", "size", "share", "length"),
    [
        *((form, 1000, 0.01, 1) for form in FORMS),
        ("number", -1e7, 0.01, 1),
        ("number", 50, 0.002, 1),
        ("category", 1000, 0.002, 1),
        ("number", 1000, 0.03, 10),
    ],
)
def test_a_rare_flag_gets_its_whole_effect(form, size, share, length):
    flags = flags_of(share, length)
    found = errors(FORMS[form](flags), size * flags)
    assert found[flags & IS_LATE].mean() < 2
    assert found[~flags & IS_LATE].mean() < 0.3


def test_the_effect_of_a_rare_amount_is_in_proportion():
    amounts = flags_of(0.01) * np.random.default_rng([SEED, 2]).uniform(0.2, 2, TICKS)
    assert errors(amounts, 1000 * amounts)[(amounts > 0) & IS_LATE].mean() < 2


def test_an_effect_that_stops_is_dropped():
    flags = flags_of(0.01)
    assert errors(flags, 1000 * flags * (np.arange(TICKS) < TICKS // 2))[flags & IS_LATE].mean() < 2


@pytest.mark.parametrize("size", [0, 1000])
@pytest.mark.parametrize("is_flagged", [False, True])
def test_a_lone_spike_does_no_harm(size, is_flagged):
    flags = flags_of(0.01)
    spike_at = np.flatnonzero((flags == is_flagged) & IS_LATE)[0]
    assert errors(flags, size * flags, spike_at)[spike_at + 1 :].max() < 6


def test_a_shift_of_the_level_is_not_put_down_to_a_category():
    kinds = np.random.default_rng(SEED).choice(["a", "b", "c"], TICKS)
    predictor = sk.Predictor(seed=SEED)
    predictor.run({"kind": kinds}, 1000.0 * IS_LATE + np.random.default_rng([SEED, 1]).normal(size=TICKS))
    assert not predictor._core.effects.coefficient.any()
