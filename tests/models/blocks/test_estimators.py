import numpy as np
import pytest

from streamkernl.jit import Matrix, Record, copy, entry, zeros
from streamkernl.models.blocks.mixture import Mixture, mix, update_mixture
from streamkernl.models.blocks.regression import Regression, estimate, fit, update_covariance, update_weights
from streamkernl.models.blocks.running_scale import RunningScales, update_scale
from streamkernl.models.blocks.scaler import FeatureScaler, scale_row, update_scaler


class Rows(Record):
    x: Matrix
    y: Matrix


def compiled(function, record, x, y):
    rows = Rows(np.float64, x=zeros(np.float64, *x.shape), y=np.array(y, float).reshape(len(x), -1))
    rows.x[:] = x
    entry(function, record, rows).call(record.address, rows.address)
    return rows.y


def least_squares(regression, rows):
    for tick in range(len(rows.x)):
        copy(regression.inputs[0], rows.x[tick])
        update_covariance(regression, 0, 0.5)
        for output in range(rows.y.shape[1]):
            update_weights(regression, output, 0, rows.y[tick, output] - estimate(regression, output, 0))
    return 0


def robust(regression, rows):
    for tick in range(len(rows.x)):
        copy(regression.inputs[0], rows.x[tick])
        fit(regression, 0, 0, rows.y[tick, 0])
    return 0


def blend(mixture, rows):
    for tick in range(len(rows.x)):
        mixed = mix(mixture, 0, rows.x[tick])
        update_mixture(mixture, 0, rows.x[tick], mixed, 1.0 if mixed > rows.y[tick, 0] else -1.0)
    return 0


def scale(scaler, rows):
    for tick in range(len(rows.x)):
        scale_row(scaler, rows.x[tick])
        copy(rows.y[tick], scaler.scaled)
        update_scaler(scaler, rows.x[tick])
    return 0


@pytest.mark.parametrize("width", [3, 16, 21])
def test_without_drift_it_is_ridge_regression(width):
    rng = np.random.default_rng(0)
    x, y, prior = rng.normal(size=(200, width)), rng.normal(size=(200, 2)), rng.uniform(0.1, 2, width)
    regression = Regression(prior[:2], drift=0, outputs=2)
    regression.add_inputs(prior[2:])
    compiled(least_squares, regression, x, y)
    covariance = np.linalg.inv(x.T @ x / 0.5 + np.diag(1 / prior))
    np.testing.assert_allclose(regression.weights, (covariance @ x.T @ y / 0.5).T, atol=1e-7)
    np.testing.assert_allclose(regression.covariance, covariance, atol=1e-8)
    np.testing.assert_array_equal(regression.covariance, regression.covariance.T)


def test_the_fit_ignores_outliers_and_an_idle_input_stays_bounded():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=20_000), np.ones(20_000), np.zeros(20_000)])
    y = 2 * x[:, 0] + 0.1 * rng.normal(size=len(x)) + 30 * (rng.random(len(x)) < 0.02)
    regression = Regression([1e-4, 1e-4, 1e-4], drift=1e-2)
    compiled(robust, regression, x, y)
    np.testing.assert_allclose(regression.weights[0], [2, 0, 0], atol=0.1)
    assert regression.covariance[2, 2] < 5e-4


def test_the_mixture_finds_the_best_blend():
    truth, first, second, useless = np.random.default_rng(0).normal(size=(4, 20_000))
    mixture = Mixture(1, 3)
    compiled(blend, mixture, np.column_stack([5 * useless, truth + first, truth + 2 * second]), truth)
    np.testing.assert_allclose(mixture.weights[0], [0, 0.8, 0.2], atol=0.07)


def test_a_running_scale_ignores_zeros_and_outliers_and_follows_a_new_scale():
    scales = RunningScales(1, 100)
    for sample in [-2.0, 0.0] * 300 + [1e12]:
        update_scale(scales, 0, sample)
    assert scales.scale[0] == pytest.approx(2, rel=0.3)
    for size in (1e-9, 1e9):
        for _ in range(60):
            update_scale(scales, 0, size)
        assert scales.scale[0] == pytest.approx(size, rel=0.2, abs=0)


def test_the_scaler_recovers_from_a_spike_a_shift_and_a_new_scale():
    z, late = np.random.default_rng(0).normal(size=4000), np.arange(4000) >= 2000
    columns = [1e9 + z, np.where(np.arange(4000) == 0, 1e12, z), z + 1e9 * late, z * np.where(late, 1e-9, 1)]
    scaler = FeatureScaler()
    scaler.widen(range(4), [False] * 4)
    levels = compiled(scale, scaler, np.column_stack(columns), np.zeros((4000, 4)))
    assert np.abs(levels[3000:] - z[3000:, None] / 1.13).mean(axis=0).max() < 0.1
