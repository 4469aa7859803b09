"""What KeRNL needs on the adding problem: learned beta and gamma (Table 2, Figure 3), and our own changes."""

import _study as study
import numpy as np
from adding import adding

TABLE_2 = ["kernl", "both-fixed", "beta-learned", "gamma-learned"]
OUR_CHANGES = ["not-centred", "not-paced", "neither", "xavier-start", "literal"]


def main() -> None:
    parser = study.parser(__doc__, "ablation.png")
    parser.add_argument("--length", type=study.count, default=200, help="ticks an episode")
    parser.add_argument("--methods", nargs="+", choices=TABLE_2 + OUR_CHANGES, default=TABLE_2 + OUR_CHANGES)
    parser.add_argument("--minibatches", type=study.count, default=70_000, help="in each run")
    parser.add_argument("--batch", type=study.count, default=8, help="episodes a minibatch")
    options = study.parse(parser, length=40, minibatches=200)
    sizes = options.length, options.minibatches, options.batch
    results = {method: study.over_seeds(options, adding, method, *sizes) for method in options.methods}
    study.print_table(
        ["Method", "Squared error", "Cosine to the exact gradient", "Saturated units", "Slowest time scale"],
        (
            [
                method,
                study.spread(run["error"] for run in runs),
                f"{np.nanmedian([run['cosines'][len(run['cosines']) // 2 :] for run in runs]):.2f}",
                f"{np.median([run['saturated'] for run in runs]):.0%}",
                f"{np.median([1 / min(run['gammas'][1]) for run in runs]):,.1f}",
            ]
            for method, runs in results.items()
        ),
    )
    figure, (errors, histogram) = study.panels(2)
    for method, runs in results.items():
        study.draw(errors, options.minibatches, [run["curve"] for run in runs], method)
    errors.set(title=f"T = {options.length}", xlabel=f"minibatches of {options.batch}", ylabel="squared error")
    errors.set_yscale("log")
    errors.locator_params("x", nbins=4)
    for moment, (label, color) in enumerate([("before training", "gray"), ("after", "C0")]):
        gammas = np.concatenate([run["gammas"][moment] for run in results[options.methods[0]]])
        histogram.hist(gammas, np.logspace(-4.1, 1.1, 27), alpha=0.6, color=color, label=label)
    histogram.set(title=options.methods[0], xscale="log", xlabel="gamma", ylabel="units, over all seeds")
    histogram.legend(frameon=False)
    study.finish(figure, options.figure)


if __name__ == "__main__":
    main()
