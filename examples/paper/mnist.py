"""Pixel-by-pixel MNIST (Figure 4): KeRNL beside full BPTT on an IRNN, and the default rule on an LSTM."""

import gzip
from pathlib import Path

import _study as study
import numpy as np
from tqdm import trange

import streamkernl as sk

Digits = tuple[np.ndarray, np.ndarray]  # pixels [digit, tick] from 0 to 255, and labels
METHODS = ["kernl", "literal", "bptt", "lstm"]
CHECKS, CHECK_DIGITS = 10, 500  # for the curves; the final accuracy is on all held-out digits


def read_idx(folder: Path, name: str) -> np.ndarray:
    """An IDX file of bytes, gzipped or not."""
    plain = folder / name
    raw = plain.read_bytes() if plain.is_file() else gzip.decompress((folder / f"{name}.gz").read_bytes())
    if len(raw) < 4 or raw[:3] != b"\0\0\x08":
        raise ValueError(f"{name} is not an IDX file of bytes")
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(np.frombuffer(raw, ">i4", raw[3], 4))


def read_digits(folder: Path, part: str) -> Digits:
    images, labels = read_idx(folder, f"{part}-images-idx3-ubyte"), read_idx(folder, f"{part}-labels-idx1-ubyte")
    if len(images) != len(labels):
        raise ValueError(f"{part} has {len(images)} images and {len(labels)} labels")
    return images.reshape(len(images), -1), labels


def split(digits: Digits) -> tuple[Digits, Digits]:
    """Hold out every fifth."""
    held_out = np.arange(len(digits[1])) % 5 == 0
    return (digits[0][~held_out], digits[1][~held_out]), (digits[0][held_out], digits[1][held_out])


def stand_ins(count: int = 500) -> Digits:
    """Rows of 40 pixels whose class is the length of a stroke, so that --quick needs no data."""
    rng = np.random.default_rng(0)
    labels, starts = rng.integers(10, size=count), rng.integers(8, size=(count, 1))
    ticks = np.arange(40) - starts
    return 255 * ((ticks >= 0) & (ticks <= 3 * labels[:, None])), labels


def draw(digits: Digits, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    chosen = rng.integers(len(digits[1]), size=count)
    return digits[0][chosen, :, None] / 255, digits[1][chosen]


def make_learner(method: str, ticks: int, seed: int) -> sk.OnlineLearner:
    irnn = sk.RNN(100, "relu", "identity", memory=ticks)
    literal = sk.KeRNL(literal=True, cost="cosine", optimizer=sk.RMSprop(1e-8))
    cell, rule, optimizer = {
        "kernl": (irnn, sk.KeRNL(), sk.RMSprop(3e-4, clip=100)),
        "literal": (irnn, literal, sk.RMSprop(1e-6, clip=100)),
        "bptt": (irnn, sk.TBPTT(ticks), sk.RMSprop(1e-5, clip=100)),
        "lstm": (sk.LSTM(64, memory=ticks), None, None),
    }[method]
    return sk.OnlineLearner(
        cell, 1, 10, rule=rule, optimizer=optimizer, loss="cross_entropy", seed=seed, standardize=False
    )


def accuracy(learner: sk.OnlineLearner, pixels: np.ndarray, labels: np.ndarray) -> float:
    """Batches leave the learner's own state cleared, so each digit starts from that."""
    return float(np.mean([learner.evaluate(row / 255).predictions[-1].argmax() for row in pixels] == labels))


def main() -> None:
    parser = study.parser(__doc__, "mnist.png")
    parser.add_argument("folder", type=Path, nargs="?", help="with the IDX files; without train-*, t10k-* is split")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="those to run")
    parser.add_argument("--minibatches", type=study.count, default=100_000, help="in each run")
    parser.add_argument("--batch", type=study.count, default=8, help="digits a minibatch")
    options = study.parse(parser, minibatches=100)
    if options.folder is None and not options.quick:
        parser.error("name the folder that holds MNIST, or give --quick")
    try:
        test = read_digits(options.folder, "t10k") if options.folder else stand_ins()
        has_train = options.folder and any(options.folder.glob("train-images*"))
        train, test = (read_digits(options.folder, "train"), test) if has_train else split(test)
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot read MNIST from {options.folder}: {error}")

    def mnist(method: str, digits: int, minibatches: int, batch: int, seed: int) -> study.Run:
        """`digits` tells the kept runs on different data apart."""
        learner, rng = make_learner(method, train[0].shape[1], seed), np.random.default_rng(seed)
        accuracies, cosines = [], []
        try:
            for index in trange(minibatches, desc=f"{method}, seed {seed}", leave=False, disable=None):
                learner.learn_batch(*draw(train, batch, rng))
                while (index + 1) * CHECKS // minibatches > len(accuracies):
                    cosines.append(sk.gradient_cosine(learner, *draw(train, 64, rng)))
                    accuracies.append(accuracy(learner, test[0][:CHECK_DIGITS], test[1][:CHECK_DIGITS]))
            final = accuracy(learner, *test)
        except sk.DivergenceError:  # an IRNN's state has no bound, and then it gets no digit right
            final = 0.0
        accuracies, cosines = ((values + [0.0] * CHECKS)[:CHECKS] for values in (accuracies, cosines))
        return {"accuracy": final, "curve": accuracies, "cosines": cosines}

    figure, (left, right) = study.panels(2)
    rows = []
    for method in options.methods:
        runs = study.over_seeds(options, mnist, method, len(train[1]), options.minibatches, options.batch)
        cosines = [run["cosines"] for run in runs]
        rows.append([method, study.spread((run["accuracy"] for run in runs), ".1%"), f"{np.nanmedian(cosines):.2f}"])
        study.draw(left, options.minibatches, [run["curve"] for run in runs], method)
        study.draw(right, options.minibatches, cosines, method)
    left.set(xlabel=f"minibatches of {options.batch}", ylabel="held-out accuracy", ylim=(0, 1))
    right.set(xlabel=f"minibatches of {options.batch}", ylabel="cosine to the exact gradient")
    print(f"{len(train[1]):,} digits to learn from, and {len(test[1]):,} held out\n")
    study.print_table(["Method", "Accuracy", "Cosine to the exact gradient"], rows)
    study.finish(figure, options.figure)


if __name__ == "__main__":
    main()
