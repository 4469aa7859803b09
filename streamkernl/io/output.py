"""Results as CSV, flushed block by block."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np

from streamkernl.io.cells import is_number

OutputColumn = Sequence[str | float | None]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def numbers(values: np.ndarray) -> list[float | None]:
    """Cells that read back as the same floats, and are empty for NaN."""
    cells = values.tolist()
    for index in np.flatnonzero(np.isnan(values)):
        cells[index] = None
    return cells


def texts(cells: Iterable[str | None]) -> list[str | None]:
    """Cells that a spreadsheet shows as text, where it would otherwise run a formula."""
    return [f"'{cell}" if cell and cell.startswith(_FORMULA_STARTS) and not is_number(cell) else cell for cell in cells]


class Output:
    def __init__(self, stream: TextIO, names: Sequence[str]) -> None:
        self._stream = stream
        self._writer = csv.writer(stream, lineterminator="\n")
        self.write([[name] for name in texts(names)])

    def write(self, columns: Sequence[OutputColumn]) -> None:
        self._writer.writerows(zip(*columns, strict=True))
        self._stream.flush()
