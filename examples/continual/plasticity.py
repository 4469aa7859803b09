"""Does a learner stay able to learn? After 900 tasks, it meets the first 100 again."""

import argparse

from matplotlib import pyplot

import streamkernl as sk
from streamkernl import continual, plots, tasks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="10 tasks in place of 1,000")
parser.add_argument("--folder", help="keep finished runs here, to resume from")
arguments = parser.parse_args()

count = 10 if arguments.quick else 1000
stream = tasks.SwitchingTeacher(period=10_000, cycle=count * 9 // 10)
settings = {
    "Adam": {"optimizer": sk.Adam(3e-3)},
    "Plastic, no decay": {"optimizer": sk.Plastic(renewal=0, weight_decay=0)},
    "Plastic (default)": {},
}
result = continual.compare(settings, stream, count * stream.period, seeds=3, folder=arguments.folder, cell=sk.LSTM(32))
print(result.markdown("loss", "final_loss", "saturated", "dormant", "weight_norm"))

figure, axes = pyplot.subplots(1, 3, figsize=(10, 3), layout="constrained")
plots.learning_curves(result, axes[0], points=20, log=False).set_ylim(0, 0.8)
plots.health(result, "weight_norm", axes[1]).get_legend().remove()
plots.health(result, "saturated", axes[2]).get_legend().remove()
axes[0].get_legend().set_in_layout(False)
figure.get_layout_engine().set(rect=(0, 0, 1, 0.9))
figure.savefig("plasticity.png")
