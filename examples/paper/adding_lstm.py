"""Past the paper: the adding problem with an LSTM of 32 units, the default rule, and one episode a batch."""

import _study as study
import numpy as np
from tqdm import trange

import streamkernl as sk


def adding_lstm(length: int, episodes: int, seed: int) -> study.Run:
    learner = sk.OnlineLearner(sk.LSTM(32, memory=length), n_inputs=2, n_outputs=1, seed=seed, standardize=False)
    batches = sk.tasks.Adding(length, seed=seed).batches(1)
    progress = trange(episodes, desc=f"T={length}, seed {seed}", leave=False, disable=None)
    losses = np.array([learner.learn_batch(*next(batches)).losses[0] for _ in progress], float)
    return {"error": losses[-episodes // 20 :].mean(), "curve": study.curve(losses)}


def main() -> None:
    parser = study.parser(__doc__, "adding_lstm.png")
    parser.add_argument("--lengths", type=study.count, nargs="+", default=[400, 1000, 5000], help="ticks an episode")
    parser.add_argument("--episodes", type=study.count, default=50_000, help="in each run")
    options = study.parse(parser, lengths=[50], episodes=5000)
    figure, (axes,) = study.panels(1)
    rows = []
    for length in options.lengths:
        runs = study.over_seeds(options, adding_lstm, length, options.episodes)
        rows.append([f"{length:,}", study.spread((run["error"] for run in runs), ".5f")])
        study.draw(axes, options.episodes, [run["curve"] for run in runs], f"T = {length:,}")
    axes.set(xlabel="episodes", ylabel="squared error", yscale="log")
    study.print_table(["T", "Squared error"], rows)
    study.finish(figure, options.figure)


if __name__ == "__main__":
    main()
