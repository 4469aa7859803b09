"""The cause of the loss of plasticity, and its remedies. Each part prints a Markdown table in some minutes.

Each remedy runs an LSTM 32 under TracedBPTT on 1,000 tasks of the switching teacher, of which the last 100 repeat the
first. Each also runs on two steady tasks, since a remedy that spoils those cannot be a default. The remedies
that the library lacks edit the weights from outside, once in every 125 updates.
"""

import argparse

import numpy as np
from ours import print_heading, print_row

import streamkernl as sk
from streamkernl import continual, tasks
from streamkernl.continual.intervals import mean_interval

UNITS, UPDATES = 32, 125
QUICK = {"rate": 7e-3, "momentum": 0.5}
MATRICES = ("layer0.input", "layer0.recurrent", "readout.weight")


def shrink_to_start(learner, start, inputs):
    learner.set_weights({name: now + 0.01 * (start[name] - now) for name, now in learner.weights.items()})


def clip(learner, start, inputs):
    learner.set_weights({name: learner.weights[name].clip(-1, 1) for name in MATRICES})


def cap_norms(learner, start, inputs):
    """No gate's weights may grow past four times their first norm."""
    weights, names = learner.weights, MATRICES[:2]
    now, first = (np.linalg.norm(np.hstack([each[name] for name in names]), axis=1) for each in (weights, start))
    learner.set_weights({name: weights[name] * np.minimum(1, 4 * first / now)[:, None] for name in names})


def renew_a_unit(learner, start, inputs):
    """After continual backpropagation (Dohare et al., 2024): the least useful unit starts afresh.

    It happens at one call in four. Usefulness is the spread of a unit's output times its outgoing weights.
    """
    call, state, outputs = learner.t // len(inputs), None, []
    if call % 4:
        return
    for piece in np.array_split(inputs[-512:], 16):
        state = learner.evaluate(piece, state=state).state
        outputs.append(state[0]["h"])
    weights = learner.weights
    outgoing = np.abs(weights["layer0.recurrent"]).mean(axis=0) + np.abs(weights["readout.weight"]).mean(axis=0)
    young = start.setdefault("renewed", [])[-8:]
    unit = next(unit for unit in np.argsort(np.std(outputs, axis=0) * outgoing) if unit not in young)
    start["renewed"].append(unit)
    for name in ("layer0.input", "layer0.recurrent", "layer0.bias"):
        weights[name][unit::UNITS] = start[name][unit::UNITS]
    weights["layer0.recurrent"][:, unit] = weights["readout.weight"][:, unit] = 0
    learner.set_weights(weights)


REMEDIES = {
    "Adam 3e-3": (sk.Adam(3e-3), None),
    "Adam 7e-3, momentum 0.5": (sk.Adam(**QUICK), None),
    "+ weight decay 0.01": (sk.Adam(**QUICK, weight_decay=0.01), None),
    "+ weight decay 0.05": (sk.Adam(**QUICK, weight_decay=0.05), None),
    "+ shrinking toward the start": (sk.Adam(**QUICK), shrink_to_start),
    "+ weights clipped at 1": (sk.Adam(**QUICK), clip),
    "+ norms capped": (sk.Adam(**QUICK), cap_norms),
    "+ units renewed": (sk.Adam(**QUICK), renew_a_unit),
    "`Plastic` with no decay": (sk.Plastic(renewal=0, weight_decay=0), None),
    "`Plastic()`": (sk.Plastic(), None),
}


def tenths(task, ticks, optimizer, edit, memory=32, ticks_per_update=16):
    """The mean loss in each tenth of a run, and the health at its end."""
    learner = sk.OnlineLearner(
        sk.LSTM(UNITS, memory=memory), **task.settings, optimizer=optimizer, seed=task.seed, standardize=False
    )
    curve, start = continual.Curve(1 << 14), learner.weights
    for inputs, targets in task.chunks(UPDATES * ticks_per_update, ticks):
        curve.add(learner.run(inputs, targets).losses)
        if edit:
            edit(learner, start, inputs)
    return [curve.mean(k / 10, (k + 1) / 10) for k in range(10)], continual.health(learner, inputs[-500:])


def measure(remedy, seed):
    (first, *_, again), health = tenths(tasks.SwitchingTeacher(cycle=900, seed=seed), 10**7, *remedy)
    recall = tenths(tasks.DelayedRecall(100, seed=seed), 10**6, *remedy, memory=200, ticks_per_update=150)[0][-1]
    counting = tenths(tasks.AnBn(seed=seed), 10**6, *remedy)[0][-1]
    return first, again, again / first, health.weight_norm, health.saturated, recall / np.log(2), counting / np.log(2)


def remedies(seeds):
    print_heading("", "First 100", "Again", "Ratio", "Weight norm", "Saturated", "Recall, bits", "a^n b^n, bits")
    for name, remedy in REMEDIES.items():
        means = np.mean([measure(remedy, seed) for seed in seeds], axis=0)
        cells = map(format, means, (".3f", ".3f", ".2f", ".0f", ".0%", ".3f", ".3f"))
        print_row(name, *cells)


def treat(seed):
    """Age a learner under Adam for 900 tasks, mend one thing, and score the next 20."""

    def young(weights=()):
        learner = sk.OnlineLearner(sk.LSTM(UNITS), 6, 1, optimizer=sk.Adam(3e-3), seed=seed, standardize=False)
        learner.set_weights(dict(weights))
        return learner

    aged, start, reader = young(), young().weights, tasks.SwitchingTeacher(seed=seed).reader()
    for chunk in reader.chunks(100_000, 9_000_000):
        aged.run(*chunk)
    old, rows = aged.weights, reader.read(200_000)
    rescaled = {name: old[name] * np.linalg.norm(start[name]) / np.linalg.norm(old[name]) for name in MATRICES}
    learners = {
        "Nothing": aged,
        "Adam's moments, the state and the traces cleared": young(old),
        "That, and the readout as at the start": young(
            old | {name: start[name] for name in start if "readout" in name}
        ),
        "That, and the biases as at the start": young(old | {"layer0.bias": start["layer0.bias"]}),
        "That, and the weights scaled back to their first norm": young(old | rescaled),
        "A new learner": young(),
    }
    return {name: learner.run(*rows).losses.mean() for name, learner in learners.items()}


def cause(seeds):
    results = [treat(seed) for seed in seeds]
    print_heading("Mended after 900 tasks", "Loss on the next 20")
    for name in results[0]:
        mean, _, high = mean_interval([result[name] for result in results])
        print_row(name, f"{mean:.3f} ± {high - mean:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("cause", "remedies"))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    (cause if arguments.part == "cause" else remedies)(range(arguments.seeds))


if __name__ == "__main__":
    main()
