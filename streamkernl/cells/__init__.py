"""Recurrent cells: one tick of a unit, and the Jacobians that follow from it."""

from streamkernl.cells.cell import Cell, Gate, UnitParameter
from streamkernl.cells.gru import GRU
from streamkernl.cells.lstm import LSTM
from streamkernl.cells.rnn import RNN

__all__ = ["GRU", "LSTM", "RNN", "Cell", "Gate", "UnitParameter"]
