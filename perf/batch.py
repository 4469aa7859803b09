"""Milliseconds a call of `learn_batch`, beside full BPTT in the faster of PyTorch and JAX, on the same cores."""

import argparse
import time

import speed_peers as peers
from speed_peers import Shape

CASES = (  # network, episodes, ticks
    (Shape("rnn", 100, 2, 1), 32, 200),
    (Shape("rnn", 100, 1, 10), 16, 784),
    (Shape("rnn", 256, 16, 4), 64, 50),
    (Shape("lstm", 32, 2, 1), 1, 400),
    (Shape("lstm", 32, 2, 1), 32, 400),
    (Shape("lstm", 128, 8, 4), 32, 100),
    (Shape("lstm", 256, 16, 4), 64, 50),
)


def race(shape, episodes, ticks):
    x, y = (rows.reshape(episodes, ticks, -1) for rows in peers.rows(shape, episodes * ticks))
    rivals = {"torch": peers.torch_batch(shape), "jax": peers.jax_batch_in_scan(shape)}
    rivals |= {f"jax, unrolled {unroll}": peers.jax_batch(shape, unroll) for unroll in (1, 4)}
    feeds = dict(rivals)
    for name, rule in {"kernl": sk.KeRNL(), "bptt": sk.TBPTT(ticks)}.items():
        learner = ours.learner(shape, rule)
        feeds[name] = lambda x, y, learner=learner: learner.learn_batch(x, y).losses
    t = {}
    for name, feed in feeds.items():  # one after another, since a library's idle threads spin on for a while
        time.sleep(0.2)
        t[name] = 1e3 * peers.seconds({name: feed}, x, y[:, -1].copy(), 15)[name]
    return f"{shape}, {episodes} x {ticks}", *((t[name], min(map(t.get, rivals))) for name in ("kernl", "bptt"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one-core", action="store_true")
    if parser.parse_args().one_core:
        peers.use_one_core()
    import ours

    import streamkernl as sk

    heading = "Network, episodes x ticks", "KeRNL", "peer", "", "full BPTT", "peer", ""
    ours.print_races(heading, (race(*case) for case in CASES))
