import numpy as np

from streamkernl.jit import Record, Vector, entry
from streamkernl.models.forecast.analogues import LAGS, VIEWS, Analogues, consult, extend


class Steps(Record):
    changes: Vector


def advance(analogues, steps):
    for tick in range(len(steps.changes)):
        extend(analogues, steps.changes[tick], 1.0)
        for view in range(len(analogues.paths)):
            consult(analogues, view)
    return 0


def oracle(changes, view, horizon):
    levels = np.append([0, 0], np.cumsum(changes))
    mismatch = np.zeros(0)
    for now in range(2, len(levels)):
        if len(mismatch) < LAGS:
            mismatch = np.append(mismatch, mismatch.mean() if len(mismatch) else 0)
        then = now - 1 - np.arange(len(mismatch))
        unlike = np.abs(levels[then] - levels[then - 1] - changes[now - 2]) + view.pull * np.abs(
            levels[then] - levels[now]
        )
        mismatch += (np.minimum(unlike, view.cap) - mismatch) / view.span
    least = mismatch.min()
    softness = view.of_least * least + view.of_range * (mismatch.mean() - least)
    weights = (softness / (mismatch - least + softness)) ** 8
    trail, path = levels - levels[-1], []
    for step in range(horizon + 1):
        path.append(np.average(trail[then + step], weights=weights))
        trail = np.append(trail, path[-1] - path[0]) if step else trail
    return path


def test_paths_equal_their_equations_before_and_after_the_memory_fills():
    changes = np.sin(np.arange(LAGS + 200) / 5) + 0.3 * np.random.default_rng(0).normal(size=LAGS + 200)
    for ticks in (37, len(changes)):
        analogues, steps = Analogues(horizon=20), Steps(np.float64, changes=changes[:ticks])
        entry(advance, analogues, steps).call(analogues.address, steps.address)
        np.testing.assert_allclose(analogues.paths, [oracle(changes[:ticks], view, 20) for view in VIEWS], atol=2e-3)
