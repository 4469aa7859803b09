"""How should the plain RNN's trace decay under TracedBPTT? Prints the loss of each choice as a Markdown table.

A gated cell's trace decays by its gate. A plain RNN has none, so this small trainer, which is separate from
the library, tries the candidates side by side: the same network, data and Adam, and one line of difference.
"""

import argparse

import numpy as np
from numba import njit
from ours import print_heading, print_row

from streamkernl import tasks

CHOICES = ("no trace", "own derivative", "fixed time scales", "KeRNL's gamma", "KeRNL's gamma and beta")
NONE, OWN, FIXED, GAMMA, KERNEL = range(len(CHOICES))
UNITS, MEMORY, RATE, NOISE = 32, 32, 2e-3, 1e-3
CASES = {  # the task and the window
    "Delay 6, window 4": (tasks.DelayLine(2, delay=6), 4),
    "Bernoulli, window 4": (tasks.DelayedBernoulli(), 4),
    "Copy 5, window 4": (tasks.Copy(5), 4),
    "Teacher, window 16": (tasks.SwitchingTeacher(), 16),
    "a^n b^n, window 16": (tasks.AnBn(), 16),
    "Delay 18, window 16": (tasks.DelayLine(1, delay=18), 16),
    "Copy 4 after 12, window 16": (tasks.Copy(4, delay=12), 16),
    "Recall 10, window 16": (tasks.DelayedRecall(10), 16),
}
compiled = njit(fastmath={"reassoc", "contract", "arcp"}, error_model="numpy")


@compiled
def product(matrix, vector):
    result = np.zeros(len(matrix))
    for i in range(len(matrix)):
        for k in range(len(vector)):
            result[i] += matrix[i, k] * vector[k]
    return result


@compiled
def adam(state, gradient, rate, count):
    """`state` holds the values and their two moments."""
    value, mean, square = state.reshape(3, -1)
    rate *= np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    for k, part in enumerate(gradient.ravel()):
        mean[k] += 0.1 * (part - mean[k])
        square[k] += 0.001 * (part * part - square[k])
        value[k] -= rate * mean[k] / (np.sqrt(square[k]) + 1e-8)


@compiled
def score(kind, sums, target):
    """The loss and its derivative by the sums."""
    if kind == "squared":
        return (sums[0] - target) ** 2, 2 * (sums - target)
    if kind == "binary_cross_entropy":
        return np.logaddexp(0, sums[0]) - sums[0] * target, 1 / (1 + np.exp(-sums)) - target
    logs = sums - sums.max()
    logs -= np.log(np.exp(logs).sum())
    return -logs[int(target)], np.exp(logs) - (np.arange(len(sums)) == target)


@compiled
def fit_kernel(weights, seen, h, probes, beta, log_gamma, learns_beta, count):
    """One tick of KeRNL's twin, and of its fit."""
    twin, omega, lagged = probes
    noise, gamma = np.random.randn(UNITS), np.exp(log_gamma[0])
    twin[:] = np.tanh(product(weights, np.concatenate((twin, seen[UNITS:])))) + NOISE * noise
    lagged[:] = np.exp(-gamma) * (lagged - omega)
    omega[:] = np.exp(-gamma) * omega + noise
    if np.abs(twin - h).max() > 0.3:
        twin[:], omega[:], lagged[:] = h, 0, 0
    miss = (product(beta[0], omega) - (twin - h) / NOISE) / (1 + (omega * omega).sum())
    rate = 1e-2 / (1 + 0.03 * np.sqrt(count))
    adam(log_gamma, product(beta[0].T, miss) * lagged * gamma, rate, count)
    log_gamma[0] = np.clip(log_gamma[0], np.log(1e-4), np.log(10))
    if learns_beta:
        adam(beta, np.outer(miss, omega), rate, count)


@compiled
def train(choice, window, inputs, targets, outputs, kind, seed):
    np.random.seed(seed)
    width = UNITS + 1 + inputs.shape[1]
    weights, readout = np.zeros((3, UNITS, width)), np.zeros((3, outputs, UNITS + 1))
    weights[0], readout[0] = np.random.randn(UNITS, width), np.random.randn(outputs, UNITS + 1)
    weights, readout = weights / np.sqrt(width), readout / np.sqrt(UNITS)
    beta, log_gamma, probes = np.zeros((3, UNITS, UNITS)), np.zeros((3, UNITS)), np.zeros((3, UNITS))
    beta[0], log_gamma[0] = np.eye(UNITS), -2 * np.log(MEMORY) * np.random.rand(UNITS)
    seen, slopes, deltas = np.ones((window, width)), np.zeros((window, UNITS)), np.zeros((window, UNITS))
    h, trace, losses, updates = np.ones(UNITS + 1), np.zeros((UNITS, width)), np.full(len(inputs), np.nan), 0
    for first in range(0, len(inputs) - window + 1, window):
        by_readout, by_weights, blame = np.zeros_like(readout[0]), np.zeros_like(trace), np.zeros(UNITS)
        for t in range(window):
            seen[t, :UNITS], seen[t, UNITS + 1 :] = h[:UNITS], inputs[first + t]
            h[:UNITS] = np.tanh(product(weights[0], seen[t]))
            slopes[t], deltas[t] = 1 - h[:UNITS] ** 2, 0
            if choice >= GAMMA:
                fit_kernel(weights[0], seen[t], h[:UNITS], probes, beta, log_gamma, choice == KERNEL, first + t + 1)
            if not np.isnan(targets[first + t]):
                losses[first + t], error = score(kind, product(readout[0], h), targets[first + t])
                by_readout += np.outer(error, h)
                deltas[t] = product(readout[0].T, error)[:UNITS]
        labelled = not np.isnan(losses[first : first + window]).all()
        for t in range(window - 1, -1, -1) if labelled else range(0):
            credit = (blame + deltas[t]) * slopes[t]
            by_weights += np.outer(credit, seen[t])
            blame = product(weights[0, :, :UNITS].T, credit)
        if choice != NONE:
            by_weights += product(beta[0].T, blame).reshape(-1, 1) * trace
            own_weights, learned = np.diag(weights[0, :, :UNITS]), np.exp(-np.exp(log_gamma[0]))
            for t in range(window):
                for j in range(UNITS):
                    decay = min(max(slopes[t, j] * own_weights[j], -1), 1) if choice == OWN else learned[j]
                    for k in range(width):
                        trace[j, k] = decay * trace[j, k] + slopes[t, j] * seen[t, k]
        if labelled:
            updates += 1
            adam(weights, by_weights, RATE * np.sqrt(window / 16), updates)
            adam(readout, by_readout, RATE * np.sqrt(window / 16), updates)
    return losses


def final_loss(choice, task, window, ticks, seed):
    inputs, targets = task.reseeded(seed).take(ticks)
    outputs, kind = task.settings["n_outputs"], task.settings["loss"]
    return np.nanmean(train(choice, window, inputs, targets.ravel().astype(float), outputs, kind, seed)[-ticks // 5 :])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=300_000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print_heading("Task", *CHOICES)
    for name, case in CASES.items():
        losses = [
            [final_loss(choice, *case, arguments.ticks, seed) for seed in range(arguments.seeds)]
            for choice in range(len(CHOICES))
        ]
        print_row(name, *(f"{loss:.3f}" for loss in np.mean(losses, axis=1)))


if __name__ == "__main__":
    main()
