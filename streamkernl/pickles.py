"""Lets pickles of format 1 load. A pickle names each class by the module that held it when it was written."""

import sys
from types import ModuleType, SimpleNamespace

MOVED = (
    "fleet.fleet",
    "forecast.forecaster",
    "forecast.keyed",
    "late",
    "network.optimizers",
    "predictor.predictor",
    "text",
)


def register_old_modules() -> None:
    """Their classes are all public, so the package itself can stand for each of them."""
    sys.modules.update({f"streamkernl.{name}": sys.modules["streamkernl"] for name in MOVED})
    # River's estimators kept a guess at the labels' delay, which is read and then dropped.
    sys.modules["streamkernl.river.lag"] = lag = ModuleType("lag")
    vars(lag)["LagWatch"] = SimpleNamespace
