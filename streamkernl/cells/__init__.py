"""Recurrent cells: one tick of a unit, and its local derivatives."""

from streamkernl.cells.cell import Cell, Gate
from streamkernl.cells.gru import GRU
from streamkernl.cells.lstm import LSTM
from streamkernl.cells.rnn import RNN

__all__ = ["GRU", "LSTM", "RNN", "Cell", "Gate"]
