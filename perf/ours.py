"""Our side of each speed comparison, with default safety checks on, and the tables that the scripts here print."""

import numpy as np
from speed_peers import RATE

import streamkernl as sk
from streamkernl.io.printing import format_table, markdown_row


def learner(shape, rule, **settings):
    optimizer = (sk.SGD if shape.optimizer == "sgd" else sk.Adam)(RATE)
    cell = getattr(sk, shape.cell.upper())(shape.hidden)
    return sk.OnlineLearner(cell, shape.inputs, shape.outputs, **{"rule": rule, "optimizer": optimizer, **settings})


def bulk(model):
    return lambda x, y: model.run(x, y).losses


def live(model):
    return lambda x, y: [tick.loss for tick in model.stream(pair for pair in zip(x, y, strict=True))]


def geometric_mean(values):
    """Down the first axis."""
    return np.exp(np.mean(np.log(values), axis=0))


def shown(cell):
    if isinstance(cell, float):
        return f"{cell:.3g}" if cell < 999 else f"{cell:,.0f}"
    return str(cell)


def print_row(*cells):
    print(markdown_row(map(shown, cells)), flush=True)


def print_heading(*names):
    print()
    print(format_table(list(map(shown, names)), style="compact", right=range(1, len(names))), flush=True)


def print_races(heading, races):
    """Each race is a label and some pairs of times, ours and a peer's."""
    print_heading(*heading)
    ratios = []
    for label, *pairs in races:
        ratios.append([peer / ours for ours, peer in pairs])
        print_row(label, *(cell for ours, peer in pairs for cell in (ours, peer, f"**{peer / ours:.1f}x**")))
    means = (f"**{geometric_mean(column):.1f}x**" for column in zip(*ratios, strict=True))
    print_row("geometric mean", *(cell for mean in means for cell in ("", "", mean)))
