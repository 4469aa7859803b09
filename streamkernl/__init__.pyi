from . import cluster, continual, plots, river, tasks
from .cells import GRU, LSTM, RNN, Cell, Gate
from .checkpoint import load
from .fleet import Fleet
from .forecast.forecaster import Forecaster
from .forecast.keyed import KeyedForecaster
from .gradients import gradient, gradient_cosine
from .late import LateLabels
from .learner import DivergenceError, OnlineLearner, Result, Tick
from .network.optimizers import SGD, Adam, Plastic, RMSprop
from .predictor.predictor import Predictor
from .rules import RFLO, RTRL, TBPTT, UORO, EProp, KeRNL, TracedBPTT
from .text import TextModel

__version__: str
__all__ = [
    "GRU", "LSTM", "RFLO", "RNN", "RTRL", "SGD", "TBPTT", "UORO", "Adam", "Cell", "DivergenceError", "EProp", "Fleet",
    "Forecaster", "Gate", "KeRNL", "KeyedForecaster", "LateLabels", "OnlineLearner", "Plastic", "Predictor", "RMSprop",
    "Result", "TextModel", "Tick", "TracedBPTT", "cluster", "continual", "gradient", "gradient_cosine", "load", "plots",
    "river", "tasks",
]  # fmt: skip
