import numpy as np

from streamkernl.jit import Record, Vector, entry
from streamkernl.models.forecast.neighbours import LAGS, METRICS, Neighbours, extend, search


class Steps(Record):
    changes: Vector


def advance(neighbours, steps):
    for tick in range(len(steps.changes)):
        extend(neighbours, steps.changes[tick], 1.0)
        for metric in range(len(neighbours.paths)):
            search(neighbours, metric)
    return 0


def oracle(changes, metric, horizon):
    levels = np.append([0, 0], np.cumsum(changes))
    distance = np.zeros(0)
    for now in range(2, len(levels)):
        if len(distance) < LAGS:
            distance = np.append(distance, distance.mean() if len(distance) else 0)
        then = now - 1 - np.arange(len(distance))
        difference = np.abs(levels[then] - levels[then - 1] - changes[now - 2]) + metric.level_weight * np.abs(
            levels[then] - levels[now]
        )
        distance += (np.minimum(difference, metric.cap) - distance) / metric.window
    least = distance.min()
    softness = metric.of_least * least + metric.of_range * (distance.mean() - least)
    weights = (softness / (distance - least + softness)) ** 8
    history, path = levels - levels[-1], []
    for step in range(horizon + 1):
        path.append(np.average(history[then + step], weights=weights))
        history = np.append(history, path[-1] - path[0]) if step else history
    return path


def test_paths_equal_their_equations_before_and_after_the_memory_fills():
    changes = np.sin(np.arange(LAGS + 200) / 5) + 0.3 * np.random.default_rng(0).normal(size=LAGS + 200)
    for ticks in (37, len(changes)):
        neighbours, steps = Neighbours(horizon=20), Steps(np.float64, changes=changes[:ticks])
        entry(advance, neighbours, steps).call(neighbours.address, steps.address)
        np.testing.assert_allclose(
            neighbours.paths, [oracle(changes[:ticks], metric, 20) for metric in METRICS], atol=2e-3
        )
