"""Train recurrent networks on streams that never end, in constant time and memory."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `streamkernl --help` does not wait for Numba.
_HOMES = {
    "cells": ["Cell", "GRU", "Gate", "LSTM", "RNN"],
    "checkpoint": ["load"],
    "forecast.forecaster": ["Forecaster"],
    "forecast.keyed": ["KeyedForecaster"],
    "fleet": ["Fleet"],
    "late": ["LateLabels"],
    "gradients": ["gradient", "gradient_cosine"],
    "learner": ["DivergenceError", "OnlineLearner", "Result", "Tick"],
    "network.optimizers": ["Adam", "Plastic", "RMSprop", "SGD"],
    "predictor.predictor": ["Predictor"],
    "rules": ["EProp", "KeRNL", "RFLO", "RTRL", "TBPTT", "TracedBPTT", "UORO"],
    "text": ["TextModel"],
}
_SUBMODULES: list[str] = ["river", "cluster", "continual", "plots", "tasks"]
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
