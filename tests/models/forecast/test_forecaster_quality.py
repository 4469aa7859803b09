import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamkernl as sk

pytestmark = pytest.mark.learning
TICKS = np.arange(6000)


def noise(seed=0, size=len(TICKS)):
    return np.random.default_rng(seed).normal(size=size)


def seasonal():
    return 10 * np.sin(2 * np.pi * TICKS / 24) + 0.5 * noise()


def logistic_map():
    values = [0.3]
    for _ in TICKS[1:]:
        values.append(3.9 * values[-1] * (1 - values[-1]))
    return np.array(values)


def relative_error(series, features=None, horizon=1, **settings):
    """Over the last half, beside repeating the last value."""
    half, table = len(series) // 2, sk.Forecaster(horizon, **settings).run(series, features)
    error = np.abs(table.point[half:-horizon, -1] - series[half + horizon :]).mean()
    return error / np.abs(series[half:-horizon] - series[half + horizon :]).mean()


def late_error(series, truth):
    return np.abs(sk.Forecaster().run(series).point[3999:-1, 0] - truth[4000:]).mean()


def test_it_nears_the_noise_floor():
    assert late_error(seasonal(), seasonal()) < 1.05 * 0.5 * np.sqrt(2 / np.pi)
    assert relative_error(noise()) < 1.02 / np.sqrt(2)


def test_it_finds_a_long_period_and_a_chaotic_law():
    pattern = np.resize(noise(1, 700), len(TICKS))
    assert relative_error(pattern + 0.05 * noise(), horizon=24) < 0.1
    assert relative_error(logistic_map()) < 0.03


@pytest.mark.parametrize("part", ["analogues", "network", "head"])
def test_each_nonlinear_part_learns(part):
    parts = ["network", "head"] if part == "head" else [part]
    assert relative_error(logistic_map(), parts=parts) < 0.25 * relative_error(logistic_map(), parts=["linear"])


def test_with_no_parts_it_repeats_the_last_value():
    assert relative_error(seasonal(), parts=[]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_it_is_no_worse_than_the_last_value_where_that_is_best(seed):
    rng = np.random.default_rng(seed)
    for steps in (rng.normal(size=2500), rng.standard_cauchy(2500), rng.normal(size=2500) * (rng.random(2500) < 0.05)):
        assert relative_error(steps.cumsum()) < 1.01
    assert relative_error(rng.normal(size=6000).cumsum(), horizon=24) < 1.03


@pytest.mark.parametrize("seed", range(6))
def test_it_is_no_worse_than_the_last_value_on_a_series_of_rare_showers(seed):
    rng, rain = np.random.default_rng(seed), np.zeros(2500)
    for start in rng.integers(0, 2480, 12):
        hours = rng.integers(1, 15)
        rain[start : start + hours] = rng.exponential(size=hours).cumsum().round()
    assert relative_error(rain) < 1.01


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-12, 0), (1e12, 0), (0.1, 1e9), (1e-140, 0), (1e-300, 0), (-1e140, 0)]
)
def test_units_do_not_matter(scale, offset):
    moved = seasonal() * scale + offset
    assert late_error(moved, moved) / abs(scale) == pytest.approx(late_error(seasonal(), seasonal()), rel=0.01)


@pytest.mark.parametrize(
    ("where", "damage"),
    [
        (0, lambda values: 1e12),
        (2, lambda values: -1e12),
        (3000, lambda values: 1e12),
        (slice(0, 3000, 171), lambda values: 1e12),
        (slice(3000, 3010), lambda values: 1e12),
        (slice(0, 3000), lambda values: values + 1e7),
        (slice(0, 2000), lambda values: values * 1e9),
        (slice(0, 2000), lambda values: values * 1e-9),
        (slice(0, 3000), lambda values: 0),
        (slice(1000, 3000), lambda values: 3),
        (slice(1000, 3000), lambda values: np.nan),
        (slice(0, 3000, 2), lambda values: np.nan),
    ],
)
def test_damage_costs_no_lasting_accuracy(where, damage):
    damaged = seasonal()
    damaged[where] = damage(damaged[where])
    assert late_error(damaged, seasonal()) < 1.06 * late_error(seasonal(), seasonal())


