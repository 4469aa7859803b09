"""The a^n b^n stream (Table 5): an LSTM of 64 units predicts the next symbol, and learns as it goes."""

import math

import _study as study
import numpy as np
from tqdm import tqdm

import streamkernl as sk

METHODS = {  # the rule, and the paper's bits
    "kernl": (sk.KeRNL(), "0.149"),
    "literal": (sk.KeRNL(literal=True, beta="xavier"), "0.149"),
    "tbptt-1": (sk.TBPTT(1), "0.178"),
    "tbptt-2": (sk.TBPTT(2), "0.149"),
    "tbptt-16": (sk.TBPTT(16), "0.144"),
    "sliding-2": (sk.TBPTT(2, sliding=True), "0.149"),
    "sliding-16": (sk.TBPTT(16, sliding=True), "0.144"),
    "uoro": (sk.UORO(), "0.147"),
    "default": (None, ""),
}
OPTIMIZERS = {"paper": sk.Adam(1e-3, decay=0.03), "default": None}


def anbn(method: str, chosen: str, ticks: int, seed: int) -> study.Run:
    """The score is the mean over the last tenth."""
    task, rule, optimizer = sk.tasks.AnBn(seed=seed), METHODS[method][0], OPTIMIZERS[chosen]
    learner = sk.OnlineLearner(
        sk.LSTM(64), **task.settings, rule=rule, optimizer=optimizer, seed=seed, standardize=False
    )
    chunks = task.chunks(10_000, ticks)
    progress = tqdm(chunks, f"{method}, seed {seed}", -(-ticks // 10_000), leave=False, disable=None)
    bits = np.concatenate([learner.run(X, Y).losses for X, Y in progress], dtype=float) / math.log(2)
    return {"bits": bits[-ticks // 10 :].mean(), "curve": study.curve(bits, 25)}


def main() -> None:
    parser = study.parser(__doc__, "anbn.png", seeds=5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="those to run")
    parser.add_argument("--ticks", type=study.count, default=1_000_000, help="in each run")
    options = study.parse(parser, methods=["kernl", "tbptt-16"], ticks=30_000)
    figure, axes = study.panels(len(OPTIMIZERS))
    rows = {method: [method, METHODS[method][1]] for method in options.methods}
    for chosen, panel in zip(OPTIMIZERS, axes, strict=True):
        for method, row in rows.items():
            runs = study.over_seeds(options, anbn, method, chosen, options.ticks)
            row.append(study.spread((run["bits"] for run in runs), ".3f"))
            study.draw(panel, options.ticks, [run["curve"] for run in runs], method)
        panel.axhline(sk.tasks.AnBn().floor / math.log(2), color="gray", linestyle=":", label="the floor")
        panel.set(title=f"{chosen} optimizer", xlabel="ticks", ylim=(0.13, 0.6 if options.quick else 0.42))
    axes[0].set_ylabel("bits a symbol")
    study.print_table(["Method", "The paper", "The paper's optimizer", "The default optimizer"], rows.values())
    study.finish(figure, options.figure)


if __name__ == "__main__":
    main()
