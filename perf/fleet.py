"""Microseconds a tick of one stream in a fleet, beside `jax.vmap` on the same cores or the same GPU."""

import argparse

import ours
import speed_peers as peers
from speed_peers import Shape

import streamkernl as sk

RULES = {"KeRNL": (sk.KeRNL(), None), "TBPTT": (sk.TBPTT(16), 16)}


def fleet(shape, rule, streams, **options):
    return sk.Fleet((ours.learner(shape, rule, seed=seed) for seed in range(streams)), **options)


def timed(feeds, shape, streams, ticks, rounds=3):
    x, y = (rows.reshape(streams, ticks, -1) for rows in peers.rows(shape, streams * ticks))
    return {name: 1e6 * best / streams / ticks for name, best in peers.seconds(feeds, x, y, rounds).items()}


def race(shape, streams, device):
    pairs, ticks = [], 16 * max(4, 4000 // streams)
    for rule, window in RULES.values():
        feeds = {"ours": ours.bulk(fleet(shape, rule, streams, device=device))}
        feeds |= {unroll: peers.jax_fleet(shape, streams, window, unroll) for unroll in (1, window or 2)}
        t = timed(feeds, shape, streams, ticks, 2)
        pairs.append((t.pop("ours"), min(t.values())))
    return f"{shape} x {streams:,}", *pairs


def stepped(model):
    def feed(x, y):
        return [model.step(row, target).loss for row, target in zip(x.swapaxes(0, 1), y.swapaxes(0, 1), strict=True)]

    return feed


def threads_and_steps():
    ours.print_heading("200 streams", "`run`, 1 thread", "`run`, 2 threads", "gain", "`step`, 2 threads", "over `run`")
    for shape in (Shape("rnn", 16, 4, 1), Shape("lstm", 16, 4, 1), Shape("lstm", 32, 4, 1)):
        for name, (rule, _) in RULES.items():
            one, two = (fleet(shape, rule, 200, threads=threads) for threads in (1, 2))
            t = timed({"one": ours.bulk(one), "two": ours.bulk(two), "step": stepped(two)}, shape, 200, 512, 5)
            ratios = (f"**{a / b:.2f}x**" for a, b in ((t["one"], t["two"]), (t["step"], t["two"])))
            ours.print_row(f"{shape}, {name}", t["one"], t["two"], next(ratios), t["step"], next(ratios))


def crossing(shape):
    ours.print_heading(f"Streams of {shape}, KeRNL", "processor", "GPU")
    for streams in (16, 64, 256, 1024, 4096):
        feeds = {device: ours.bulk(fleet(shape, sk.KeRNL(), streams, device=device)) for device in ("cpu", "cuda")}
        ours.print_row(streams, *timed(feeds, shape, streams, 256).values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="race on a GPU; JAX needs its CUDA build")
    parser.add_argument("--streams", type=int, nargs="+", default=[16, 200, 10_000])
    arguments = parser.parse_args()
    heading = "Network x streams", "KeRNL", "`jax.vmap`", "", "TBPTT", "`jax.vmap`", ""
    small, large = Shape("lstm", 32, 4, 1), Shape("lstm", 64, 3, 3)
    if arguments.cuda:
        ours.print_races(heading, (race(shape, 4096, "cuda") for shape in (small, large)))
        crossing(small)
    else:
        threads_and_steps()
        ours.print_races(heading, (race(small, streams, "cpu") for streams in arguments.streams))