def test_spikes_that_recur_on_schedule_are_learned_and_random_ones_are_ignored():
    assert relative_error(1000.0 * (TICKS % 100 == 0) + noise()) < 0.1
    is_spike = (np.random.default_rng(1).random(len(TICKS)) < 0.015) & (TICKS % 3 == 0)  # two in a row are a shift
    spiked = np.where(is_spike, 1e12, seasonal())
    assert np.abs(sk.Forecaster().run(spiked).point[3000:]).max() < 100


@pytest.mark.parametrize(("period", "size", "width"), [(720, 100, 1), (1440, 100, 1), (2048, -1e6, 3), (333, 15, 1)])
@pytest.mark.parametrize("background", ["noise", "walk", "flat"])
def test_a_spike_with_a_long_period_is_forecast(period, size, width, background):
    ticks = np.arange(12 * period)
    rest = noise(size=len(ticks))
    is_spike, rest = (ticks + 50) % period < width, {"noise": rest, "walk": rest.cumsum(), "flat": 0 * rest}[background]
    series, late = size * is_spike + rest, ticks[9 * period : -5]
    table = sk.Forecaster(5).run(series)
    for step in (1, 5):
        errors = np.abs(table.point[late, step - 1] - series[late + step])
        assert errors[is_spike[late + step]].mean() < 0.1 * abs(size) + 3 * np.sqrt(step)
        assert errors.mean() < 1.1 * np.sqrt(step)


def test_a_scheduled_spike_survives_a_gap_and_one_absence_and_is_dropped_when_it_stops():
    is_spike = np.arange(30 * 720) % 720 == 9
    series = 100 * is_spike + noise(size=len(is_spike))
    series[9 + 720 * 12] = np.nan
    series[9 + 720 * np.array([15, *range(20, 30)])] -= 100
    forecasts = sk.Forecaster().run(series).expected.point[is_spike]
    assert np.abs(forecasts[10:20] - 100).max() < 10
    assert np.abs(forecasts[23:]).max() < 10


@pytest.mark.parametrize("scale", [1e-300, 1e-307, 1e-320])
def test_intervals_of_a_tiny_series_have_width_and_cover(scale):
    forecaster = sk.Forecaster()
    table = forecaster.run(scale * seasonal())
    assert (table.lower < table.upper).all()
    assert forecaster.score.coverage[0] > 0.88


@pytest.mark.parametrize("stray", [1e-300, 5e-324])
def test_a_stray_tiny_value_does_no_harm(stray):
    series = seasonal()
    series[:2], series[3000] = (0, stray), stray
    table = sk.Forecaster().run(series)
    assert (table.upper - table.lower)[3:].min() > 0.1
    assert late_error(series, seasonal()) < 1.06 * late_error(seasonal(), seasonal())


def test_forecasts_go_on_through_a_gap_with_wider_intervals():
    series = seasonal()
    series[5000:5012] = np.nan
    table = sk.Forecaster().run(series)
    assert np.abs(table.point[5000:5012, 0] - seasonal()[5001:5013]).max() < 2.5
    assert table.upper[5011] - table.lower[5011] > 2 * (table.upper[4999] - table.lower[4999])


def test_a_constant_is_forecast_exactly_and_nothing_is_forecast_before_a_value():
    table = sk.Forecaster(3).run([None, None] + [0.1] * 2000)
    assert np.isnan(table.point[:2]).all()
    assert (table.point[2:] == 0.1).all()


