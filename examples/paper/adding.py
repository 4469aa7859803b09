"""The adding problem in batches (Figure 2): KeRNL beside full BPTT, on a tanh RNN and an IRNN of 100 units."""

import contextlib

import _study as study
import numpy as np
from tqdm import trange

import streamkernl as sk

FIGURE_2 = ["kernl", "literal", "bptt", "bptt-xavier", "irnn-kernl", "irnn-bptt"]
PROBES = 20  # of the cosine between the rule's gradient and the exact one


def make_learner(method: str, length: int, seed: int) -> sk.OnlineLearner:
    tanh, xavier = sk.RNN(100, memory=length), sk.RNN(100, init="xavier", memory=length)
    irnn = sk.RNN(100, "relu", "identity", memory=length)
    literal = sk.KeRNL(literal=True, cost="cosine", beta="xavier", optimizer=sk.RMSprop(1e-5))
    cell, rule, rate = {
        "kernl": (tanh, sk.KeRNL(), 1e-3),
        "literal": (xavier, literal, 1e-3),
        "bptt": (tanh, sk.TBPTT(length), 1e-3),
        "bptt-xavier": (xavier, sk.TBPTT(length), 1e-3),
        "irnn-kernl": (irnn, sk.KeRNL(), 3e-4),
        "irnn-bptt": (irnn, sk.TBPTT(length), 1e-4),
        "both-fixed": (tanh, sk.KeRNL(learn_beta=False, learn_gamma=False), 1e-3),
        "beta-learned": (tanh, sk.KeRNL(learn_gamma=False), 1e-3),
        "gamma-learned": (tanh, sk.KeRNL(learn_beta=False), 1e-3),
        "not-centred": (tanh, sk.KeRNL(centre=False), 1e-3),
        "not-paced": (tanh, sk.KeRNL(pace=False), 1e-3),
        "neither": (tanh, sk.KeRNL(centre=False, pace=False), 1e-3),
        "xavier-start": (xavier, sk.KeRNL(), 1e-3),
    }[method]
    return sk.OnlineLearner(cell, 2, 1, rule=rule, optimizer=sk.RMSprop(rate, clip=100), seed=seed, standardize=False)


def adding(method: str, length: int, minibatches: int, batch: int, seed: int) -> study.Run:
    """Every batch is new, so its loss before the update is a held-out loss. The last twentieth is the score."""
    learner, batches = make_learner(method, length, seed), sk.tasks.Adding(length, seed=seed).batches(batch)
    has_kernel = isinstance(learner.settings.rule, sk.KeRNL)
    losses, cosines, gammas = np.full(minibatches, np.inf), [], [learner.gamma.tolist()] if has_kernel else []
    for index in trange(minibatches, desc=f"{method}, T={length}, seed {seed}", leave=False, disable=None):
        X, Y = next(batches)
        with contextlib.suppress(sk.DivergenceError):  # an IRNN can overflow on a rare episode; that batch is skipped
            if has_kernel and index % -(-minibatches // PROBES) == 0:
                cosines.append(sk.gradient_cosine(learner, X, Y))
            losses[index] = learner.learn_batch(X, Y).losses.mean(dtype=float)
    is_tanh = learner.settings.cells[0].activation == "tanh"
    return {
        "error": losses[-minibatches // 20 :].mean(),
        "curve": study.curve(losses),
        "cosines": cosines,
        "gammas": [*gammas, learner.gamma.tolist()] if has_kernel else [],
        "saturated": float(np.mean([abs(learner.evaluate(x).state[0]["h"]) > 0.9 for x in X])) if is_tanh else 0,
    }


def main() -> None:
    parser = study.parser(__doc__, "adding.png")
    parser.add_argument("--lengths", type=study.count, nargs="+", default=[200, 300, 400], help="ticks an episode")
    parser.add_argument("--methods", nargs="+", choices=FIGURE_2, default=FIGURE_2, help="those to run")
    parser.add_argument("--minibatches", type=study.count, default=70_000, help="in each run")
    parser.add_argument("--batch", type=study.count, default=8, help="episodes a minibatch")
    options = study.parse(parser, lengths=[40], minibatches=300)
    figure, axes = study.panels(len(options.lengths))
    rows = {method: [method] for method in options.methods}
    for length, panel in zip(options.lengths, axes, strict=True):
        for method, row in rows.items():
            runs = study.over_seeds(options, adding, method, length, options.minibatches, options.batch)
            row.append(study.spread(run["error"] for run in runs))
            study.draw(panel, options.minibatches, [run["curve"] for run in runs], method)
        panel.axhline(1 / 6, color="gray", linestyle=":", label="a constant guess")
        panel.set(title=f"T = {length}", xlabel=f"minibatches of {options.batch}", yscale="log", ylim=(3e-4, 0.5))
        panel.locator_params("x", nbins=4)
    axes[0].set_ylabel("squared error")
    study.print_table(["Method", *(f"T={length}" for length in options.lengths)], rows.values())
    study.finish(figure, options.figure)


if __name__ == "__main__":
    main()
