"""Effects of features that are rare, or that change in mid-stream."""

from pathlib import Path

import numpy as np
import pytest

import streamkernl as sk

pytestmark = pytest.mark.learning
TICKS = np.arange(6500)
IS_LATE = TICKS >= 5000
DAILY = 900 + 200 * np.sin(2 * np.pi * TICKS / 24)


def forecasts(series, feature, known=True):
    return sk.Forecaster(known=known).run(series, {"a": feature}).expected.point


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("moved", "scale", "shift"),
    [
        *(("series", scale, 0) for scale in (1e-9, 0.01, 0.2, 100)),
        *(("feature", scale, 0) for scale in (1e-6, 0.01, 100, 1e6)),
        ("series", 1, 1e6),
        ("feature", 1, 1e4),
    ],
)
def test_a_new_scale_is_followed_within_a_thousand_ticks(known, moved, scale, shift):
    cause, noise = np.random.default_rng(0).normal(size=(2, len(TICKS)))
    data = {"series": DAILY + 200 * np.roll(cause, 0 if known else 1) + 10 * noise, "feature": cause}
    data[moved] = np.where(IS_LATE, scale * data[moved] + shift, data[moved])
    errors = data["series"] - forecasts(data["series"], data["feature"], known)
    assert np.abs(errors[6000:]).mean() < 0.15 * np.abs(np.diff(data["series"][6000:])).mean()


@pytest.mark.parametrize("rate", [0.3, 0.03])
@pytest.mark.parametrize(("before", "after"), [(300, 0), (300, -300), (300, 600), (0, 300)])
def test_a_flags_new_effect_is_followed(rate, before, after):
    rng = np.random.default_rng(0)
    flag = rng.random(len(TICKS)) < rate
    series = DAILY + np.where(IS_LATE, after, before) * flag + 10 * rng.normal(size=len(TICKS))
    assert (forecasts(series, flag) - DAILY)[flag & (TICKS > 5700)].mean() == pytest.approx(after, abs=20)


def test_an_effect_that_was_saved_in_format_1_is_kept():
    forecaster = sk.load(Path(__file__).with_name("known_format1.npz"))  # it learned an effect of 300
    effect = forecaster.predict({"a": 1}).point - forecaster.predict({"a": 0}).point
    assert effect == pytest.approx(300, abs=5)


def test_one_outlier_on_a_flag_does_not_change_its_effect():
    rng = np.random.default_rng(0)
    flag = rng.random(len(TICKS)) < 0.03
    series = DAILY + 300 * flag + 10 * rng.normal(size=len(TICKS))
    series[np.argmax(flag & IS_LATE)] = 1e12
    assert np.median((forecasts(series, flag) - DAILY)[flag & IS_LATE]) == pytest.approx(300, abs=10)


@pytest.mark.parametrize(("rate", "effect"), [(0.01, 1000), (0.002, 1000), (0.05, -1e7)])
@pytest.mark.parametrize("is_category", [False, True])
def test_a_rare_flags_large_effect_is_learned(rate, effect, is_category):
    rng = np.random.default_rng(0)
    flag = rng.random(20_000) < rate
    made = forecasts(effect * flag + rng.normal(size=len(flag)), np.where(flag, "on", "off") if is_category else flag)
    assert made[12_000:][flag[12_000:]].mean() == pytest.approx(effect, rel=0.01)
    assert np.abs(made[12_000:][~flag[12_000:]]).mean() < 0.3
