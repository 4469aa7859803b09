"""Which rule adapts fastest, and which forgets least? Three teachers take turns, and each comes back."""

import argparse

import streamkernl as sk
from streamkernl import continual, plots, tasks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a small run of two settings")
parser.add_argument("--folder", help="keep finished runs here, to resume from")
arguments = parser.parse_args()

settings = {
    "TracedBPTT": {},
    "TracedBPTT, Adam": {"optimizer": sk.Adam(3e-3)},
    "TBPTT": {"rule": sk.TBPTT()},
    "TBPTT, sliding": {"rule": sk.TBPTT(sliding=True)},
    "KeRNL": {"rule": sk.KeRNL()},
    "e-prop": {"rule": sk.EProp()},
    "RFLO": {"rule": sk.RFLO()},
    "UORO": {"rule": sk.UORO()},
}
period, seeds = 20_000, 8
if arguments.quick:
    settings, period, seeds = dict(list(settings.items())[:2]), 2000, 2

stream = continual.Cycle([tasks.Teacher(index) for index in range(3)], ticks=period)
result = continual.compare(
    settings, stream, 12 * period, seeds=seeds, level=0.5, folder=arguments.folder, cell=sk.LSTM(32)
)
print(result.markdown("loss", "recovery", "forgetting", "relearning"))
result.to_csv("adapt_and_forget.csv")
drawn = {
    name: list(result.histories[name].values())
    for name in ("TracedBPTT", "TracedBPTT, Adam", "KeRNL")
    if name in settings
}
plots.learning_curves(drawn).figure.savefig("adapt_and_forget.png")