EXTREMES = st.sampled_from([0.0, 1.0, -1.0, 5e-324, 1e-300, 1e-149, 1e-12, 1e12, 1e149, -1e149, np.nan])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(EXTREMES, EXTREMES, EXTREMES, st.integers(1, 120), st.booleans()), min_size=1, max_size=12))
def test_no_series_or_feature_makes_a_forecast_that_is_not_finite(stretches):
    def column(index):
        return np.concatenate(
            [part[index] * (np.sin(np.arange(part[3])) if part[4] else np.ones(part[3])) for part in stretches]
        )

    forecaster = sk.Forecaster(3, known=["b"])
    forecaster.update(1.0)
    table = forecaster.run(column(0), {"a": column(1), "b": column(2)})
    assert np.isfinite([table.point, table.lower, table.upper]).all()
    assert (table.lower <= table.point).all() and (table.point <= table.upper).all()
    assert np.abs(forecaster.run(seasonal()[:3000]).point[-200:-1, 0] - seasonal()[2801:3000]).mean() < 1


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("errors", [np.positive, np.exp, lambda z: z * (1 + 9 * (TICKS // 500 % 2)), np.cumsum])
def test_intervals_cover_their_level(level, errors):
    series = seasonal() + errors(noise())
    table = sk.Forecaster(6, level).run(series)
    for step in (1, 6):
        actual, lower, upper = (
            series[1000 + step :],
            table.lower[1000:-step, step - 1],
            table.upper[1000:-step, step - 1],
        )
        assert ((lower <= actual) & (actual <= upper)).mean() == pytest.approx(level, abs=0.012)


def test_intervals_are_as_narrow_as_the_noise_allows_and_lean_with_it():
    table = sk.Forecaster().run(noise())
    assert (table.upper - table.lower)[1000:].mean() < 1.1 * 2 * 1.645
    table = sk.Forecaster().run(np.exp(noise()))
    assert (table.upper - table.point)[1000:].mean() > 3 * (table.point - table.lower)[1000:].mean()


def test_intervals_narrow_in_the_quiet_part_of_a_cycle():
    is_day = TICKS % 24 < 12
    table = sk.Forecaster().run(seasonal() / 10 + 3 * is_day * noise(1))
    width = (table.expected.upper - table.expected.lower)[3000:].reshape(-1, 24).mean(axis=0)
    assert width[16:].mean() < 0.3 * width[2:12].mean()


def test_the_running_score_is_that_of_the_issued_forecasts():
    series = seasonal()
    series[100:103] = np.nan
    forecaster = sk.Forecaster(3)
    table, score = forecaster.run(series), forecaster.score
    last = np.where(np.isnan(series), series[99], series)
    for k in range(3):
        actual, made = series[k + 1 :], slice(-k - 1)
        covered = (table.lower[made, k] <= actual) & (actual <= table.upper[made, k])
        assert score.values[k] == np.isfinite(actual).sum()
        assert score.error[k] == pytest.approx(np.nanmean(np.abs(actual - table.point[made, k])))
        assert score.baseline[k] == pytest.approx(np.nanmean(np.abs(actual - last[made])))
        assert score.coverage[k] == pytest.approx(covered.sum() / score.values[k])
    assert (forecaster.recent_score.relative < score.relative).all()


def test_surprise_is_over_one_just_outside_the_interval():
    series = seasonal()
    series[5000] += 6
    table = sk.Forecaster().run(series)
    outside = (series < table.expected.lower) | (series > table.expected.upper)
    np.testing.assert_array_equal(table.surprise[2:] > 1, outside[2:])
    assert np.argmax(table.surprise[1000:]) == 4000


def test_a_feature_helps_only_after_its_tick_unless_it_is_known():
    cause = noise(1)
    series = 1e6 * (cause + 0.1 * noise())
    assert relative_error(series, {"x": 1e-9 * np.roll(cause, -1)}) < 0.1
    assert relative_error(series, {"x": cause}) > 0.69
    assert relative_error(series, {"x": cause}, known=["x"]) < 0.1
    assert relative_error(series, {"x": cause}, horizon=5, known=["x"]) < 0.1


def test_categories_and_delayed_effects_are_learned():
    kinds = np.random.default_rng(0).choice(["a", "b", "c"], len(TICKS))
    assert relative_error(np.roll(3.0 * (kinds == "a") - 2 * (kinds == "b"), 1) + 0.1 * noise(), {"kind": kinds}) < 0.06
    assert relative_error(np.roll(noise(1), 3) + 0.1 * noise(), {"x": noise(1)}) < 0.25


def test_a_rare_known_event_is_learned():
    event = np.random.default_rng(0).random(len(TICKS)) < 0.02
    series = seasonal() + 200 * event
    assert relative_error(series, {"event": event}, known=True) < 0.06


def test_features_may_appear_vanish_and_spike():
    cause = noise(1)
    series = seasonal() + 3 * np.roll(cause, 1)
    late, vanishing = np.where(TICKS > 1500, cause, np.nan), np.where(TICKS < 2500, cause, np.nan)
    late[2000] = 1e12
    assert relative_error(series, {"x": late}) < 0.3 * relative_error(series)
    assert relative_error(series, {"x": vanishing}) < 1.05 * relative_error(series)
