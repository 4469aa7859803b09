"""Peers for one-step-ahead forecasting on a stream, and the score that they are compared by.

A peer makes one pass, untrained at the start, and fixes `predictions[t]` before it sees `series[t]`. Scaling
uses running statistics only. Each has one setting for all series, tuned on the development series, and seed 0.
All predict the standardised change from the standardised level and previous changes.
"""

import numpy as np
import pandas as pd


def score(series: np.ndarray, predictions: np.ndarray) -> float:
    """Return the error over the last 80% of ticks relative to the last-value forecast."""
    start = len(series) // 5
    error = np.abs(series[start:] - predictions[start:]).mean()
    return float(error / np.abs(np.diff(series[start - 1 :])).mean())


def _standardise(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of (level, change) and the unit of change; row t uses series[: t + 1] only."""
    level = pd.Series(series)
    change = level.diff().fillna(0.0)
    unit = np.sqrt((change**2).expanding().mean())
    z = (level - level.expanding().mean()) / level.expanding().std(ddof=0)
    rows = np.column_stack([z, change / unit])
    return np.nan_to_num(rows, posinf=0.0, neginf=0.0), unit.to_numpy()


def _restore(series: np.ndarray, unit: np.ndarray, changes: list[float]) -> np.ndarray:
    """Turn the standardised change expected after each tick into predictions."""
    return np.append(0.0, series[:-1] + unit[:-1] * changes)


def esn_rls(series: np.ndarray) -> np.ndarray:
    """ReservoirPy: 100 units, and an RLS readout that also sees the input."""
    from reservoirpy.mat_gen import uniform
    from reservoirpy.nodes import RLS, Reservoir

    rows, unit = _standardise(series)
    inputs = {"Win": uniform, "input_scaling": [0.5, 0.15], "input_connectivity": 1.0}
    reservoir = Reservoir(100, lr=0.8, sr=1.1, bias=uniform, seed=0, **inputs)
    readout = RLS(alpha=0.03, forgetting=0.9995, fit_bias=False, output_dim=1)
    changes = []
    for row, target in zip(rows, rows[1:, 1:], strict=False):
        x = np.concatenate([reservoir.step(row), row, [1.0]])
        changes.append(readout.step(x)[0])
        readout.partial_fit(x[None], target[None])  # What it returns has seen the target.
    return _restore(series, unit, changes)


def torch_lstm(series: np.ndarray) -> np.ndarray:
    """PyTorch: 32 LSTM units, Adam with a decaying rate, truncated BPTT over 16 ticks."""
    import torch

    torch.manual_seed(0)
    rows, unit = _standardise(series)
    inputs = torch.tensor(rows, dtype=torch.float32)
    cell, head = torch.nn.LSTMCell(2, 32), torch.nn.Linear(32, 1)
    parameters = [*cell.parameters(), *head.parameters()]
    adam = torch.optim.Adam(parameters)
    state, window, changes = None, [], []
    for t in range(1, len(series)):
        state = cell(inputs[t - 1], state)
        window.append(head(state[0]))
        changes.append(window[-1].item())
        if t % 16 == 0:
            adam.zero_grad()
            torch.nn.functional.l1_loss(torch.cat(window), inputs[t - 15 : t + 1, 1]).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            adam.param_groups[0]["lr"] = 0.04 / (1 + t / 800)
            adam.step()
            state, window = (state[0].detach(), state[1].detach()), []
    return _restore(series, unit, changes)


def seasonal_lags(day: int | None) -> list[int]:
    """For a day and a week: the same tick one and two seasons ago, and the neighbours of the first."""
    return [lag for season in (day, 7 * day) for lag in (season - 1, season, season + 1, 2 * season)] if day else []


def rls_lags(series: np.ndarray, day: int | None = None, forgetting: float = 0.9999) -> np.ndarray:
    """Recursive least squares on the last 32 changes, the seasonal ones, the level and a constant.

    It is told the ticks in a `day`, if the series has days.
    """
    rows, unit = _standardise(series)
    lags = np.union1d(np.arange(1, 33), seasonal_lags(day)).astype(int)
    past = np.append(np.zeros(lags[-1] - 1), rows[:, 1])
    weights, inverse, changes = np.zeros(len(lags) + 2), np.eye(len(lags) + 2), []
    for t, target in enumerate(rows[1:, 1]):
        x = np.append(past[t + lags[-1] - lags], [rows[t, 0], 1.0])
        changes.append(weights @ x)
        gain = inverse @ x
        norm = forgetting + x @ gain
        weights += gain * (target - changes[-1]) / norm
        inverse = (inverse - np.outer(gain, gain) / norm) / forgetting
    return _restore(series, unit, changes)


PEERS = (esn_rls, torch_lstm, rls_lags)
