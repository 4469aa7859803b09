"""Confidence intervals for a mean over a few seeds."""

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 0.95


def student_quantile(freedom: int) -> float:
    """The t for which Student's distribution has `CONFIDENCE` of its mass within -t..t."""
    # With t = sqrt(freedom) * tan(angle), the density of the angle is cos(angle) ** (freedom - 1).
    edges = np.linspace(0, np.pi / 2, 4097)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:])))


def mean_interval(samples: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean down the first axis, and the two ends of its interval. NaN is left out.

    The ends are NaN where there are fewer than two samples.
    """
    values = np.asarray(samples, float)
    counts = np.sum(~np.isnan(values), axis=0)
    quantiles = np.full(len(values) + 1, np.nan)
    for count in set(np.ravel(counts).tolist()) - {0, 1}:
        quantiles[count] = student_quantile(count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / counts
        margin = quantiles[counts] * np.sqrt(np.nansum((values - mean) ** 2, axis=0) / (counts - 1) / counts)
    return mean, mean - margin, mean + margin
