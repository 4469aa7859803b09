"""Tells whether labels lag behind their questions, which River does not say.

With `delay=`, River asks for a prediction of each row in turn, and brings the labels later, with no ids. A
recurrent model must then follow the questions, or it would predict from a state that is `delay` rows old. Yet
in any other use, asking must change nothing. The two differ in their pattern: under a delay, the nth label's
row is the (n + offset)th question, for one fixed offset, and is not the latest question.

Rows are compared by a sum of their values, loosely, because a pipeline's scaler moves between the two calls.
"""

import math
import operator
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from streamkernl.estimators.columns import as_cell

LONGEST_LAG = 1024
RATE = 1 / 16
CLEARLY = 0.3  # the best offset's mismatch, as a share of its rivals'
FEWEST_LABELS = 8
_NUMBERS = frozenset({float, int, bool})


@lru_cache(4096)
def _code(text: str) -> float:
    return 1 + zlib.crc32(text.encode(errors="replace")) / 2**32


def _fingerprint(features: Mapping[str, Any]) -> float:
    """It does not depend on the order of the features."""
    if _NUMBERS.issuperset(map(type, features.values())):
        total = math.fsum(map(operator.mul, map(_code, features), features.values()))
        if total == total:
            return total
    cells = ((name, as_cell(value, name)) for name, value in features.items())
    return math.fsum(
        _code(name + cell) if isinstance(cell, str) else _code(name) * cell for name, cell in cells if cell == cell
    )


class LagWatch:
    def __init__(self) -> None:
        self.is_lagging = False
        self._questions = np.zeros(2 * LONGEST_LAG)  # a ring, written twice so that any turn of it is a slice
        self._mismatch = np.zeros(LONGEST_LAG)  # [offset]
        self._latest = self._mismatch_of_latest = 0.0
        self._asked = self._labelled = self._unprompt = 0

    def ask(self, features: Mapping[str, Any]) -> None:
        slot = self._asked % LONGEST_LAG
        self._latest = self._questions[slot] = self._questions[slot + LONGEST_LAG] = _fingerprint(features)
        self._asked += 1

    def label(self, features: Mapping[str, Any]) -> None:
        row, slot = _fingerprint(features), self._labelled % LONGEST_LAG
        self._labelled += 1
        self._mismatch_of_latest += RATE * (abs(row - self._latest) - self._mismatch_of_latest)
        if not self._asked or (row == self._latest and not self._mismatch_of_latest):
            return
        self._unprompt += 1
        mismatch = self._mismatch
        mismatch += RATE * (np.abs(self._questions[slot : slot + LONGEST_LAG] - row) - mismatch)
        best = int(mismatch.argmin())
        rivals = min(mismatch[best - 1], mismatch[(best + 1) % LONGEST_LAG], self._mismatch_of_latest)
        self.is_lagging = self._unprompt >= FEWEST_LABELS and bool(mismatch[best] < CLEARLY * rivals)
